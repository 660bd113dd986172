"""Checks operators that look up rows against float64 numpy. `plan` says what is checked when."""
