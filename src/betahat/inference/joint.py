"""Inference across models: their joint covariance, and p-values adjusted for testing many.

The models' scores are stacked and put through one sandwich (Weesie 1999), so two estimates covary
through the rows, or the clusters, that they share.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from betahat.design.request import Needs
from betahat.design.sample import pieces_of
from betahat.errors import OptionError
from betahat.moments.estimate import Estimate
from betahat.numerics import distributions, products
from betahat.numerics.arrays import Floats
from betahat.numerics.block import Block
from betahat.sources.base import Rows
from betahat.variance import Cluster, Covariance, Vcov
from betahat.variance.base import ratio
from betahat.variance.cluster import cluster_scores
from betahat.variance.robust import Classical, Robust

MOST_TERMS = 10_000
_CELLS = 2**21  # the most numbers that one step of work holds


@dataclass(frozen=True, eq=False)
class Member:
    """One model of a family. Models with the same `rows` use the very same rows."""

    estimate: Estimate
    covariance: Covariance
    group: Hashable  # models of different groups have no row in common
    rows: int
    gradients: Floats  # (q, k): the wanted coefficients, as rows of `estimate.lift`

    @property
    def influence(self) -> Floats:
        """(m, q): a row's share in the wanted coefficients' errors is w e z @ influence."""
        return self.estimate.directions @ self.gradients.T


@dataclass(frozen=True, eq=False)
class Joint:
    """The covariance of some coefficients of each member, one member after another."""

    matrix: Floats
    dof: Floats  # by coefficient
    label: str

    def standardised(self) -> tuple[Floats, Covariance]:
        """A `lift` and a `Covariance` for `inference.wald`, whose tolerances want no units."""
        spread = np.sqrt(self.matrix.diagonal())
        spread = np.where(spread > 0, spread, 1.0)
        core = self.matrix / np.outer(spread, spread)
        return np.diag(spread), Covariance(core, self.dof.min().item(), self.label)


def joint_covariance(members: Sequence[Member], option: Vcov) -> Joint:
    """The joint covariance. Its diagonal blocks are the members' own, but classical become HC1."""
    sizes = [len(member.gradients) for member in members]
    if sum(sizes) > MOST_TERMS:
        raise OptionError(
            f"The joint covariance would have {sum(sizes):,} terms; the limit is {MOST_TERMS:,}. "
            "Take a slice of the fits, or test the terms that you need."
        )
    if isinstance(option, Cluster) and option.kind in ("CR0", "CR1"):
        matrix, label = _between_clusters(members, option), f"clustered ({option.kind})"
    elif isinstance(option, Classical | Robust):
        kind = option.kind if isinstance(option, Robust) else "HC1"
        matrix, label = _between_rows(members, kind), f"heteroskedasticity-robust ({kind})"
    else:
        raise OptionError(
            f"There is no joint covariance for errors that are {members[0].covariance.label}. "
            "Use with_vcov to choose 'HC0' to 'HC3', or Cluster with kind 'CR0' or 'CR1'."
        )
    # The sandwich gives the correlations, and each fit its own small-sample factor.
    spread = np.sqrt(np.maximum(matrix.diagonal(), 0))
    if isinstance(option, Classical):
        own = np.repeat([ratio(m.estimate.nobs, m.estimate.df_resid) for m in members], sizes)
        scale = np.sqrt(own)
    else:
        own = np.concatenate([m.covariance.variances(m.gradients) for m in members])
        scale = np.sqrt(own) / np.where(spread > 0, spread, np.inf)
    dof = np.repeat([float(np.min(member.covariance.dof)) for member in members], sizes)
    return Joint(matrix * np.outer(scale, scale), dof, label)


def _edges(members: Sequence[Member]) -> list[int]:
    return list(itertools.accumulate((len(m.gradients) for m in members), initial=0))


def _between_rows(members: Sequence[Member], kind: str) -> Floats:
    edges = _edges(members)
    matrix = np.zeros((edges[-1], edges[-1]))
    groups: dict[Hashable, list[int]] = {}
    for at, member in enumerate(members):
        groups.setdefault(member.group, []).append(at)
    for positions in groups.values():
        if len({members[at].rows for at in positions}) > 1:
            raise OptionError(
                "These models were fitted on different rows, which only clusters can match up. "
                "Fit them on a common sample, or cluster (by a row's own identifier, if need be)."
            )
        index = np.concatenate([np.arange(edges[at], edges[at + 1]) for at in positions])
        matrix[np.ix_(index, index)] = _stacked_meat([members[at] for at in positions], kind)
    return matrix


