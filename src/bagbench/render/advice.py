"""Reports what each change to a model's tables would save. The best comes first."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from bagbench.judge.savings import Advice, Saving
from bagbench.render.outline import BulletList, CodeBlock, Grid, Heading, Part, shortened
from bagbench.render.steps import about_step_seconds, bounds, costs_grid, few_names, milliseconds, percent
from bagbench.units import format_bytes, plural


def _in_words(saving: Saving, step_seconds: float | None) -> str:
    candidate = saving.candidate
    amount = milliseconds(saving.saved.seconds)
    share = f", {percent(saving.saved.seconds / step_seconds)} of the step" if step_seconds else " in a step"
    return f"{candidate.proposal.title} for {candidate.table.name} saves {amount}{share}"


def _headline(advice: Advice) -> str:
    if not advice.tried:
        return "No advice: no change could be measured"
    if not advice.savings:
        return f"No advice: none of {plural(advice.tried, 'change')} saves more than the noise"
    best = advice.savings[0]
    sentence = f"Best: {_in_words(best, advice.step_seconds)}"
    if best.has_same_results:
        return f"{sentence}, with the same results."
    safe = next((saving for saving in advice.savings if saving.has_same_results), None)
    alternative = f" With the same results: {_in_words(safe, advice.step_seconds)}." if safe else ""
    return f"{sentence}, but changes the results.{alternative}"


def _best_of_each_table(savings: Sequence[Saving], step_seconds: float | None) -> Iterator[str]:
    best = {saving.candidate.table.name: saving.saved.seconds for saving in reversed(savings)}
    if len(best) > 1:
        seconds = sum(best.values())
        share = f", {percent(seconds / step_seconds)} of the step" if step_seconds else ""
        yield f"The best of these for each of {len(best):,} tables saves {milliseconds(seconds)} in all{share}."


def _memory(saving: Saving) -> str:
    size = saving.saved_bytes
    if size is None:
        return ""
    return f"-{format_bytes(-size)}" if size < 0 else format_bytes(size)


def _ranking(title: str, savings: Sequence[Saving], step_seconds: float | None, most: int | None) -> Grid:
    rows = []
    for saving in savings:
        seconds = saving.saved.seconds
        share = percent(seconds / (step_seconds or saving.table_seconds))
        labels = saving.candidate.table.name, saving.candidate.proposal.title
        rows.append([*labels, milliseconds(seconds), share, bounds(saving.saved), _memory(saving)])
    figures = ["time saved", "of the step" if step_seconds else "of its time", "95% interval", "memory saved"]
    return Grid(title, ["table", "change"], figures, shortened(rows, most))


def _by_proposal(savings: Sequence[Saving], attribute: str) -> dict[tuple[str, str], str]:
    """Return the tables of each single change and text. Changes that were joined repeat those of their parts."""
    names = defaultdict(list)
    for saving in savings:
        for part in saving.candidate.proposal.parts:
            if text := getattr(part, attribute):
                names[part.title, text].append(saving.candidate.table.name)
    return {key: few_names(list(dict.fromkeys(of_tables))) for key, of_tables in names.items()}


def outline(advice: Advice, most: int | None, with_warnings: bool = True) -> Iterator[Part]:
    yield Heading(_headline(advice))
    yield advice.build
    if with_warnings and advice.warnings:
        yield BulletList("Warnings", advice.warnings)
    if advice.costs:
        yield costs_grid(advice.costs, advice.step_seconds, most)
    yield from about_step_seconds(advice.step_seconds, sum(cost.seconds for cost in advice.costs))
    same = [saving for saving in advice.savings if saving.has_same_results]
    other = [saving for saving in advice.savings if not saving.has_same_results]
    for title, savings in (("Same results, apart from rounding", same), ("Different results", other)):
        if savings:
            yield _ranking(title, savings, advice.step_seconds, most)
            yield from _best_of_each_table(savings, advice.step_seconds)
    if differences := _by_proposal(other[:most], "differs"):
        yield BulletList("What differs", [f"{title} ({names}): {text}" for (title, text), names in differences.items()])
    if lines := _by_proposal([*same[:most], *other[:most]], "line"):
        # A table's name is the user's text, but has no line break, and so cannot end its comment.
        blocks = [f"# {title} ({names})\n{line}" for (title, line), names in lines.items()]
        yield CodeBlock("What to change, where `table` is the module", "\n".join(blocks), "python")
    if advice.not_measured:
        yield BulletList("Not measured", advice.not_measured)
    yield ""
    yield (
        f"{plural(advice.tried, 'change')} took turns with the tables as they are, and savings within the noise are "
        "left out. Only the tables were measured, and the savings of one table do not add up."
    )
