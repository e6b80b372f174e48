"""Source snapshots: the user's code as it is at submission, read but never run.

`collector.py` has the rule for what is taken. `client/runs.py` applies it to a manifest's entries,
and `programs.py` to the functions that a program submits.
"""
