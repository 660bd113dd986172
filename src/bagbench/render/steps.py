"""Says what the tables of a model mean for its step."""

import math
from collections.abc import Iterator, Sequence

from bagbench.judge.status import ExitStatus
from bagbench.judge.step_effect import Added, StepEffect
from bagbench.judge.step_shares import TableCost, cost_of
from bagbench.model.run import Run
from bagbench.model.step import ModelStep
from bagbench.model.verdict import Kind
from bagbench.render.outline import Grid, Part, shortened
from bagbench.units import format_bytes, format_share, listed, plural

_NAMES_SHOWN = 3  # A choice: many equal tables would make a row too wide.
_JUDGEMENTS = {
    ExitStatus.OK: "within",
    ExitStatus.REGRESSION: "beyond",
    ExitStatus.NO_ANSWER: "neither surely within nor surely beyond",
}


def milliseconds(seconds: float, sign: str = "") -> str:
    """One unit for a whole report keeps a small change from looking large. Show three digits, down to 1 µs."""
    value = 1000 * seconds
    decimals = 3 - sum(abs(value) >= size for size in (0.9995, 9.995, 99.95))
    return f"{round(value, decimals) + 0.0:{sign},.{decimals}f} ms"


def percent(share: float, sign: str = "") -> str:
    decimals = 2 if abs(share) < 0.00995 else 1
    return f"{round(100 * share, decimals) + 0.0:{sign},.{decimals}f}%"


def bounds(added: Added, sign: str = "") -> str:
    if math.isinf(added.high):
        return "no interval"
    return f"{milliseconds(added.low, sign).removesuffix(' ms')} to {milliseconds(added.high, sign)}"


def few_names(names: Sequence[str]) -> str:
    if len(names) <= _NAMES_SHOWN:
        return ", ".join(names)
    return listed([*names[: _NAMES_SHOWN - 1], f"{len(names) - _NAMES_SHOWN + 1:,} more"], "and")


def names_of(step: ModelStep | None, case_id: str) -> str:
    return few_names(step.names.get(case_id, [])) if step else ""


def about_step_seconds(step_seconds: float | None, table_seconds: float) -> Iterator[str]:
    if step_seconds and table_seconds > step_seconds:
        yield (
            f"The tables alone take {milliseconds(table_seconds)} here, which is more than the step's "
            f"{milliseconds(step_seconds)}. If that was timed on another machine, capture again on this one."
        )


def effect_in_words(effect: StepEffect) -> str:
    seconds = effect.step.seconds
    assert seconds
    added = effect.added
    change = f"{milliseconds(added.seconds, '+')}, {percent(added.seconds / seconds, '+')}"
    scope = "a part of its tables was" if effect.incomplete else "its tables were"
    return f"the step of {milliseconds(seconds)} changes by {change} ({bounds(added, '+')}). Only {scope} measured"


def cost_in_words(effect: StepEffect) -> Iterator[str]:
    seconds = effect.step.seconds
    if not (seconds and effect.suspects):
        return
    cost = effect.cost
    are_all_slower = all(verdict.kind is Kind.SLOWER for verdict in effect.verdicts if verdict.id in effect.suspects)
    subject = "What is slower" if are_all_slower else "What is or looks slower"
    amount = f"{milliseconds(cost.seconds)}, {percent(cost.seconds / seconds)} ({bounds(cost)})"
    if cost.high > 0:
        limit = f"the step's threshold of {format_share(effect.threshold)}"
        yield f"{subject} costs {amount}, {_JUDGEMENTS[effect.status]} {limit}"
    else:
        yield f"{subject} adds nothing to its table's time in a step"
    if effect.status is ExitStatus.NO_ANSWER:
        yield "`bagbench ab` with a larger --budget, or another --step-threshold, would settle it"


def warnings_of(effect: StepEffect) -> Iterator[str]:
    seconds = effect.step.seconds
    if seconds and effect.incomplete:
        yield f"The step's figures lack cases that were not compared, of {few_names(effect.incomplete)}."
    others = [verdict for verdict in effect.verdicts if verdict.ratio and verdict.id not in effect.step.names]
    if seconds and others:
        yield f"The model's step does not include {plural(len(others), 'case')}. Any of those that is slower fails."
    yield from about_step_seconds(seconds, sum(table.base_seconds for table in effect.tables))


def by_table(effect: StepEffect, most: int | None) -> Grid:
    """Tabulate the tables, with the largest change first."""
    seconds = effect.step.seconds
    rows = []
    for table, base_seconds, added in sorted(effect.tables, key=lambda of_table: -abs(of_table.added.seconds)):
        row = [table.name, f"{table.calls:.3g}", milliseconds(base_seconds), milliseconds(added.seconds, "+")]
        if seconds:
            row.append(percent(added.seconds / seconds, "+"))
        rows.append([*row, bounds(added, "+")])
    figures = ["calls", "base", "change", "of the step", "interval"]
    if not seconds:
        figures.remove("of the step")
    return Grid("Each table's time in a step", ["table"], figures, shortened(rows, most))


def costs_grid(costs: Sequence[TableCost], step_seconds: float | None, most: int | None = None) -> Grid:
    """Tabulate the tables, with the dearest first. The last row is their sum."""
    all_seconds = sum(cost.seconds for cost in costs)
    all_bytes = sum(cost.peak_bytes or 0 for cost in costs)

    def row(name: str, calls: float, seconds: float, size: float | None) -> list[str]:
        time = [milliseconds(seconds), percent(seconds / (step_seconds or all_seconds or 1))]
        memory = [format_bytes(size), percent(size / all_bytes)] if size else ["", ""]
        return [name, f"{calls:.3g}", *time, *memory]

    dearest_first = sorted(costs, key=lambda cost: -cost.seconds)
    rows = shortened([row(table.name, table.calls, seconds, size) for table, seconds, size in dearest_first], most)
    if len(costs) > 1:
        rows.append(row("all tables", sum(cost.table.calls for cost in costs), all_seconds, all_bytes))
    title = f"The tables in a step of {milliseconds(step_seconds)}" if step_seconds else "The tables in a step"
    time_share = "of the step" if step_seconds else "of all tables"
    return Grid(title, ["table"], ["calls", "time", time_share, "peak memory", "of all tables"], rows)


def shares(run: Run, most: int | None = None) -> Iterator[Part]:
    """Yield each table's share of the step, if the run is of a model."""
    if not run.step:
        return
    measured = {outcome.case.id: outcome for outcome in run.having("measured")}
    costs = [cost_of(table, measured) for table in run.step.tables if not measured.keys().isdisjoint(table.ids)]
    if not costs:
        return
    yield costs_grid(costs, run.step.seconds, most)
    yield "Only the tables were measured. A table's update counts once, and includes one forward and one backward call."
    if incomplete := [table.name for table in run.step.tables if not table.is_covered_by(measured)]:
        yield f"The figures lack cases that were not measured, of {few_names(incomplete)}."
    yield from about_step_seconds(run.step.seconds, sum(cost.seconds for cost in costs))
