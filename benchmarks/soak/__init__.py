"""The soak test: `python -m benchmarks.soak`, or `make soak`."""
