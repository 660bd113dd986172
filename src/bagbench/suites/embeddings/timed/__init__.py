"""Holds the code that is timed. All of it but `rates.py` imports torch."""
