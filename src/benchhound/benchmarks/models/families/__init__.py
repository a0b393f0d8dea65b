"""The builders that the tables name. Each module imports only its own library."""
