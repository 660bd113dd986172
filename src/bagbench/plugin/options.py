"""Adds our pytest options, and says what pytest-benchmark's mean for samples taken in other processes."""

import argparse
import math
import os
import shlex
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pytest

from bagbench.errors import InputError
from bagbench.files import is_same_file, refuse_overwriting
from bagbench.limits import LONGEST_MAX_TIME, LONGEST_MIN_TIME, MOST_PROCESSES, MOST_ROUNDS
from bagbench.model.settings import ALLOCATORS, HELP, Settings
from bagbench.sweeps.selection import WHERE_HELP

_OWN_TIMER = "Workers use perf_counter and CUDA events."
_PROFILE = "The calls run in other processes. Use --benchmark-disable under a profiler."
_WARM_UP = "Workers always warm up and calibrate, in their own way."
_PRECISION = "Rounds in one process are not independent. Raise --processes and --benchmark-max-time."
_REFUSED = {
    "--benchmark-timer": _OWN_TIMER,
    "--benchmark-calibration-precision": _WARM_UP,
    "--benchmark-warmup-iterations": _WARM_UP,
    "--benchmark-precision": _PRECISION,
    "--benchmark-confidence": _PRECISION,
    **{f"--benchmark-cprofile{suffix}": _PROFILE for suffix in ("", "-loops", "-top", "-dump")},
}
_NEED_TIMES = (
    "--out",
    "--reference",
    "--benchmark-json",
    "--benchmark-save",
    "--benchmark-autosave",
    "--benchmark-compare",
)
_MOST = {
    "processes": MOST_PROCESSES,
    "min_rounds": MOST_ROUNDS,
    "max_time": LONGEST_MAX_TIME,
    "min_time": LONGEST_MIN_TIME,
}
_FOR_THEIR_TABLE = ("compare", "histogram", "sort", "group-by", "columns", "name", "time-unit")
_TYPED_OPTIONS = pytest.StashKey[set[str]]()


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("bagbench").addoption
    add("--sweep", default="default", metavar="S", help=HELP["sweep"])
    add("--where", action="append", default=[], metavar="WORDS", help=WHERE_HELP)
    add("--device", action="append", default=[], metavar="D", help=HELP["device"])
    add("--flush-l2", action="store_true", help=HELP["flush_l2"])
    add("--shard", metavar="I/N", help=HELP["shard"])
    add("--reference", action="append", default=[], metavar="BUILD", help=HELP["reference"])
    add("--reference-index-url", metavar="URL", help=HELP["reference_index_url"])
    add("--by", metavar="AXIS", help=HELP["by"])
    add("--all", dest="all_cases", action="store_true", help=HELP["all"])
    add("--out", type=Path, metavar="FILE", help=HELP["out"])
    add("--processes", type=int, metavar="N", help=HELP["processes"])
    add("--allocator", choices=ALLOCATORS, default=Settings.allocator, help=HELP["allocator"])
    add("--no-pin", action="store_true", help=HELP["no_pin"])
    add("--case-timeout", type=float, default=Settings.timeout, metavar="SECONDS", help=HELP["timeout"])


def remember_typed_options(config: pytest.Config) -> None:
    """Note which options were given, since a parsed value cannot tell a default from the same value typed on purpose.

    The note is taken at the start, because a test may later change the folder or the variables.
    """
    words = [*config.invocation_params.args, *config.getini("addopts"), *shlex.split(os.getenv("PYTEST_ADDOPTS", ""))]
    # A parser without options returns every word, with each @FILE replaced by its lines exactly as pytest does it.
    expander = argparse.ArgumentParser(add_help=False, fromfile_prefix_chars="@")
    _, expanded = expander.parse_known_args(list(map(str, words)))
    config.stash[_TYPED_OPTIONS] = {word.partition("=")[0] for word in expanded}


def wants_pytest_benchmark_table(config: pytest.Config) -> bool:
    return any(f"--benchmark-{name}" in config.stash[_TYPED_OPTIONS] for name in _FOR_THEIR_TABLE)


def refuse_what_cannot_be_honoured(config: pytest.Config, timing: bool) -> None:
    typed = config.stash[_TYPED_OPTIONS]
    refused = {option: why for option, why in _REFUSED.items() if option in typed}
    if "--benchmark-warmup" in typed and config.getoption("benchmark_warmup") is False:
        refused["--benchmark-warmup"] = _WARM_UP
    if not timing:
        refused |= {option: "--benchmark-disable takes no times." for option in _NEED_TIMES if option in typed}
    for option, why in refused.items():
        raise InputError(f"{option} cannot be honoured. {why} Leave it out.")


def protect_inputs(config: pytest.Config, inputs: Iterable[Path]) -> None:
    """Refuse an output that is an input, or that another kind of output would replace."""
    sources = [*inputs, config.inipath]
    runs = [path for name in ("out", "benchmark_json") if (path := config.getoption(name))]
    junit = [Path(name) for name in [config.getoption("xmlpath", None)] if name]
    for path in (*runs, *junit):
        refuse_overwriting(path, sources)
    if any(is_same_file(run, report) for run in runs for report in junit):
        raise InputError(f"{junit[0]}: is named for both the run and --junitxml. Give each its own file.")


def read_settings(config: pytest.Config, sweep_processes: int | None) -> Settings:
    typed = config.stash[_TYPED_OPTIONS]
    numbers: dict[str, tuple[str, Any]] = {
        "processes": ("--processes", config.getoption("processes")),
        "timeout": ("--case-timeout", config.getoption("case_timeout")),
    }
    for name, kind in (("max_time", float), ("min_time", float), ("min_rounds", int)):
        option = f"--benchmark-{name.replace('_', '-')}"
        if option in typed:
            numbers[name] = option, kind(config.getoption(option))
    for name, (option, value) in numbers.items():
        if value is not None and not 0 < value < math.inf and (name, value) != ("max_time", 0):
            raise InputError(f"{option}={value}: give a number above zero.")
        if value is not None and value > _MOST.get(name, math.inf):
            raise InputError(f"{option}={value}: is too large. The limit is {_MOST[name]:,.0f}.")
    chosen = {name: value for name, (_, value) in numbers.items()}
    return Settings.choose(
        sweep_processes, **chosen, allocator=config.getoption("allocator"), pin=not config.getoption("no_pin")
    )
