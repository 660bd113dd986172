"""The options that say how changes are judged, and the report of a comparison."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import click

from bagbench.cli.groups import Decorator, option_group
from bagbench.cli.outputs import Outputs, pasteable, verdict_writers
from bagbench.judge.thresholds import (
    DEFAULT_STEP_THRESHOLD,
    DEFAULT_WINDOW,
    FOREIGN_THRESHOLD,
    Thresholds,
    parse_options,
)
from bagbench.model.metric import METRICS
from bagbench.model.sweep import Sweep
from bagbench.render.publishing import conclude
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
step_threshold_option = click.option(
    "--step-threshold",
    default=format_share(DEFAULT_STEP_THRESHOLD),
    show_default=True,
    metavar="N%",
    help="In a sweep with step_seconds, the share of the model's step that slower cases must cost to fail.",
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
all_option = click.option("--all", "everything", is_flag=True, help="List every case, not only the largest changes.")


@dataclass(frozen=True)
class ThresholdOptions:
    threshold: tuple[str, ...]
    metric_threshold: tuple[str, ...] = ()
    foreign_threshold: float | str = FOREIGN_THRESHOLD
    step_threshold: float | str = DEFAULT_STEP_THRESHOLD

    def parse(self, sweep: Sweep | None = None) -> Thresholds:
        """With a sweep, a selection may also name the axes of the users' benchmarks in it."""
        users_axes = own_axes_of(sweep.cases) if sweep else set()
        return Thresholds(
            parse_options(self.threshold),
            self.foreign_threshold,
            parse_options(self.metric_threshold),
            users_axes,
            self.step_threshold,
        )


def threshold_options(*options: Decorator) -> Decorator:
    """Pass `thresholds: ThresholdOptions`, from those of its options that the command offers."""
    return option_group("thresholds", ThresholdOptions, options)


def publish_comparison(comparison: "Comparison", outputs: Outputs, everything: bool, strict: bool) -> None:
    """Write and print the verdicts, and exit with their status."""
    from bagbench.render.verdict_sets import of_comparison
    from bagbench.render.verdicts import ROWS_SHOWN, outline

    verdicts = replace(of_comparison(comparison), strict=strict)
    most_rows = None if everything else ROWS_SHOWN
    writers = {**verdict_writers(verdicts), "markdown": lambda: pasteable(outline(verdicts, most_rows), everything)}
    errors = outputs.write_each(writers)
    conclude(outline(verdicts, most_rows, with_warnings=False), verdicts.warnings, errors, verdicts.exit_status)
