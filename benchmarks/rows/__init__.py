"""Each file here has a list `ROWS` of `benchmarks.row.Row`. To add a row, add a file.

A file imports a peer only inside that peer's side, so that it loads without it.
"""
