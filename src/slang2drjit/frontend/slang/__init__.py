"""The Slang compiler, run in a process of its own because some input crashes it."""
