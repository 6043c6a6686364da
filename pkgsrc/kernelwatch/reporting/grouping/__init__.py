"""From a history's many changes to the few findings that a reader meets, each cause once.

prominence.py       says which calls most trainings make
step_ranks.py       orders changes by how much they hurt
step_groups.py      groups them by their cause
told_groups.py      has the headline of a group
standing_faults.py  has the wrong results and leaks that were always there
findings.py         makes a `Finding` of each group and fault, for the terminal and the site
upgrades.py         groups the changes between just two releases or commits
shortlists.py       chooses the few that fit one screen
"""
