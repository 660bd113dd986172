"""Lists the conditions of a run, and what follows when two runs differ in one."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from enum import Flag, auto
from typing import NamedTuple, TypeVar

from bagbench.judge.versions import Build
from bagbench.model.environment import Environment
from bagbench.model.run import Run

T = TypeVar("T")


class Effect(Flag):
    WARNS = auto()  # A comparison of the two runs gets a warning.
    SPLITS_HISTORY = auto()  # They belong to different series.
    FORBIDS_MERGE = auto()  # They are not shards of one run.


@dataclass(frozen=True)
class Condition:
    name: str
    effects: Effect
    read: Callable[[Run], object]  # It gives None where the run does not tell.
    is_optional: bool = False  # Not every run asks for it, so a run that does not tell fits with any other.
    is_variable: bool = False


class Difference(NamedTuple):
    condition: Condition
    first: object
    second: object


def _environments(run: Run) -> list[Environment]:
    return list(run.shard_environments.values()) or [run.environment]


def _on_its_machines(read: Callable[[Environment], object]) -> Callable[[Run], str | None]:
    """A merged run has a value for each of its shards."""

    def joined(run: Run) -> str | None:
        return "; ".join(sorted({str(value) for value in map(read, _environments(run)) if value is not None})) or None

    return joined


def _setting(name: str) -> Callable[[Run], object]:
    return lambda run: run.settings.get(name)


def _threads(run: Run) -> list[int] | None:
    return sorted({outcome.case["threads"] for outcome in run.outcomes.values() if "threads" in outcome.case}) or None


def _torch(run: Run) -> str:
    name = str(run.environment.torch)
    commit = run.environment.torch_commit
    return f"{name} ({revision[:9]})" if (revision := Build(name, commit).revision) else name


def _reference(run: Run) -> str:
    digest = hashlib.sha256(repr(run.environment.identity).encode()).hexdigest()[:6]
    return f"torch {run.environment.torch} (build {digest})"


_WARNS = Effect.WARNS
_SPLITS = Effect.SPLITS_HISTORY
_FORBIDS = Effect.FORBIDS_MERGE
_ALL = _WARNS | _SPLITS | _FORBIDS

# Shards may run on unlike hardware, since each case keeps its own machine. A run without CUDA cases does not ask for
# the GPUs. A quota does not split a history, since a run that records none may still have had one.
HARDWARE = Condition("hardware", _WARNS | _SPLITS, _on_its_machines(lambda own: own.processor))
GPUS = Condition("GPU hardware", _WARNS | _SPLITS, _on_its_machines(lambda own: own.gpu_models), is_optional=True)
THREADS = Condition("number of threads", _WARNS, _threads)
CONDITIONS = (
    HARDWARE,
    GPUS,
    Condition("CPU quota", _WARNS, _on_its_machines(lambda own: own.cpu_quota)),
    Condition("GPU driver", _WARNS, _on_its_machines(lambda own: own.driver)),
    Condition("ROCm version", _WARNS, _on_its_machines(lambda own: own.rocm)),
    Condition("Python version", _WARNS, _on_its_machines(lambda own: own.python)),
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
    return Condition(name, _ALL, _on_its_machines(lambda own: own.variables.get(name, "unset")), is_variable=True)


def conditions_of(effect: Effect, *runs: Run) -> list[Condition]:
    """Return the entries of CONDITIONS with this effect, and the variables that any of the runs recorded."""
    names = {name for run in runs for environment in _environments(run) for name in environment.variables}
    return [own for own in (*CONDITIONS, *map(_variable, sorted(names))) if effect in own.effects]


def differences(first: Run, second: Run, effect: Effect) -> Iterator[Difference]:
    """A warning needs both values. What is unknown is not taken as equal where runs would be joined."""
    for condition in conditions_of(effect, first, second):
        ours = condition.read(first)
        theirs = condition.read(second)
        is_excused = None in (ours, theirs) and (condition.is_optional or effect == Effect.WARNS)
        if ours != theirs and not is_excused:
            yield Difference(condition, ours, theirs)


def group_alike(items: Iterable[T], run_of: Callable[[T], Run]) -> list[list[T]]:
    """Group the items whose runs may share a history.

    A run that did not ask for the GPUs joins the latest run of its own host that did, or else that of any host.
    """
    by_required: dict[str, list[T]] = defaultdict(list)
    for item in items:
        run = run_of(item)
        required = (own for own in conditions_of(Effect.SPLITS_HISTORY, run) if not own.is_optional)
        by_required[repr([(own.name, own.read(run)) for own in required])].append(item)
    groups: list[list[T]] = []
    for alike in by_required.values():
        asked = sorted(filter(GPUS.read, map(run_of, alike)), key=lambda run: run.started)
        of_host = {run.environment.host: GPUS.read(run) for run in asked}
        latest = GPUS.read(asked[-1]) if asked else None
        by_gpus: dict[object, list[T]] = defaultdict(list)
        for item in alike:
            run = run_of(item)
            by_gpus[GPUS.read(run) or of_host.get(run.environment.host, latest)].append(item)
        groups += by_gpus.values()
    return groups
