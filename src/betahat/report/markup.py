"""HTML and SVG built so that text stays text: a `str` is escaped, and only `Markup` is not."""

from __future__ import annotations

import html
import re
from collections.abc import Iterable
from typing import Any

# XML allows none of these, even escaped, and a lone surrogate cannot be saved.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


class Markup(str):
    """Text that is already markup. Formatting or adding it gives a plain `str` again."""

    __slots__ = ()


def printable(text: object) -> str:
    """`text` with a replacement mark for each character that no document may hold."""
    return _UNPRINTABLE.sub("\ufffd", str(text))


def join(*children: Any) -> Markup:
    """The children one after another: text is escaped, iterables flattened, None left out."""
    parts: list[str] = []
    for child in children:
        if isinstance(child, Markup):
            parts.append(child)
        elif isinstance(child, Iterable) and not isinstance(child, str):
            parts.append(join(*child))
        elif child is not None:
            parts.append(html.escape(printable(child)))
    return Markup("".join(parts))


def tag(name: str, /, *children: Any, **attributes: object) -> Markup:
    """One element. In attribute names a last `_` is dropped and the others become `-`."""
    written = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{html.escape(printable(_short(value)))}"'
        for key, value in attributes.items()
        if value is not None
    )
    return Markup(f"<{name}{written}>{join(*children)}</{name}>")


def _short(value: object) -> object:
    return f"{value:.6g}" if isinstance(value, float) else value
