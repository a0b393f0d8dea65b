"""GPUs as their drivers list and read them, without torch."""
