"""Turns benchmarks that were written for pytest, asv or pyperf into a run."""
