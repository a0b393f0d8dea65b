"""Model benchmarks: models are data, and one loop times and checks them all."""
