"""The parts of a page. Functions escape the text that they are given, and pass on Markup as it is."""

import json
from collections.abc import Iterable, Sequence
from html import escape
from importlib.resources import files
from pathlib import Path
from typing import Any

Figure = dict[str, Any]

# The browser itself then makes sure that the page asks the network for nothing.
POLICY = "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data:"


class Markup(str):
    pass


def tag(name: str, /, *children: str, **attributes: str) -> Markup:
    """`class_` is `class`, and `aria_label` is `aria-label`."""
    opening = [f'{key.rstrip("_").replace("_", "-")}="{escape(value)}"' for key, value in attributes.items()]
    inner = "".join(child if isinstance(child, Markup) else escape(child) for child in children)
    return Markup(f"<{' '.join([name, *opening])}>{inner}</{name}>")


def section(title: str, explanation: str, *content: str) -> Markup:
    return tag("section", tag("h2", title), tag("p", explanation, class_="muted"), *content)


def table(label: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> Markup:
    head = tag("tr", *(tag("th", cell, scope="col") for cell in header))
    body = (tag("tr", tag("th", row[0], scope="row"), *(tag("td", cell) for cell in row[1:])) for row in rows)
    whole = tag("table", tag("thead", head), tag("tbody", *body))
    return tag("div", whole, class_="scrolls", tabindex="0", role="region", aria_label=label)


def chart(label: str, figure: Figure) -> Markup:
    data = Markup(json.dumps(figure, separators=(",", ":")).replace("<", "\\u003c"))
    holder = tag("div", data_chart="new", role="img", aria_label=label)
    return Markup(tag("script", data, type="application/json") + holder)


def asset(name: str) -> Markup:
    return Markup(files(__package__).joinpath(name).read_text(encoding="utf-8"))


def write_page(path: Path, title: str, introduction: str, *content: str) -> None:
    plotly = Markup(files("plotly").joinpath("package_data/plotly.min.js").read_text(encoding="utf-8"))
    head = tag(
        "head",
        Markup('<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'),
        Markup(f'<meta http-equiv="Content-Security-Policy" content="{POLICY}">'),
        Markup('<link rel="icon" href="data:,">'),
        tag("title", f"{title} \N{MIDDLE DOT} Fairhours"),
        tag("style", asset("page.css")),
    )
    heading = tag("header", tag("h1", title), tag("p", introduction, class_="muted"))
    body = tag(
        "body", tag("main", heading, *content), tag("script", plotly), tag("script", asset("charts.js"))
    )
    path.write_text(f"<!doctype html>\n{tag('html', head, body, lang='en')}\n", encoding="utf-8")
