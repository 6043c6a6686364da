"""The parts from which `reporting/names.py` makes a case's name.

`parameters.py` has the words for sizes and other values, and `recorded_calls.py` those for a row of
`calls.txt`. `functions.py` knows which function a line of code calls, and which functions are akin.
"""
