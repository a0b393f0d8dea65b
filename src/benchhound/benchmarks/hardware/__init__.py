"""Hardware benchmarks. Every `@benchmark` in this folder is in the catalogue."""
