"""The part of a check that runs inside a user's command. It needs Python 3.8 and torch 1.7.1.

`startup/` is imported by every Python process of the command, and waits for `import torch`. Then
`hooks.py` finds the steps, and `turns.py` reports them to the check and pauses between turns.
`programs/` runs notebooks and `bench_` functions, and `calls/` looks for the cause of a change.
`surveys/` describes a script for `tune`.
The check itself imports only `messages.py` and `surveys/facts.py`.
"""
