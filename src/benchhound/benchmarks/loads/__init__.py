"""The work that several hardware benchmarks put on a device, each with its check."""
