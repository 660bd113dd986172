"""Shows progress on stderr, as a bar on a terminal and as an occasional line in a log."""

import sys
import time
from collections.abc import Callable, Sequence

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

# The times between two updates are choices.
_BAR_SECONDS = 0.25
_LOG_SECONDS = 15.0


def _clock(seconds: float) -> str:
    return f"{int(seconds) // 60}:{int(seconds) % 60:02}"


class ProgressBar:
    """The bar is drawn only when told, between measurements, since a refreshing thread would compete with them."""

    def __init__(self, quiet_seconds: float = 5.0) -> None:
        """A log gets its first line only after `quiet_seconds`."""
        self._console = Console(stderr=True, markup=False, highlight=False)
        columns = TextColumn("{task.description}", markup=False), BarColumn(), TextColumn("{task.fields[status]}")
        self._bar = Progress(
            *columns, console=self._console, auto_refresh=False, transient=True, disable=not self._console.is_terminal
        )
        self._task = self._bar.add_task("starting", total=1.0, status="")
        self._started = time.monotonic()
        self._activity = ""
        self._activity_started = self._started
        self._next_draw = self._started + (0 if self._console.is_terminal else quiet_seconds)

    def __enter__(self) -> "ProgressBar":
        if self._console.is_terminal:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._console.is_terminal:
            self._bar.stop()

    def show(self, progress: Callable[[], tuple[str, float, str]]) -> None:
        """Draw if it is time to. Only then is `progress` called, for the activity and the seconds left.

        Its third value is the words before the time, such as "about".
        """
        now = time.monotonic()
        if now < self._next_draw:
            return
        activity, left, qualifier = progress()
        elapsed = now - self._started
        left = max(left, 0.0)
        status = f"{qualifier} {_clock(left)} left"
        if self._console.is_terminal:
            done = elapsed / (elapsed + left)
            self._bar.update(self._task, description=activity, completed=done, status=status, refresh=True)
        else:
            self._console.print(f"{activity}: {status}")
        self._next_draw = now + (_BAR_SECONDS if self._console.is_terminal else _LOG_SECONDS)

    def advance(self, activity: str, done: float) -> None:
        """Show work whose finished share is known. Each new activity is extrapolated from its own start."""
        if activity != self._activity:  # One report gives no speed yet, so nothing is drawn.
            if self._activity:  # The first activity began with the bar.
                self._activity_started = time.monotonic()
            self._activity = activity
        elif done > 0:
            elapsed = time.monotonic() - self._activity_started
            self.show(lambda: (activity, elapsed * (1 - done) / done, "about"))


def warn(warnings: Sequence[str], most: int = 10) -> None:
    for warning in warnings[:most]:
        print(f"Warning: {warning}", file=sys.stderr)
    if len(warnings) > most:
        print(f"Warning: and {len(warnings) - most} more like these.", file=sys.stderr)
