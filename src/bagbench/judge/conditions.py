"""Lists the conditions of a run, and what follows when two runs differ in one."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from enum import Flag, auto
from operator import attrgetter
from typing import NamedTuple, TypeVar

from bagbench.judge.versions import Build
from bagbench.model.environment import Environment
from bagbench.model.run import Run

T = TypeVar("T")


class Effect(Flag):
    WARNS = auto()  # A comparison of the two runs gets a warning.
    SPLITS_HISTORY = auto()  # The two runs belong to different series.
    FORBIDS_MERGE = auto()  # The two runs are not shards of one run.


@dataclass(frozen=True)
class Condition:
    name: str
    effects: Effect
    read: Callable[[Run], object]  # The value is None where the run does not tell.
    is_optional: bool = False  # Not every run asks for it, so a run that does not tell fits with any other.
    is_variable: bool = False


class Difference(NamedTuple):
    condition: Condition
    first: object
    second: object


def _environments(run: Run) -> list[Environment]:
    return list(run.shard_environments.values()) or [run.environment]


def _of_environment(read: Callable[[Environment], object]) -> Callable[[Run], str | None]:
    """Make a reader of runs from one of environments. A merged run has a value for each of its shards."""

    def read_run(run: Run) -> str | None:
        values = {str(value) for value in map(read, _environments(run)) if value is not None}
        return "; ".join(sorted(values)) or None

    return read_run


def _recorded(field: str) -> Callable[[Run], str | None]:
    return _of_environment(attrgetter(field))


def _setting(name: str) -> Callable[[Run], object]:
    return lambda run: run.settings.get(name)


def _threads(run: Run) -> list[int] | None:
    return sorted({outcome.case["threads"] for outcome in run.outcomes.values() if "threads" in outcome.case}) or None


def _torch(run: Run) -> str:
    name = str(run.environment.torch)
    revision = Build(name, run.environment.torch_commit).revision
    return f"{name} ({revision[:9]})" if revision else name


def _reference(run: Run) -> str:
    digest = hashlib.sha256(repr(run.environment.identity).encode()).hexdigest()[:6]
    return f"torch {run.environment.torch} (build {digest})"


_WARNS = Effect.WARNS
_SPLITS = Effect.SPLITS_HISTORY
_FORBIDS = Effect.FORBIDS_MERGE
_ALL = _WARNS | _SPLITS | _FORBIDS

# Shards may run on unlike hardware, since each case keeps its own machine. A run without CUDA cases does not ask for
# the GPUs. A quota does not split a history, since a run that records none may still have had one.
HARDWARE = Condition("hardware", _WARNS | _SPLITS, _recorded("processor"))
GPUS = Condition("GPU hardware", _WARNS | _SPLITS, _recorded("gpu_models"), is_optional=True)
THREADS = Condition("number of threads", _WARNS, _threads)
CONDITIONS = (
    HARDWARE,
    GPUS,
    Condition("CPU quota", _WARNS, _recorded("cpu_quota")),
    Condition("GPU driver", _WARNS, _recorded("driver")),
    Condition("ROCm version", _WARNS, _recorded("rocm")),
    Condition("Python version", _WARNS, _recorded("python")),
    THREADS,
    Condition("allocator policy", _ALL, _setting("allocator")),
    Condition("pinning to cores", _ALL, _setting("pin")),
    Condition("length of a sample", _ALL, _setting("min_time")),
    Condition("version of the measuring method", _ALL, lambda run: run.method),
    Condition("pairing", _SPLITS, lambda run: "a side of an `ab`" if run.pairing else "measured alone"),
    Condition("number of shards", _FORBIDS, lambda run: run.shard and run.shard.count),
    Condition("sweep", _FORBIDS, lambda run: run.sweep),
    Condition("selection of cases", _FORBIDS, lambda run: run.shard and run.shard.plan),
    Condition("side of `ab`", _FORBIDS, lambda run: run.side or "none"),
    Condition("setting of axes", _FORBIDS, lambda run: " ".join(run.overrides) or "none"),
    Condition("torch", _FORBIDS, _torch),
    Condition("reference", _FORBIDS, lambda run: " and ".join(sorted(map(_reference, run.references))) or "none"),
)


def _variable(name: str) -> Condition:
    """Each variable that a run records is one that affects speed."""
    read = _of_environment(lambda environment: environment.variables.get(name, "unset"))
    return Condition(name, _ALL, read, is_variable=True)


def conditions_of(effect: Effect, *runs: Run) -> list[Condition]:
    """Return the entries of CONDITIONS with this effect, and the variables that any of the runs recorded."""
    names = {name for run in runs for environment in _environments(run) for name in environment.variables}
    conditions = [*CONDITIONS, *map(_variable, sorted(names))]
    return [condition for condition in conditions if effect in condition.effects]


def differences(first: Run, second: Run, effect: Effect) -> Iterator[Difference]:
    """A warning needs both values. What is unknown is not taken as equal where runs would be joined."""
    for condition in conditions_of(effect, first, second):
        in_first = condition.read(first)
        in_second = condition.read(second)
        is_excused = None in (in_first, in_second) and (condition.is_optional or effect == Effect.WARNS)
        if in_first != in_second and not is_excused:
            yield Difference(condition, in_first, in_second)


def _split_by_gpus(items: list[T], run_of: Callable[[T], Run]) -> list[list[T]]:
    """A run that did not ask for the GPUs joins the latest run of its own host that did, or else that of any host."""
    runs_with_gpus = sorted(filter(GPUS.read, map(run_of, items)), key=lambda run: run.started)
    latest_by_host = {run.environment.host: GPUS.read(run) for run in runs_with_gpus}
    latest = GPUS.read(runs_with_gpus[-1]) if runs_with_gpus else None
    by_gpus: dict[object, list[T]] = defaultdict(list)
    for item in items:
        run = run_of(item)
        gpus = GPUS.read(run) or latest_by_host.get(run.environment.host, latest)
        by_gpus[gpus].append(item)
    return list(by_gpus.values())


def group_alike(items: Iterable[T], run_of: Callable[[T], Run]) -> list[list[T]]:
    """Group the items whose runs may share a history."""
    by_conditions: dict[str, list[T]] = defaultdict(list)
    for item in items:
        run = run_of(item)
        conditions = conditions_of(Effect.SPLITS_HISTORY, run)
        values = {condition.name: condition.read(run) for condition in conditions if not condition.is_optional}
        by_conditions[repr(values)].append(item)
    return [group for alike in by_conditions.values() for group in _split_by_gpus(alike, run_of)]
