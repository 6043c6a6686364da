"""Watching a user's command on two sides or more. docs/scripts.md explains the rules.

`runs.py` is one start of one side, and `rounds.py` has a start of each side take turns.
`schedule.py` decides how many rounds there are and how far each goes, within what `budgets.py`
leaves of the time.
"""
