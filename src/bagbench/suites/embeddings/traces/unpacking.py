"""Unpacks a gzipped trace, and refuses a file that is no trace or grows more than traces do."""

import gzip
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import IO

from bagbench.errors import InputError

Advance = Callable[[str, float], None]  # The arguments are an activity, and the share of it that is done.

# Both limits are choices. Meta's traces grow about 5 times, and a run of zeros 1,000 times.
MOST_GROWTH = 100
FREE_GROWTH = 128 * 10**6  # Any file may unpack to this many bytes.

_CHUNK = 2**20  # A choice: so many bytes at a time make the cost per call negligible.


def check_start(path: Path, head: bytes) -> None:
    """Refuse a file whose first bytes show neither of torch's serialisations, a zip or a pickle."""
    if head.startswith(b"version https://git-lfs"):
        raise InputError(f"{path}: is a Git LFS pointer, not the data. Run `git lfs pull` in its repository.")
    if not head.startswith((b"PK\x03\x04", b"\x80")):
        raise InputError(f"{path}: is {'not a torch.save file' if head else 'empty'}. Give a .pt or .pt.gz trace.")


def gunzip(path: Path, packed: IO[bytes], target: IO[bytes], advance: Advance) -> None:
    size = path.stat().st_size
    try:
        with gzip.GzipFile(fileobj=packed) as source:
            head = source.read(64)
            check_start(path, head)
            written = target.write(head)
            while chunk := source.read(_CHUNK):
                written += target.write(chunk)
                if written > max(FREE_GROWTH, MOST_GROWTH * packed.tell()):
                    raise InputError(
                        f"{path}: is past a limit for traces: it unpacks to over {FREE_GROWTH // 10**6} MB and over "
                        f"{MOST_GROWTH} times its size. If it is a trace, unpack it with gunzip and give that file."
                    )
                if written > FREE_GROWTH:  # Less than that is too quick to need a progress bar.
                    advance("unpacking", packed.tell() / size)
        target.seek(0)
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{path}: is a truncated or damaged gzip archive ({error}). Download it again.") from None
    except OSError as error:
        raise InputError(
            f"{path}: cannot be unpacked ({error.strerror}). Free some disk, or point TMPDIR at more."
        ) from None