def _stacked_meat(members: Sequence[Member], kind: str) -> Floats:
    """The cross-products of the stacked scores of models on the same rows, in one pass."""
    shares = [_row_shares(member, {"HC2": 0.5, "HC3": 1.0}.get(kind, 0.0)) for member in members]
    width = _edges(members)[-1]
    step = max(_CELLS // width, 256)

    def summarise(run: Iterable[Rows]) -> Floats:
        meat = np.zeros((width, width))
        for rows in run:
            for start in range(0, rows.count, step):
                part = rows.part(slice(start, start + step))
                stacked = np.concatenate([share(part) for share in shares])
                meat += stacked @ stacked.T
        return meat

    return members[0].estimate.problem.sample.source.fold(summarise, least_rows=width**2 // 16)


def _row_shares(member: Member, power: float) -> Callable[[Rows], Floats]:
    estimate = member.estimate
    encoder, netting = estimate.problem.sample.encoder, estimate.problem.netting
    encoder = replace(encoder, keys={name: encoder.keys[name] for name, _, _ in netting.parts})
    combination = np.column_stack([estimate.residual, member.influence])
    leverage = estimate.leverage_of() if power else None

    def shares(block: Block) -> Floats:
        combined = products.combine(block, combination)
        scale = combined[0] if block.weights is None else combined[0] * block.weights
        if block.freq is not None:  # each of a row's copies counts apart
            scale = scale / np.sqrt(block.freq)
        if leverage is not None:
            room = 1 - leverage(block)
            scale = scale * np.where(room < 1e-10, np.inf, room) ** -power
        return combined[1:] * scale

    def of_rows(rows: Rows) -> Floats:
        parts = pieces_of(rows, encoder.design)
        return np.concatenate([shares(netting(encoder.block(part))) for part in parts], axis=1)

    return of_rows


def _between_clusters(members: Sequence[Member], option: Cluster) -> Floats:
    """Cameron, Gelbach and Miller's sum over the intersections of the cluster variables."""
    edges = _edges(members)
    matrix = np.zeros((edges[-1], edges[-1]))
    for count in range(1, len(option.names) + 1):
        for names in itertools.combinations(option.names, count):
            name = "^".join(n if count == 1 or "^" in n else f"`{n}`" for n in names)
            found = [_cluster_shares(member, name) for member in members]
            every = found[0][0]
            if not all(levels.equals(every) for levels, _ in found):
                every = every.append([levels for levels, _ in found[1:]]).unique()
            stacked = np.zeros((len(every), edges[-1]))
            for (levels, sums), start, stop in zip(found, edges, edges[1:]):
                rows = slice(None) if levels.equals(every) else every.get_indexer(levels)
                stacked[rows, start:stop] = sums
            matrix += (-1) ** (count + 1) * (stacked.T @ stacked)
    return matrix if len(option.names) == 1 else _semidefinite(matrix)


def _cluster_shares(member: Member, name: str) -> tuple[pd.Index, Floats]:
    """The clusters, and the sum of each one's rows' shares in the wanted coefficients."""
    estimate = member.estimate.extended(Needs(identifiers=(name,)))
    return estimate.problem.sample.levels(name), cluster_scores(estimate, name) @ member.gradients.T


def _semidefinite(matrix: Floats) -> Floats:
    """Negative eigenvalues set to zero, on a scale on which no unit matters."""
    size = np.sqrt(np.abs(matrix.diagonal()))
    size = np.outer(*[np.where(size > 0, size, 1.0)] * 2)
    values, vectors = np.linalg.eigh(matrix / size)
    return matrix if values[0] >= 0 else (vectors * np.maximum(values, 0)) @ vectors.T * size


def romano_wolf(pvalues: Floats, covariance: Floats, reps: int, seed: int | None) -> Floats:
    """Step-down adjusted p-values (Romano and Wolf 2005, 2016) for estimates with this covariance.

    A Gaussian multiplier bootstrap of the scores gives exactly normal draws with that covariance,
    so they are drawn directly. Each is compared as a p-value, which respects each test's own
    degrees of freedom. Simulation error is cut off at the raw p-value and at Holm's.
    """
    order = np.argsort(pvalues, kind="stable")
    count, raw = len(order), pvalues[order]
    spread = np.sqrt(covariance.diagonal())
    values, vectors = np.linalg.eigh((covariance / np.outer(spread, spread))[np.ix_(order, order)])
    root = (vectors * np.sqrt(np.maximum(values, 0))) @ vectors.T
    observed = -distributions.normal_quantile(raw / 2)
    generator, exceeded = np.random.default_rng(seed), np.zeros(count)
    step = max(_CELLS // count, 1)
    for start in range(0, reps, step):
        draws = np.abs(generator.standard_normal((min(step, reps - start), count)) @ root)
        # The largest statistic among each hypothesis and those less significant than it.
        largest = np.maximum.accumulate(draws[:, ::-1], axis=1)[:, ::-1]
        exceeded += (largest >= observed).sum(axis=0)
    adjusted = np.clip((exceeded + 1) / (reps + 1), raw, raw * np.arange(count, 0, -1))
    return np.maximum.accumulate(adjusted)[np.argsort(order)]
