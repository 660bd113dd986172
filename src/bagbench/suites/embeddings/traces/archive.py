"""Finds the integer tensors in a torch.save file, without loading them."""

import io
import math
import pickle
import pickletools
import struct
import tempfile
import zipfile
import zlib
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from bagbench.errors import InputError
from bagbench.suites.embeddings.traces.unpacking import Advance, check_start, gunzip

# Both limits are choices.
LARGEST_PICKLE = 8 * 10**6  # The bytes of all that is not the tensors' values. A table takes about 300.
MOST_REPEATED_VALUES = 2**24  # For a tensor that has more values than the file, as one with a stride of 0 can.

_STORAGES = {"LongStorage": "<i8", "IntStorage": "<i4"}
_TOO_MUCH_ELSE = f"it holds over {LARGEST_PICKLE // 10**6} MB that is not tensors. Save only the tensors"
_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C  # torch.serialization.MAGIC_NUMBER


@dataclass
class _Storage:
    dtype: np.dtype[Any]
    size: int
    position: int = -1  # The offset of its first byte in the file.

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize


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
    """The file names something that no trace holds."""


class _PastLimit(Exception):
    """The file is past a limit, which the message names."""


def _rebuild(file_bytes: int, storage: _Storage, start: int, shape: Any, strides: Any, *_: object) -> StoredTensor:
    tensor = StoredTensor(storage, int(start), tuple(map(int, shape)), tuple(map(int, strides)))
    last = tensor.start + sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.strides, strict=True))
    if min([tensor.start, *tensor.shape, *tensor.strides]) < 0 or (tensor.size and last >= storage.size):
        raise ValueError("a tensor lies outside its storage")
    if tensor.size > max(storage.size, file_bytes // 4, MOST_REPEATED_VALUES):
        raise _PastLimit(
            f"a tensor repeats its stored values to make {tensor.size:,}, and the limit is {MOST_REPEATED_VALUES:,}. "
            "Save it with .contiguous()"
        )
    return tensor


class _Unpickler(pickle.Unpickler):
    """Knows only three names, none of which leads to code outside this module and OrderedDict."""

    def __init__(self, file: IO[bytes], storages: dict[str, _Storage], file_bytes: int) -> None:
        super().__init__(file)
        self._storages = storages
        self._file_bytes = file_bytes

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("torch._utils", "_rebuild_tensor_v2"):
            # The lambda is a new object, so a file cannot alter our own function.
            return lambda *arguments: _rebuild(self._file_bytes, *arguments)
        if (module, name) == ("collections", "OrderedDict"):
            return OrderedDict
        if module in ("torch", "torch.cuda") and name in _STORAGES:
            return _STORAGES[name]
        raise _Refused(f"{module}.{name}")

    def persistent_load(self, pid: Any) -> _Storage:
        _, dtype, key, _device, size, *_ = pid
        if dtype not in _STORAGES.values() or not isinstance(key, str):
            raise ValueError("a storage is not described as torch.save describes it")
        return self._storages.setdefault(key, _Storage(np.dtype(dtype), int(size)))


def _load(stream: IO[bytes], storages: dict[str, _Storage], file_bytes: int) -> Any:
    """Load the next pickle. Skim it first, since the unpickler sets aside whatever memory a damaged one asks for."""
    start = stream.tell()
    try:
        for count, (opcode, argument, _) in enumerate(pickletools.genops(stream)):
            if opcode.name.endswith("PUT") and int(argument or 0) > count:
                raise ValueError("its pickle refers to objects that it lacks")
    except ValueError:
        if stream.tell() >= LARGEST_PICKLE:
            raise _PastLimit(_TOO_MUCH_ELSE) from None
        raise
    stream.seek(start)
    return _Unpickler(stream, storages, file_bytes).load()


def _position(file: IO[bytes], member: zipfile.ZipInfo) -> int:
    if member.compress_type != zipfile.ZIP_STORED:
        raise ValueError("its parts are not stored as torch.save stores them")
    file.seek(member.header_offset + 26)  # A zip's local header has 30 bytes, and ends in these two lengths.
    name_length, padding_length = struct.unpack("<HH", file.read(4))
    return int(file.tell() + name_length + padding_length)


def _read_member(file: IO[bytes], member: zipfile.ZipInfo) -> bytes:
    """Read a member directly, since zipfile refuses the checksums of 0 that set_crc32_options(False) gives."""
    if member.file_size > LARGEST_PICKLE:
        raise _PastLimit(_TOO_MUCH_ELSE)
    file.seek(_position(file, member))
    data = file.read(member.file_size)
    if member.CRC not in (0, zlib.crc32(data)):
        raise ValueError(f"the checksum of {member.filename} is wrong")
    return data


def _index_zip(file: IO[bytes], storages: dict[str, _Storage], file_bytes: int) -> object:
    with zipfile.ZipFile(file) as archive:
        members = {member.filename.partition("/")[2]: member for member in archive.infolist()}
    if "byteorder" in members and _read_member(file, members["byteorder"]) != b"little":
        raise ValueError("it was saved on a big-endian machine")
    content = _load(io.BytesIO(_read_member(file, members["data.pkl"])), storages, file_bytes)
    for key, storage in storages.items():
        member = members[f"data/{key}"]
        if member.file_size < storage.nbytes:
            raise ValueError("a tensor has fewer values than it claims")
        storage.position = _position(file, member)
    return content


def _index_legacy(file: IO[bytes], storages: dict[str, _Storage], file_bytes: int) -> object:
    """Index the legacy format, in which five pickles come first, and then each storage behind its length."""
    pickles = io.BytesIO(file.read(LARGEST_PICKLE))
    loaded = [_load(pickles, storages, file_bytes) for _ in range(5)]
    magic, _protocol, _system, content, keys = loaded
    if magic != _LEGACY_MAGIC:
        raise ValueError("it is a pickle that torch.save did not write")
    position = pickles.tell()
    for key in keys:
        storage = storages[key]
        storage.position = position + 8  # The length is an int64.
        position = storage.position + storage.nbytes
    return content


class TensorArchive:
    """`content` is what was saved, with a StoredTensor in place of each tensor."""

    def __init__(self, path: Path, file: IO[bytes]) -> None:
        self._file = file
        head = file.read(64)
        file_bytes = file.seek(0, io.SEEK_END)
        file.seek(0)
        check_start(path, head)
        storages: dict[str, _Storage] = {}
        index = _index_zip if head.startswith(b"PK") else _index_legacy
        try:
            self.content = index(file, storages, file_bytes)
            if not all(0 <= storage.position <= file_bytes - storage.nbytes for storage in storages.values()):
                raise EOFError("it ends inside a tensor")
        except _PastLimit as limit:
            raise InputError(f"{path}: is past a limit for traces: {limit}.") from None
        except _Refused as name:
            raise InputError(
                f"{path}: holds {name}, which was not loaded. A trace has only int32 or int64 tensors."
            ) from None
        except Exception as error:  # A damaged pickle can raise nearly anything.
            raise InputError(f"{path}: is truncated or damaged ({error}). Download it again.") from None

    def _span(self, storage: _Storage, start: int, count: int) -> NDArray[Any]:
        values = np.empty(count, dtype=storage.dtype)
        self._file.seek(storage.position + start * storage.dtype.itemsize)
        self._file.readinto(values.data)  # type: ignore[attr-defined]
        return values

    def read(self, tensor: StoredTensor, start: int = 0, stop: int | None = None) -> NDArray[Any]:
        """Read part of the tensor, along its first dimension."""
        if stop is None:
            stop = tensor.shape[0]
        shape = (stop - start, *tensor.shape[1:])
        if not math.prod(shape):
            return np.empty(shape, dtype=tensor.storage.dtype)
        extent = 1 + sum((size - 1) * stride for size, stride in zip(shape, tensor.strides, strict=True))
        span = self._span(tensor.storage, tensor.start + start * tensor.strides[0], extent)
        strides = [stride * span.itemsize for stride in tensor.strides]
        return np.ascontiguousarray(np.lib.stride_tricks.as_strided(span, shape, strides))


@contextmanager
def open_archive(path: Path, advance: Advance, scratch: Path | None = None) -> Iterator[TensorArchive]:
    """Open a torch.save file. A gzipped one is first unpacked in `scratch`, since a zip's index is at its end."""
    with ExitStack() as stack:
        try:
            file: IO[bytes] = stack.enter_context(path.open("rb"))
            is_gzip = file.read(2) == b"\x1f\x8b"
            file.seek(0)
        except OSError as error:
            raise InputError(f"{path}: cannot be read ({error.strerror or error}). Check the path.") from None
        if is_gzip:
            packed = file
            file = stack.enter_context(tempfile.TemporaryFile(dir=scratch))
            gunzip(path, packed, file, advance)
        yield TensorArchive(path, file)
