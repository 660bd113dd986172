"""Searches the space of a benchmark's axes for cases that nobody typed. Nothing here starts a process."""
