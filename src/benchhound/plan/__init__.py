"""From what the user asked for to the list of expected cases."""
