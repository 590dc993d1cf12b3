"""Slang source to signatures and code. Nothing here imports Dr.Jit."""
