"""The covariances of many models, with their clustered scores summed in one pass over the data."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from betahat.estimators.many.shared import Part
from betahat.moments.estimate import Estimate
from betahat.numerics.arrays import Floats
from betahat.numerics.block import Block
from betahat.numerics.reader import reader
from betahat.variance import Cluster, Covariance, Vcov
from betahat.variance.sums import Grouping, group_scores

_MOST_CELLS = 2**25  # in one pass's table of sums
_WIDEST = 64  # past this many columns a model's own pass, which keeps dummies as codes, is quicker


def covariances(estimates: Sequence[Estimate], option: Vcov) -> Iterator[Covariance]:
    """Each estimate's covariance, in order."""
    if isinstance(option, Cluster) and option.kind in ("CR0", "CR1"):
        summing = _Summing([estimate for estimate in estimates if _can_share(estimate)])
        return (option.joint([estimate], summing) for estimate in estimates)
    return map(option.compute, estimates)


def _can_share(estimate: Estimate) -> bool:
    problem = estimate.problem
    large = isinstance(problem, Part) and problem.sample.encoder.compiled
    return large and len(problem.names) <= _WIDEST and estimate.scores().rotation is None


class _Summing:
    """`group_scores`, which on its first call also does the work of the calls that will follow."""

    def __init__(self, waiting: list[Estimate]) -> None:
        self.waiting = waiting
        self.done: dict[Estimate, list[Floats]] = {}

    def __call__(self, estimate: Estimate, groupings: Sequence[Grouping]) -> list[Floats]:
        if estimate in self.waiting:
            alike = [e for e in self.waiting if _part(e).whole is _part(estimate).whole]
            room = _MOST_CELLS // sum(grouping.count for grouping in groupings)
            widths = itertools.accumulate(len(_used(e)) for e in alike)
            together = [e for e, width in zip(alike, widths) if width <= room or e is estimate]
            self.waiting = [e for e in self.waiting if e not in together]
            if len(together) > 1:
                self.done.update(zip(together, _shared_scores(together, groupings)))
        return self.done.pop(estimate, None) or group_scores(estimate, groupings)


def _part(estimate: Estimate) -> Part:
    assert isinstance(estimate.problem, Part)
    return estimate.problem


def _used(estimate: Estimate) -> np.ndarray:
    """The columns that the estimate's regressors are made of."""
    return np.flatnonzero(estimate.directions.any(axis=1))


def _shared_scores(
    estimates: Sequence[Estimate], groupings: Sequence[Grouping]
) -> list[list[Floats]]:
    from betahat.estimators.many.kernels import add_scores

    whole, used = _part(estimates[0]).whole, [_used(estimate) for estimate in estimates]
    residuals = np.zeros((len(estimates), len(whole.names)))
    for row, estimate in zip(residuals, estimates):
        row[_part(estimate).index] = estimate.residual
    columns = np.concatenate([_part(e).index[own] for e, own in zip(estimates, used)]).astype("u8")
    ends = np.cumsum([len(own) for own in used], dtype="u8")
    edges = list(itertools.accumulate((grouping.count for grouping in groupings), initial=0))
    spans = [slice(*pair) for pair in itertools.pairwise(edges)]

    def add(block: Block, sums: Floats) -> None:
        codes = [np.require(grouping.of(block).codes, "i4", ["C", "W"]) for grouping in groupings]
        for rows, slab in reader(block).slabs():
            resid = residuals @ slab
            if block.weights is not None:
                resid *= block.weights[rows]
            for own, span in zip(codes, spans):
                add_scores(slab, resid, own[rows], columns, ends, sums[span])

    sums = whole.accumulate((edges[-1], len(columns)), add)
    tables = np.split(sums, ends[:-1].tolist(), axis=1)
    turned = (table @ e.directions[own] for table, e, own in zip(tables, estimates, used))
    return [[table[span] for span in spans] for table in turned]
