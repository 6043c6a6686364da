"""Recorded calls: a library's public function, with all that it takes to call it alike again.

`records.py` has the types, `describing.py` makes them from real arguments, and `sources.py` writes
the Python that makes up such arguments and calls the function. `notation/` reads and writes them as
rows of a table, and `behaviours.py` has what one answers to awkward values. Only `describing.py`
needs torch.
"""
