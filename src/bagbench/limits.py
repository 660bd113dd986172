"""The limits on what a sweep file, an option or a call may ask for. Each is a choice, which docs/limits.md states."""

from numbers import Real

from bagbench.errors import InputError

# Python's TOML parser needs up to 300 times a file's size in memory, and the square of a dotted key's length.
MOST_TOML_BYTES = 2_000_000
MOST_KEY_PARTS = 4
DEEPEST_TOML = 16  # Brackets and braces both count. A sweep needs four levels at the most.

MOST_CASES = 100_000
MOST_TABLES = 10_000  # The embedding tables of one case.
MOST_TASKS = 100_000  # The limit applies to each kind of task in `trace prepare`.
MOST_LIST_ENTRIES = 10_000_000  # The entries of all the lists in a sweep's cases, such as the rows of each table.

# pytest parses and compiles -k by recursion, which Python stops at 1,000 calls.
DEEPEST_KEYWORD = 50
MOST_KEYWORD_OPERATORS = 800

MOST_REFERENCES = 2  # The run that changes a history's reference build needs both the old and the new.
MOST_PROCESSES = 10_000
MOST_ROUNDS = 10_000_000
LONGEST_MAX_TIME = 10_000.0  # --benchmark-max-time: at 1 ms a sample, this many seconds give MOST_ROUNDS samples.
LONGEST_MIN_TIME = 1000.0  # --benchmark-min-time, in seconds.
LONGEST_BUDGET = 1e8  # Three years of seconds admit a number that is meant as no limit.


def require_budget(budget: object) -> None:
    """Refuse a budget that Python code gave, unless it is a number of seconds within the limit."""
    if not (isinstance(budget, Real) and 0 < float(budget) <= LONGEST_BUDGET):
        raise InputError(f"budget: {budget!r} is not a time. Give seconds above 0, and up to {LONGEST_BUDGET:,.0f}.")
