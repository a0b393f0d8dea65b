"""Makes a commit runnable in isolation, leaving the user's checkout and environment as they are."""
