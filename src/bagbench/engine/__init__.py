"""Measures. It holds the builds, the workers and their protocol, the loop, and its stopping rules."""
