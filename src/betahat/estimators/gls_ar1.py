"""AR(1) errors by Prais and Winsten's (1954) transform, with gaps and panels.

A row d periods after its unit's last becomes a (z - rho^d z_last), a^2 = (1 - rho^2)/(1 - rho^2d).
A unit's first row is the limit of a long gap. Rows stay in the caller's order throughout.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from numbers import Real

import numpy as np
import pandas as pd

from betahat.design.expressions import Node
from betahat.design.request import Needs
from betahat.design.sample import Encoder, Sample
from betahat.errors import ConvergenceError, DataError, OptionError
from betahat.estimators import gls
from betahat.estimators.dummies import as_dummies
from betahat.moments.estimate import Estimate
from betahat.numerics import products
from betahat.numerics.arrays import Codes, Floats, Positions
from betahat.numerics.block import Block
from betahat.numerics.periods import Step, check_step, time_order
from betahat.sources.base import Rows, total
from betahat.sources.columns import Column
from betahat.variance import Cluster, resolve
from betahat.variance.base import Vcov, check_column

_BOUND = 1 - 1e-7  # an iterate is held inside this
_MOST_ROUNDS = 500
_PART_CELLS = 2**18
_MOST_MOMENTS = 2**22
_SHORT_PANEL = 30  # periods; with fewer, unit effects bias rho by more than about 0.05
_FIRST, _NEXT = 0, 1  # the kinds of a unit's first row, and of one that follows without a gap


@dataclass(frozen=True, slots=True)
class AR1:
    """Errors that follow u[t] = rho * u[t-1] + noise: `AR1(time="year", panel="firm")`.

    Attributes:
        time: The column of times. Rows may come in any order, and periods may be missing.
        panel: The column of units, if there are several series. They share one rho.
        rho: The correlation, if it is known. Otherwise it is estimated, until it settles.
        step: The length of a period, where the times do not tell it; as in `NeweyWest`.
    """

    time: str
    panel: str | None = None
    rho: float | None = None
    step: Step = None

    def __post_init__(self) -> None:
        check_column("AR1's `time`", self.time)
        if self.panel is not None:
            check_column("AR1's `panel`", self.panel)
        check_step(self.step)
        if self.rho is not None and not (isinstance(self.rho, Real) and abs(self.rho) < 1):
            raise OptionError(
                f"rho={self.rho!r} must lie strictly between -1 and 1. For rho = 1, fit ols to "
                "the differences, with diff()."
            )

    @property
    def needs(self) -> Needs:
        """The columns that it uses."""
        return Needs(() if self.panel is None else (self.panel,), (self.time,))


@dataclass(frozen=True, slots=True, eq=False)
class Serial:
    """A fitted AR(1) process."""

    option: AR1
    rho: float
    units: int
    gaps: int  # the places where a unit misses one or more periods
    biased: bool  # rho was estimated from short series that each have an effect of their own
    dynamic: bool  # it was estimated beside a lag of the outcome, which classical errors allow for


@dataclass(frozen=True, slots=True, eq=False)
class _Chain:
    """Which row each row follows, and how to read those rows."""

    previous: Positions  # (n,); a unit's first row has itself
    kinds: Codes  # (n,): positions in `gaps`
    gaps: Positions  # the distinct distances to the previous row: 0 for none, 1, and others
    roots: Floats | None  # (n,): of the analytic weights
    columns: Mapping[str, Column]
    span: slice
    chosen: Positions | None
    codes: Mapping[str, Codes]  # of the design's factors

    def before(self, span: slice) -> Rows:
        """The rows that those of `span` follow."""
        at = self.previous[span]
        codes = {name: own.take(at) for name, own in self.codes.items()}
        return Rows(
            self.columns, self.span, at if self.chosen is None else self.chosen[at], 0, codes
        )

    def by_kind(self, rho: float) -> tuple[Floats, Floats]:
        """The scale a and the carry rho^d of each kind of row."""
        carry = np.where(self.gaps > 0, rho**self.gaps, 0.0)
        return np.sqrt((1 - rho) * (1 + rho) / ((1 - carry) * (1 + carry))), carry

    def by_row(self, rho: float) -> tuple[Floats, Floats]:
        """What multiplies each row, and what multiplies the row before it."""
        scale, carry = self.by_kind(rho)
        own, lagged = scale.take(self.kinds), (scale * carry).take(self.kinds)
        if self.roots is not None:
            own *= self.roots
            lagged *= self.roots.take(self.previous)
        return own, lagged


@dataclass(frozen=True, eq=False)
class _Differenced(Encoder):
    """Gives own * (row - centre) - lagged * (the row before - centre), a block at a time."""

    chain: _Chain
    centre: Floats | None
    own: Floats
    lagged: Floats

    def block(self, rows: Rows) -> Block:
        plain = super().block(rows)
        now, before = _both(self, self.chain, self.centre, rows)
        now *= self.own[plain.span]
        before *= self.lagged[plain.span]
        now -= before
        return plain.holding(now)

    def blocks(self, run: Iterable[Rows]) -> Iterator[Block]:
        return (self.block(part) for rows in run for part in _parts(rows, self))


class _DifferencedSample(Sample):
    def head(self, count: int) -> Block:
        # Early rows give the centre. Transformed rows of tiny weight are huge, and would spoil it.
        return Encoder.block(self.encoder, self.source.head(count))


def _both(encoder: Encoder, chain: _Chain, centre: Floats | None, rows: Rows) -> list[Floats]:
    """Some rows, and the rows that they follow, as two new (m, rows) arrays."""
    sides = rows, chain.before(slice(rows.start, rows.start + rows.count))
    return [
        products.dense(
            Block(encoder.design.encode(side), rows.count, encoder.compiled, centre=centre)
        )
        for side in sides
    ]


def _parts(rows: Rows, encoder: Encoder) -> Iterator[Rows]:
    """`rows` in pieces that stay small when every column is dense."""
    step = max(_PART_CELLS // len(encoder.design.names), 1024)
    return (rows.part(slice(start, start + step)) for start in range(0, rows.count, step))


def fit(first: Estimate, option: AR1) -> tuple[gls.GlsEstimate, Serial]:
    """Prais-Winsten, from the OLS fit `first`."""
    sample = first.problem.sample
    if sample.source.streamed:  # a row's predecessor may be anywhere
        sample = replace(sample, source=sample.source.loaded("AR1"))  # type: ignore[attr-defined]
        first = replace(first, problem=replace(first.problem, sample=sample))
    chain = _chain(sample, option)
    _check_effects(sample, option, chain)
    counts = np.bincount(chain.kinds, minlength=2)
    rho = option.rho
    if rho is None:
        gls.require_residuals(first, "rho")
        if not counts[_NEXT]:
            raise DataError(
                f"No two rows{' of a unit' * bool(option.panel)} are one period of "
                f"{option.time!r} apart, so rho cannot be estimated. Pass a longer `step`, or "
                "step='observed'."
            )
        moments = len(chain.gaps) * (2 * len(first.coef) + 2) ** 2
        if sample.effects or moments > _MOST_MOMENTS:
            rho = _settle(functools.partial(_next_by_refit, first, chain), 1e-10)
        else:
            rho = _settle(functools.partial(_next_by_moments, _moments(first, chain), chain), 1e-13)
    units = int(counts[_FIRST])
    short = option.rho is None and units > max(1, first.nobs / _SHORT_PANEL)
    biased = short and _has_unit_effects(first, chain, units)
    dynamic = option.rho is None and not sample.effects and lagged_outcome(first) is not None
    found = Serial(option, float(rho), units, int(counts[2:].sum()), biased, dynamic)
    estimate = _fit_at(first, chain, found.rho)
    return _allowing_for_rho(estimate, chain) if dynamic else estimate, found


def lagged_outcome(estimate: Estimate) -> str | None:
    """A term that is an earlier value of the outcome."""
    design = estimate.problem.sample.design
    (outcome,) = design.variables([estimate.outcome])
    own = _measured(outcome)
    for variable in design.variables(estimate.columns):
        # A lag of the population alone is not a lag of income per head.
        if any(n.calls("lag") and own <= _measured(n) for n in variable.walk()):
            return variable.text
    return None


def _measured(node: Node) -> set[str]:
    """The columns that a variable is computed from, without the time and the unit of its lags."""
    return {node.name} if node.kind == "column" else set().union(*map(_measured, node.args))


def _allowing_for_rho(estimate: gls.GlsEstimate, chain: _Chain) -> gls.GlsEstimate:
    """The estimate, with the classical errors of the Gauss-Newton regression that includes rho.

    rho's regressor there is the last error. It is unrelated to exogenous terms, so rho may be
    taken as known; but it is a part of the lagged outcome.
    """
    before, directions = _last_errors(estimate.resid(), chain)[1], estimate.directions
    along = estimate.problem.reduce(lambda b: products.combine(b, directions) @ before[b.span])
    left = before @ before - along @ along
    inflation = np.outer(along, along) / (left if left > 0 else np.nan)
    return replace(estimate, classical=np.eye(len(along)) + inflation)


def _last_errors(resid: Floats, chain: _Chain) -> tuple[Floats, Floats]:
    """The residuals at one variance, and for each row that of one period before, or else zero."""
    if chain.roots is not None:
        resid = resid * chain.roots
    return resid, resid.take(chain.previous) * (chain.kinds == _NEXT)


def _has_unit_effects(first: Estimate, chain: _Chain, units: int) -> bool:
    """Whether each series has a mean of its own, absorbed or as a factor's dummy."""
    design = first.problem.sample.design
    alone = (parts[0] for parts in design.ingredients if len(parts) == 1 and parts[0].categorical)
    keys = {(p.node.args[0] if p.node.calls("C", "i") else p.node).text for p in alone}
    factors = (chain.codes[key] for key in keys if len(design.levels[key]) == units)
    return first.problem.absorbed >= units or any(
        np.array_equal(codes, codes.take(chain.previous)) for codes in factors
    )


