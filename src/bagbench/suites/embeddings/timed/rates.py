"""The constants of a step. They stand apart from torch, because the parent writes them into scripts."""

LEARNING_RATE = 0.125  # A power of two that is large enough for the check to see an update in bfloat16.

# The rate does not change the work. A table and its learned weights feed each other, and at a real rate, with no
# loss to hold them, they would overflow.
TIMED_RATE = 2.0**-20
WEIGHT_DECAY = 0.5  # A choice. AdamW's work is the same for any but zero, and at its default a check could not see it.


def epsilon_for(dtype: str) -> float:
    """In float16 the usual epsilon is zero, and a row without a gradient would become NaN."""
    return 2.0**-12 if dtype == "float16" else 1e-10
