"""Handles traces in the format of Meta's dlrm_datasets.

It needs no torch, and runs no code from a file.
"""
