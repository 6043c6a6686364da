"""Side-by-side measurements of the installed tunedops and its peers, for the docs' figures.

Unlike the suites, a study interleaves its contenders in one process and stores nothing.
"""
