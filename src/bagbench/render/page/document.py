"""Renders an overview as one HTML file that needs nothing else."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial
from importlib.resources import files
from urllib.parse import urlencode

import orjson
from markupsafe import Markup

from bagbench.render.outline import CaseFigure, Grid, Part
from bagbench.render.overview import Overview, environment_changes, lead, state_of_machine
from bagbench.render.page.cases import has_derived_time
from bagbench.render.page.views import view_data
from bagbench.render.ratio_chart import RatioChart
from bagbench.render.templating import templates

# Both are choices. The lead stays short, so that the conclusion is read at a glance.
_ROWS_IN_THE_LEAD = 10
_ROWS_IN_A_SECTION = 40


def _embedded(data: object) -> Markup:
    """Encode the data as JSON in which no text can end the script element that holds it."""
    return Markup(orjson.dumps(data, option=orjson.OPT_SERIALIZE_NUMPY).decode().replace("<", "\\u003c"))


def _script(name: str) -> Markup:
    """A script is no template, since its type annotations hold double braces."""
    return Markup((files("bagbench.render") / "templates" / "page" / f"{name}.js").read_text(encoding="utf-8"))


def _case_link(case_id: str, text: str) -> Markup:
    return Markup('<a href="#{}" data-case="{}">{}</a>').format(urlencode({"case": case_id}), case_id, text)


def _word_or_code(piece: str, case_ids: Collection[str]) -> Markup:
    word = piece.rstrip(":,.")
    if word in case_ids:
        return _case_link(word, word) + piece.removeprefix(word)
    if re.fullmatch("`[^`]+`", piece):
        return Markup("<code>{}</code>").format(piece[1:-1])
    return Markup.escape(piece)


def _inline(text: str, case_ids: Collection[str]) -> Markup:
    """Escape a text. A case's id or figure becomes a link to it, and words between backticks become code."""
    if isinstance(text, CaseFigure) and text.case_id in case_ids:
        return _case_link(text.case_id, text)
    if text in case_ids:
        return _case_link(text, text)
    return Markup().join(_word_or_code(piece, case_ids) for piece in re.split(r"(`[^`]+`|\s+)", text))


def _render(template: str, case_ids: Collection[str] = (), **values: object) -> str:
    environment = templates()
    environment.filters["inline"] = partial(_inline, case_ids=case_ids)
    return environment.get_template(f"page/{template}.html").render(kind=lambda part: type(part).__name__, **values)


def _marked_as_derived(part: Part, derived_ids: Collection[str]) -> Part:
    """In a table of changes, the second figure is the new time."""
    if not isinstance(part, Grid) or "interval" not in part.figures or part.rows[0][0] not in derived_ids:
        return part
    base, new, *others = part.figures
    return replace(part, figures=[base, f"{new}, derived", *others])


def to_html(overview: Overview) -> str:
    from plotly.offline import get_plotlyjs

    views = overview.views
    verdicts = overview.verdicts
    data = [view_data(view, view.verdicts) for view in views] or [view_data(None, verdicts)]
    derived_ids = {verdict.id for verdict in verdicts.records if has_derived_time(verdict)} if verdicts else set()
    opening = [_marked_as_derived(part, derived_ids) for part in lead(overview, _ROWS_IN_THE_LEAD)]
    return _render(
        "page",
        case_ids={case["id"] for of_view in data for case in of_view["cases"]},
        lead=opening,
        lead_columns={name for part in opening if isinstance(part, Grid) for name in part.figures},
        status=verdicts.exit_status if verdicts else None,
        machines=[view.name for view in views],
        machine_states=[[state_of_machine(view, views[0])] for view in views],
        environments=[list(environment_changes(view, _ROWS_IN_A_SECTION)) for view in views],
        data=_embedded(data),
        plotly=Markup(get_plotlyjs()),
        script=_script,
    )


def to_plain_html(parts: Sequence[Part | RatioChart], status: int | None = None) -> str:
    """Render a page without scripts. The first part is a heading, which is coloured by the exit status."""
    return _render("plain", parts=parts, status=status)
