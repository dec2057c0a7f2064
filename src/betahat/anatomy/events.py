"""An event study: the coefficients of one `i()` term in the order of time."""

from __future__ import annotations

import datetime
import numbers
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from betahat.anatomy.terms import squeezed
from betahat.design.design import Ingredient
from betahat.errors import OptionError, listing, suggestion
from betahat.inference import wald
from betahat.inference.results import Test
from betahat.moments.estimate import Estimate
from betahat.variance import Covariance


@dataclass(frozen=True, slots=True, eq=False)
class Events:
    """The periods of one term. `positions` says where each period's coefficient is in the fit."""

    name: str
    time: str  # the variable that counts the periods
    periods: list[Any]
    positions: list[int]
    references: list[Any]  # zero by choice
    dropped: list[Any]  # zero because they were collinear
    start: Any  # the first treated period
    pretrend: Test | None  # None if no period before `start` has a coefficient


def events(estimate: Estimate, covariance: Covariance, name: str | None, start: Any) -> Events:
    """The event study in the term `name`, which may be left out if the fit has only one."""
    design, model = estimate.problem.sample.design, estimate.model
    found: dict[str, dict[int, Ingredient]] = {}
    for j in (*model.exog, *model.endog):
        own = [part for part in design.ingredients[j] if part.node.calls("i")]
        if len(own) == 1:
            text = ":".join(p.node.text if p is own[0] else p.name for p in design.ingredients[j])
            found.setdefault(text, {})[j] = own[0]
    name = _pick(found, name)
    parts = found[name]
    first = next(iter(parts.values()))
    given = first.reference
    references = [] if given is None else list(given) if isinstance(given, tuple) else [given]
    levels = [*(part.level for part in parts.values()), *references]
    if not all(isinstance(level, numbers.Real | datetime.date) for level in levels):
        raise OptionError(
            f"The levels of {name!r}, such as {levels[0]!r}, are not numbers or dates, so they "
            "have no order in time. Convert them, or see plot.coefficients()."
        )
    at = {j: place for place, j in enumerate(estimate.columns)}
    kept = sorted((part.level, at[j]) for j, part in parts.items() if j in at)
    if not kept:
        raise OptionError(f"Every coefficient of {name!r} was dropped as collinear.")
    dropped = [part.level for j, part in parts.items() if j not in at]
    references = _nearby(references, sorted([*(level for level, _ in kept), *dropped]))
    start = _start(
        start, sorted([*(level for level, _ in kept), *dropped, *references]), references
    )
    before = [place for level, place in kept if start is not None and level < start]
    pretrend = None
    if before:
        null = f"the coefficients of {name} before {start} are all zero"
        pretrend = replace(wald.all_zero(estimate, covariance, before, null), name="Pre-trend test")
    periods, positions = (list(each) for each in zip(*kept))
    time = first.node.args[0].text
    return Events(name, time, periods, positions, references, dropped, start, pretrend)


def _pick(found: dict[str, dict[int, Ingredient]], name: str | None) -> str:
    if not found:
        raise OptionError(
            "The fit has no i() term. Write the periods as i(time_to_event, ref=-1), or as "
            "i(year, treated, ref=2009)."
        )
    if name is None:
        matches = list(found)
    else:
        matches = [text for text in found if squeezed(text) == squeezed(str(name))] or [
            text
            for text, parts in found.items()
            if str(name) in next(iter(parts.values())).node.columns
        ]
    if not matches:
        raise OptionError(f"The fit has no i() term {name!r}. {suggestion(str(name), found)}")
    if len(matches) > 1:
        raise OptionError(f"The fit has several i() terms. Name one of {listing(matches)}.")
    return matches[0]


def _nearby(references: list[Any], levels: list[Any]) -> list[Any]:
    """Without codes far outside the periods, such as -1000 for units that are never treated."""
    span = levels[-1] - levels[0]
    near = [level for level in references if levels[0] - span <= level <= levels[-1] + span]
    return near or ([max(references)] if references and len(levels) == 1 else [])


def _start(given: Any, levels: list[Any], references: list[Any]) -> Any:
    """Time that counts from the event starts at 0; calendar time, just after the reference."""
    dated = isinstance(levels[0], datetime.date)
    if given is not None:
        try:
            if not dated:
                return given if isinstance(given, numbers.Real) else float(given)
            stamp = pd.Timestamp(str(given))  # as a number, a year would count nanoseconds
            if not isinstance(levels[0], datetime.datetime):
                return stamp.date()
            zone = levels[0].tzinfo
            return stamp if zone and stamp.tzinfo else stamp.tz_localize(zone)
        except TypeError, ValueError:
            raise OptionError(f"`start` is a period such as {levels[-1]}; got {given!r}.") from None
    if not dated and levels[0] < 0:
        return 0
    return next((level for level in levels if references and level > max(references)), None)
