"""Runs benchmarks that were written for other tools.

Each tool has an adapter, with two functions: `list_benchmarks`, which the client calls in a process
of its own, and `serve`, which a worker calls to measure them.
"""
