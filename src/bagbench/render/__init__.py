"""Produces the output that people read."""
