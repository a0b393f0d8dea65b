"""Vendors' programs as benchmarks. Each file has a pure `argv` and `parse`; `runner` does the rest."""
