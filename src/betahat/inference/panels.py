"""Tests on the residuals of a fit with absorbed effects.

Taking out a level's mean shrinks its residuals and correlates them negatively, by about 1/T in a
level of T rows. The textbook statistics take that for a property of the errors: in a short panel
Breusch-Godfrey's always rejects. Those here have their null mean and variance worked out from the
residual maker M. Within a level M = I - v v', where v_i^2 is row i's share of the level's weight.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from betahat.absorb import is_nested
from betahat.design.sample import Sample
from betahat.errors import OptionError
from betahat.moments.estimate import Estimate
from betahat.moments.problem import Problem
from betahat.numerics import products
from betahat.numerics.arrays import Codes, Floats
from betahat.numerics.block import Block, Coded
from betahat.sources.base import ByRow
from betahat.variance.robust import FITTED_EXACTLY

ByBlock = Callable[[Block], Floats]

_SLIGHT = 0.25  # a shift in a statistic, in its standard deviations, that moves a 5% test to 5.7%
_MOST_EXACT = 2_000  # levels outside the largest effect, for which exact leverage is quick
_PROBES = 8
_MOST_CELLS = 2**27
_NULL = 1e-10  # a variance is zero, if it is less than this share of its terms


@dataclass(frozen=True, eq=False)
class Levels:
    """The levels of one absorbed effect."""

    name: str
    weights: Floats  # (levels,)

    def share(self, block: Block) -> Floats:
        """v_i^2, for one copy of each row."""
        inverse = 1 / self.weights.take(block.ids[self.name])
        if block.weights is None:
            return inverse
        return inverse * (block.weights if block.freq is None else block.weights / block.freq)


def _levels(estimate: Estimate) -> list[Levels]:
    effects, absorbed = estimate.problem.sample.effects, estimate.problem.effects
    if absorbed is None:
        return []
    parts = zip(absorbed.by_level.parts, absorbed.by_level.basis)
    return [Levels(effects[e].name, part.squares) for (e, slope), part in parts if slope is None]


def spent_outside(problem: Problem, clusters: Sequence[str]) -> int:
    """The effects' parameters that take from sums over clusters: those not nested in them.

    CR1's own count differs, by custom, in keeping the slopes of nested effects.
    """
    if problem.effects is None:
        return 0
    sample = problem.sample
    return problem.effects.rank_outside(sample, clusters) - sum(
        sample.size(effect.name) * len(effect.slopes)
        for effect in sample.effects
        if effect.slopes and any(nested(sample, effect.name, name) for name in clusters)
    )


def nested(sample: Sample, inner: str, outer: str) -> bool:
    """Whether each level of one identifier lies within a level of another."""
    if sample.size(outer) > sample.size(inner):
        return False
    return is_nested(sample.codes(inner), sample.size(inner), sample.codes(outer))


def is_quick(estimate: Estimate) -> bool:
    """Whether the effects' exact leverage, which `normality` needs, costs no more than a fit."""
    sizes = [len(levels.weights) for levels in _levels(estimate)]
    return len(sizes) < 2 or estimate.problem.absorbed - max(sizes) <= _MOST_EXACT


def room_of(estimate: Estimate) -> ByBlock | None:
    """What gives M_ii under the absorbed effects, if there are any: exactly, or without bias."""
    return _largest(estimate, is_quick(estimate))[1] if estimate.problem.effects else None


def _largest(estimate: Estimate, exact: bool) -> tuple[Levels, ByBlock]:
    """The effect with the most levels, and what gives M_ii under all the effects."""
    problem = estimate.problem
    assert problem.effects is not None
    levels = max(_levels(estimate), key=lambda own: len(own.weights))
    others = problem.absorbed - len(levels.weights)
    if others <= _SLIGHT * math.sqrt(estimate.nobs):
        return levels, lambda block: 1 - levels.share(block)
    leverage = problem.effects.leverage_of() if exact else _probed(estimate, levels)

    def room(block: Block) -> Floats:
        return 1 - (leverage(block) if block.freq is None else leverage(block) / block.freq)

    return levels, room


def _probed(estimate: Estimate, levels: Levels) -> ByBlock:
    """Unbiased leverages, from what the other effects explain of random signs within `levels`."""
    assert estimate.problem.effects is not None
    absorber, codes = estimate.problem.effects.absorber, estimate.problem.sample.codes(levels.name)
    weights = np.ones(len(codes)) if absorber.weights is None else absorber.weights
    total, random = 1 / levels.weights.take(codes), np.random.default_rng(0)
    for _ in range(_PROBES):
        signs = random.choice([-1.0, 1.0], len(codes)) / np.sqrt(weights)
        signs -= (np.bincount(codes, weights * signs) / levels.weights).take(codes)
        total += np.square(absorber.project(signs[:, None])[:, 0]) / _PROBES
    whole = ByRow(total * weights)
    return lambda block: whole[block.span]


