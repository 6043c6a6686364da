"""What `kernelwatch tune` learns of a script from the inside, before it tries any remedy.

`survey.py` gathers the `facts.py`, with the user's names from `variables.py`, the calls that made
things from `constructions.py`, and the run's length from `loops.py` and `counters.py`. `phases.py`
tells what a step is doing at any moment, and `gpu_turns.py` looks at what a GPU's queue would hide.
The host imports only `facts.py`.
"""
