"""What the traces of `kernelwatch tune` show.

`breakdown.py` tells where a step goes, `windows.py` which steps are to be timed, and `effects.py`
what a set of remedies has done in them. `records.py` is the answer.
"""
