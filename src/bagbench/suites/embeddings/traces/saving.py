"""Writes data.pt in torch's zip format, a table at a time. torch.save would need every table at once."""

import pickle
import struct
import zipfile
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

_ALIGNMENT = 64  # Data is aligned because torch.load(mmap=True) uses it in place.
# The sizes in bytes that the zip format gives the parts before a member's data.
_LOCAL_HEADER = 30
_EXTRA_HEADER = 4
_ZIP64_EXTRA = 20


def _literal(value: object) -> bytes:
    """Return the opcodes that push `value`, without a pickle's header and stop."""
    return pickle.dumps(value, protocol=2)[2:-1]


def _global(module: str, name: str) -> bytes:
    return pickle.GLOBAL + f"{module}\n{name}\n".encode()


def _tensor(key: str, array: NDArray[Any]) -> bytes:
    kind = _global("torch", "LongStorage" if array.itemsize == 8 else "IntStorage")
    storage = pickle.MARK + _literal("storage") + kind + b"".join(map(_literal, (key, "cpu", len(array))))
    view = b"".join(map(_literal, (0, (len(array),), (1,), False)))  # The start, shape, strides and requires_grad.
    hooks = _global("collections", "OrderedDict") + pickle.EMPTY_TUPLE + pickle.REDUCE
    arguments = pickle.MARK + storage + pickle.TUPLE + pickle.BINPERSID + view + hooks + pickle.TUPLE
    return _global("torch._utils", "_rebuild_tensor_v2") + arguments + pickle.REDUCE


class ListsOfTensors:
    """Writes a file that torch.load reads as a dict of lists of 1-D integer tensors."""

    def __init__(self, path: Path) -> None:
        self._archive = zipfile.ZipFile(path, "w")
        self._lists: dict[str, list[bytes]] = {}

    def _store(self, name: str, data: bytes | memoryview) -> None:
        member = zipfile.ZipInfo(f"data/{name}")
        header_bytes = _LOCAL_HEADER + len(member.filename) + _EXTRA_HEADER + _ZIP64_EXTRA
        padding = -(self._archive.start_dir + header_bytes) % _ALIGNMENT
        member.extra = b"FB" + struct.pack("<H", padding) + bytes(padding)
        with self._archive.open(member, "w", force_zip64=True) as file:
            file.write(data)

    def append(self, name: str, array: NDArray[Any]) -> None:
        key = str(len(self._archive.filelist))
        self._store(f"data/{key}", array.view("u1").data)
        self._lists.setdefault(name, []).append(_tensor(key, array))

    def __enter__(self) -> "ListsOfTensors":
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        with self._archive:
            if error_type is None:
                items = b"".join(
                    _literal(name) + pickle.EMPTY_LIST + pickle.MARK + b"".join(tensors) + pickle.APPENDS
                    for name, tensors in self._lists.items()
                )
                body = pickle.EMPTY_DICT + pickle.MARK + items + pickle.SETITEMS
                self._store("data.pkl", pickle.PROTO + b"\x02" + body + pickle.STOP)
                self._store("byteorder", b"little")
                self._store("version", b"3\n")
