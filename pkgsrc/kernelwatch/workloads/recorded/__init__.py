"""The cases of a history's table of recorded calls.

These need no torch, and the host uses them too: `table.py` reads the table, `equivalents.py` has
the other ways to write a call, `forms.py` names the cases, and `programs.py` writes a case's code.

That code uses `outputs.py`, `checking.py` and `references.py`. `case.py` measures it, `awkward.py`
gives it awkward values, and `trial.py` tries the rows that `kernelwatch record` is about to add.
"""
