"""The process that carries out a bisection or a history, as a client of the daemon."""
