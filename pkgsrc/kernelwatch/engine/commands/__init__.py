"""Watching a user's command on two sides or more. docs/scripts.md explains the rules.

`runs.py` is one start of one side, and `rounds.py` has a start of each side take turns.
`schedule.py` decides how many rounds there are and how far each goes, within what `budgets.py`
leaves of the time. `endings.py` reads how a run has ended, `host_memory.py` what it has held, and
`profiles.py` and `probes.py` look closer once something has changed.

`command_lines.py` and `launches.py` say how a side is started, and
`safeguards.py` notices where it has run something else.

For a history (docs/history.md), `followed.py` takes the place of the schedule. Its rounds all go
equally far (`extents.py`), and `readings.py` turns their traces into ordinary readings.
"""
