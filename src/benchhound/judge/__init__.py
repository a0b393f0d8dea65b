"""Pure judgement: records in, findings out, the same for any input order."""
