"""Benchmarks that only SuperBench's commands use. Each file travels to the node by itself, so it is Python 3.9."""
