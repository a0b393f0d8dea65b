"""What `compare` and `history` print and write."""
