"""Adjusting large clusters that each meet hundreds of levels, without forming their matrices.

In the notation of `batches`, T = I - AA' - U J U'. A level that is spread over many clusters has
little leverage in each, so T is near I, and a few products with it give T^-1 B by conjugate
gradients, or T^(-1/2) B as a Chebyshev series. Each product costs a pass over sparse dummies.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.linalg import block_diag, eigvalsh_tridiagonal

from betahat.numerics.arrays import Floats, Positions
from betahat.variance.adjustment import Adjusted
from betahat.variance.batches import Rows
from betahat.variance.dummies import Dummies, Spread
from betahat.variance.grouping import Unsettled, order_by
from betahat.variance.satterthwaite import Reach

MANY_LEVELS = 96
LARGE_CLUSTER = 150  # rows on average, below which the clusters' matrices are cheaper
_BATCH_ROWS = 2**15
_MOST_STEPS = 400
_STEP_WORK = 200  # per row, in the units of `Cutter.work`
_TOLERANCE = 1e-14
_NETTED = 1e-9  # the columns are only this orthogonal to the effects, T's null vectors among them
_LEAST = 1e-4  # an eigenvalue below this may be a zero, which `batches` can tell


def suits(rows: Rows, dummies: Dummies | None) -> bool:
    """Whether iterating is likely to be much quicker than `batches`."""
    if dummies is None or rows.analytic is not None or dummies.rest.size <= MANY_LEVELS:
        return False
    return rows.count * max(LARGE_CLUSTER, dummies.rest.size / 8) <= len(rows.cluster)


class Iterated:
    """Like `batches.Cutter`, whose `work` is given as the `rival`.

    `adjust` raises `Unsettled` where leverage is so near 1 that the rival would be quicker.
    """

    work = 0.0

    def __init__(self, rows: Rows, inverse: Floats, dummies: Dummies, rival: float) -> None:
        self.steps = min(int(rival / len(rows.cluster) / _STEP_WORK), _MOST_STEPS)
        self.rows, self.inverse, self.dummies = rows, inverse, dummies
        self.metric = -block_diag(inverse, dummies.inverse)
        self.means = sparse.csr_array(dummies.means)
        self.order = order_by(rows.cluster)
        self.edges = np.append(0, np.bincount(rows.cluster, minlength=rows.count).cumsum())
        # Clusters share a reading of S^+, so a batch has at least as many rows as that repays.
        batch = self.edges[:-1] // max(_BATCH_ROWS, dummies.inverse.size // 16)
        self.batches = np.split(np.arange(rows.count), np.flatnonzero(np.diff(batch)) + 1)
        cells = min(len(rows.cluster), rows.count * dummies.first.size) * dummies.crosses
        self.columns = float(rows.count * len(self.metric) + 2 * cells)

    def crossing_metric(self) -> Any:
        size = self.dummies.first.size
        return -sparse.eye_array(size, format="csr") if self.dummies.crosses else None

    def adjust(self, clusters: Positions, targets: slice, power: float) -> Reach:
        batch = _Batch(self, clusters)
        aimed = np.ascontiguousarray(batch.columns[:, targets])
        # A mixture of all the columns has a part along every eigenvector that any of them has.
        probe = batch.columns @ np.random.default_rng(0).uniform(0.5, 1.0, (len(self.inverse), 1))
        if power == -1:
            solved = _gradients(batch.apply, np.hstack([aimed, probe]), self.steps)[0][:, :-1]
        else:
            solved = _inverse_root(
                batch.apply, aimed, _gradients(batch.apply, probe, self.steps)[1]
            )
        in_cells, dense, rest = batch.gather(np.ascontiguousarray(solved))
        own = np.stack([aimed[span].T @ aimed[span] for span in batch.spans])
        products = np.concatenate([dense, rest], axis=1)
        adjusted = Adjusted(products, own, np.zeros((0, len(self.metric))))
        if not self.dummies.crosses:
            return Reach(clusters, adjusted, self.metric)
        crossing = clusters[batch.owner, None], batch.level[:, None], in_cells[:, None]
        return Reach(clusters, adjusted, self.metric, None, crossing)


class _Batch:
    """Some clusters' rows, times the roots of their weights, with A and D apart for each."""

    def __init__(self, whole: Iterated, clusters: Positions) -> None:
        self.whole = whole
        first, rest, c = whole.dummies.first, whole.dummies.rest, len(clusters)
        edges = whole.edges[clusters[0] : clusters[-1] + 2]
        rows = np.arange(edges[0], edges[-1])
        rows = rows if whole.order is None else whole.order.take(rows)
        self.spans = [slice(a, b) for a, b in zip(edges[:-1] - edges[0], edges[1:] - edges[0])]
        owner = np.repeat(np.arange(c), np.diff(edges))[:, None]
        root = None if whole.rows.measure is None else np.sqrt(whole.rows.measure.take(rows))
        self.columns = whole.rows.columns.take(rows, axis=0)
        if root is not None:
            self.columns *= root[:, None]
        keys = first.index.take(rows, axis=0) + owner * first.size
        cell, distinct = pd.factorize(keys.ravel())
        self.owner, self.level = np.divmod(distinct, max(first.size, 1))
        self.cells, self.size = len(distinct), len(distinct) + c * rest.size
        index = rest.index.take(rows, axis=0) + (owner * rest.size + self.cells)
        values = np.hstack([first.values.take(rows, axis=0), rest.values.take(rows, axis=0)])
        index = np.hstack([cell.reshape(keys.shape), index]).astype(np.int32)
        self.dummies = Spread(index, values, self.size).matrix(root)
        means = whole.means[self.level]
        shift = np.repeat(self.owner * rest.size, np.diff(means.indptr))
        self.means = sparse.csr_array(
            (means.data, means.indices + shift, means.indptr), (self.cells, c * rest.size)
        )
        self.dummies_across, self.means_across = self.dummies.T, self.means.T

    def gather(self, vectors: Floats) -> tuple[Floats, Floats, Floats]:
        """The products of (rows, t) with A, (cells, t); and by cluster, with C and with D - AM."""
        sums = self.dummies_across @ vectors
        in_cells = sums[: self.cells]
        rest = sums[self.cells :] - self.means_across @ in_cells
        dense = np.stack([self.columns[span].T @ vectors[span] for span in self.spans])
        return in_cells, dense, rest.reshape(len(dense), -1, vectors.shape[1])

    def apply(self, vectors: Floats) -> Floats:
        """T times (rows, t)."""
        in_cells, dense, rest = self.gather(vectors)
        fitted = np.tensordot(rest, self.whole.dummies.inverse, (1, 0)).swapaxes(1, 2)
        fitted = fitted.reshape(-1, vectors.shape[1])
        result = self.dummies @ np.vstack([in_cells - self.means @ fitted, fitted])
        for span, loadings in zip(self.spans, self.whole.inverse @ dense):
            result[span] += self.columns[span] @ loadings
        return np.subtract(vectors, result, out=result)


