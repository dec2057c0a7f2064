"""`betahat.table`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from betahat.anatomy.terms import several
from betahat.errors import OptionError, listing, suggestion
from betahat.fits.base import Fit
from betahat.fits.many import ManyFits
from betahat.fits.tabling import describe
from betahat.report.tables.content import Group
from betahat.report.tables.layout import (
    BELOW,
    STARS,
    STATISTICS,
    USUAL_STATISTICS,
    Choices,
    lay_out,
)
from betahat.report.tables.table import Table
from betahat.report.tables.terms import Pattern
from betahat.variance.base import check_whole

MOST_MODELS = 1000


def table(
    fits: Fit | Iterable[Any] | Mapping[str, Fit],
    labels: Mapping[str, str] | bool | None = None,
    *,
    keep: Pattern | Sequence[Pattern] | None = None,
    drop: Pattern | Sequence[Pattern] = (),
    order: Pattern | Sequence[Pattern] = (),
    names: Sequence[str] | None = None,
    below: str | None = "se",
    digits: int | None = None,
    stars: bool | Sequence[float] = True,
    stats: Sequence[str] = USUAL_STATISTICS,
    rows: Mapping[str, Sequence[object]] | None = None,
    title: str | None = None,
    notes: str | Sequence[str] = (),
    label: str | None = None,
) -> Table:
    """Put fits side by side, for text, Markdown, HTML, LaTeX, Typst or Word.

    Args:
        fits: A fit, a list of fits, the result of `fit_many` or `quantile_process`, or a dict from
            a column's heading to its fit.
        labels: What to call terms, variables, outcomes and effects. A variable's label is also
            used inside its transforms, factors and interactions. These add to the labels of a
            Stata, SPSS or SAS file; `False` turns those off.
        keep: The terms to show, in this order: by name, by a variable in them, with `*` as a
            wildcard, or as a compiled regular expression.
        drop: The terms to leave out, given in the same way.
        order: The terms to put first.
        names: A heading for each column, in place of (1), (2), ...
        below: What stands under an estimate: "se", "t", "p", "ci" or None.
        digits: The decimals. By default there are as many as give each error two significant
            digits, and usually at least three. No error is ever shown as zero.
        stars: Whether to mark significance, or the levels; the usual are 0.1, 0.05 and 0.01.
        stats: The rows of statistics, from nobs, r2, adj_r2, within_r2, pseudo_r2, sigma,
            df_resid, loglik, aic and bic. One that no model has is left out.
        rows: Rows of your own, such as `{"Controls": [False, True]}`.
        title: The caption.
        notes: Sentences under the table.
        label: The key for cross-references in LaTeX and Typst.
    """
    found = list(_columns(fits))
    headings = [heading or f"({at})" for at, (_, heading, _) in enumerate(found, 1)]
    if not 0 < len(found) <= MOST_MODELS:
        raise OptionError(f"A table takes from 1 to {MOST_MODELS:,} fits, not {len(found):,}.")
    if below is not None and str(below) not in BELOW:
        raise OptionError(f"below={below!r} is not known. Choose from {listing(BELOW)}, or None.")
    if digits is not None:
        check_whole("digits", digits, 0, 15)
    for key in _list(stats):
        if not isinstance(key, str) or key not in STATISTICS:
            raise OptionError(f"stats= has {key!r}. {suggestion(str(key), STATISTICS)}")
    if not isinstance(labels, Mapping | bool | None) or not isinstance(rows, Mapping | None):
        raise OptionError(
            "`labels` and `rows` each take a dict, such as labels={'educ': 'School'}."
        )
    if not isinstance(label, str | None):
        raise OptionError(
            f"`label` is the key for cross-references, such as 'tab:wages', not {label!r:.60}. To "
            "rename terms, use `labels`."
        )
    choices = Choices(
        names=headings if names is None else _one_each("names", names, len(found)),
        labels={str(k): str(v) for k, v in labels.items()} if isinstance(labels, Mapping) else {},
        own_labels=labels is not False,
        keep=None if keep is None else _list(keep),
        drop=_list(drop),
        order=_list(order),
        below=below,
        digits=digits,
        stars=_levels(stars),
        stats=_list(stats),
        rows={k: _one_each(f"rows[{k!r}]", v, len(found)) for k, v in (rows or {}).items()},
        title=None if title is None else str(title),
        notes=_list(notes),
    )
    return Table(lay_out([describe(fit, group) for fit, _, group in found], choices), label)


def _columns(fits: Any, depth: int = 0) -> Iterable[tuple[Fit, str | None, Group]]:
    """Each fit with its heading, if it has one, and its group."""
    if isinstance(fits, Fit):
        yield fits, None, ()
    elif isinstance(fits, ManyFits):
        yield from ((e.fit, e.model if e.keyed else None, e.group) for e in fits._entries)
    elif isinstance(fits, Mapping) and all(isinstance(fit, Fit) for fit in fits.values()):
        yield from ((fit, str(name), ()) for name, fit in fits.items())
    elif np.iterable(fits) and not isinstance(fits, str | Mapping) and depth < 2:
        for inner in fits:
            yield from _columns(inner, depth + 1)
    else:
        raise OptionError(
            f"A table takes betahat's fits, not a {type(fits).__name__}. To put them beside other "
            "packages' fits, pass them all to maketables.ETable."
        )


def _list(value: Any) -> list[Any]:
    return [] if value is None else several(value)


def _one_each(argument: str, values: Any, count: int) -> list[Any]:
    if len(found := _list(values)) != count:
        raise OptionError(f"{argument} has {len(found)} values for {count} models. Give one each.")
    return found


def _levels(stars: Any) -> list[float]:
    if isinstance(stars, bool | None):
        return list(STARS) if stars else []
    levels = _list(stars)
    if not all(isinstance(level, float) and 0 < level < 1 for level in levels):
        raise OptionError(f"stars={stars!r} must be True, False or levels such as [0.05, 0.01].")
    return sorted(set(levels), reverse=True)
