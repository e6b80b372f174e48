"""Loads the user's code from a source snapshot."""
