"""From a config file and `-C` overrides to workloads."""
