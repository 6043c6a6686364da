"""Statistics and conclusions from stored numbers. Nothing here starts a process.

The way from stored runs to what is reported, in the order in which to read it:

    history.py   sorts the runs' rings by machine and case, and makes the points
    cells.py     makes one case's figure at each point, with measurements.py
    ratios.py    estimates the ratio of two sides that took turns
    fits/        fits one time for each side to all such ratios
    judge.py     says whether a case changed between two points; rivals.py, which of two is better
    series.py    lines up each case's points, and steps.py finds the changes along them
"""