def _gradients(
    apply: Callable[[Floats], Floats], right: Floats, steps: int
) -> tuple[Floats, float]:
    """T^-1 right, and the least eigenvalue that the steps met. All columns take the same steps."""
    norms = np.sqrt(np.einsum("it,it->t", right, right))
    norms[norms == 0] = 1.0
    residual = right / norms
    x, direction, size = np.zeros_like(right), residual.copy(), np.vdot(residual, residual)
    diagonal, beside, carried = [], [], 0.0  # of the Lanczos matrix
    for _ in range(steps):
        if size <= _TOLERANCE**2:
            break
        moved = apply(direction)
        step = size / np.vdot(direction, moved)
        if not 0 < step < 1 / _LEAST:
            break
        moved *= step
        residual -= moved
        turn = np.vdot(residual, residual) / size
        if size <= _NETTED**2 and turn > 0.9:  # what is left lies along null vectors
            break
        x += np.multiply(direction, step, out=moved)
        direction *= turn
        direction += residual
        diagonal.append(1 / step + carried)
        beside.append(np.sqrt(turn) / step)
        size, carried = size * turn, turn / step
    else:
        raise Unsettled
    least = eigvalsh_tridiagonal(diagonal, beside[:-1])[0] if diagonal else 1.0
    if not (size <= _NETTED**2 and least > _LEAST):
        raise Unsettled
    return x * norms, least


def _inverse_root(apply: Callable[[Floats], Floats], right: Floats, least: float) -> Floats:
    """T^(-1/2) right, given about the least eigenvalue that `right` has a part along."""
    low = min(least - 0.1 * least * (1 - least), 0.99)
    middle, half = (1 + low) / 2, (1 - low) / 2
    degree = int(np.log(_TOLERANCE) / np.log((1 - low**0.5) / (1 + low**0.5))) + 1
    series = np.polynomial.Chebyshev.interpolate(lambda x: x**-0.5, degree, [low, 1.0]).coef
    before, term, total = np.zeros_like(right), right, series[0] * right
    for j, coefficient in enumerate(series[1:]):
        following = apply(term)
        following -= middle * term
        following *= (2 if j else 1) / half
        following -= before
        before, term = term, following
        total += coefficient * term
    return total
