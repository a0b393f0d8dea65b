"""Other tools' commands, files and names, as a thin layer over the same engine."""
