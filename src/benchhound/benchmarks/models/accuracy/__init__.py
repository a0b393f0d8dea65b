"""The accuracy check: a model must repeat itself bit for bit, and agree with itself in fp64."""
