"""Gives each case of PyTorch's operator_benchmark one id, whichever of its files lists the case."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from bagbench.errors import InputError
from bagbench.formats.foreign import Reported
from bagbench.model.case import Case
from bagbench.model.run import Run
from bagbench.model.samples import Outcome, Replicate
from bagbench.model.suite import suites

BACKWARD = "_BACKWARD"
DEFAULT_DTYPE = re.compile(r"_dtypetorch\.float32(?=_|$)")


class ListedCase(NamedTuple):
    """One row or record of a file."""

    name: str  # The name is spelled as by `full_name`.
    module: str  # Empty where the file does not tell.
    seconds: list[float]  # Empty if the record holds a metric other than latency.


def checked_time(path: Path, name: str, time: Any) -> float:
    if type(time) not in (float, int) or not 0 < time < math.inf:
        raise InputError(f"{path}: {name} has the time {time!r}, which no call can take. Repeat the run.")
    return float(time)


def full_name(name: str, is_backward: bool, runtime: str = "eager") -> str:
    """Spell the name as the CSV does. That file does not tell the runtime, so only eager cases join with it."""
    spelled = name.replace("TRUE", "True").replace("FALSE", "False").removesuffix(BACKWARD)
    if runtime != "eager":
        spelled += f"_{runtime.upper()}"
    if is_backward or name.endswith(BACKWARD):
        spelled += BACKWARD
    return spelled


def _known_axes(name: str, module: str) -> dict[str, Any] | None:
    for suite in suites():
        if axes := suite.read_operator_benchmark(module, name):
            return axes
    return None


def _case(name: str, module: str) -> Case:
    phase = "backward" if name.endswith(BACKWARD) else "forward"
    return Case({"op": module, "name": name, "phase": phase, **(_known_axes(name, module) or {})})


def _outcome(case: Case, listed_as: str, seconds: list[float]) -> Reported:
    device = re.search(r"_(cpu|cuda|mps|xpu)(?=_|$)", listed_as)
    dtype = re.search(r"_dtypetorch\.([a-z\d]+(?:_e\dm\d[a-z]*)?)", listed_as)
    outcome = Reported(
        case,
        status="measured",
        reason="",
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
    for listed_as, module in modules.items():
        name = listed_as
        # The operators that a suite knows ran in float32 before their names said so. Others had other defaults.
        if _known_axes(listed_as, module):
            without_dtype = DEFAULT_DTYPE.sub("", listed_as, count=1)
            if without_dtype not in modules and without_dtype not in outcomes:
                name = without_dtype
        outcomes[name] = _outcome(_case(name, module), listed_as, times[listed_as])
    return Run(outcomes, id=path.stem, started="")
