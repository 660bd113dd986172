"""Writes the commands that measure one case again."""

import re
import shlex

from bagbench.model.case import Case
from bagbench.model.environment import Environment
from bagbench.model.run import Run
from bagbench.model.settings import ALLOCATORS, Settings

_WHEEL_VERSION = re.compile(r"[\d.]+?(?P<nightly>\.dev\d+)?\+(?P<platform>cpu|cu\d+|rocm[\d.]+)")


def _builds(base: Environment, new: Environment) -> list[str]:
    """Name the two builds in the first way that tells them apart. A build from source has no index to come from."""
    is_local = any("git" in str(side.torch) for side in (base, new))
    for key in ("build", "executable", "torch") if is_local else ("build", "torch", "executable"):
        before = getattr(base, key)
        after = getattr(new, key)
        if before and after and before != after:
            return [before, after]
    if base.torch == new.torch and base.variables == new.variables:
        return ["OLD_BUILD", "NEW_BUILD"]
    return [str(side.build or side.executable or side.torch) for side in (base, new)]


def _index_url(build: str) -> str | None:
    """Return PyTorch's index for a version such as 2.13.0+cpu, which PyPI does not have."""
    version = _WHEEL_VERSION.fullmatch(build)
    if not version:
        return None
    channel = "nightly/" if version["nightly"] else ""
    return f"https://download.pytorch.org/whl/{channel}{version['platform']}"


def _side_words(name: str, build: str | None, environment: Environment, other: Environment) -> list[str]:
    words = []
    if build:
        words += [f"--{name}", build]
        if index_url := _index_url(build):
            words += [f"--{name}-index-url", index_url]
    for variable, value in environment.variables.items():
        if other.variables.get(variable) != value:
            words += [f"--{name}-env", f"{variable}={value}"]
    return words


def _case_words(case: Case, run: Run, sets_device: bool = False) -> list[str]:
    words = ["--sweep", run.source or run.sweep, "-k", case.id]
    if case.on_cuda and not sets_device:  # To -k, an id on cuda is also a part of its twin's on cuda:1.
        words += ["--device", case["device"]]
    if case.get("flush_l2"):
        words.append("--flush-l2")
    allocator = run.settings.get("allocator")
    if allocator in ALLOCATORS and (run.step or allocator != Settings.allocator):  # A step has another default.
        words += ["--allocator", allocator]
    return words


def run_command(case: Case, run: Run) -> str:
    build = ["--build", run.environment.build] if run.environment.build else []
    limit = ["--limit"] if run.settings.get("limit") else []
    return shlex.join(["bagbench", "run", *build, *_case_words(case, run), *limit])


def ab_command(case: Case, base: Environment, new: Environment, run: Run, base_run: Run | None = None) -> str:
    """Return the `ab` command for a regression that `run` showed."""
    base_overrides = base_run.overrides if base_run and run.pairing else ()
    overrides = [*base_overrides, *run.overrides]
    base_build, new_build = (base.build, new.build) if overrides else _builds(base, new)
    words = ["bagbench", "ab"]
    words += _side_words("base", base_build, base, new)
    words += _side_words("new", new_build, new, base)
    for override in base_overrides:
        words += ["--base-set", override]
    for override in run.overrides:
        words += ["--new-set", override]
    sets_device = any(override.startswith("device=") for override in overrides)
    return shlex.join(words + _case_words(case, run, sets_device))
