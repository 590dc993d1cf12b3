"""Differentiate the IR, into the IR. `derive.py` is the way in."""
