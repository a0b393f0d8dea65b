"""`sb result`: what `judge/rules/` finds, in the files that SuperBench writes."""
