"""SuperBench's output tree, written from a run's records."""
