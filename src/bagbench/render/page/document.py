"""Renders an overview as one HTML file that needs nothing else."""

import re
from collections.abc import Collection
from functools import partial
from importlib.resources import files
from urllib.parse import urlencode

import orjson
from markupsafe import Markup

from bagbench.render import overview as sections
from bagbench.render.outline import Part
from bagbench.render.overview import Overview
from bagbench.render.page.views import view_data
from bagbench.render.templating import templates

_ROWS_IN_THE_LEAD = 10  # The lead stays short, so that the conclusion is read at a glance.
_ROWS_IN_A_SECTION = 40  # A section trades more length for detail.


def _embedded(data: object) -> Markup:
    """Encode the data as JSON in which no text can end the script element that holds it."""
    return Markup(orjson.dumps(data, option=orjson.OPT_SERIALIZE_NUMPY).decode().replace("<", "\\u003c"))


def _script(name: str) -> Markup:
    """A script is no template, since its type annotations hold double braces."""
    return Markup((files("bagbench.render") / "templates" / "page" / f"{name}.js").read_text(encoding="utf-8"))


def _inline(text: str, ids: Collection[str]) -> Markup:
    """Escape a text. A case's id becomes a link to it, and words between backticks become code."""

    def marked(piece: str) -> Markup:
        if (case_id := piece.rstrip(":,.")) in ids:
            link = Markup('<a href="#{}" data-case="{}">{}</a>').format(urlencode({"case": case_id}), case_id, case_id)
            return link + piece[len(case_id) :]
        is_code = len(piece) > 2 and piece[0] == piece[-1] == "`"
        return Markup("<code>{}</code>").format(piece[1:-1]) if is_code else Markup.escape(piece)

    return Markup().join(map(marked, [text] if text in ids else re.split(r"(`[^`]+`|\s+)", text)))


def _render(template: str, ids: Collection[str] = (), **values: object) -> str:
    environment = templates()
    environment.filters["inline"] = partial(_inline, ids=ids)
    return environment.get_template(f"page/{template}.html").render(kind=lambda part: type(part).__name__, **values)


def to_html(overview: Overview) -> str:
    from plotly.offline import get_plotlyjs

    views = overview.views
    data = [view_data(view, view.verdicts) for view in views] or [view_data(None, overview.verdicts)]
    return _render(
        "page",
        {case["id"] for own in data for case in own["cases"]},
        lead=list(sections.lead(overview, _ROWS_IN_THE_LEAD)),
        status=overview.verdicts.exit_status if overview.verdicts else None,
        names=[view.name for view in views],
        bounds=[list(sections.bounds(view)) for view in views],
        environments=[list(sections.environment_changes(view, _ROWS_IN_A_SECTION)) for view in views],
        data=_embedded(data),
        plotly=Markup(get_plotlyjs()),
        script=_script,
    )


def to_plain_html(parts: list[Part]) -> str:
    """Render a page of headings, sentences and tables alone. The first part is a heading."""
    return _render("plain", parts=parts, status=None)
