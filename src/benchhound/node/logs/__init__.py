"""The known failures, and how they are found in a log."""
