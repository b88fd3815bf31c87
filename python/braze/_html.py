"""Builds HTML in which every plain string stays text."""

import html
from collections.abc import Iterable


class Html(str):
    """Markup that has been built here, and so needs no escaping."""


def _render(child: object) -> str:
    if isinstance(child, Html):
        return child
    if isinstance(child, Iterable) and not isinstance(child, str):
        return "".join(map(_render, child))
    return "" if child is None else html.escape(str(child), quote=False)


def tag(name: str, /, *children: object, **attributes: object) -> Html:
    """Children may be nested in iterables. An underscore that ends an attribute's name is dropped."""
    pairs = "".join(
        f' {key.removesuffix("_")}="{html.escape(str(value))}"'
        for key, value in attributes.items()
        if value is not None
    )
    return Html(f"<{name}{pairs}>{_render(children)}</{name}>")


def table(headings: Iterable[str], rows: Iterable[Iterable[object]], class_: str | None = None) -> Html:
    head = tag("tr", (tag("th", heading) for heading in headings))
    return tag("table", head, (tag("tr", (tag("td", cell) for cell in row)) for row in rows), class_=class_)
