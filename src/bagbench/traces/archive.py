"""Finding the integer tensors in a torch.save file, without loading them."""

import gzip
import io
import math
import pickle
import struct
import tempfile
import zipfile
import zlib
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from bagbench.errors import InputError

Advance = Callable[[str, float], None]  # told an activity, and how much of it is done

_STORAGES = {"LongStorage": "<i8", "IntStorage": "<i4"}
_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
_CHUNK = 2**22


@dataclass
class _Storage:
    dtype: np.dtype[Any]
    size: int
    position: int = -1  # of its first byte in the file


@dataclass(frozen=True)
class StoredTensor:
    storage: _Storage
    start: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class _Refused(Exception):
    pass


def _rebuild(storage: _Storage, start: int, shape: Any, strides: Any, *_: object) -> StoredTensor:
    tensor = StoredTensor(storage, int(start), tuple(map(int, shape)), tuple(map(int, strides)))
    last = tensor.start + sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.strides, strict=True))
    if min([tensor.start, *tensor.shape, *tensor.strides]) < 0 or (tensor.size and last >= storage.size):
        raise ValueError("a tensor lies outside its storage")
    return tensor


class _Unpickler(pickle.Unpickler):
    """Knows three names, none of which leads to code outside this module and OrderedDict."""

    def __init__(self, file: IO[bytes], storages: dict[str, _Storage]) -> None:
        super().__init__(file)
        self._storages = storages

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("torch._utils", "_rebuild_tensor_v2"):
            return lambda *arguments: _rebuild(*arguments)  # a new object, so a file cannot alter ours
        if (module, name) == ("collections", "OrderedDict"):
            return OrderedDict
        if module in ("torch", "torch.cuda") and name in _STORAGES:
            return _STORAGES[name]
        raise _Refused(f"{module}.{name}")

    def persistent_load(self, pid: Any) -> _Storage:
        _, dtype, key, _device, size, *_ = pid
        if dtype not in _STORAGES.values():
            raise _Refused(str(dtype))
        return self._storages.setdefault(str(key), _Storage(np.dtype(dtype), int(size)))


def _index_zip(file: IO[bytes], storages: dict[str, _Storage]) -> object:
    with zipfile.ZipFile(file) as archive:
        members = {member.filename.partition("/")[2]: member for member in archive.infolist()}
        if "byteorder" in members and archive.read(members["byteorder"]) != b"little":
            raise ValueError("it was saved on a big-endian machine")
        content = _Unpickler(io.BytesIO(archive.read(members["data.pkl"])), storages).load()
    for key, storage in storages.items():
        member = members[f"data/{key}"]
        if member.compress_type != zipfile.ZIP_STORED or member.file_size < storage.size * storage.dtype.itemsize:
            raise ValueError("its tensors are not stored as torch.save stores them")
        file.seek(member.header_offset + 26)  # the lengths of the local header's name and padding
        storage.position = member.header_offset + 30 + sum(struct.unpack("<HH", file.read(4)))
    return content


def _index_legacy(file: IO[bytes], storages: dict[str, _Storage]) -> object:
    """Five pickles in a row, then each storage behind its length."""
    magic, _protocol, _system, content, keys = (_Unpickler(file, storages).load() for _ in range(5))
    if magic != _LEGACY_MAGIC:
        raise ValueError("it is a pickle that torch.save did not write")
    position = file.tell()
    for storage in (storages[key] for key in keys):
        storage.position = position + 8
        position = storage.position + storage.size * storage.dtype.itemsize
    if position > file.seek(0, io.SEEK_END):
        raise EOFError("it ends inside a tensor")
    return content


class Archive:
    """`content` is what was saved, with a StoredTensor in place of each tensor."""

    def __init__(self, path: Path, file: IO[bytes]) -> None:
        self._file = file
        head = file.read(64)
        file.seek(0)
        if head.startswith(b"version https://git-lfs"):
            raise InputError(f"{path}: is a Git LFS pointer, not the data. Run `git lfs pull` in its repository.")
        if not head.startswith((b"PK", b"\x80")):
            raise InputError(f"{path}: is {'not a torch.save file' if head else 'empty'}. Give a .pt or .pt.gz trace.")
        try:
            self.content = (_index_zip if head.startswith(b"PK") else _index_legacy)(file, {})
        except _Refused as name:
            raise InputError(
                f"{path}: holds {name}, which was not loaded. A trace has only int32 or int64 tensors."
            ) from None
        except Exception as error:  # a damaged pickle can raise nearly anything
            raise InputError(f"{path}: is truncated or damaged ({error}). Download it again.") from None

    def _span(self, storage: _Storage, start: int, count: int) -> NDArray[Any]:
        values = np.empty(count, dtype=storage.dtype)
        self._file.seek(storage.position + start * storage.dtype.itemsize)
        self._file.readinto(values.data)  # type: ignore[attr-defined]
        return values

    def read(self, tensor: StoredTensor, start: int = 0, stop: int | None = None) -> NDArray[Any]:
        """Part of the tensor, along its first dimension."""
        shape = ((tensor.shape[0] if stop is None else stop) - start, *tensor.shape[1:])
        if not math.prod(shape):
            return np.empty(shape, dtype=tensor.storage.dtype)
        extent = 1 + sum((size - 1) * stride for size, stride in zip(shape, tensor.strides, strict=True))
        span = self._span(tensor.storage, tensor.start + start * tensor.strides[0], extent)
        strides = [stride * span.itemsize for stride in tensor.strides]
        return np.ascontiguousarray(np.lib.stride_tricks.as_strided(span, shape, strides))


def _gunzip(path: Path, packed: IO[bytes], target: IO[bytes], advance: Advance) -> None:
    size = path.stat().st_size
    try:
        with gzip.GzipFile(fileobj=packed) as source:
            while chunk := source.read(_CHUNK):
                target.write(chunk)
                advance("unpacking", packed.tell() / size)
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{path}: is a truncated or damaged gzip archive ({error}). Download it again.") from None
    except OSError as error:
        raise InputError(
            f"{path}: cannot be unpacked ({error.strerror}). Free some disk, or point TMPDIR at more."
        ) from None
    target.seek(0)


@contextmanager
def open_archive(path: Path, advance: Advance, scratch: Path | None = None) -> Iterator[Archive]:
    """A gzipped file is first unpacked to disk, in `scratch`: a zip's index is at its end."""
    with ExitStack() as stack:
        try:
            file: IO[bytes] = stack.enter_context(path.open("rb"))
        except OSError as error:
            raise InputError(f"{path}: cannot be read ({error.strerror}). Check the path.") from None
        is_gzip = file.read(2) == b"\x1f\x8b"
        file.seek(0)
        if is_gzip:
            packed, file = file, stack.enter_context(tempfile.TemporaryFile(dir=scratch))
            _gunzip(path, packed, file, advance)
        yield Archive(path, file)
