"""Turns runs into verdicts, for comparisons, histories, the gate and bisection. It has no torch or I/O."""
