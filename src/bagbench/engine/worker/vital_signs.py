"""Tells a call that hangs from one that compiles, and from many slow calls. A supervisor reads the signs."""

import re
import signal
import time
import traceback
from multiprocessing.sharedctypes import RawValue
from pathlib import Path
from types import FrameType

_TICK_SECONDS = 0.2  # A choice: far shorter than any hang, and far longer than a look at the stack.
_COMPILERS = re.compile(
    r"/torch/(_dynamo/convert_frame|_inductor/(compile_fx|codecache)|utils/(cpp_extension|file_baton))\.py"
    r"|/numba/core/compiler|/triton/(compiler|runtime/(build|autotuner))|/subprocess\.py"
)
_PACKAGE = str(Path(__file__).parents[2])


class VitalSigns:
    """The values lie in shared memory. Make this object before the fork, and call `start_ticking` in the child."""

    def __init__(self) -> None:
        self.last_progress = RawValue("d", 0.0)  # A reading of time.monotonic().
        self.compile_seconds = RawValue("d", 0.0)
        self.is_first_case = True  # A first call that stands still is taken to be compiling.
        self._last_tick = 0.0
        self._running_call: FrameType | None = None

    def start_ticking(self) -> None:
        self._last_tick = time.monotonic()
        signal.signal(signal.SIGALRM, self._tick)
        signal.siginterrupt(signal.SIGALRM, False)
        signal.setitimer(signal.ITIMER_REAL, _TICK_SECONDS, _TICK_SECONDS)

    def _tick(self, _signal: int, frame: FrameType | None) -> None:
        """Python runs this only between its own instructions, so a hang in native code stops the ticks altogether."""
        foreign_frames = []
        for outer, _ in traceback.walk_stack(frame):
            if outer.f_code.co_filename.startswith(_PACKAGE):
                break
            foreign_frames.append(outer)
        call = foreign_frames[-1] if foreign_frames else None
        stands_still = call is not None and call is self._running_call
        is_compiling = any(_COMPILERS.search(outer.f_code.co_filename) for outer in foreign_frames)
        now = time.monotonic()
        if is_compiling or (stands_still and self.is_first_case):
            self.compile_seconds.value += now - self._last_tick
        if is_compiling or not stands_still:
            self.last_progress.value = now
        self._running_call = call
        self._last_tick = now
