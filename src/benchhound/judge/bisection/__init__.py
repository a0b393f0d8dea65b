"""Between a bisection and `search/`: what records show of a candidate, which packages move together, the result."""
