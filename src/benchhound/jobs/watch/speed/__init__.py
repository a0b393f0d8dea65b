"""Who holds a job back, and at what cost.

`steps` and `traces` read what the probe wrote. `peers` finds the slow ranks, `reasons` says what makes them slow,
`replay` and `savings` what mending them would save, and `judge` puts that together.
"""
