"""The exceptions and warnings that betahat raises."""

from __future__ import annotations

import difflib
import sys
import warnings
from collections.abc import Iterable
from pathlib import Path


class BetahatError(Exception):
    """The base of every error that betahat raises on purpose."""


class DataError(BetahatError, ValueError):
    """The data cannot be used as given."""


class FormulaError(BetahatError, ValueError):
    """A formula or a hypothesis cannot be read, or names something that does not exist."""


class OptionError(BetahatError, ValueError):
    """An option has a wrong value, or options were combined in a way that is not valid."""


class UndefinedError(OptionError, AttributeError):
    """This kind of fit does not have what was asked for. `hasattr` says so too."""


class IdentificationError(BetahatError):
    """The data do not determine a coefficient."""


class ConvergenceError(BetahatError):
    """An iterative solver could not prove its answer."""


class BetahatWarning(UserWarning):
    """The base of every warning that betahat gives."""


class CollinearityWarning(BetahatWarning):
    """A term was dropped because the terms before it, or the absorbed effects, reproduce it."""


def warn(message: str, category: type[BetahatWarning] = BetahatWarning) -> None:
    """Warn from the first line outside betahat, which is the line that the user wrote."""
    package = str(Path(__file__).parent)
    frame, level = sys._getframe(), 1
    while frame.f_back is not None and frame.f_code.co_filename.startswith(package):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def listing(items: Iterable[object], most: int = 6) -> str:
    """The first few of `items`, quoted, for a message: 'a', 'b' and 3 more."""
    shown = [repr(item) if isinstance(item, str) else str(item) for item in items]
    if len(shown) > most:
        return f"{', '.join(shown[:most])} and {len(shown) - most:,} more"
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the known name closest to a misspelt one, or lists what there is."""
    names = list(known)
    by_folded = {candidate.strip().casefold(): candidate for candidate in names}
    close = difflib.get_close_matches(name.strip().casefold(), by_folded, n=1)
    if close:
        return f"Did you mean {by_folded[close[0]]!r}?"
    return f"The names are {listing(names, 12)}." if names else "There are none."
