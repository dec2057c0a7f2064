"""CR2 (Bell and McCaffrey, 2002) and the jackknife, CR3: cluster errors corrected for leverage."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import numpy as np

from betahat.absorb import Absorber
from betahat.errors import OptionError, listing
from betahat.moments.estimate import Estimate
from betahat.numerics.arrays import Floats, Mask, Positions
from betahat.numerics.threads import map_ordered, single_blas
from betahat.variance import replicates, satterthwaite
from betahat.variance.adjustment import adjust_grams, weighted_metric, whole_inverse
from betahat.variance.enclosed import Remainder, remainder
from betahat.variance.grams import cluster_grams, sums_cheaply
from betahat.variance.grouping import TooLarge, Unsettled, nested_effects
from betahat.variance.satterthwaite import Gathered, Reach
from betahat.variance.sums import in_rows

_BATCH_CELLS = 2**16
_KEPT_CELLS = 2**23  # the most that a fit keeps, so that a later test needs no pass over the data
_GATHERED_CELLS = 2**25
_MOST_REFITS = 2_000
_REFIT_WORK = 500  # of solving for the effects anew, per row, in the units of `work`
_LARGE_CLUSTER = 1_000  # rows, from which a cluster repays being worked on alone
_THREADED_ROWS = 20_000


class _Clusters(Protocol):
    """The clusters' small problems, as `batches.Cutter` describes them."""

    @property
    def metric(self) -> Floats:
        """J for all the columns."""

    @property
    def batches(self) -> list[Positions]:
        """The clusters that are adjusted together."""

    @property
    def columns(self) -> float:
        """About how many entries F has for one contrast."""

    @property
    def work(self) -> float:
        """About a tenth of the operations that adjusting all the clusters takes, if it matters."""

    def adjust(self, clusters: Positions, targets: slice, power: float) -> Reach: ...

    def crossing_metric(self) -> Any: ...


