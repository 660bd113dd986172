"""The commands that give verdicts share these options and this way of reporting."""

import functools
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from bagbench.cli.options import Command, with_options
from bagbench.cli.outputs import Outputs, conclude, output_options, pasteable, verdict_writers
from bagbench.judge.thresholds import DEFAULT_WINDOW, FOREIGN_THRESHOLD, Thresholds, parse_options
from bagbench.model.metric import METRICS
from bagbench.model.sweep import Sweep
from bagbench.sweeps.selection import own_axes_of
from bagbench.units import format_share

if TYPE_CHECKING:
    from bagbench.judge.comparison import Comparison

threshold_option = click.option(
    "--threshold",
    multiple=True,
    metavar="[EXPR=]N%",
    help="The smallest change that matters (default 5%). After words as for --where, or a -k expression, only for "
    "those cases. May be repeated.",
)
metric_threshold_option = click.option(
    "--metric-threshold",
    multiple=True,
    metavar="NAME=N%",
    help=f"Also fail if this metric is worse by more: {' or '.join(METRICS)}. May be repeated.",
)
foreign_threshold_option = click.option(
    "--foreign-threshold",
    default=format_share(FOREIGN_THRESHOLD),
    show_default=True,
    metavar="N%",
    help="The least threshold for other tools' files, which carry no noise estimate.",
)
window_option = click.option(
    "--window",
    type=click.IntRange(min=1),
    default=DEFAULT_WINDOW,
    show_default=True,
    metavar="RUNS",
    help="How far back in a history the baseline may lie.",
)
strict_option = click.option("--strict", is_flag=True, help="Exit 3 if any case is inconclusive.")


def read_thresholds(
    threshold: tuple[str, ...],
    metric_threshold: tuple[str, ...] = (),
    foreign: float | str = FOREIGN_THRESHOLD,
    sweep: Sweep | None = None,
) -> Thresholds:
    own_axes = own_axes_of(sweep.cases) if sweep else set()
    return Thresholds(parse_options(threshold), foreign, parse_options(metric_threshold), own_axes)


def _publish(comparison: "Comparison", outputs: Outputs, everything: bool, strict: bool) -> None:
    from bagbench.render.verdict_sets import of_comparison
    from bagbench.render.verdicts import ROWS_SHOWN, outline

    verdicts = replace(of_comparison(comparison), strict=strict)
    most = None if everything else ROWS_SHOWN
    writers = {**verdict_writers(verdicts), "markdown": lambda: pasteable(outline(verdicts, most), everything)}
    errors = outputs.write_each(writers)
    conclude(outline(verdicts, most, with_warnings=False), verdicts.warnings, errors, verdicts.exit_status)


def reports_verdicts(command: Callable[..., "Comparison"]) -> Command:
    """Pass `thresholds` to a command that returns a comparison, then report that and exit with its status."""

    @functools.wraps(command)
    def wrapper(
        threshold: tuple[str, ...],
        metric_threshold: tuple[str, ...],
        everything: bool,
        strict: bool,
        outputs: Outputs,
        **others: Any,
    ) -> None:
        foreign = others.pop("foreign_threshold", FOREIGN_THRESHOLD)
        thresholds = read_thresholds(threshold, metric_threshold, foreign, others.get("sweep"))
        outputs.protect(run for run in (others["base"], others["new"]) if isinstance(run, Path))
        _publish(command(thresholds=thresholds, **others), outputs, everything, strict)

    return with_options(
        wrapper,
        [
            threshold_option,
            metric_threshold_option,
            strict_option,
            output_options("json", "csv", "markdown", "junit"),
            click.option("--all", "everything", is_flag=True, help="List every case, not only the largest changes."),
        ],
    )
