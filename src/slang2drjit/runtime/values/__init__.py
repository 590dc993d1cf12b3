"""Python values as Slang types."""
