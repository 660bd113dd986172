"""Turns samples into estimates and intervals. Nothing here uses torch or files."""
