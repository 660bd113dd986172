"""The audit of a user's kernel, which goes beyond the check that torch's own functions get."""
