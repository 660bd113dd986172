"""Statistics and verdicts. No torch, no I/O."""
