"""Gives each case of PyTorch's operator_benchmark one id, whichever of its files lists the case."""

import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from bagbench.formats.foreign import Reported
from bagbench.model.case import Case
from bagbench.model.run import Run
from bagbench.model.samples import Outcome, Replicate
from bagbench.model.suite import suites

BACKWARD = "_BACKWARD"
DEFAULT_DTYPE = re.compile(r"_dtypetorch\.float32(?=_|$)")


class ListedCase(NamedTuple):
    """A listing is one row or record of a file."""

    name: str  # It is spelled as by `full_name`.
    module: str  # It is empty where the file does not tell.
    seconds: list[float]  # It is empty if the record holds a metric other than latency.


def full_name(name: str, is_backward: bool, runtime: str = "eager") -> str:
    """Spell the name as the CSV does. That file does not tell the runtime, so only eager cases join with it."""
    name = name.replace("TRUE", "True").replace("FALSE", "False")
    suffix = BACKWARD * (is_backward or name.endswith(BACKWARD))
    return name.removesuffix(BACKWARD) + f"_{runtime.upper()}" * (runtime != "eager") + suffix


def _known_axes(name: str, module: str) -> dict[str, Any] | None:
    return next(filter(None, (suite.read_operator_benchmark(module, name) for suite in suites())), None)


def _case(name: str, module: str) -> Case:
    phase = "backward" if name.endswith(BACKWARD) else "forward"
    return Case({"op": module, "name": name, "phase": phase, **(_known_axes(name, module) or {})})


def _outcome(case: Case, listed_as: str, seconds: list[float]) -> Reported:
    device = re.search(r"_(cpu|cuda|mps|xpu)(?=_|$)", listed_as)
    dtype = re.search(r"_dtypetorch\.([a-z\d]+(?:_e\dm\d[a-z]*)?)", listed_as)
    outcome = Reported(
        case,
        "measured",
        "",
        replicates=[Replicate(0, seconds)],
        tool="PyTorch",
        processes=1 if len(seconds) == 1 else None,
        device=device[1] if device else None,
        dtype=dtype[1] if dtype else None,
        listed_as=listed_as,
    )
    if not seconds:
        outcome.give_up("skipped", "the file has no latency for it, only other metrics")
    return outcome


def to_run(path: Path, listings: Iterable[ListedCase]) -> Run:
    times = defaultdict[str, list[float]](list)
    modules = {}
    for listing in listings:  # A case that is listed twice was measured twice.
        times[listing.name] += listing.seconds
        modules[listing.name] = listing.module.lower() or listing.name.partition("_")[0].lower()
    outcomes: dict[str, Outcome] = {}
    for listed, module in modules.items():
        # The operators that a suite knows ran in float32 before their names said so. Others had other defaults.
        short = DEFAULT_DTYPE.sub("", listed, count=1) if _known_axes(listed, module) else listed
        name = listed if short in modules or short in outcomes else short
        outcomes[name] = _outcome(_case(name, module), listed, times[listed])
    return Run(outcomes, id=path.stem, started="")
