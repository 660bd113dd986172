"""The changes that `bagbench advise` tries on a table."""
