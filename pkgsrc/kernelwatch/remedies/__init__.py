"""What `kernelwatch tune` can try on a script. Nothing here starts a process.

Each file in `known/` offers remedies (`remedy.py`) for a `Script` (`script.py`). A remedy is a few
`changes.py`. Most are edits of the user's source (`sources/`), which a side sees in place of the
real files. So what is measured is the very patch that is advised. Where no place can be found for
an edit, the change is lines to paste, which the watcher runs from outside.
"""
