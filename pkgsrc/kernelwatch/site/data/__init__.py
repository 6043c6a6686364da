"""The data that the pages' scripts load. All verdicts, ranks and sentences in it are Python's.

`scripts.py` has the form of the files, and `series.py` that of one benchmark's history. Each of the
other modules writes the files of one page.
"""
