"""The run directory: plain files that every later release opens."""
