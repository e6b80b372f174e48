"""The daemon's one loop, and every effect that the rules in `dispatch` call for."""
