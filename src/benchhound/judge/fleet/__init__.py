"""Which nodes and devices are bad, with no rules: each is compared with its peers."""
