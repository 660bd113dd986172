"""In a worker under callgrind, this module marks the calls whose instructions are counted."""

import os
import subprocess
from collections.abc import Sequence

from bagbench.model.operator import Call


def _instrument(vgdb: str, state: str) -> None:
    """Valgrind looks for commands only while its program runs, so the wait must spin, and not sleep."""
    command = subprocess.Popen([vgdb, f"--pid={os.getpid()}", "instrumentation", state], stdout=subprocess.DEVNULL)
    while command.poll() is None:
        pass
    if command.returncode:
        raise RuntimeError(f"vgdb could not turn the instrumentation {state}")


def count(vgdb: str, warm_up: Sequence[Call], calls: Sequence[Call]) -> None:
    """The parent has told callgrind to start its counts at getpgrp, and to write them out at getsid."""
    _instrument(vgdb, "on")
    for call in warm_up:
        call()
    os.getpgrp()  # The count starts here.
    for call in calls:
        call()
    os.getsid(0)  # The count ends here.
    _instrument(vgdb, "off")
