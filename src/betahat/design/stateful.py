"""Transforms that learn from the data: center, scale, poly and splines.

They learn from every row that has their argument, as R does, counting a row as often as its
frequency weight says. `predict` then uses what they learned.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from betahat.design import functions
from betahat.design.expressions import Node, column
from betahat.design.functions import MOST_DEGREE
from betahat.design.observed import Observe, in_cache, sums
from betahat.design.splines import learn_spline
from betahat.design.values import Scope, Transform
from betahat.errors import DataError, FormulaError
from betahat.numerics.arrays import Floats
from betahat.sources.base import Rows, Source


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
        return in_cache(self._columns, values, len(self.fields or ()))

    def _columns(self, values: Floats) -> list[Floats]:
        if self.raw:
            return [values**power for power in range(1, len(self.fields or ()) + 1)]
        found = self.rising(values)
        return [*found[1:-1], found[-1] / self.norms[-1]]


def learn(node: Node, scope: Scope, source: Source, freq: str | None) -> Transform:
    """Learn the transform that `node` calls. Those inside its argument are learned already."""
    argument = node.args[0]
    options = {name: scope.constant(option) for name, option in node.options.items()}

    def observe(rows: Rows) -> tuple[Floats, Floats]:
        values = scope.variable(argument, rows).astype(np.float64, copy=False)
        counts = np.isfinite(values) & ~scope.absent([argument], rows)
        if freq is None and counts.all():
            return values, np.broadcast_to(1.0, values.shape)
        weights = 1.0 if freq is None else np.nan_to_num(scope.floats(column(freq), rows), posinf=0)
        return np.where(counts, values, 0.0), np.where(counts, np.maximum(weights, 0.0), 0.0)

    several = observe(source.head(1))[0].ndim == 2
    if several and node.calls("poly", *functions.SPLINES):
        raise FormulaError(f"{node.text!r} takes one column, not a 2-D array.")
    if node.calls("poly"):
        return _polynomial(node, options, observe, source)
    if node.calls(*functions.SPLINES):
        return learn_spline(node, options, observe, source)
    return _scaling(node, options, observe, source)


def _scaling(node: Node, options: dict[str, Any], observe: Observe, source: Source) -> Scaling:
    shift = options.get("center", True)
    divisor = options.get("scale", options.get("rescale", node.name != "center"))
    ddof = options.get("ddof", int(node.name == "scale"))
    if not all(isinstance(option, int | float) for option in (shift, divisor, ddof)):
        raise FormulaError(f"The options of {node.text!r} must be True, False or numbers.")
    count, total = sums(source, observe, lambda x: x)
    if not count.all():
        return Scaling(0.0, 1.0)  # no row is complete, which the sample will say
    about = total / count if shift is True else shift
    _, drift, squares = sums(source, observe, lambda x: x - about, lambda x: (x - about) ** 2)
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
                (squares,) = in_cache(lambda x: [known.rising(x)[-1] ** 2], values, 1)
                squares *= counts
            squares[counts == 0] = 0.0
            total = squares.sum()
            squares *= values
            return np.array([total, squares.sum()])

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
