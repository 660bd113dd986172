"""Renders what a run ends in: its tables, what was not measured, and how far it can be trusted."""

from collections import defaultdict
from collections.abc import Iterator

from bagbench.judge.references import about_gaps, name_references
from bagbench.judge.run_warnings import about_noise, about_unchecked
from bagbench.judge.thresholds import Thresholds
from bagbench.model.run import Run
from bagbench.model.samples import Status
from bagbench.model.settings import Settings
from bagbench.render.console import render
from bagbench.render.limit_tables import about_limits
from bagbench.render.outline import terminal_parts
from bagbench.render.run_table import every_row
from bagbench.render.steps import shares
from bagbench.render.summary import summary, varied_axes
from bagbench.units import plural

# The constants below are choices.
_LISTED_CASES = 5  # Larger groups are only counted, unless they failed, so that ids do not bury the table.
_ROWS_ON_A_SCREEN = 30  # A run of more cases shows its summary in place of its rows.
_RATIOS_IN_DETAIL = 12  # More ratios than this are easier to read in the summary's pivoted tables.


def _not_measured(run: Run, status: Status) -> Iterator[str]:
    by_reason = defaultdict(list)
    for outcome in run.having(status):
        by_reason[outcome.reason].append(outcome)
    for reason, outcomes in by_reason.items():
        yield f"{plural(len(outcomes), 'case')} {status}: {reason}"
        if status == "failed" or (len(outcomes) <= _LISTED_CASES and not run.lacks_device_of(outcomes[0])):
            yield from (f"    {outcome.case.id}" for outcome in outcomes)


def describe_build(run: Run) -> str:
    environment = run.environment
    hardware = dict.fromkeys([str(environment.cpu), *environment.gpu_names])
    return f"torch {environment.torch} on {', '.join(hardware)}"


def _totals(run: Run) -> str:
    measured = len(run.having("measured"))
    failed = len(run.having("failed"))
    line = f"{measured:,} of {plural(len(run.outcomes), 'case')} measured, {failed:,} failed; {describe_build(run)}"
    if run.partial:
        line = f"PARTIAL run: {line}"
    if run.settings["allocator"] != Settings.allocator:
        line += f"; allocator: {run.settings['allocator']}"
    return line


def _closing(run: Run) -> Iterator[str]:
    measured = run.having("measured")
    yield from about_unchecked(measured)
    if measured and all(len(outcome.replicates) == 1 for outcome in measured):
        yield "This is one process. In another, a time can differ by tens of percent on a busy"
        yield "machine, and a ratio by about 5%. For a firmer answer, add --processes 6."
    yield from (f"Warning: {warning}" for warning in (*about_noise(measured), *about_gaps(run)))
    if run.references:
        yield f"Each case took turns with the reference, {name_references(run)}."
    for status in ("skipped", "unsupported", "pending", "failed"):
        yield from _not_measured(run, status)
    yield _totals(run)
    if run.path:
        yield f"Stored in {run.path}"


def render_closing(run: Run) -> str:
    return render(_closing(run))


def render_run(run: Run, everything: bool = False, thresholds: Thresholds | None = None) -> str:
    measured = run.having("measured")
    varied = varied_axes(run)
    shows_rows = everything or len(measured) <= _ROWS_ON_A_SCREEN or not varied
    ratio_count = sum(len(row) - 1 for rows in varied.values() for row in rows)
    is_brief = ratio_count > _RATIOS_IN_DETAIL
    parts = list(every_row(measured, run.step)) if shows_rows else []
    if varied:
        blank_line, *tables = terminal_parts(summary(run, varied, thresholds or Thresholds(), is_brief))
        if shows_rows:
            parts.append(blank_line)
        parts += tables
    parts += terminal_parts(about_limits(measured))
    if not shows_rows:
        parts.append("--all shows every case, and --by AXIS every ratio along one axis.")
    parts += terminal_parts(shares(run, None if everything else _ROWS_ON_A_SCREEN))
    return render([*parts, *_closing(run)])
