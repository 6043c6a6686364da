"""Editing copies of the user's Python files, so that all else in them stays byte for byte.

`files.py` finds things in a file, `edits.py` changes them, and `patches.py` writes the difference.
`steps.py` finds the statements of a training step, and `patterns.py` an expression of some form.
"""
