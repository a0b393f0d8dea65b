"""Which node or link is bad: `locator` searches, and `trials` joins it to a run's records."""
