"""Spreads a layer's tables over devices, and compares the ways to do so."""
