"""Reads the benchmarks that pytest-benchmark measured itself, in files of any of its versions."""

import math
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeVar

from bagbench.formats.foreign import Reported
from bagbench.model.case import Case
from bagbench.model.environment import Environment
from bagbench.model.run import Run
from bagbench.model.samples import Outcome, Replicate

Expected = TypeVar("Expected")


def _if_typed(holder: object, key: str, expected: type[Expected]) -> Expected | None:
    """Return the value if it has this type. Users' hooks may put anything into a file that pytest-benchmark loads."""
    value = holder.get(key) if isinstance(holder, dict) else None
    return value if type(value) is expected else None


def _printable(name: object) -> str:
    return str(name).encode(errors="backslashreplace").decode()


def _outcome(name: str, entry: dict[str, Any]) -> Reported:
    stats = entry["stats"]
    median = stats["median"]
    fastest = stats.get("min")
    if type(median) not in (int, float):
        raise ValueError(f"the median of {name} is not a number")
    short_name = _printable(entry.get("name") or name.rpartition("::")[2])
    outcome = Reported(
        Case({"op": short_name.partition("[")[0], "name": name}),
        status="measured",
        reason="",
        replicates=[Replicate(0, [float(median)])],
        tool="pytest-benchmark",
        fastest=float(fastest) if type(fastest) in (int, float) else None,
        rounds=_if_typed(stats, "rounds", int),
        processes=1,
        entry=entry,
    )
    if not 0 < median < math.inf:
        outcome.give_up("skipped", f"its median is {median}, which gives no ratio; time more iterations in each round")
    return outcome


def with_entries(outcomes: dict[str, Outcome], entries: Iterable[dict[str, Any]]) -> dict[str, Outcome]:
    """Return `outcomes` plus one for each entry. A repeated name is numbered, so that repeats join in order."""
    extended = dict(outcomes)
    repeats = Counter[str]()
    for entry in entries:
        listed = _printable(entry.get("fullname") or entry["name"])
        name = listed
        while name in extended:
            repeats[listed] += 1
            name = f"{listed}#{repeats[listed] + 1}"
        extended[name] = _outcome(name, entry)
    return extended


def to_run(path: Path, document: dict[str, Any]) -> Run:
    if not isinstance(document["benchmarks"], list):
        raise TypeError("its benchmarks are not a list")
    machine = _if_typed(document, "machine_info", dict) or {}
    cpu = machine.get("cpu")
    brand = _if_typed(cpu, "brand_raw", str) or _if_typed(cpu, "brand", str)  # Older versions wrote the second.
    return Run(
        outcomes=with_entries({}, document["benchmarks"]),
        environment=Environment(
            cpu=brand or _if_typed(machine, "processor", str),
            cores=_if_typed(cpu, "count", int),
            python=_if_typed(machine, "python_version", str),
        ),
        id=path.stem,
        started=_if_typed(document, "datetime", str) or "",
        machine_info=machine,
    )
