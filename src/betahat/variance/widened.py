"""Clusters from sums alone, where the largest effect is nested in them and the others are small.

The other effects' dummies D then simply join the columns C. This gives what `batches` gives, whose
notation it follows, without holding or sorting the rows.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from betahat.moments.problem import Problem
from betahat.numerics.arrays import Codes, Floats, Positions
from betahat.numerics.block import Coded
from betahat.numerics.threads import map_ordered
from betahat.variance.adjustment import adjust_rows, gram_root, weighted_metric, whole_inverse
from betahat.variance.dummies import Dummies, Spread, cross, filled
from betahat.variance.grams import cluster_grams, weight_powers
from betahat.variance.satterthwaite import Reach

LOOPED_CLUSTERS = 2_000


def _sums(
    problem: Problem, name: str, matrix: Floats, dummies: Dummies, separate: bool
) -> tuple[Floats, Floats | None]:
    """Under each of `weight_powers`: Z'Z by cluster for Z = [C, D] and, if `separate`, A'[Z, a]."""
    sample = problem.sample
    cluster, count = sample.codes(name), sample.size(name)
    first, rest = dummies.first, dummies.rest
    apart = Spread(
        rest.index + cluster[:, None] * np.int32(rest.size), rest.values, count * rest.size
    )
    by_level = separate and first.size > 0
    entries = list(zip(apart.index.T, apart.values.T))
    if by_level:
        entries.append((first.index[:, 0] + np.int32(apart.size), first.values[:, 0]))
    size = apart.size + first.size * by_level
    coded = [Coded(codes, size, values) for codes, values in entries]
    own, sums = cluster_grams(problem, name, matrix, separate, coded)
    mixed = sums[:, : apart.size].reshape(len(own), count, rest.size, -1)[:, :, :-1]
    freq = None if sample.encoder.freq is None else sample.numbers(sample.encoder.freq)
    scales = weight_powers(dummies.weights, freq, separate)

    def among_effects(scale: Floats | None) -> tuple[Floats, Floats | None]:
        others = filled(cross(apart, rest, scale)).reshape(count, rest.size, -1)[:, :-1, :-1]
        if not by_level:
            return others, None
        squares = np.square(first.values[:, 0])
        squares = np.bincount(first.index[:, 0], squares if scale is None else squares * scale)
        return others, np.column_stack([filled(cross(first, rest, scale))[:, :-1], squares])

    others, levels = zip(*map_ordered(among_effects, list(scales)))
    grams = np.block([[own, mixed.swapaxes(2, 3)], [mixed, np.array(others)]])
    return grams, np.dstack([sums[:, apart.size :], levels]) if by_level else None


def _owners(first: Spread, cluster: Codes) -> Codes:
    """The cluster of each column of A."""
    owner = np.empty(first.size, np.int32)
    for index in first.index.T:
        owner[index] = cluster
    return owner


def _members(owner: Codes, count: int) -> list[Positions]:
    ends = np.cumsum(np.bincount(owner, minlength=count))
    return np.split(np.argsort(owner, kind="stable"), ends[:-1])


def widened_grams(problem: Problem, name: str, matrix: Floats, dummies: Dummies) -> Floats:
    """Each cluster's weighted cross-products of [C, D - AM]; C is orthogonal to A already."""
    (grams,), _ = _sums(problem, name, matrix, dummies, False)
    others, size = grams[:, matrix.shape[1] :, matrix.shape[1] :], dummies.rest.size
    owner = _owners(dummies.first, problem.sample.codes(name))
    if len(grams) <= LOOPED_CLUSTERS and not sparse.issparse(dummies.means):
        for gram, levels in zip(others, _members(owner, len(grams))):
            means = dummies.means[levels, :-1]
            gram -= means.T @ means
    elif len(owner):
        means = sparse.coo_array(dummies.means)
        places = owner[means.row] * size + means.col, means.row
        taken = sparse.coo_array((means.data, places), (len(grams) * size, len(owner)))
        others -= filled(taken @ dummies.means).reshape(-1, size, size)[:, :-1, :-1]
    return grams


@dataclass(frozen=True, eq=False)
class Levelled:
    """CR2's clusters under analytic weights, if A has one column, a, for each level.

    L has the eigenvalue 0 along wa, and (a'a)(a'w^2 a) along the part of a at right angles to it.
    """

    grams: Floats  # (3, G, h, h) of Z, under the weights to the powers 0, 1 and 2
    sums: Floats  # (3, levels, h + 1) a'[Z, a], under the same
    members: list[Positions]  # each cluster's levels
    metric: Floats
    work = 0.0

    @property
    def batches(self) -> list[Positions]:
        return list(np.arange(len(self.members))[:, None])

    @property
    def columns(self) -> float:
        return len(self.members) * len(self.metric)

    def crossing_metric(self) -> None:
        return None

    def adjust(self, clusters: Positions, targets: slice, power: float) -> Reach:
        (cluster,) = clusters
        sums, (plain, once, twice) = self.sums[:, self.members[cluster]], self.grams[:, cluster]
        # A trace more of a'a keeps that part of a from vanishing where weights are equal.
        length, second = sums[0, :, -1:] * (1 + 1e-12), sums[2, :, -1:]
        along_a, along_wa = (np.hstack([sums[p, :, :-1], sums[p + 1, :, :-1]]) for p in range(2))
        share = np.sqrt(np.maximum(length - 1 / second, 1e-13 * length))
        null, cells = along_wa / np.sqrt(second), (along_a - along_wa / second) / share
        rest = gram_root(np.block([[plain, once], [once, twice]]) - null.T @ null - cells.T @ cells)
        means = sums[1, :, :-1]
        net = cells - share * np.hstack([means, sums[2, :, :-1] - second * means])
        aimed = slice(len(plain) + targets.start, len(plain) + targets.stop)
        adjusted, _ = adjust_rows(
            np.append(length * second, np.ones(len(rest)))[None],
            np.vstack([net, rest])[None],
            self.metric,
            np.vstack([cells[:, aimed], rest[:, aimed]])[None],
            power,
        )
        return Reach(clusters, adjusted, self.metric)


def levelled(
    problem: Problem, name: str, matrix: Floats, dummies: Dummies, unit: float, regressors: int
) -> Levelled:
    """The sums that CR2 needs, with the analytic weights divided by `unit`."""
    grams, sums = _sums(problem, name, matrix, dummies, True)
    if sums is None:
        sums = np.zeros((3, 0, grams.shape[2] + 1))
    scale = unit ** -np.arange(3.0)[:, None, None]
    grams *= scale[..., None]
    sums *= scale
    means, raw, second = sums[1, :, :-1], sums[2, :, :-1], sums[2, :, -1:]
    moments = grams[2].sum(axis=0) - raw.T @ means - means.T @ (raw - second * means)
    inverse = whole_inverse(grams[1].sum(axis=0), regressors, dummies.inverse[:-1, :-1])
    members = _members(_owners(dummies.first, problem.sample.codes(name)), grams.shape[1])
    return Levelled(grams, sums, members, weighted_metric(inverse, moments))
