"""The simple options that several commands share, and the settings."""

import math
from pathlib import Path
from typing import Any

import click

from bagbench.cli.groups import Decorator, option_group
from bagbench.limits import LONGEST_BUDGET
from bagbench.model.settings import ALLOCATORS, HELP, Settings
from bagbench.workflows.run_request import RESULTS_FOLDER, ChosenSettings

PATH = click.Path(path_type=Path)

_SECONDS_IN_UNIT = {"ms": 1e-3, "s": 1, "min": 60, "m": 60, "h": 3600}  # "ms" must be tried before "s".


def _parse_duration(text: str) -> float:
    for unit, seconds in _SECONDS_IN_UNIT.items():
        if text.endswith(unit):
            return float(text.removesuffix(unit)) * seconds
    return float(text)


class Seconds(click.ParamType):  # type: ignore[type-arg]  # ParamType is generic only in recent clicks.
    name = "duration"

    def __init__(self, most: float = math.inf) -> None:
        self.most = most

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        try:
            seconds = _parse_duration(str(value).strip().lower())
        except ValueError:
            seconds = math.nan
        if not 0 < seconds < math.inf:
            self.fail(f"'{value}' is not a duration. Give seconds, or a number with a unit: 90s, 10m, 1h.", param, ctx)
        if seconds > self.most:
            self.fail(f"'{value}' is too long. The limit is {self.most:,.0f} seconds.", param, ctx)
        return seconds


budget_option = click.option(
    "--budget",
    type=Seconds(LONGEST_BUDGET),
    help="Time for a comparison, as in 90s or 10m (default: 4 s a case, at least 60 s, and fewer pairs).",
)
out_dir_option = click.option(
    "--out-dir",
    type=PATH,
    default=RESULTS_FOLDER,
    show_default=True,
    metavar="DIR",
    help="Where what is measured goes.",
)


def settings_options(*further_options: Decorator) -> Decorator:
    """Pass `settings: ChosenSettings`. Each further option is named after one of its fields."""
    options = [
        *further_options,
        click.option("--allocator", type=click.Choice(ALLOCATORS), help=HELP["allocator"]),
        click.option("--no-pin", "pin", is_flag=True, flag_value=False, default=True, help=HELP["no_pin"]),
        click.option("--case-timeout", "timeout", type=Seconds(), default=Settings.timeout, help=HELP["timeout"]),
    ]
    return option_group("settings", ChosenSettings, options)
