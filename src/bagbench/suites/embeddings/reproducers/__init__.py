"""Writes a case as the few lines of PyTorch that a person would paste into an issue.

Each module mirrors one of `inputs/` or `timed/`. It takes their branches while it writes, so a script has none left.
tests/suites/test_reproducers.py holds the scripts to the operators, inputs and results of the code that bagbench times.
"""
