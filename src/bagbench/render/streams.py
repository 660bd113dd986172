"""Standard output and error that survive a closed pipe, so that `| head` cannot change an exit status."""

import io
import os
import sys
from pathlib import Path
from typing import Any, TextIO


class _Outlet(io.FileIO):
    """After its first failure, an outlet discards what it is given, so that Python's last flush cannot fail again."""

    def __init__(self, descriptor: int, label: str | None) -> None:
        """A failure other than a closed pipe is raised under `label`. Without one, there is nowhere to report it."""
        super().__init__(descriptor, "w", closefd=False)
        self._label = label
        self._has_failed = False

    def write(self, content: Any, /) -> int:
        if not self._has_failed:
            try:
                return super().write(content)
            except OSError as error:
                self._has_failed = True
                if self._label and not isinstance(error, BrokenPipeError):
                    raise OSError(error.errno, error.strerror, self._label) from None
        return len(content)


def _protected(stream: TextIO | None, original: TextIO | None, label: str | None) -> TextIO:
    if stream is None:  # The stream was closed before the start.
        return Path(os.devnull).open("w", encoding="utf-8")
    if stream is not original or stream.isatty():
        return stream
    stream.flush()
    buffer = io.BufferedWriter(_Outlet(stream.fileno(), label))
    return io.TextIOWrapper(buffer, stream.encoding, "backslashreplace", line_buffering=True)


def protect_streams() -> None:
    """Protect stdout and stderr, but leave alone streams that a caller has put in their place."""
    sys.stdout = _protected(sys.stdout, sys.__stdout__, "standard output")
    sys.stderr = _protected(sys.stderr, sys.__stderr__, None)
