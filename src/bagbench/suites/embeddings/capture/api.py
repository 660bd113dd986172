"""The two ways to capture: around a block of code, and around a whole script."""

import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from bagbench.errors import WRONG_INPUT, InputError
from bagbench.files import ensure_writable, expand_home
from bagbench.scratch import scratch_folder
from bagbench.suites.embeddings.capture.journal import read_journal
from bagbench.units import format_seconds, plural

_GRACE_SECONDS = 2  # A choice. Ctrl-C at a terminal reaches the script too, which gets this long to end by itself.
_WINDOWS_CTRL_C = 0xC000013A  # Windows gives this status to a process that Ctrl-C ended.
_NOTHING_SEEN = (
    "Capture sees eager calls of torch's embedding and embedding_bag in the script's own process. It does not see "
    "those of a child process, of TorchScript, or of quantized and FBGEMM modules."
)


@contextmanager
def _journal() -> Iterator[Path]:
    with scratch_folder(Path(tempfile.gettempdir())) as folder:
        folder.chmod(0o700)  # The journal holds samples of the ids, which may be private.
        yield folder / "journal"


def _conclude(journal: Path, path: Path, trace: bool) -> bool:
    """Write the sweep, say what it lacks, and tell whether there was anything to write."""
    from bagbench.suites.embeddings.capture.blocks import blocks_of
    from bagbench.suites.embeddings.capture.writing import write_sweep

    seen = read_journal(journal)
    blocks, unexpressed = blocks_of(seen, trace)
    lacking = dict.fromkeys(remark for block in blocks for remark in block.remarks if "cannot" in remark)
    for text in (*unexpressed, *lacking):
        print(f"Warning: {text}", file=sys.stderr)
    if not blocks:
        print(f"No call was captured, so {path.name} was not written. {_NOTHING_SEEN}", file=sys.stderr)
        return False

    call_count = sum(calls.tally.calls for calls in seen.calls.values())
    write_sweep(path, blocks, unexpressed, call_count, seen.step_seconds)
    table_count = len({block.table for block in blocks})
    case_count = sum({repr(block.axes): len(block.axes["phase"]) for block in blocks}.values())  # Equal ones are one.
    counts = f"{plural(call_count, 'call')} on {plural(table_count, 'table')} as {plural(case_count, 'case')}"
    print(f"Captured {counts} in {path}", file=sys.stderr)
    if seen.step_seconds:
        print(f"A step took {format_seconds(seen.step_seconds)}.", file=sys.stderr)
    return True


@contextmanager
def capture(path: str | os.PathLike[str], *, steps: int | None = None, trace: bool = False) -> Iterator[None]:
    """Watch the embedding calls inside the block, and write their sweep to `path`, even if the block raises.

    With `steps`, the block ends after that many steps of the optimizer. Among several ranks only the recording ends,
    and the sweep is written at once. With `trace`, the sweep replays ids that were seen, which go into a folder beside
    it.
    """
    from bagbench.suites.embeddings.capture.watcher import EnoughSteps, watching

    if steps is not None and (not isinstance(steps, int) or steps < 1):
        raise InputError(f"steps is {steps!r}. Give a whole number from 1, or leave it out.")
    target = expand_home(os.fspath(path)).absolute()
    ensure_writable(target)
    with _journal() as journal:
        is_concluded = False

        def conclude() -> None:
            nonlocal is_concluded
            if not is_concluded:
                _conclude(journal, target, trace)
                is_concluded = True

        try:
            with suppress(EnoughSteps), watching(journal, steps, on_recording_end=conclude):
                yield
        finally:
            conclude()


def _wait_for(script: "subprocess.Popen[bytes]") -> int:
    """Pass a signal on to the script, and outlive it."""
    previous = signal.signal(signal.SIGTERM, lambda *_: script.terminate())
    is_interrupted = False
    try:
        while True:
            try:
                return script.wait(_GRACE_SECONDS if is_interrupted else None)
            except KeyboardInterrupt:
                is_interrupted = True
            except subprocess.TimeoutExpired:
                is_interrupted = False
                if sys.platform != "win32":  # Windows cannot send SIGINT, but its Ctrl-C always reaches the script too.
                    script.send_signal(signal.SIGINT)
    finally:
        signal.signal(signal.SIGTERM, previous)


def _shell_status(return_code: int) -> int:
    if return_code == _WINDOWS_CTRL_C:
        return 128 + signal.SIGINT
    if return_code < 0:
        return 128 - return_code
    return return_code


def capture_script(
    script: Path, arguments: Sequence[str], path: Path, steps: int | None, trace: bool, is_module: bool = False
) -> int:
    """Return the script's own exit status, as a shell would report it. With `is_module`, `script` names a module."""
    ensure_writable(path)
    launcher = Path(__file__).with_name("launcher.py")
    kind = "module" if is_module else "script"
    with _journal() as journal:
        words = [launcher, os.getpid(), journal, steps or 0, kind, script, *arguments]
        return_code = _wait_for(subprocess.Popen([sys.executable, *map(str, words)]))
        is_written = _conclude(journal, path, trace)
    if return_code == 0 and not is_written:
        return WRONG_INPUT
    return _shell_status(return_code)