def _quadratic(score: Floats, variance: Floats, sizes: Floats) -> tuple[float, int]:
    """score' variance^+ score and the rank, with each variance judged against `sizes`."""
    units = np.sqrt(np.where(sizes > 0, sizes, 1.0))
    spread, axes = np.linalg.eigh(variance / units / units[:, None])
    kept = spread > _NULL
    return float(np.square((score / units) @ axes[:, kept]) @ (1 / spread[kept])), int(kept.sum())


def heteroskedasticity(
    estimate: Estimate, scaled: ByBlock, make: Callable[[Block], Iterable[Block]], width: int
) -> tuple[float, int]:
    """The score statistic for r^2 on the `width` columns of `make`, and its degrees of freedom.

    The first column is the constant. Under the null E r_i^2 = sigma^2 M_ii, and the covariance of
    r_i^2 and r_j^2 is proportional to M_ij^2. Were M the identity, this would be Koenker's n R^2.
    """
    levels, room = _largest(estimate, exact=is_quick(estimate))
    count = len(levels.weights)
    if count * width > _MOST_CELLS:
        raise OptionError(
            f"This test would sum {width:,} columns in each of the {count:,} levels of "
            f"{levels.name!r}; the limit is {_MOST_CELLS:,} sums. Test fewer regressors."
        )

    def summarise(run: Iterable[Block]) -> tuple[Floats, Floats, Floats, Floats]:
        grams, table = np.zeros((2, width, width)), np.zeros((count, width))
        sums, moments = np.zeros((2, width)), np.zeros(2)
        for block in run:
            share, left, squares = levels.share(block), room(block), np.square(scaled(block))
            copies = np.ones(block.rows) if block.freq is None else block.freq
            # What the other effects leave, of what this one leaves.
            ratio = left / np.maximum(1 - share, FITTED_EXACTLY)
            own, start = copies * (1 - 2 * share) * np.square(ratio), 0
            moments += (copies * squares) @ squares, (copies * left) @ left
            for part in make(block):
                rows = slice(start, start := start + part.rows)
                for sign, gram in zip((1, -1), grams):
                    if (scale := np.maximum(sign * own[rows], 0.0)).any():
                        products.add_gram(part, gram, scale)
                coded = block.coded(levels.name, count).cut(rows)
                products.add_group_sums(part, [(coded, table)], (copies * share * ratio)[rows])
                whole = Coded(np.zeros(part.rows, np.int32), 1)
                for at, values in enumerate((squares, left)):
                    products.add_group_sums(
                        part, [(whole, sums[at : at + 1])], copies[rows] * values[rows]
                    )
        return grams, table, sums, moments

    grams, table, (found, expected), (fourth, second) = estimate.problem.fold(summarise, 8 * count)
    between = table.T @ table
    centring = np.column_stack([-expected[1:] / expected[0], np.eye(width - 1)])
    variance = centring @ (grams[0] - grams[1] + between) @ centring.T
    stat, rank = _quadratic(centring @ found, variance, (grams[0] + between).diagonal()[1:])
    spread = fourth / second - (found[0] / expected[0]) ** 2
    return (stat / spread if spread > _NULL else np.nan), rank


def normality(estimate: Estimate, scaled: ByBlock) -> tuple[float, int]:
    """Jarque and Bera's statistic for residuals of one variance, and its degrees of freedom.

    Sums of Hermite polynomials of order p have the variance p! sum_ij corr_ij^p.
    In levels of two rows the residuals are opposites, so only the kurtosis is left to test.
    """
    levels, room = _largest(estimate, exact=True)
    count = len(levels.weights)

    def summarise(run: Iterable[Block]) -> tuple[Floats, Floats, Floats]:
        moments, own, table = np.zeros(5), np.zeros(2), np.zeros((count, 2))
        for block in run:
            share = levels.share(block)
            left = np.maximum(room(block), FITTED_EXACTLY)
            copies = np.where(left > FITTED_EXACTLY, 1.0 if block.freq is None else block.freq, 0.0)
            r, term = scaled(block) / np.sqrt(left), copies
            for power in range(5):
                moments[power] += term.sum()
                term = term * r
            odds = share / np.maximum(1 - share, FITTED_EXACTLY)  # corr_ij = -sqrt(odds_i odds_j)
            powers = np.array([odds * np.sqrt(odds), odds * odds])
            own += np.square(powers) @ copies
            groups = [(block.coded(levels.name, count), table)]
            products.add_group_sums(block.holding(powers), groups, copies)
        return moments, own, table

    moments, own, table = estimate.problem.fold(summarise, 8 * count)
    n, (_, mean, second, third, fourth) = moments[0], moments / moments[0]
    score = n * np.array([(third - 3 * mean * second) / second**1.5, fourth / second**2 - 3])
    variances = np.array([6, 24]) * (n + np.array([-1, 1]) * (np.square(table).sum(axis=0) - own))
    return _quadratic(score, np.diag(variances), np.full(2, 1e3 * n))


