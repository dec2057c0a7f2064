"""Spline bases. formulaic computes them, from the few facts about the values that it needs."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from betahat.design.expressions import Node
from betahat.design.functions import MOST_DEGREE
from betahat.design.observed import Observe, in_cache, quantiles, sums
from betahat.errors import DataError, FormulaError
from betahat.numerics.arrays import Floats, Mask
from betahat.sources.base import Rows, Source

MOST_SPLINE_COLUMNS = 500


@dataclass(frozen=True, eq=False)
class Spline:
    """One of formulaic's spline bases, with the knots that it chose."""

    node: Node
    options: dict[str, Any]
    state: dict[str, Any]
    fields: tuple[str, ...] | None = None

    def basis(self, values: Floats) -> dict[Any, Floats]:
        from formulaic.transforms import TRANSFORMS

        try:
            return dict(TRANSFORMS[self.node.name](values, **self.options, _state=self.state))
        except Exception as error:  # formulaic's own checks raise several types
            raise DataError(f"Cannot compute {self.node.text!r}: {error}") from None

    def __call__(self, values: Floats) -> Floats:
        finite, count = np.isfinite(values), len(self.fields or ())
        if finite.all():
            return in_cache(lambda x: self.basis(x).values(), values, count)
        out = np.full((count, len(values)), np.nan)
        out[:, finite] = self(values[finite])
        return out


def learn_spline(node: Node, options: dict[str, Any], observe: Observe, source: Source) -> Spline:
    """The spline that formulaic would make of all the values. It would compute their basis too."""
    for name, most in (("df", MOST_SPLINE_COLUMNS), ("degree", MOST_DEGREE)):
        if options.get(name) is not None and options[name] not in range(most + 1):
            raise FormulaError(f"In {node.text!r}, {name} must be a whole number up to {most}.")
    limits = [options.get("lower_bound"), options.get("upper_bound")]
    if options.get("extrapolation") == "extend" and node.name == "bs":
        limits = [None, None]
    low = limits[0] if isinstance(limits[0], int | float) else -np.inf
    high = limits[1] if isinstance(limits[1], int | float) else np.inf

    def within(rows: Rows) -> tuple[Floats, Floats]:
        values, counts = observe(rows)
        return values, counts * ((low <= values) & (values <= high))

    def extent(rows: Rows) -> tuple[float, _Ends]:
        values, counts = observe(rows)
        return within(rows)[1].sum(), _Ends(values[counts > 0])

    count, ends = source.reduce(extent)
    if options.get("df") and options.get("knots") is None and count:
        inner = _inner_knots(node.name, options)
        if inner >= 0:  # or else formulaic says what is wrong
            shares = np.linspace(0, 1, inner + 2)[1:-1]
            if not inner:
                knots = shares
            elif node.name == "bs":
                knots = quantiles(source, within, count, shares)
            else:
                knots = np.quantile(_distinct(node, within, source), shares)
                if len(np.unique([*knots, *np.clip(ends.values, low, high)])) < inner + 2:
                    raise DataError(f"{node.text!r} has too few distinct values. Lower its df.")
            options = {**options, "df": None, "knots": knots.tolist()}
    spline = Spline(node, options, {})
    spline.basis(ends.values)
    if isinstance(options.get("constraints"), str):  # "center": on the basis' mean over all rows
        clipped = {"extrapolation": "clip"} if options.get("extrapolation") == "clip" else {}
        free = Spline(node, clipped, {**spline.state, "constraints": None})
        free = replace(free, fields=tuple(map(str, free.basis(ends.values))))
        rows, totals = sums(source, observe, free)
        spline.state["constraints"] = (totals / rows).T
    return replace(spline, fields=tuple(map(str, spline.basis(ends.values))))


def _inner_knots(name: str, options: dict[str, Any]) -> int:
    """How many knots inside the bounds give `df` columns."""
    if name == "bs":
        return int(
            options["df"] - options.get("degree", 3) - bool(options.get("include_intercept"))
        )
    given = options.get("constraints")
    constraints = 0 if given is None else len(np.atleast_2d(given))
    return int(options["df"] - 2 + constraints + (name == "cc"))


def _distinct(node: Node, observe: Observe, source: Source) -> Floats:
    def present(rows: Rows) -> tuple[Mask, int]:
        return observe(rows)[1] > 0, 0

    if not source.streamed:
        parts = source.reduce(lambda rows: [observe(rows)[0][present(rows)[0]]])
        return np.unique(np.concatenate(parts))
    coded, _ = source.where(present, {node.text: lambda rows: observe(rows)[0]})
    return coded.levels[node.text].to_numpy(np.float64)


class _Ends:
    """The least and the greatest of some values, if there are any. These add."""

    def __init__(self, values: Floats) -> None:
        self.values = np.array([values.min(), values.max()]) if len(values) else values

    def __add__(self, other: _Ends) -> _Ends:
        return _Ends(np.concatenate([self.values, other.values]))
