"""Reads and writes stored runs, in our format and in other tools'. It needs no torch."""
