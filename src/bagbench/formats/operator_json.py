"""Reads operator_benchmark's two JSON forms: --output-json and --output-json-for-dashboard."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from bagbench.errors import InputError
from bagbench.formats import operator_cases
from bagbench.formats.operator_cases import ListedCase, checked_time, full_name
from bagbench.formats.other_kinds import first_record, not_a_run
from bagbench.model.run import Run

_SECONDS_IN = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "\u03bcs": 1e-6, "ms": 1e-3, "s": 1.0}
# The keys are the values of the dashboard's use_compile.
_RUNTIMES = {"false": "eager", "true": "compile", "none": "jit"}
_IS_BACKWARD = {"forward": False, "inference": False, "backward": True, "training": True}

_PLAIN_KEYS = {"test_name", "input_config", "latency", "latency unit"}

InputsAndDevice = tuple[object, ...]  # Records that share a name must agree in these values.


def _seconds(path: Path, name: str, values: list[Any], unit: object) -> list[float]:
    if (scale := _SECONDS_IN.get(str(unit).strip().lower())) is None:
        raise InputError(f"{path}: the latency of {name} has the unit {unit!r}. Give it in ns, us, ms or s.")
    return [checked_time(path, name, value) * scale for value in values]


def _name(name: object, direction: object, runtime: str) -> str:
    if not isinstance(name, str) or not name:
        raise ValueError("a record has no name")
    if (is_backward := _IS_BACKWARD.get(str(direction).strip().lower())) is None:
        raise ValueError(f"{name} is neither forward nor backward")
    if (runtime_name := runtime.strip().lower()) not in _RUNTIMES.values():
        raise ValueError(f"{name} has the runtime {runtime!r}, which is not Eager, Compile or JIT")
    return full_name(name.strip(), is_backward, runtime_name)


def _from_plain_record(path: Path, record: dict[str, Any]) -> tuple[ListedCase, InputsAndDevice]:
    name = _name(record["test_name"], record["run"], record.get("runtime") or "eager")
    listing = ListedCase(name, "", _seconds(path, name, [record["latency"]], record["latency unit"]))
    return listing, (record.get("input_config"),)


def _from_dashboard_record(path: Path, record: dict[str, Any]) -> tuple[ListedCase, InputsAndDevice]:
    benchmark = record["benchmark"]
    metric = record["metric"]
    extra = benchmark["extra_info"]
    runtime = str(extra.get("use_compile", False)).lower()
    name = _name(record["model"]["name"], benchmark["mode"], _RUNTIMES.get(runtime, runtime))
    is_latency = metric["name"].lower() == "latency"
    seconds = _seconds(path, name, metric["benchmark_values"], metric["unit"]) if is_latency else []
    inputs = (benchmark.get("dtype"), extra.get("input_config"), extra.get("device"), extra.get("arch"))
    return ListedCase(name, "", seconds), inputs


def _listings(path: Path, records: list[Any]) -> Iterator[ListedCase]:
    inputs_by_name: dict[str, InputsAndDevice] = {}
    for record in records:
        read = _from_dashboard_record if "benchmark" in record else _from_plain_record
        listing, inputs = read(path, record)
        if inputs_by_name.setdefault(listing.name, inputs) != inputs:
            raise InputError(
                f"{path}: holds {listing.name} with different inputs or devices. Keep one run in each file."
            )
        yield listing


def to_run(path: Path, records: list[Any]) -> Run:
    first = first_record(records)
    if {"benchmark", "model", "metric"} <= first.keys():
        if first["benchmark"].get("name") == "bagbench":
            raise not_a_run(path, "bagbench's own HUD export")
        if not {"input_config", "operator_name"} & set(first["benchmark"].get("extra_info") or ()):
            raise not_a_run(path, "a list of another benchmark's HUD records")
    elif len(_PLAIN_KEYS - first.keys()) > 1:  # One key may be lost to damage.
        raise not_a_run(path, "JSON of some other kind")
    return operator_cases.to_run(path, _listings(path, records))
