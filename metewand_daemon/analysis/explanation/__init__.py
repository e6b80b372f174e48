"""Turns the profiles of a comparison's two sides into the functions behind its difference."""
