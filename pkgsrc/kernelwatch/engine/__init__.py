"""Measures cases on several sides, in turns, until their times are known well enough.

A *case* is one workload at one set of parameters, and a *side* is an interpreter with a version of
the code under test (`cases.py`). A shared machine's speed drifts, so a time means little by itself.
The sides of a case therefore run in a *ring*: each is a process, and they take *turns* of a few
milliseconds. A *round* is one fresh process for each side of the ring. What a ring has
measured is stored as a `Ring`.

From the top down:

    schedule.py      the loop: verify each case on each side, then take rounds while any is needed
    needs.py         when to stop, with neighbours.py, which asks the judge
    screening.py     the same for suites of many small cases, which share their processes
    baselines.py     which further sides join a ring, to connect it to earlier runs
    orders.py        what each process is asked to do
    fitting.py       how many processes fit the memory together
    time_left.py     the estimate that a progress bar shows
    case_progress.py what has been measured of one case, and the rings that are stored of it
    journal.py       takes up a run that was killed
    passes.py        carries out orders, alone or in turns (interleaving.py)
    workers.py       the processes that have imported the libraries, and are forked for each case
    processes.py     one process, its messages (messages.py), and its limits of time and memory

`batches.py` divides a long range of releases among rings. `commands/` is the counterpart of all
this for a user's own command. Nothing here knows of asv.
"""
