"""Runs a user's script or module as `python` would, and watches it once it has imported torch.

Until then it loads neither torch nor numpy, because a script may set variables that they read on import.
"""

import importlib.machinery
import importlib.util
import runpy
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from bagbench.errors import WRONG_INPUT
from bagbench.lifetime import tie_to_parent


class _AfterTorch:
    """A finder of modules that lets the other finders find torch, and starts the watcher once it has loaded."""

    def __init__(self, journal: Path, steps: int | None, stack: ExitStack) -> None:
        self._journal = journal
        self._steps = steps
        self._stack = stack

    def find_spec(self, name: str, *arguments: Any) -> importlib.machinery.ModuleSpec | None:
        if name != "torch":
            return None
        specs = (finder.find_spec(name, *arguments) for finder in sys.meta_path if finder is not self)
        spec = next(filter(None, specs), None)
        if spec and spec.loader:
            load = spec.loader.exec_module

            def load_and_watch(module: Any) -> None:
                load(module)
                from bagbench.suites.embeddings.capture.watcher import watching

                self._stack.enter_context(watching(self._journal, self._steps))

            spec.loader.exec_module = load_and_watch  # type: ignore[method-assign]
        return spec


def _missing_module(name: str) -> str | None:
    """Return the module that `python -m` would not find. A failed import in the user's own code is left to raise."""
    parent = name.rpartition(".")[0]
    try:
        spec = importlib.util.find_spec(name)
    except ModuleNotFoundError as error:
        if error.name == name or f"{parent}.".startswith(f"{error.name}."):
            return name
        raise
    if spec is None:
        return name
    if spec.submodule_search_locations is not None:
        return _missing_module(f"{name}.__main__")
    return None


def _run_module(name: str) -> None:
    if missing := _missing_module(name):
        print(
            f"Error: There is no module {missing}. Check the name, or start in its package's parent.", file=sys.stderr
        )
        sys.exit(WRONG_INPUT)
    runpy.run_module(name, run_name="__main__", alter_sys=True)


def main() -> None:
    _, command_pid, journal, steps, kind, program, *arguments = sys.argv
    tie_to_parent(int(command_pid))
    step_limit = int(steps) or None
    is_module = kind == "module"
    sys.argv = ["-m" if is_module else program, *arguments]
    if not getattr(sys.flags, "safe_path", False):
        sys.path[0] = str(Path.cwd() if is_module else Path(program).resolve().parent)
    with ExitStack() as stack:
        if "torch" in sys.modules:  # A sitecustomize may have imported it.
            from bagbench.suites.embeddings.capture.watcher import watching

            stack.enter_context(watching(Path(journal), step_limit))
        sys.meta_path.insert(0, _AfterTorch(Path(journal), step_limit, stack))
        try:
            if is_module:
                _run_module(program)
            else:
                runpy.run_path(program, run_name="__main__")
        except BaseException as error:
            if type(error).__name__ != "EnoughSteps":  # Importing the class would import torch.
                raise


if __name__ == "__main__":
    main()