@dataclass(frozen=True, eq=False)
class Runs:
    """An effect whose levels hold neighbouring rows, as the units of a sorted panel do."""

    name: str
    codes: Codes
    roots: Floats  # (n,): v
    free: float  # the share of the rows' freedom within these levels that the fit leaves


def runs(estimate: Estimate, test: str) -> Runs | None:
    """The effect that would pass for serial correlation, if there is one."""
    problem, found = estimate.problem, []
    freq = problem.sample.encoder.freq
    for levels in _levels(estimate):
        codes, roots = problem.sample.codes(levels.name), np.sqrt(problem.collect(levels.share))
        shift = (roots[1:] * roots[:-1]) @ (codes[1:] == codes[:-1])
        if freq is not None:  # a row's copies are neighbours
            shift += (problem.sample.numbers(freq) - 1) @ np.square(roots)
        if shift > _SLIGHT * math.sqrt(estimate.nobs):
            free = estimate.df_resid / (estimate.nobs - len(levels.weights))
            found.append((shift, Runs(levels.name, codes, roots, free)))
    if not found:
        return None
    units, sample = max(found, key=lambda pair: pair[0])[1], problem.sample
    running = {own.name for _, own in found}
    further = [str(e) for e in sample.effects if e.slopes and e.name in running] + [
        own.name for _, own in found if not nested(sample, units.name, own.name)
    ]
    if further:
        raise OptionError(
            f"{test} allows for one absorbed effect that neighbouring rows share, here "
            f"{units.name!r}. Absorbing {further[0]!r} also makes the residuals look correlated. "
            f"Test the model without it, or use vcov=bh.Cluster({units.name!r}) and no test."
        )
    return units


def _check_length(units: Runs, longest: int, lags: int) -> None:
    if longest < lags + 2:
        raise OptionError(
            f"Once its mean is absorbed, a level of {units.name!r} needs {lags + 2} rows to show "
            f"a correlation up to lag {lags}, and the longest has {longest:,}."
        )


def durbin_watson(units: Runs, r: Floats, nobs: int) -> float:
    """The squared steps within levels, of residuals whose squares sum to `nobs`; 2 under the null.

    If each level is one run of equal weights, this is Bhargava, Franzini and Narendranathan's form.
    """
    sizes, same = np.bincount(units.codes), np.diff(units.codes) == 0
    copies = nobs - len(r)  # each is a step of zero
    if not copies:
        _check_length(units, int(sizes.max()), 1)
    pairs = (1 - np.square(np.diff(units.roots)) / 2) @ same + copies
    return float(np.square(np.diff(r)) @ same / pairs * (1 - len(sizes) / nobs))


def serial_correlation(units: Runs, r: Floats, lags: int) -> float:
    """A chi-squared statistic on `lags`, from products of residuals `r` that share a level.

    With A_l the symmetric matrix that pairs such rows l apart, the score is r'(A_l + c_l I)r, and
    each level's c_l = v'A_l v / (T - 1) gives it the mean zero. Its variance is that of a
    quadratic form in normal errors.
    """
    codes, v = units.codes, units.roots
    sizes = np.bincount(codes)
    _check_length(units, int(sizes.max()), lags)
    squares = np.bincount(codes, r * r)
    paired, own = np.zeros((lags, len(r))), np.empty((lags, len(sizes)))  # A v, and v'A v by level
    score, pairs = np.empty(lags), np.empty(lags)
    for at, lag in enumerate(range(1, lags + 1)):
        same = codes[lag:] == codes[:-lag]
        paired[at, lag:] += v[:-lag] * same / 2
        paired[at, :-lag] += v[lag:] * same / 2
        own[at] = np.bincount(codes, v * paired[at])
        score[at], pairs[at] = (r[lag:] * r[:-lag]) @ same, same.sum()
    shifts = own / (sizes - 1)
    variance = np.diag(pairs / 2) - 2 * paired @ paired.T + (own - shifts) @ own.T
    stat, rank = _quadratic(score + shifts @ squares, variance, pairs)
    sigma2 = squares.sum() / (len(r) - len(sizes))
    return stat * units.free / (2 * sigma2**2) if rank == lags else np.nan
