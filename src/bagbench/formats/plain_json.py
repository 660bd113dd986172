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

Kind = TypeVar("Kind")


def _value(holder: object, key: str, kind: type[Kind]) -> Kind | None:
    """Return the value if it has this type. Users' hooks may put anything into a file that pytest-benchmark loads."""
    value = holder.get(key) if isinstance(holder, dict) else None
    return value if type(value) is kind else None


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
        "measured",
        "",
        replicates=[Replicate(0, [float(median)])],
        tool="pytest-benchmark",
        fastest=float(fastest) if type(fastest) in (int, float) else None,
        rounds=_value(stats, "rounds", int),
        processes=1,
        entry=entry,
    )
    if not 0 < median < math.inf:
        outcome.give_up("skipped", f"its median is {median}, which gives no ratio; time more iterations in each round")
    return outcome


def with_entries(outcomes: dict[str, Outcome], entries: Iterable[dict[str, Any]]) -> dict[str, Outcome]:
    """Return `outcomes` plus one for each entry. A repeated name is numbered, so that repeats join in order."""
    found = dict(outcomes)
    repeats = Counter[str]()
    for entry in entries:
        name = listed = _printable(entry.get("fullname") or entry["name"])
        while name in found:
            repeats[listed] += 1
            name = f"{listed}#{repeats[listed] + 1}"
        found[name] = _outcome(name, entry)
    return found


def to_run(path: Path, document: dict[str, Any]) -> Run:
    if not isinstance(document["benchmarks"], list):
        raise TypeError("its benchmarks are not a list")
    machine = _value(document, "machine_info", dict) or {}
    cpu = machine.get("cpu")
    return Run(
        outcomes=with_entries({}, document["benchmarks"]),
        environment=Environment(
            cpu=_value(cpu, "brand_raw", str) or _value(cpu, "brand", str) or _value(machine, "processor", str),
            cores=_value(cpu, "count", int),
            python=_value(machine, "python_version", str),
        ),
        id=path.stem,
        started=_value(document, "datetime", str) or "",
        machine_info=machine,
    )
