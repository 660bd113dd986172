"""Holds the suites of built-in benchmarks."""
