"""Variables that the data holds ready multiplied, such as `expersq` or `female_married`.

They are looked for in a few hundred rows, and what is found there is checked in all the rows.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from betahat.design.expressions import Node
from betahat.design.sample import Sample, pieces_of
from betahat.numerics.arrays import Floats
from betahat.sources.base import Rows

_ROUNDING = 4e-6  # of a fourth power, from numbers kept in single precision or to seven digits
_POWERS = (3, 4)  # beside the squares, which are products of two


@dataclass(frozen=True, slots=True)
class Product:
    """A variable as `scale` times some others, by position; a factor may repeat."""

    factors: tuple[int, ...]
    scale: float
    slack: float  # rounding is measured against this size where the value itself is smaller

    def gives(self, wanted: Floats, values: Mapping[int, Floats] | Floats) -> bool:
        """Whether the factors among `values` multiply to `wanted` in every row."""
        with np.errstate(all="ignore"):
            made = self.scale * np.prod([values[j] for j in self.factors], axis=0)
            return bool((abs(wanted - made) <= _ROUNDING * (abs(wanted) + self.slack)).all())


def products_among(
    sample: Sample, variables: Sequence[tuple[Node, int]], some: Floats
) -> dict[int, Product]:
    """The variables that are products or powers of others. None is, through others, of itself.

    A variable is a node and which of its columns; `some` is (variables, a few of the rows).
    """
    found = list(_candidates(some))
    if found and some.shape[1] < sample.rows:
        found = _confirmed(sample, variables, found)
    products: dict[int, Product] = {}

    def uses(at: int, wanted: int) -> bool:
        factors = products[at].factors if at in products else ()
        return at == wanted or any(uses(factor, wanted) for factor in set(factors))

    # With a, b and ab all ±1, each is the product of the others; the last is taken to be.
    for at, product in reversed(found):
        if at not in products and not any(uses(factor, at) for factor in product.factors):
            products[at] = product
    return products


def _candidates(some: Floats) -> Iterator[tuple[int, Product]]:
    """Products that hold in these rows. Trying every triple would take the cube of their number.

    So each variable and each product gets a mark that no scale changes: its length along two fixed
    directions, over its whole length. Only those with the same mark are compared.
    """
    count = len(some)
    directions = np.random.default_rng(0).standard_normal((2, some.shape[1]))
    first, second = np.triu_indices(count)
    with np.errstate(all="ignore"):
        x = some / abs(some).max(axis=1, keepdims=True)
        squares = x * x
        singles = np.vstack([x, squares * x, squares * squares])
        own = abs(directions @ singles.T) / np.linalg.norm(singles, axis=1)
        along = np.array([((x * direction) @ x.T)[first, second] for direction in directions])
        pairs = abs(along) / np.sqrt(squares @ squares.T)[first, second]
    marks, own = np.hstack([pairs, own[:, count:]]), own[:, :count]
    first, second = (
        np.append(side, np.tile(range(count), len(_POWERS))) for side in (first, second)
    )
    more = np.repeat([0, *_POWERS], [pairs.shape[1], *[count] * len(_POWERS)])
    order = np.argsort(marks[0])
    reach = 5 * _ROUNDING
    starts, ends = np.searchsorted(marks[0, order], [own[0] - reach, own[0] + reach])
    for at in np.flatnonzero((ends > starts) & np.isfinite(own[0])).tolist():
        near = np.sort(order[starts[at] : ends[at]])
        # A dummy times one that covers it is itself, which says nothing.
        alike = (abs(own - own[:, [at]]) <= reach).all(axis=0)
        matching = abs(marks[1, near] - own[1, at]) <= reach
        for j in near[matching & ~alike[first[near]] & ~alike[second[near]]][:4].tolist():
            factors = (first[j],) * more[j] if more[j] else (first[j], second[j])
            if product := _fitted(some, at, tuple(map(int, factors))):
                yield at, product


def _fitted(some: Floats, at: int, factors: tuple[int, ...]) -> Product | None:
    wanted = some[at]
    largest = int(abs(wanted).argmax())
    with np.errstate(all="ignore"):
        scale = float(f"{wanted[largest] / some[factors, largest].prod():.7g}")
    if abs(scale - (simple := float(f"{scale:.3g}"))) <= _ROUNDING * abs(scale):
        scale = simple
    if scale != 1 and len(np.unique(wanted)) < 3:  # some scale fits any two values by chance
        return None
    product = Product(factors, scale, float(np.median(abs(wanted))))
    return product if product.gives(wanted, some) else None


def _confirmed(
    sample: Sample, variables: Sequence[tuple[Node, int]], found: list[tuple[int, Product]]
) -> list[tuple[int, Product]]:
    design = sample.design
    needed = {j: variables[j] for at, product in found for j in (at, *product.factors)}

    def failures(rows: Rows) -> Floats:
        failed = np.zeros(len(found))
        for piece in pieces_of(rows, design):
            values = {
                j: np.atleast_2d(design.scope.variable(node, piece))[field].astype(float)
                for j, (node, field) in needed.items()
            }
            failed += [not product.gives(values[at], values) for at, product in found]
        return failed

    return [each for each, failed in zip(found, sample.source.reduce(failures)) if not failed]