def default_vcov(estimate: gls.GlsEstimate, serial: Serial) -> Vcov:
    """Classical errors, unless absorbed unit effects bias rho and so would make those too small.

    Not so beside unit dummies: a dummy's scores cancel in its own cluster, so clustering would
    leave it next to no error.
    """
    if serial.biased and serial.option.panel and estimate.problem.absorbed >= serial.units:
        return Cluster(serial.option.panel)
    return resolve("iid")


def check_vcov(estimate: gls.GlsEstimate, option: Vcov) -> None:
    """Refuse the one vcov that would not be that of the transformed rows."""
    if estimate.problem.effects is not None and getattr(option, "kind", None) == "CR2":
        raise OptionError(
            "CR2 is not defined for AR1 with absorbed effects. Use kind='CR1' or 'CR3', or write "
            "the effects as regressors, with C()."
        )


def _chain(sample: Sample, option: AR1) -> _Chain:
    period = sample.periods(option.time, option.step)
    unit = None if option.panel is None else sample.codes(option.panel)
    advice = "If there are several series, name their units: AR1(time=..., panel=...)."
    order = time_order(option.time, period, unit, advice=advice if unit is None else "")
    follows = np.ones(len(order), bool)
    follows[0] = False
    if unit is not None:
        unit = unit.take(order)
        np.equal(unit[1:], unit[:-1], out=follows[1:])
    previous = np.empty_like(order)
    previous[order] = np.where(follows, np.roll(order, 1), order)
    distance = period - period.take(previous)
    kinds, far = np.minimum(distance, 2).astype(np.int32), distance > 1
    more, gaps = pd.factorize(distance[far])
    kinds[far] += more.astype(np.int32)
    weights, whole = gls.analytic_weights(sample), sample.source.whole("AR1")
    return _Chain(
        previous,
        kinds,
        np.concatenate([[0, 1], gaps]),
        None if weights is None else np.sqrt(weights),
        whole.columns,
        whole.span,
        whole.chosen,
        {name: whole.codes[name] for name in sample.design.levels},
    )


