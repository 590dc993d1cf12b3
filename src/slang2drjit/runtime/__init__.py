"""Bind Python values, run built code, and join it to Dr.Jit's AD."""
