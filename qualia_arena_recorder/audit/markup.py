"""Builds HTML in which a string is always text."""

from collections.abc import Iterable
from html import escape
from typing import NamedTuple

from qualia_core.text import printable


class Markup(NamedTuple):
    source: str


Child = Markup | str | None


def tag(name: str, /, *children: Child, **attributes: object) -> Markup:
    """An attribute's `_` becomes `-`, and a last one is dropped, as in `class_`."""
    listed = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{escape(printable(str(value)))}"'
        for key, value in attributes.items()
    )
    end = "" if name == "meta" else f"</{name}>"
    return Markup(f"<{name}{listed}>{_joined(children)}{end}")


def _joined(children: Iterable[Child]) -> str:
    return "".join(
        child.source if isinstance(child, Markup) else escape(printable(child))
        for child in children
        if child is not None
    )