def _check_effects(sample: Sample, option: AR1, chain: _Chain) -> None:
    """Only an effect that is constant along each series is still that effect once transformed."""
    for effect in sample.effects:
        codes = sample.codes(effect.name)
        if effect.slopes or not np.array_equal(codes, codes.take(chain.previous)):
            within = "over time" if option.panel is None else f"within units of {option.panel!r}"
            raise OptionError(
                f"AR1 cannot absorb {str(effect)!r}, which changes {within}: the transform would "
                f"mix its levels. Write it before the | as {as_dummies([effect])}, which gives "
                "the exact fit."
            )


def _fit_at(first: Estimate, chain: _Chain, rho: float) -> gls.GlsEstimate:
    problem = first.problem
    sample, (own, lagged) = problem.sample, chain.by_row(rho)
    counts = np.bincount(chain.kinds, minlength=len(chain.gaps))
    log_weights = sample.log_weights + 2 * float(counts @ np.log(chain.by_kind(rho)[0]))
    differenced = functools.partial(_Differenced, chain=chain, own=own, lagged=lagged)
    if not sample.effects:
        encoder = differenced(
            **gls.parts_of(sample.encoder, Encoder), centre=problem.netting.centre
        )
        return gls.whitened_fit(first, encoder, -log_weights)
    # The transform turns a dummy's 1 into own - lagged. Dividing each row by that, and weighting
    # it by the square, changes no sum and leaves dummies that can be absorbed.
    constant = own - lagged
    constant = np.where(constant == 0, 2.0**-53 * own, constant)
    own /= constant
    lagged /= constant
    sample = gls.reweighted(sample, "those of the AR(1) transform", np.square(constant))
    encoder = differenced(**gls.parts_of(sample.encoder, Encoder), centre=None)
    sample = replace(sample, encoder=encoder, log_weights=log_weights)
    return gls.weighted_fit(first, _DifferencedSample(**gls.parts_of(sample, Sample)))


