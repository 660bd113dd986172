"""Our pytest options, and what pytest-benchmark's options mean for samples that are taken in other processes."""

import argparse
import math
import os
import shlex
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeVar

import pytest

from bagbench.engine.builds import reference_variants
from bagbench.errors import InputError
from bagbench.files import is_same_file, refuse_overwriting
from bagbench.limits import LONGEST_MAX_TIME, LONGEST_MIN_TIME, MOST_PROCESSES, MOST_ROUNDS
from bagbench.model.settings import ALLOCATORS, HELP, Settings
from bagbench.model.sweep import Sweep
from bagbench.sweeps.selection import WHERE_HELP
from bagbench.workflows.run_request import RESULTS_FOLDER, ChosenSettings, RunRequest

Number = TypeVar("Number", int, float)

_TIMER = "Workers use perf_counter and CUDA events."
_PROFILE = "The calls run in other processes. Use --benchmark-disable under a profiler."
_WARM_UP = "Workers always warm up and calibrate, in their own way."
_PRECISION = "Rounds in one process are not independent. Raise --processes and --benchmark-max-time."
_REFUSED = {
    "--benchmark-timer": _TIMER,
    "--benchmark-calibration-precision": _WARM_UP,
    "--benchmark-warmup-iterations": _WARM_UP,
    "--benchmark-precision": _PRECISION,
    "--benchmark-confidence": _PRECISION,
    **{f"--benchmark-cprofile{suffix}": _PROFILE for suffix in ("", "-loops", "-top", "-dump")},
}
_NEED_TIMES = (
    "--out",
    "--reference",
    "--limit",
    "--benchmark-json",
    "--benchmark-save",
    "--benchmark-autosave",
    "--benchmark-compare",
)
_TABLE_OPTIONS = ("compare", "histogram", "sort", "group-by", "columns", "name", "time-unit")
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
    add("--limit", action="store_true", help=HELP["limit"])
    add("--by", metavar="AXIS", help=HELP["by"])
    add("--all", dest="all_cases", action="store_true", help=HELP["all"])
    add("--out", type=Path, metavar="FILE", help=HELP["out"])
    add("--processes", type=int, metavar="N", help=HELP["processes"])
    add("--allocator", choices=ALLOCATORS, help=HELP["allocator"])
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
    return any(f"--benchmark-{name}" in config.stash[_TYPED_OPTIONS] for name in _TABLE_OPTIONS)


def refuse_what_cannot_be_honoured(config: pytest.Config, is_timing: bool) -> None:
    typed = config.stash[_TYPED_OPTIONS]
    refused = {option: why for option, why in _REFUSED.items() if option in typed}
    if "--benchmark-warmup" in typed and config.getoption("benchmark_warmup") is False:
        refused["--benchmark-warmup"] = _WARM_UP
    if not is_timing:
        refused |= {option: "--benchmark-disable takes no times." for option in _NEED_TIMES if option in typed}
    if refused:
        option, why = next(iter(refused.items()))
        raise InputError(f"{option} cannot be honoured. {why} Leave it out.")


def protect_inputs(config: pytest.Config, inputs: Iterable[Path]) -> None:
    """Refuse an output that is an input, or that another kind of output would replace."""
    sources = [*inputs, config.inipath]
    run_files = [path for path in (config.getoption("out"), config.getoption("benchmark_json")) if path]
    for path in run_files:
        refuse_overwriting(path, sources)
    if junit_name := config.getoption("xmlpath", None):
        junit_file = Path(junit_name)
        refuse_overwriting(junit_file, sources)
        if any(is_same_file(path, junit_file) for path in run_files):
            raise InputError(f"{junit_file}: is named for both the run and --junitxml. Give each its own file.")


def _checked(option: str, value: Number | None, most: float = math.inf, allow_zero: bool = False) -> Number | None:
    if value is None or (allow_zero and value == 0):
        return value
    if not 0 < value < math.inf:
        raise InputError(f"{option}={value}: give a number above zero.")
    if value > most:
        raise InputError(f"{option}={value}: is too large. The limit is {most:,.0f}.")
    return value


def _if_typed(
    config: pytest.Config, option: str, parse: Callable[[Any], Number], most: float, allow_zero: bool = False
) -> Number | None:
    """Read a number of pytest-benchmark's only if the user typed it, since its defaults are not ours."""
    if option not in config.stash[_TYPED_OPTIONS]:
        return None
    return _checked(option, parse(config.getoption(option)), most, allow_zero)


def read_settings(config: pytest.Config) -> ChosenSettings:
    return ChosenSettings(
        processes=_checked("--processes", config.getoption("processes"), MOST_PROCESSES),
        timeout=_checked("--case-timeout", config.getoption("case_timeout")),
        max_time=_if_typed(config, "--benchmark-max-time", float, LONGEST_MAX_TIME, allow_zero=True),
        min_time=_if_typed(config, "--benchmark-min-time", float, LONGEST_MIN_TIME),
        min_rounds=_if_typed(config, "--benchmark-min-rounds", int, MOST_ROUNDS),
        allocator=config.getoption("allocator"),
        pin=not config.getoption("no_pin"),
        limit=config.getoption("limit"),
    )


def read_request(config: pytest.Config, sweep: Sweep) -> RunRequest:
    return RunRequest(
        sweep,
        read_settings(config),
        references=reference_variants(config.getoption("reference"), config.getoption("reference_index_url")),
        out=config.getoption("out"),
        folder=config.rootpath / RESULTS_FOLDER,
    )
