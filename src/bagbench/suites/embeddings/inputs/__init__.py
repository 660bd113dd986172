"""Draws seeded inputs in numpy.

They must not vary between versions or machines. So they use only RandomState, whose stream numpy has frozen, and
arithmetic that is exact or correctly rounded.
"""