def _moments(first: Estimate, chain: _Chain) -> Floats:
    """For each kind of row, the cross-products of [row - the row before, the row before].

    Rows are the OLS fit's orthonormal regressors and its residual, so little cancels later.
    """
    problem = first.problem
    encoder, centre = problem.sample.encoder, problem.netting.centre
    rotation = np.column_stack([first.directions, first.residual]).T
    size = len(rotation)

    def summarise(rows: Rows) -> Floats:
        span, both = slice(rows.start, rows.start + rows.count), np.empty((2 * size, rows.count))
        now, before = both[:size], both[size:]
        for side, out in zip(_both(encoder, chain, centre, rows), (now, before)):
            np.matmul(rotation, side, out=out)
        if chain.roots is not None:
            now *= chain.roots[span]
            before *= chain.roots.take(chain.previous[span])
        now -= before
        sums, kinds = np.zeros((len(chain.gaps), 2 * size, 2 * size)), chain.kinds[span]
        rare = np.flatnonzero(kinds != _NEXT)
        rare = rare[np.argsort(kinds[rare], kind="stable")]
        for group in np.split(rare, np.flatnonzero(np.diff(kinds[rare])) + 1) if len(rare) else ():
            chosen = both.take(group, axis=1)
            sums[kinds[group[0]]] = chosen @ chosen.T
        both[:, rare] = 0.0
        sums[_NEXT] = both @ both.T
        return sums

    return problem.sample.source.reduce(lambda rows: total(map(summarise, _parts(rows, encoder))))


def _next_by_moments(moments: Floats, chain: _Chain, rho: float) -> float:
    """The rho of the residuals of the fit at `rho`, with no pass over the data."""
    size = moments.shape[1] // 2
    blocks = moments.reshape(-1, 2, size, 2, size)
    scale, carry = chain.by_kind(rho)
    mix = np.column_stack([scale, scale * (1 - carry)])
    gram = np.einsum("dab,daibj->ij", mix[:, :, None] * mix[:, None, :], blocks)
    residual = np.append(-np.linalg.solve(gram[:-1, :-1], gram[:-1, -1]), 1.0)
    change, level = blocks[_NEXT, :, :, 1] @ residual @ residual
    return float(1 + change / level) if level > 0 else np.nan


def _next_by_refit(first: Estimate, chain: _Chain, rho: float) -> float:
    """The same from the rows, where effects have to be solved again for each rho."""
    resid, before = _last_errors((_fit_at(first, chain, rho) if rho else first).resid(), chain)
    return float(resid @ before / level) if (level := before @ before) > 0 else np.nan


def _settle(following: Callable[[float], float], tolerance: float) -> float:
    """Iterate from OLS, where rho is 0, to the value that gives itself back."""
    rho, steps = 0.0, []
    for _ in range(_MOST_ROUNDS):
        found = following(rho)
        if np.isnan(found) or (abs(found) >= _BOUND and rho == np.sign(found) * _BOUND):
            raise ConvergenceError(
                f"The residuals' autocorrelation is {found:.6g}, and stationary AR(1) errors need "
                "one between -1 and 1. Fit the differences, with diff(), or add a trend."
            )
        steps.append(found - rho)
        if abs(steps[-1]) <= tolerance:
            return found
        # Once the steps shrink at a steady rate, Aitken's rule adds up the rest of them. Any
        # sooner, it could jump to another fixed point than the plain iteration reaches.
        if len(steps) >= 3:
            earlier, rate = steps[-2] / steps[-3], steps[-1] / steps[-2]
            if abs(rate) < 1 and abs(rate - earlier) < 0.05 * (1 - rate):
                found, steps = found + steps[-1] * rate / (1 - rate), []
        rho = float(np.clip(found, -_BOUND, _BOUND))
    raise ConvergenceError(
        f"rho did not settle in {_MOST_ROUNDS} rounds; it was last {rho:.6g}. Pass a value as "
        "AR1(rho=...), or use ols with NeweyWest errors."
    )
