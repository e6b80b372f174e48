"""Source snapshots: the user's code as it is at submission. `collector.py` has the rule."""
