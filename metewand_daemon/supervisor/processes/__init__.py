"""Starts, watches and ends every process of the daemon."""
