"""Numbers, names and verdicts for people. Nothing here decides a verdict.

What all the rest uses:

    text.py      formats numbers, units and short phrases
    markup.py    marks the code within a sentence
    names.py     says what a case, a release and a machine are called, with `naming/`
    terminal.py  prints tables and lines, and progress.py shows how far a measurement has come

From a history's stored changes to what a reader is told:

    sentences/   what is said of one change
    grouping/    joins the changes that have one cause into findings, and orders those
    printouts/   the text of the commands that read stored results

The answers of the other commands:

    checks/       `kernelwatch check`
    tuning/       `kernelwatch tune`
    reproducers/  the script of `kernelwatch reproduce`

What several of them tell:

    explanations.py     the operators, calls or lines behind a change
    next_steps.py       commands that a reader can paste
    command_words.py    what came of a user's command
    compatible_sets.py  which releases work together
    published.py        what kernelwatch's own history has found
"""
