"""Edit Slang source, so that what it says about derivatives shows in the CUDA that Slang writes.

Slang differentiates none of the user's code. `edits.py` takes the derivative attributes away, and
leaves calls of the markers in `builtins/marks.slang` in their place. Every line keeps its number.
"""
