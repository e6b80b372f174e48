"""The `metewand` command. It parses, asks a `Client` and prints; no rules live here."""

from metewand_daemon.cli.entry import main

__all__ = ["main"]
