"""Parameters and their checks. The controller imports these files to read specs, so none imports torch."""
