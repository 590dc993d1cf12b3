"""Read Slang source: its files, its declarations, and the code that Slang makes of it."""
