"""Implements a whole embedding layer. Each file is one `impl`."""
