"""What is said of one change between two releases or commits, which the code calls a `Step`.

changes.py          its kind, and the sentence that states it
step_sentences.py   the sentences that follow: its numbers, its cause and its later fate
effects.py          a case that stops or begins to work
behaviours.py       a new answer to an awkward input, such as NaN
import_failures.py  a library that cannot be imported
workarounds.py      the call to write instead, and its gain
"""
