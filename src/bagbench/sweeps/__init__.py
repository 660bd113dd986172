"""Turns sweep files and words on the command line into the cases that a command measures."""
