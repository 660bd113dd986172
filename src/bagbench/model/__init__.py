"""The records that all other packages share. The model needs only the standard library."""
