"""Shows progress on stderr, as a bar on a terminal and as an occasional line in a log."""

import sys
import time
from collections.abc import Callable, Sequence

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

_BAR_SECONDS = 0.25  # This balances a lively bar against the time spent drawing it.
_LOG_SECONDS = 15.0  # This balances signs of life against the length of a log.


def _clock(seconds: float) -> str:
    return f"{int(seconds) // 60}:{int(seconds) % 60:02}"


class ProgressBar:
    """The bar is drawn only when told, between measurements, since a refreshing thread would compete with them."""

    def __init__(self, first_line: float = 5.0) -> None:
        """`first_line` is how many seconds a log stays quiet."""
        self._console = Console(stderr=True, markup=False, highlight=False)
        columns = TextColumn("{task.description}", markup=False), BarColumn(), TextColumn("{task.fields[status]}")
        self._bar = Progress(
            *columns, console=self._console, auto_refresh=False, transient=True, disable=not self._console.is_terminal
        )
        self._task = self._bar.add_task("starting", total=1.0, status="")
        self._started = time.monotonic()
        self._stage = "", self._started
        self._next_draw = self._started + (0 if self._console.is_terminal else first_line)

    def __enter__(self) -> "ProgressBar":
        if self._console.is_terminal:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._console.is_terminal:
            self._bar.stop()

    def show(self, progress: Callable[[], tuple[str, float, str]]) -> None:
        """Draw if it is time to. Only then is `progress` called, for the activity, the seconds left and a word."""
        now = time.monotonic()
        if now < self._next_draw:
            return
        activity, left, bound = progress()
        elapsed = now - self._started
        left = max(left, 0.0)
        status = f"{bound} {_clock(left)} left"
        if self._console.is_terminal:
            done = elapsed / (elapsed + left)
            self._bar.update(self._task, description=activity, completed=done, status=status, refresh=True)
        else:
            self._console.print(f"{activity}: {status}")
        self._next_draw = now + (_BAR_SECONDS if self._console.is_terminal else _LOG_SECONDS)

    def advance(self, activity: str, done: float) -> None:
        """Show work whose finished share is known. Each new activity is extrapolated from its own start."""
        if activity != self._stage[0]:
            self._stage = activity, self._stage[1] if not self._stage[0] else time.monotonic()
        elif done > 0:
            self.show(lambda: (activity, (time.monotonic() - self._stage[1]) * (1 - done) / done, "about"))


def warn(warnings: Sequence[str], most: int = 10) -> None:
    for warning in [*warnings[:most], *[f"and {len(warnings) - most} more like these."] * (len(warnings) > most)]:
        print(f"Warning: {warning}", file=sys.stderr)
