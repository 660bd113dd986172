"""Writes the commands that measure one case again."""

import re
import shlex

from bagbench.model.case import Case
from bagbench.model.environment import Environment
from bagbench.model.run import Run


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


def _side_words(name: str, build: str | None, own: Environment, other: Environment) -> list[str]:
    words = [f"--{name}", build] if build else []
    if channel := re.fullmatch(r"[\d.]+?(\.dev\d+)?\+(cpu|cu\d+|rocm[\d.]+)", build or ""):
        words += [
            f"--{name}-index-url",
            f"https://download.pytorch.org/whl/{'nightly/' * bool(channel[1])}{channel[2]}",
        ]
    for variable, value in own.variables.items():
        if other.variables.get(variable) != value:
            words += [f"--{name}-env", f"{variable}={value}"]
    return words


def _case_words(case: Case, run: Run, sets_device: bool = False) -> list[str]:
    words = ["--sweep", run.source or run.sweep, "-k", case.id]
    # To -k, an id on cuda is also a part of its twin's on cuda:1.
    words += ["--device", case["device"]] * (case.on_cuda and not sets_device)
    words += ["--flush-l2"] * bool(case.get("flush_l2"))
    return words + ["--allocator", "system"] * (run.settings.get("allocator") == "system")


def run_command(case: Case, run: Run) -> str:
    build = ["--build", run.environment.build] if run.environment.build else []
    return shlex.join(["bagbench", "run", *build, *_case_words(case, run)])


def ab_command(case: Case, base: Environment, new: Environment, run: Run, base_run: Run | None = None) -> str:
    """Return the `ab` command for a regression that `run` showed."""
    overrides = {"base": base_run.overrides if base_run and run.pairing else (), "new": run.overrides}
    settings = [word for side, own in overrides.items() for override in own for word in (f"--{side}-set", override)]
    before, after = (base.build, new.build) if settings else _builds(base, new)
    words = [
        "bagbench",
        "ab",
        *_side_words("base", before, base, new),
        *_side_words("new", after, new, base),
        *settings,
    ]
    return shlex.join(words + _case_words(case, run, any(own.startswith("device=") for own in settings)))
