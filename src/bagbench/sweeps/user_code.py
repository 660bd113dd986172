"""Finds the functions that a sweep names. It never imports them: an inspector tells what they declare."""

import os
from pathlib import Path
from typing import Protocol

from bagbench.errors import InputError
from bagbench.files import expand_home
from bagbench.model.axis import Axis
from bagbench.model.benchmark import Benchmark
from bagbench.model.code import Code, names_code
from bagbench.model.values import Reader, Value


class Inspector(Protocol):
    def benchmark(self, code: Code) -> Benchmark: ...

    def parameters(self, code: Code) -> list[str]: ...


def _looks_like_a_file(raw: object) -> bool:
    return isinstance(raw, str) and raw.strip().endswith(".py")


def or_code(reader: Reader) -> Reader:
    """Extend a reader to take the name of a user's function too, and to give that as it was typed."""

    def read(raw: object) -> Value:
        if names_code(raw) or _looks_like_a_file(raw):
            Code.parse(str(raw))
            return str(raw).strip()
        try:
            return reader(raw)
        except InputError as error:
            raise InputError(f"{error} Your own is written FILE.py:NAME.") from None

    return read


def reader_of(axis: Axis) -> Reader:
    return or_code(axis.read) if axis.takes_code else axis.read


class CodeFinder:
    """Finds the code of one sweep or of one side. Paths are relative to `folder`."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._by_typed_text: dict[str, Code] = {}
        self._by_name: dict[str, Code] = {}

    @property
    def files(self) -> set[Path]:
        return {Path(code.path) for code in self._by_name.values() if code.path}

    def find(self, typed: str) -> Code:
        if typed not in self._by_typed_text:
            self._by_typed_text[typed] = self._located(Code.parse(typed, str(self._folder.absolute())))
        return self._by_typed_text[typed]

    def _located(self, code: Code) -> Code:
        if code.path:
            code = Code(str(expand_home(code.source)), code.attribute, code.folder)
            if not os.path.isfile(str(code.path)):  # noqa: PTH113 - Path.is_file raises for a name that is too long.
                raise InputError(f"{code.source}: there is no such file in {code.folder}. Check the path.")
        first = self._by_name.setdefault(code.name, code)
        if code.path and first.path and not Path(code.path).samefile(first.path):
            raise InputError(
                f"{first.source} and {code.source} would both be called {code.name} in case ids. Rename one, "
                "or compare them with `bagbench ab --base-set ... --new-set ...`."
            )
        return first
