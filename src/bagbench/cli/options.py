"""Several commands share these options."""

import functools
import math
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from bagbench.cli.paths import protect_inputs
from bagbench.errors import InputError, shorten
from bagbench.limits import LONGEST_BUDGET
from bagbench.model.settings import ALLOCATORS, HELP, Settings
from bagbench.sweeps.files import load_sweep
from bagbench.sweeps.overrides import with_overrides
from bagbench.sweeps.selection import WHERE_HELP, NothingSelected, select
from bagbench.sweeps.shards import take_shard
from bagbench.sweeps.words import source_of

if TYPE_CHECKING:
    from bagbench.engine.inspection import WorkerInspector

Command = Callable[..., Any]

PATH = click.Path(path_type=Path)

shard_option = click.option("--shard", metavar="I/N", help=HELP["shard"])
words_argument = click.argument("words", nargs=-1, metavar="[OP [AXIS=VALUE[,VALUE]...]...]")


class Seconds(click.ParamType):  # type: ignore[type-arg]  # generic only in recent clicks
    name = "duration"

    def __init__(self, most: float = math.inf) -> None:
        self.most = most

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        text = str(value).strip().lower()
        unit, scale = next(
            ((u, s) for u, s in (("ms", 1e-3), ("s", 1), ("min", 60), ("m", 60), ("h", 3600)) if text.endswith(u)),
            ("", 1),
        )
        try:
            seconds = float(text.removesuffix(unit)) * scale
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
    "--out-dir", type=PATH, default="results", show_default=True, metavar="DIR", help="Where what is measured goes."
)


def with_options(command: Command, options: list[Callable[[Command], Command]]) -> Command:
    for option in reversed(options):
        command = option(command)
    return command


def inspector_for(given: dict[str, Any]) -> "WorkerInspector":
    """Inspect a user's code in the build under test, since the code may need what only that build has."""
    from bagbench.engine.builds import variant_for
    from bagbench.engine.inspection import WorkerInspector

    build = given.get("new") or given.get("build") or next(reversed(given.get("builds", ())), None)
    index_url = given.get("new_index_url") or given.get("index_url")
    return WorkerInspector(
        lambda: variant_for("new", build, index_url, read_variables("new", given.get("new_env", ())))
    )


def read_variables(side: str, assignments: tuple[str, ...]) -> dict[str, str]:
    for assignment in assignments:
        if assignment.find("=") < 1:
            raise InputError(f"--{side}-env '{assignment}': write NAME=VALUE.")
    return dict(assignment.split("=", 1) for assignment in assignments)


def sweep_options(command: Command) -> Command:
    """Pass `sweep`, loaded and narrowed. Obey --shard, --base-set and --new-set too, if the command has them."""

    @functools.wraps(command)
    def wrapper(
        sweep: str, keyword: str, where: tuple[str, ...], device: tuple[str, ...], flush_l2: bool, **others: Any
    ) -> None:
        if words := others.pop("words", ()):
            if click.get_current_context().get_parameter_source("sweep") is not click.core.ParameterSource.DEFAULT:
                raise InputError(
                    f"Give either --sweep or the words '{shorten(' '.join(words))}'. --where narrows a sweep."
                )
            sweep = source_of(words)
        overrides = (others.get("base_set", ()), others.get("new_set", ()))
        shard = others.pop("shard", None)
        with inspector_for(others) as inspector:
            loaded = select(load_sweep(sweep, inspector=inspector), devices=device, flush_l2=flush_l2)
            try:
                selected = with_overrides(select(loaded, keyword, where=where), *overrides, inspector)
            except NothingSelected:  # The user may have copied an id from a verdict, which is the new side's.
                selected = select(with_overrides(loaded, *overrides, inspector), keyword, where=where)
        protect_inputs(selected.files)
        if any(overrides):
            click.echo(
                "".join(f"{note.capitalize()[0]}{note[1:]}.\n" for note in selected.dropped_notes()), err=True, nl=False
            )
        command(sweep=selected if shard is None else take_shard(selected, shard), **others)

    return with_options(
        wrapper,
        [
            click.option("--sweep", default="default", show_default=True, metavar="S", help=HELP["sweep"]),
            click.option("-k", "keyword", default="", metavar="EXPR", help="Only cases whose ids match, as in pytest."),
            click.option("--where", multiple=True, metavar="WORDS", help=WHERE_HELP),
            click.option("--device", multiple=True, metavar="D", help=HELP["device"]),
            click.option("--flush-l2", is_flag=True, help=HELP["flush_l2"]),
        ],
    )


def settings_options(command: Command) -> Command:
    """Pass `settings`, including the command's own options that are named after a setting."""

    @functools.wraps(command)
    def wrapper(**given: Any) -> Any:
        chosen = {field.name: given.pop(field.name) for field in fields(Settings) if field.name in given}
        return command(
            settings=Settings.choose(given["sweep"].processes if "sweep" in given else None, **chosen), **given
        )

    return with_options(
        wrapper,
        [
            click.option(
                "--allocator", type=click.Choice(ALLOCATORS), default=Settings.allocator, help=HELP["allocator"]
            ),
            click.option("--no-pin", "pin", is_flag=True, flag_value=False, default=True, help=HELP["no_pin"]),
            click.option("--case-timeout", "timeout", type=Seconds(), default=Settings.timeout, help=HELP["timeout"]),
        ],
    )
