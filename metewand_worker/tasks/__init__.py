"""Runs tasks, with their children and their exceptions."""