@dataclass(frozen=True, eq=False)
class _Summed:
    """Where each cluster's cross-products say everything."""

    grams: Floats  # (G, r, r)
    metric: Floats
    weighted: bool
    work = 0.0

    @property
    def batches(self) -> list[Positions]:
        count, step = len(self.grams), max(_BATCH_CELLS // self.metric.size, 1)
        return [np.arange(start, min(start + step, count)) for start in range(0, count, step)]

    @property
    def columns(self) -> float:
        return len(self.grams) * len(self.metric)

    def adjust(self, clusters: Positions, targets: slice, power: float) -> Reach:
        half = len(self.metric) // 2 if self.weighted else 0
        grams = self.grams[clusters[0] : clusters[-1] + 1]
        targets = slice(targets.start + half, targets.stop + half)
        return Reach(clusters, adjust_grams(grams, self.metric, targets, power), self.metric)

    def crossing_metric(self) -> None:
        return None


def _cuts(
    estimate: Estimate,
    name: str,
    basis: Floats,
    regressors: int,
    absorber: Absorber | None,
    separate: bool,
) -> Iterator[_Clusters]:
    """The clusters of the columns times `basis`, of which the first are `regressors`.

    The quickest form comes first. The last never raises `Unsettled`.

    With `separate`, analytic weights are kept apart from the rows, as CR2 has them. They are then
    divided by their mean, and the columns are multiplied by its root.
    """
    problem, sample = estimate.problem, estimate.problem.sample
    count, width = sample.size(name), basis.shape[1]
    separate = separate and sample.encoder.weights is not None
    unit = sample.weight_total / sample.nobs if separate else 1.0
    basis = basis * np.sqrt(unit)
    nested = [] if absorber is None else nested_effects(absorber, sample.codes(name))
    # Effects within clusters are orthogonal to all that they would act on, unless weights differ.
    matter = absorber is not None and (separate or not all(nested))

    if not matter and sums_cheaply(problem, basis, count):
        grams, _ = cluster_grams(problem, name, basis, separate)
        if not separate:
            yield _Summed(grams[0], -whole_inverse(grams[0].sum(axis=0), regressors), False)
            return
        plain, once, twice = grams[0], grams[1] / unit, grams[2] / unit**2
        metric = weighted_metric(whole_inverse(once.sum(axis=0), regressors), twice.sum(axis=0))
        yield _Summed(np.block([[plain, once], [once, twice]]), metric, True)
        return

    from betahat.variance import iterated, widened
    from betahat.variance.batches import Cutter, Rows
    from betahat.variance.dummies import arrange

    dummies = arrange(absorber, nested, unit) if absorber is not None and matter else None
    if dummies and not dummies.crosses and sums_cheaply(problem, basis, count, dummies.rest.size):
        if not separate and dummies.rest.size <= iterated.MANY_LEVELS:
            grams = widened.widened_grams(problem, name, basis, dummies)
            inverse = whole_inverse(grams.sum(axis=0), regressors, dummies.inverse[:-1, :-1])
            yield _Summed(grams, -inverse, False)
            return
        small = separate and dummies.first.size * (width + dummies.rest.size) <= 4 * sample.rows
        if small and dummies.first.index.shape[1] < 2 and count * _LARGE_CLUSTER <= sample.rows:
            yield widened.levelled(problem, name, basis, dummies, unit, regressors)
            return
    columns, weights = in_rows(problem, basis), sample.weights()
    total = columns.T @ (columns if weights is None else columns * (weights / unit)[:, None])
    measure, analytic = weights, None
    if separate and weights is not None:
        measure = None if sample.encoder.freq is None else sample.numbers(sample.encoder.freq)
        analytic = weights / (unit if measure is None else unit * measure)
    rows = Rows(columns, sample.codes(name), count, measure, analytic)
    inverse = whole_inverse(total, regressors)
    cutter = Cutter(rows, inverse, dummies)
    if dummies and iterated.suits(rows, dummies):
        yield iterated.Iterated(rows, inverse, dummies, cutter.work)
    if cutter.refusal:
        raise TooLarge(cutter.refusal)
    yield cutter


def _settled[T](cuts: Iterator[_Clusters], work: Callable[[_Clusters], T]) -> T:
    """`work` on the first form of the clusters that can do it."""
    while True:
        with suppress(Unsettled):
            return work(next(cuts))


def _each[T](estimate: Estimate, work: Callable[[Any], T], batches: list[Any]) -> list[T]:
    if estimate.problem.sample.rows < _THREADED_ROWS:
        return list(map(work, batches))
    with single_blas():
        return list(map_ordered(work, batches))


@dataclass(frozen=True, eq=False)
class Corrected:
    """A corrected covariance's core, and which terms lean on what only one cluster shows."""

    core: Floats
    lonely: Mask
    dof: Floats | None = None
    wishart_dof: Callable[[Floats], float] | None = None


def _lonely(estimate: Estimate, turn: Floats, lost: Floats) -> Mask:
    """The terms that reach outside `turn` (k, k'), or into the directions `lost` (any, k') of it.

    Those are what one cluster alone shows.
    """
    whole, turned = np.square(estimate.lift).sum(axis=1), estimate.lift @ turn
    reach = whole - np.square(turned).sum(axis=1) + np.square(lost @ turned.T).sum(axis=0)
    return reach > 1e-9 * whole


def _basis(estimate: Estimate, turn: Floats) -> Floats:
    """(m, k' + 1): the combinations that give the turned regressors, and the scaled residual."""
    basis = replicates.residual_basis(estimate)
    return np.concatenate([basis[:, :-1] @ turn, basis[:, -1:]], axis=1)


def _refusal(estimate: Estimate, name: str, kind: str, why: TooLarge) -> OptionError:
    effects = listing(effect.name for effect in estimate.problem.sample.effects)
    return OptionError(
        f"{kind} by {name!r} is too large to compute exactly: the absorbed effects {effects} "
        f"{why}. Use kind='CR1', or cluster on a column that the effects are nested in."
    )


def cr3(estimate: Estimate, name: str) -> Corrected:
    """The jackknife over clusters, centred at the estimate."""
    replicates.require_method(estimate, "CR3", ("2sls", "liml", "fuller"))
    problem, own, direct = (
        estimate.problem,
        replicates.frame(estimate),
        estimate.instruments is None,
    )
    count, turn, basis = problem.sample.size(name), np.eye(len(estimate.coef)), own.basis
    absorber = None if problem.effects is None else problem.effects.absorber
    if direct:
        left = remainder(estimate, name, False)
        turn, basis, absorber = left.turn, _basis(estimate, left.turn), left.absorber
    k, width = turn.shape[1], basis.shape[1]

    def from_grams(grams: Floats) -> tuple[Floats, Any]:
        moves, lost = replicates.deviations(own, grams)
        return moves, lost.any(axis=0)

    def from_batch(cutter: _Clusters, clusters: Positions) -> tuple[Floats, Any]:
        if not direct:  # what leaving a cluster out takes from the cross-products
            taken = cutter.adjust(clusters, slice(0, width), -1).adjusted.products[:, :width]
            return from_grams(np.eye(width) - taken)
        adjusted = cutter.adjust(clusters, slice(k, k + 1), -1).adjusted
        return adjusted.products[:, :k, 0] * own.residual[-1], adjusted.lost[:, :k]

    def jackknife(cutter: _Clusters) -> list[tuple[Floats, Any]]:
        if count <= _MOST_REFITS and cutter.work > _REFIT_WORK * count * problem.sample.rows:
            raise TooLarge
        return _each(estimate, partial(from_batch, cutter), cutter.batches)

    parts: Iterable[tuple[Floats, Any]]
    try:
        parts = _settled(_cuts(estimate, name, basis, k * direct, absorber, False), jackknife)
    except TooLarge as why:
        if count > _MOST_REFITS:
            raise _refusal(estimate, name, "CR3", why) from None
        codes, weights = problem.sample.codes(name), problem.sample.weights()
        kept = ((codes != g) * (1.0 if weights is None else weights) for g in range(count))
        columns, direct = in_rows(problem, own.basis), False
        parts = map(from_grams, replicates.refitted_grams(estimate, columns, kept))
    pieces, lost = zip(*parts)
    moves = np.concatenate(pieces)
    core = moves.T @ moves * (count - 1) / count
    if not direct:
        return Corrected(core, np.any(lost, axis=0))
    return Corrected(turn @ core @ turn.T, _lonely(estimate, turn, np.concatenate(lost)))


def cr2(estimate: Estimate, name: str) -> Corrected:
    """Bias-reduced linearisation, with a working model of independent errors of equal variance."""
    replicates.require_method(estimate, "CR2", ("2sls",))
    left = remainder(estimate, name, estimate.problem.sample.encoder.weights is not None)
    if not left.turn.size:
        k = len(estimate.coef)
        return Corrected(np.zeros((k, k)), np.ones(k, bool), np.full(k, np.nan))
    try:
        return _settled(_cr2_cuts(estimate, name, left), partial(_cr2, estimate, name, left))
    except TooLarge as why:
        raise _refusal(estimate, name, "CR2", why) from None


def _cr2_cuts(estimate: Estimate, name: str, left: Remainder) -> Iterator[_Clusters]:
    basis = _basis(estimate, left.turn)
    return _cuts(estimate, name, basis, left.turn.shape[1], left.absorber, True)


def _cr2(estimate: Estimate, name: str, left: Remainder, cutter: _Clusters) -> Corrected:
    turn, k = left.turn, left.turn.shape[1]
    contrasts = (estimate.lift / np.abs(estimate.lift).max(axis=1, keepdims=True) @ turn)[:, None]
    step = max(int(_GATHERED_CELLS // cutter.columns), 1)
    groups = [contrasts[start : start + step] for start in range(0, len(contrasts), step)]
    keep = (cutter.columns + k * estimate.problem.sample.size(name)) * k <= _KEPT_CELLS

    def first(clusters: Positions) -> tuple[Floats, Floats, Gathered, Reach | None]:
        reach = cutter.adjust(clusters, slice(0, k), -0.5)
        scores, lost = reach.adjusted.products[:, k].copy(), reach.adjusted.lost[:, :k]
        kept = reach if keep and reach.place is None else None
        return scores, lost, satterthwaite.project(reach, groups[0]), kept

    pieces, lost, gathered, reaches = zip(*_each(estimate, first, cutter.batches))
    metrics = cutter.metric, cutter.crossing_metric()
    dof = [satterthwaite.degrees(list(gathered), *metrics)]
    del gathered
    dof += [_degrees(estimate, group, cutter) for group in groups[1:]]
    later = _Degrees(estimate, name, turn, None if reaches[0] is None else (reaches, *metrics))
    scores, lonely = np.concatenate(pieces), _lonely(estimate, turn, np.concatenate(lost))
    core = turn @ (scores.T @ scores * estimate.ss_resid) @ turn.T
    return Corrected(core, lonely, np.concatenate(dof), later)


def _degrees(estimate: Estimate, contrasts: Floats, cutter: _Clusters) -> Floats:
    def gather(clusters: Positions) -> Gathered:
        reach = cutter.adjust(clusters, slice(0, contrasts.shape[2]), -0.5)
        return satterthwaite.project(reach, contrasts)

    gathered = _each(estimate, gather, cutter.batches)
    return satterthwaite.degrees(gathered, cutter.metric, cutter.crossing_metric())


@dataclass(frozen=True, eq=False)
class _Degrees:
    """CR2's degrees of freedom for any contrasts: from what was kept, or from the data again."""

    estimate: Estimate
    name: str
    turn: Floats
    kept: tuple[tuple[Reach, ...], Floats, Any] | None

    def __call__(self, gradients: Floats) -> float:
        estimate = self.estimate
        if len(gradients) > estimate.problem.sample.size(self.name):
            return np.nan  # their covariance is singular
        contrasts = (gradients @ self.turn)[None]
        if self.kept is not None:
            gathered = [satterthwaite.project(reach, contrasts) for reach in self.kept[0]]
            return float(satterthwaite.degrees(gathered, *self.kept[1:])[0])
        estimate.problem.check_unchanged()
        left = remainder(estimate, self.name, estimate.problem.sample.encoder.weights is not None)
        cuts = _cr2_cuts(estimate, self.name, left)
        return float(_settled(cuts, partial(_degrees, estimate, contrasts))[0])
