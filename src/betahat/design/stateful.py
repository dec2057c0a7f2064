"""Transforms that learn from the data: center, scale, poly and splines.

They learn from every row that has their argument, as R does, counting a row as often as its
frequency weight says. `predict` then uses what they learned.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from betahat.design import functions
from betahat.design.expressions import Node, column
from betahat.design.ranks import Observe, quantiles
from betahat.design.values import Scope, Transform
from betahat.errors import DataError, FormulaError
from betahat.numerics.arrays import Floats, Mask
from betahat.sources.base import Rows, Source

MOST_DEGREE = 50
MOST_SPLINE_COLUMNS = 500


@dataclass(frozen=True, eq=False)
class Scaling:
    """(x - shift) / divisor."""

    shift: Any
    divisor: Any
    fields: tuple[str, ...] | None = None

    def __call__(self, values: Floats) -> Floats:
        return (values - self.shift) / self.divisor


@dataclass(frozen=True, eq=False)
class Polynomial:
    """Orthonormal polynomials by their three-term recurrence, or plain powers if `raw`."""

    fields: tuple[str, ...] | None
    raw: bool = False
    means: tuple[float, ...] = ()  # of x under the square of each polynomial
    norms: tuple[float, ...] = ()  # of each polynomial, before it is divided by that

    def rising(self, x: Floats) -> list[Floats]:
        """The polynomials from degree 0; the last is not normalised if its norm is not known."""
        found = [np.ones_like(x)]
        for degree, mean in enumerate(self.means):
            found[-1] = found[-1] / self.norms[degree]
            below = self.norms[degree] * found[-2] if degree else 0.0
            found.append((x - mean) * found[-1] - below)
        return found

    def __call__(self, values: Floats) -> Floats:
        if self.raw:
            return np.stack([values**power for power in range(1, len(self.fields or ()) + 1)])
        found = self.rising(values)
        return np.stack([*found[1:-1], found[-1] / self.norms[-1]])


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
        finite = np.isfinite(values)
        out = np.full((len(self.fields or ()), len(values)), np.nan)
        if finite.any():
            out[:, finite] = list(self.basis(values[finite]).values())
        return out


def learn(node: Node, scope: Scope, source: Source, freq: str | None) -> Transform:
    """Learn the transform that `node` calls. Those inside its argument are learned already."""
    argument = node.args[0]
    options = {name: scope.constant(option) for name, option in node.options.items()}

    def observe(rows: Rows) -> tuple[Floats, Floats]:
        values = scope.variable(argument, rows).astype(np.float64, copy=False)
        counts = np.isfinite(values) & ~scope.absent([argument], rows)
        weights = 1.0 if freq is None else np.nan_to_num(scope.floats(column(freq), rows), posinf=0)
        return np.where(counts, values, 0.0), np.where(counts, np.maximum(weights, 0.0), 0.0)

    several = observe(source.head(1))[0].ndim == 2
    if several and node.calls("poly", *functions.SPLINES):
        raise FormulaError(f"{node.text!r} takes one column, not a 2-D array.")
    if node.calls("poly"):
        return _polynomial(node, options, observe, source)
    if node.calls(*functions.SPLINES):
        return _spline(node, options, observe, source)
    return _scaling(node, options, observe, source)


def _sums(source: Source, observe: Observe, *terms: Callable[[Floats], Floats]) -> list[Any]:
    """The count, and then the sum of each function of the values, with a last axis of length 1."""

    def summarise(rows: Rows) -> tuple[Floats, ...]:
        values, counts = observe(rows)
        parts = (counts, *(counts * term(values) for term in terms))
        return tuple(part.sum(axis=-1, keepdims=True) for part in parts)

    return list(source.reduce(summarise))


def _scaling(node: Node, options: dict[str, Any], observe: Observe, source: Source) -> Scaling:
    shift = options.get("center", True)
    divisor = options.get("scale", options.get("rescale", node.name != "center"))
    ddof = options.get("ddof", int(node.name == "scale"))
    if not all(isinstance(option, int | float) for option in (shift, divisor, ddof)):
        raise FormulaError(f"The options of {node.text!r} must be True, False or numbers.")
    count, total = _sums(source, observe, lambda x: x)
    if not count.all():
        return Scaling(0.0, 1.0)  # no row is complete, which the sample will say
    about = total / count if shift is True else shift
    _, drift, squares = _sums(source, observe, lambda x: x - about, lambda x: (x - about) ** 2)
    if shift is True:  # the second pass also finds what rounding left in the mean
        about, squares = about + drift / count, squares - drift**2 / count
    if divisor is True:
        if not (squares > 2.0**-100 * count * about**2).all() or not (count > ddof).all():
            raise DataError(
                f"{node.text!r} divides by zero: its argument does not vary. Remove it."
            )
        divisor = np.sqrt(squares / (count - ddof))
    return Scaling(about, 1.0 if divisor is False else divisor)


def _polynomial(
    node: Node, options: dict[str, Any], observe: Observe, source: Source
) -> Polynomial:
    degree = options.get("degree", 1)
    if not isinstance(degree, int | np.integer) or not 1 <= degree <= MOST_DEGREE:
        raise FormulaError(
            f"The degree of {node.text!r} must be a whole number, 1 to {MOST_DEGREE}."
        )
    if options.get("raw"):
        return Polynomial(tuple(map(str, range(degree))), raw=True)
    known = Polynomial(tuple(map(str, range(1, degree + 1))))
    for step in range(degree + 1):

        def summarise(rows: Rows, known: Polynomial = known) -> Floats:
            values, counts = observe(rows)
            with np.errstate(all="ignore"):
                squares = np.where(counts > 0, counts * known.rising(values)[-1] ** 2, 0.0)
            return np.array([squares.sum(), (squares * values).sum()])

        squares, moment = source.reduce(summarise)
        size = max(map(abs, (*known.means, *known.norms[1:])), default=0.0)
        if not np.sqrt(squares) > 2.0**-40 * size:
            raise DataError(
                f"{node.text!r} needs more than {degree} distinct values, but its argument has "
                f"{step}. Lower the degree."
            )
        mean = (moment / squares,) if step < degree else ()
        known = replace(known, means=known.means + mean, norms=(*known.norms, np.sqrt(squares)))
    return known


def _spline(node: Node, options: dict[str, Any], observe: Observe, source: Source) -> Spline:
    for name, most in (("df", MOST_SPLINE_COLUMNS), ("degree", MOST_DEGREE)):
        if options.get(name) is not None and options[name] not in range(most + 1):
            raise FormulaError(f"In {node.text!r}, {name} must be a whole number up to {most}.")
    if source.streamed:
        return _streamed_spline(node, options, observe, source)

    def present(rows: Rows) -> list[Floats]:
        values, counts = observe(rows)
        return [np.repeat(values, counts.astype(np.intp))]

    values = np.concatenate(source.reduce(present))
    if node.name == "bs" and options.get("df") and "extrapolation" not in options and len(values):
        # Its knots are quantiles, which formulaic finds only on the way to the whole basis.
        inner = options["df"] - options.get("degree", 3) - bool(options.get("include_intercept"))
        if inner >= 0 and "knots" not in options:
            knots = np.quantile(values, np.linspace(0, 1, inner + 2))
            options, values = {**options, "df": None, "knots": knots[1:-1].tolist()}, knots[[0, -1]]
    spline = Spline(node, options, {})
    return replace(spline, fields=tuple(map(str, spline.basis(values))))


def _streamed_spline(
    node: Node, options: dict[str, Any], observe: Observe, source: Source
) -> Spline:
    """The same spline, from the few facts about the values that formulaic takes from them."""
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
    values = ends.values
    if options.get("df") and options.get("knots") is None and count:
        inner = options["df"] - options.get("degree", 3) - bool(options.get("include_intercept"))
        if node.name != "bs":  # these take quantiles of the distinct values

            def present(rows: Rows) -> tuple[Mask, int]:
                return observe(rows)[1] > 0, 0

            coded, _ = source.where(present, {node.text: lambda rows: observe(rows)[0]})
            values = coded.levels[node.text].to_numpy(np.float64)
        elif inner >= 0:
            knots = (
                quantiles(source, within, count, np.linspace(0, 1, inner + 2)[1:-1])
                if inner
                else np.empty(0)
            )
            options = {**options, "df": None, "knots": knots.tolist()}
    spline = Spline(node, options, {})
    spline.basis(values)
    if isinstance(options.get("constraints"), str):  # "center": on the basis' mean over all rows
        clipped = {"extrapolation": "clip"} if options.get("extrapolation") == "clip" else {}
        free = Spline(node, clipped, {**spline.state, "constraints": None})
        rows, sums = _sums(source, observe, lambda x: np.array([*free.basis(x).values()]))
        spline.state["constraints"] = (sums / rows).T
    return replace(spline, fields=tuple(map(str, spline.basis(ends.values))))


class _Ends:
    """The least and the greatest of some values, if there are any. These add."""

    def __init__(self, values: Floats) -> None:
        self.values = np.array([values.min(), values.max()]) if len(values) else values

    def __add__(self, other: _Ends) -> _Ends:
        return _Ends(np.concatenate([self.values, other.values]))
