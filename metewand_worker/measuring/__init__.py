"""Runs a benchmark's generators, implementations and evaluators."""
