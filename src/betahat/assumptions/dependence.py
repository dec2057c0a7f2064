"""Evidence that rows are not independent: within groups, or from one row to the next."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np

from betahat.anatomy.partial import partials
from betahat.design.sample import Sample
from betahat.inference.panels import spent_outside
from betahat.inference.results import Test, chi2_test, f_test
from betahat.moments.estimate import Estimate
from betahat.numerics import products
from betahat.numerics.arrays import Floats
from betahat.numerics.block import Block

ByRow = Callable[[Block], Floats]

_TERMS = 6  # the coefficients whose scores are examined
_FEWEST_GROUPS = 8


@dataclass(frozen=True, slots=True)
class Grouped:
    """Dependence within the levels of one identifier."""

    name: str
    test: Test
    ratio: float  # of a clustered error to a robust one, for the coefficient where it is most


def grouped(estimate: Estimate, name: str, errors: ByRow, room: ByRow | None) -> Grouped | None:
    """Whether scores are correlated within groups, which is all that matters to a variance.

    Each group's squared sum of scores is compared with its sum of squares, in the manner of
    MacKinnon, Nielsen and Webb (2023). None if there are too few groups to tell. `room` gives
    the share of each error's variance that absorbed effects leave in its residual.
    """
    problem, sample = estimate.problem, estimate.problem.sample
    count, n, k = sample.size(name), estimate.nobs, len(estimate.coef)
    if not _FEWEST_GROUPS <= count < sample.rows or not k or not estimate.df_resid:
        return None
    endogenous_first = sorted(
        range(k), key=lambda at: estimate.columns[at] not in estimate.model.endog
    )
    units = [own.x / math.sqrt(own.ss_x) for own in partials(estimate, endogenous_first[:_TERMS])]
    matrix, width = np.column_stack(units), len(units)

    def add(block: Block, sums: Floats) -> None:
        scores = products.combine(block, matrix) * errors(block)
        if block.weights is not None:
            scores *= block.weights
        squares = np.square(scores) / (1 if block.freq is None else block.freq)
        products.add_group_sums(
            block.holding([*scores, *squares]), [(block.coded(name, count), sums)]
        )

    sums = problem.accumulate((count, 2 * width), add)
    together = np.square(sums[:, :width]) * count / (count - 1)
    apart = sums[:, width:] * (1 + k / estimate.df_resid)
    if room is not None:

        def kept(block: Block) -> Floats:
            left = room(block) if block.weights is None else room(block) * block.weights
            return np.square(products.combine(block, matrix)) @ left

        apart /= problem.reduce(kept)  # out of one, since the columns are of unit length
    if not ((apart.sum(axis=0) > 0).all() and together.any()):
        return None
    # An effect that crosses the groups takes its full share from their sums, and one that is nearly
    # nested takes almost none. The null has the benefit of that doubt.
    least, most = ((n - 1) / max(n - k - spent, 1) for spent in (0, spent_outside(problem, [name])))
    together *= np.clip(apart.sum() / together.sum(), least, most)
    excess = (together - apart).sum(axis=1)
    if not excess.std() > 0:
        return None
    stat = count * excess.mean() ** 2 / excess.var(ddof=1)
    test = f_test("Score variance test", f"no correlation within {name}", stat, 1, count - 1)
    ratios = np.sqrt(together.sum(axis=0) / apart.sum(axis=0))
    return Grouped(name, test, float(ratios.max() if excess.sum() > 0 else ratios.min()))


def fixed(sample: Sample, name: str, columns: Iterable[str]) -> bool:
    """Whether some numeric columns are constant within each level of an identifier."""
    codes, last = sample.codes(name), np.zeros(sample.size(name))
    for values in map(sample.numbers, columns):
        last[codes] = values
        if (last[codes] != values).any():
            return False
    return True


@dataclass(frozen=True, slots=True)
class Serial:
    """The correlation of each residual with the one before."""

    correlation: float
    test: Test


def serial(estimate: Estimate, errors: ByRow) -> Serial | None:
    """In the order of the rows. None if they are sorted by the outcome, which would fake it."""
    outcome = np.eye(1, len(estimate.residual), estimate.outcome)[0]

    def neighbours(before: Floats, after: Floats) -> Floats:
        pairs, steps = before[0] * after[0], after[1] - before[1]
        return np.array([pairs.sum(), pairs @ pairs, (steps > 0).any(), (steps < 0).any()])

    def add(block: Block) -> tuple[Floats, float, list[Floats]]:
        own = errors(block) if block.weights is None else errors(block) * np.sqrt(block.weights)
        rows = np.stack([own, products.combine(replace(block, centre=None, effects=()), outcome)])
        return neighbours(rows[:, :-1], rows[:, 1:]), float(own @ own), [rows[:, [0, -1]]]

    within, squares, ends = estimate.problem.reduce(add)
    edges = np.hstack(ends)
    total, spread, rises, falls = within + neighbours(edges[:, 1:-1:2], edges[:, 2::2])
    if not (rises and falls and spread > 0):
        return None
    test = chi2_test("Serial correlation test", "none from row to row", total**2 / spread, 1)
    return Serial(float(total / squares), test)
