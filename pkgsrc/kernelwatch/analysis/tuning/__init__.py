"""What the traces of `kernelwatch tune` show.

`breakdown.py` tells where a step goes, `windows.py` which steps are to be timed, and `effects.py`
what a set of remedies has done in its `timed_rounds.py`. `records.py` is the answer.
"""
