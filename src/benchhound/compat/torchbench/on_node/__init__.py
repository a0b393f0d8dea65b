"""Sent along with a job, and run in the user's own Python (3.9 or later). The controller only reads these files."""
