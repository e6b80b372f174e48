"""Turns a manifest into a plan: parameters, identities, seeds, expansion and the schedule."""
