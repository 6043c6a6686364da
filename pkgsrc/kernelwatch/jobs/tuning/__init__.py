"""`kernelwatch tune`, which begins in `tuning.py`.

`surveying.py` watches the script as it is. `trials.py` has sets of remedies take turns with it,
each as a side (`sides.py`), and `search.py` decides which sets those are.
"""
