"""Benchmarks of whole processes, each beside its peers in the same run. See `python -m tests.bench --help`."""
