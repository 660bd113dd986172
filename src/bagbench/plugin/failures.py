"""Ends pytest with one line, and with the exit status that the command line would give."""

from collections.abc import Iterator
from contextlib import contextmanager

import pytest

from bagbench.errors import explain_failure


@contextmanager
def failing_in_one_line() -> Iterator[None]:
    """Left to pytest, an error gives a traceback, and in some stages exit 1, the status of a failed case."""
    try:
        yield
    except (pytest.exit.Exception, pytest.UsageError):
        raise
    except Exception as error:
        pytest.exit(*explain_failure(error))
