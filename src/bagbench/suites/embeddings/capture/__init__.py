"""Watches a model's own embedding calls, and writes the sweep that imitates them.

The watcher appends what it sees to a journal on disk. A script's memory therefore does not grow, and even a script that
is killed leaves what was seen.
"""
