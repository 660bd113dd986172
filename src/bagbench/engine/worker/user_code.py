"""Imports a user's function, and says where in their file a fault lies."""

import ast
import hashlib
import importlib
import importlib.util
import inspect
import re
import sys
import traceback
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, reduce
from pathlib import Path
from types import ModuleType
from typing import Any

from bagbench.engine.worker import compilers
from bagbench.errors import shorten, suggest
from bagbench.model.benchmark import Benchmark
from bagbench.model.code import Code, CodeError

_LONGEST_MESSAGE = 600  # A choice, in characters of an error's text.
_COMPILER_ERROR = re.compile(r"^\S+[:(]\d+[\d:)]* (?:fatal )?error\b.*", re.MULTILINE)


def _last_line_in(file: Path | None, error: BaseException) -> int | None:
    lines = [line for frame, line in traceback.walk_tb(error.__traceback__) if Path(frame.f_code.co_filename) == file]
    if isinstance(error, SyntaxError) and error.filename and Path(error.filename) == file:
        return error.lineno
    return lines[-1] if lines else None


def describe_error(error: BaseException) -> str:
    text = error.msg if isinstance(error, SyntaxError) else str(error).strip()
    if len(text) > _LONGEST_MESSAGE and (errors := _COMPILER_ERROR.findall(text)):
        text = "; ".join(errors[:3])  # A failed build of an extension begins with its long command line.
    return shorten(f"{type(error).__name__}: {text}".removesuffix(": "), _LONGEST_MESSAGE)


def _shown(code: Code, file: Path | None) -> str:
    """Name the file as the user would type it."""
    return code.source if code.path or not file else file.name


@dataclass(frozen=True)
class UserFunction:
    code: Code
    function: Any
    file: Path | None  # A module that is built into the interpreter has none.
    digest: str

    def _definition(self) -> int | None:
        """Find the line that binds the name, which is the only line known for an operator from C++."""
        name = self.code.attribute.partition(".")[0]
        lines = []
        with suppress(OSError, SyntaxError, ValueError):
            for node in ast.walk(ast.parse(self.file.read_bytes() if self.file else "")):
                is_bound = isinstance(node, ast.Name) and node.id == name and isinstance(node.ctx, ast.Store)
                if is_bound or name in (getattr(node, "name", None), getattr(node, "asname", None)):
                    lines.append(node.lineno)  # type: ignore[attr-defined]
        return lines[0] if lines else None

    def raised(self, error: BaseException) -> bool:
        """Tell whether the error came through the user's file."""
        return _last_line_in(self.file, error) is not None

    def place(self, error: BaseException | None = None) -> str:
        """Return the FILE:LINE of the error, or else of the function."""
        line = (_last_line_in(self.file, error) if error else None) or self._definition()
        return _shown(self.code, self.file) + (f":{line}" if line else "")

    @property
    def parameters(self) -> list[str]:
        try:
            return list(inspect.signature(self.function).parameters)
        except (TypeError, ValueError):
            return []


def _digest(source: bytes) -> str:
    return hashlib.sha256(source).hexdigest()


@cache
def _run_file(path: Path) -> tuple[ModuleType, bytes]:
    """The bytes that run are those that get the digest, and no stale bytecode is used."""
    source = path.read_bytes()
    if getattr(known := sys.modules.get(path.stem), "__file__", None) == str(path):
        assert known
        return known, source  # Another of the user's files has imported it.
    name = path.stem
    if (
        not name.isidentifier()
        or name in sys.modules
        or getattr(importlib.util.find_spec(name), "origin", "") != str(path)
    ):
        name = f"bagbench_user_{_digest(bytes(path))[:8]}"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        exec(compile(source, str(path), "exec"), vars(module))
    except BaseException:
        del sys.modules[name]
        raise
    return module, source


def _neighbours(code: Code, file: Path, known: set[str]) -> bytes:
    """Return the source of the modules that came with the file, from its folder or its package."""
    sources = []
    for name in sorted(sys.modules.keys() - known):
        top = name.partition(".")[0]
        location = getattr(sys.modules[name], "__dict__", {}).get("__file__")
        if top in known or not isinstance(location, str) or (path := Path(location)) == file or not path.is_file():
            continue
        is_beside = path.parent == file.parent or path.is_relative_to(file.parent / top)
        if is_beside if code.path else top == code.source.partition(".")[0]:
            sources.append(path.read_bytes())
    return b"".join(sources)


@cache
def _import(code: Code) -> tuple[ModuleType, Path | None, str]:
    """Return the module, its file and its digest. `code` has no attribute here, so that each file is imported once."""
    file = Path(code.path).resolve() if code.path else None
    known = set(sys.modules)
    # At the end of the path, a neighbour such as profile.py cannot take the place of a module that torch needs.
    if (folder := str(file.parent) if file else code.folder) not in sys.path:
        sys.path.append(folder)
    try:
        if file:
            compilers.before_import(file)
            module, source = _run_file(file)
            return module, file, _digest(source + _neighbours(code, file, known))
        if (spec := importlib.util.find_spec(code.source)) and spec.has_location and spec.origin:
            file = Path(spec.origin)
        compilers.before_import(file)
        module = importlib.import_module(code.source)
        return module, file, _digest(file.read_bytes() + _neighbours(code, file, known) if file else b"")
    except (Exception, SystemExit) as error:
        line = _last_line_in(file, error)
        if isinstance(error, SystemExit):
            fix = 'Put what it does as a script under `if __name__ == "__main__":`.'
        elif isinstance(error, ImportError):
            fix = f"It is imported by {sys.executable}, so install what it needs there."
        else:
            fix = "Correct the file."
        place = _shown(code, file) + (f":{line}" if line else "")
        raise CodeError(f"{place}: cannot be imported: {describe_error(error).rstrip('.')}. {fix}") from None


@cache
def load(code: Code, is_benchmark: bool) -> UserFunction:
    module, file, digest = _import(replace(code, attribute=""))
    try:
        function = reduce(getattr, code.attribute.split("."), module)
    except AttributeError:
        names = [name for name, value in vars(module).items() if callable(value) and not name.startswith("_")]
        fix = suggest(code.attribute, names[:20]) if names else "Define it there."
        raise CodeError(f"{_shown(code, file)}: has no '{code.attribute}'. {fix}") from None
    loaded = UserFunction(code, function, file, digest)
    if is_benchmark and not isinstance(function, Benchmark):
        problem = "is not a benchmark. Put @bagbench.benchmark above it, or name it as `impl` if it is a kernel"
    elif not is_benchmark and isinstance(function, Benchmark):
        problem = "is a benchmark, not a kernel. Name it as `op`"
    elif not callable(function):
        problem = f"is {type(function).__name__}, which cannot be called. Name a function"
    else:
        return loaded
    raise CodeError(f"{loaded.place()}: {code.attribute} {problem}.")
