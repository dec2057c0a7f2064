"""Cutting the residual maker into one small problem per cluster, for CR2 and CR3.

Let A be the eliminated effect, U the regressors and the other effects net of it, and J the inverse
of U'WU. Where only the root of the weights enters (CR3, and CR2 without analytic weights), a
cluster's matrix is T = I - AA' - U J U'. Under analytic weights w, CR2 needs

    T = R_g R_g' = L + [U, V] [[J U'w^2 U J, -J], [-J, 0]] [U, V]'

where V is wU net of A, and L = I + [A, wA] [[A'w^2 A, -I], [-I, 0]] [A, wA]'.

Either way A touches only a direction or two in each *cell*, the rows that share a cluster and a
level. Each such direction becomes one row with its own diagonal entry. All the other directions
have the entry 1, so their cross-products stand in for them.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.linalg import block_diag

from betahat.absorb.effects import Effect, reciprocal, split, tally
from betahat.numerics.arrays import Codes, Floats, Positions
from betahat.variance.adjustment import (
    NULL,
    adjust_grams,
    adjust_rows,
    gram_root,
    transposed,
    weighted_metric,
)
from betahat.variance.dummies import Dummies, Spread, Table, cross, filled
from betahat.variance.grouping import order_by
from betahat.variance.satterthwaite import Reach

_BATCH_CELLS = 2**18  # float64 in one array of a batch
_SHARED_LEVELS = 24  # up to this many, every cluster gets a column for every level
_SPARSE_LEVELS = 96
_MOST_WORK = 3e11  # roughly floating-point operations over ten: a minute or two
_MOST_CELLS = 2**27


@dataclass(frozen=True, slots=True, eq=False)
class Rows:
    """A sample in memory. A row's weight is its measure times its analytic weight."""

    columns: Floats  # (n, m), net of the effects, each of weighted norm about 1
    cluster: Codes
    count: int
    measure: Floats | None
    analytic: Floats | None  # only for CR2, and of mean 1


@dataclass(frozen=True, slots=True, eq=False)
class _Cells:
    """The directions that the eliminated effect touches: z in each cell of a batch."""

    owner: Positions  # (cells,) the cluster in the batch, rising
    level: Positions  # (cells,)
    basis: Any  # sparse (rows, cells * z), orthonormal
    shares: Floats  # (cells, z, z) the columns [A, wA] in that basis
    turn: Floats  # (cells, z, z) the eigenvectors of L in it
    diagonal: Floats  # (cells, z) its eigenvalues


class Cutter:
    """Groups the clusters of `rows` into batches of like size, and adjusts a batch on request.

    `inverse` (m, m) is J for the dense columns: zero for those that are not regressors.
    """

    def __init__(self, rows: Rows, inverse: Floats, dummies: Dummies | None) -> None:
        self.rows, self.dummies = rows, dummies
        self.width = rows.columns.shape[1]
        self.levels = 0 if dummies is None else dummies.rest.size - 1
        self.parts = 0 if dummies is None else dummies.first.index.shape[1]
        self.sizes = np.bincount(rows.cluster, minlength=rows.count)
        self.starts = np.cumsum(self.sizes) - self.sizes
        self.touched = self._touched() if self.levels > _SHARED_LEVELS else None
        self.batches = self._group()
        self.order = order_by(rows.cluster)
        self.metric = inverse if dummies is None else block_diag(inverse, dummies.inverse)
        self.cell_metric = -np.eye(self.parts)[None]
        if rows.analytic is None:
            self.metric = -self.metric
        else:
            self.metric = weighted_metric(self.metric, self._second_moments(rows.analytic))
        if self.touched is None and dummies is not None:  # no padding, so no column for it
            place = self._place(np.arange(self.levels))
            self.metric = self.metric[np.ix_(place, place)]

    def crossing_metric(self) -> Any:
        """The sparse J that goes with `Reach.crossing`: a block for each eliminated level."""
        if self.dummies is None or not self.dummies.crosses:
            return None
        levels, z = self.dummies.first.size // self.parts, self.cell_metric.shape[1]
        blocks = np.broadcast_to(self.cell_metric, (levels, z, z))
        return sparse.bsr_array((blocks, np.arange(levels), np.arange(levels + 1))).tocsr()

    def _touched(self) -> Any:
        """Sparse (G, levels): the columns of D - AM that are not zero in each cluster."""
        assert self.dummies is not None
        first, rest = (_pattern(spread) for spread in (self.dummies.first, self.dummies.rest))
        member = _pattern(Spread(self.rows.cluster[:, None], np.empty(0), self.rows.count))
        touched = sparse.csr_array(cross(member, rest, None))
        if self.dummies.crosses:
            reached = sparse.csr_array(cross(member, first, None))
            touched = reached @ sparse.csr_array(cross(first, rest, None))
        touched.sort_indices()
        return touched

    def _group(self) -> list[Positions]:
        """Batches of clusters that need little padding and stay in cache."""
        local = self.levels if self.touched is None else np.diff(self.touched.indptr)
        widths = (self.width + local) * (1.0 if self.rows.analytic is None else 2.0)
        widths = np.broadcast_to(widths, self.sizes.shape)
        crosses = self.dummies is not None and self.dummies.crosses
        cells = np.minimum(self.sizes, self.dummies.first.size if self.dummies else 0)
        if not crosses:
            cells = np.minimum(cells, self.sizes * (cells.max() / self.sizes.sum()) * 2 + 1)
        work = widths**2 * (np.minimum(self.sizes, widths) + cells * (1.0 if crosses else 0.1))
        self.work = float(work.sum()) if self.levels > _SPARSE_LEVELS else 0.0
        self.refusal = None  # why these batches are too large to adjust, if they are
        if self.work > _MOST_WORK or (self.work and (cells * widths).max() > _MOST_CELLS):
            self.refusal = f"tie up to {int(np.max(local)):,} levels to one cluster"
        self.columns = float(widths.sum() + 2 * self.parts * cells.sum() * crosses)
        kind = np.log2(self.sizes * 1.0) // 0.5 * 64 + np.log2(widths) // 0.5
        order = np.argsort(kind, kind="stable")
        batches = []
        for alike in np.split(order, np.flatnonzero(np.diff(kind[order])) + 1):
            width = widths[alike].max()
            step = max(int(_BATCH_CELLS // (width * max(self.sizes[alike].max(), width))), 1)
            batches += [alike[i : i + step] for i in range(0, len(alike), step)]
        return batches

    def _second_moments(self, analytic: Floats) -> Floats:
        """U'w^2 U. On the way, J for the cells and the coefficients of wU on A."""
        columns, dummies = self.rows.columns, self.dummies
        squared = analytic**2 if self.rows.measure is None else analytic**2 * self.rows.measure
        moments = columns.T @ (columns * squared[:, None])
        if dummies is None:
            return moments
        first, rest, means = dummies.first, dummies.rest, dummies.means
        mixed, other = rest.matrix(squared).T @ columns, filled(cross(rest, rest, squared))
        if self.parts:
            own = sparse.csr_array(cross(first, first, squared))
            raw = cross(first, rest, squared)
            self.dense_means = first.matrix(squared).T @ columns
            self.weighted_means: Table = raw - own @ means
            mixed -= means.T @ self.dense_means
            other -= filled(raw.T @ means) + filled(means.T @ self.weighted_means)
            at = np.arange(first.size).reshape(self.parts, -1).T
            blocks = _entries(own, at[:, :, None], at[:, None, :])
            self.cell_metric = weighted_metric(np.eye(self.parts), blocks)
        return np.block([[moments, mixed.T], [mixed, other]])

    def _place(self, local: Positions) -> Positions:
        """Where the columns of Y lie in the whole metric, given the levels (..., L) among them."""
        dense = np.broadcast_to(np.arange(self.width), (*local.shape[:-1], self.width))
        half = np.concatenate([dense, local + self.width], axis=-1)
        if self.rows.analytic is None:
            return half
        return np.concatenate([half, half + self.width + self.levels + 1], axis=-1)

    def _local(self, clusters: Positions) -> Positions:
        """(c, L): the levels that each cluster touches, rising, then the padding column."""
        if self.touched is None:
            return np.broadcast_to(np.arange(self.levels), (len(clusters), self.levels))
        starts, ends = self.touched.indptr[clusters], self.touched.indptr[clusters + 1]
        at = starts[:, None] + np.arange((ends - starts).max())
        return np.where(at < ends[:, None], self.touched.indices.take(at, mode="clip"), self.levels)

    def _read(self, clusters: Positions, local: Positions) -> tuple[Positions, Floats, Table]:
        """The batch's rows, padded; the roots of their measures; and [Z, wZ] for Z = [C, D]."""
        sizes = self.sizes[clusters, None]
        within = np.arange(sizes.max())
        rows = (self.starts[clusters, None] + np.minimum(within, sizes - 1)).ravel()
        if self.order is not None:
            rows = self.order.take(rows)
        root = (within < sizes).ravel().astype(np.float64)
        if self.rows.measure is not None:
            root *= np.sqrt(self.rows.measure.take(rows))
        data: Table = self.rows.columns.take(rows, axis=0)
        if (root != 1).any():
            data *= root[:, None]
        c, count = local.shape
        if count:
            assert self.dummies is not None
            index = self.dummies.rest.index.take(rows, axis=0)
            values = self.dummies.rest.values.take(rows, axis=0) * root[:, None]
            if self.touched is not None:
                owner = np.arange(c)[:, None]
                keys = (local + owner * (self.levels + 1)).ravel()
                wanted = index.reshape(c, -1) + owner * (self.levels + 1)
                index = (np.searchsorted(keys, wanted) - owner * count).reshape(index.shape)
            if c == 1 and _SPARSE_LEVELS < count < len(rows) // 4:
                data = sparse.hstack([data, Spread(index, values, count).matrix()], format="csr")
            else:
                narrow, data = data, np.zeros((len(rows), self.width + count))
                data[:, : self.width] = narrow
                np.put_along_axis(data[:, self.width :], index, values, axis=1)
        if self.rows.analytic is not None:
            both = [data, data * self.rows.analytic.take(rows)[:, None]]
            data = sparse.hstack(both, format="csr") if sparse.issparse(data) else np.hstack(both)
        return rows, root, data

    def _cells(self, rows: Positions, root: Floats, c: int) -> _Cells:
        assert self.dummies is not None
        first = self.dummies.first
        owner = np.arange(c)[:, None] * first.size
        cell, keys = pd.factorize((first.index[rows, 0].reshape(c, -1) + owner).ravel())
        spanning = first.values.take(rows, axis=0)
        if self.rows.analytic is not None:
            spanning = np.hstack([spanning, spanning * self.rows.analytic.take(rows)[:, None]])
        count, z = len(keys), spanning.shape[1]
        cell = cell.astype(np.int32)
        effect = Effect("cell", cell, count, tuple(spanning.T[1:]))
        parts = split(effect, tally(cell, count).counts, root**2)
        values = np.empty((len(rows), z))
        for j, part in enumerate(parts):
            values[:, j] = np.sqrt(reciprocal(part.squares)).take(cell) * root
            if part.values is not None:
                values[:, j] *= part.values
        basis = Spread(cell[:, None] * z + np.arange(z), values, count * z).matrix()
        shares = (basis.T @ (spanning * root[:, None])).reshape(count, z, z)
        level = keys % first.size
        metric = self.cell_metric[level] if len(self.cell_metric) > 1 else self.cell_metric
        if z == 1:
            diagonal, turn = 1 - shares[:, 0] ** 2, np.ones_like(shares)
        else:
            diagonal, turn = np.linalg.eigh(np.eye(z) + shares @ metric @ transposed(shares))
        return _Cells(keys // first.size, level, basis, shares, turn, diagonal)

    def _net(self, cells: _Cells, sums: Floats, local: Positions) -> Floats:
        """The cells' rows of [U, V], from their rows (cells, z, r) of [Z, wZ]."""
        assert self.dummies is not None
        m, s, half = self.width, self.parts, self.width + local.shape[1]
        at = cells.level[:, None] + np.arange(s) * (self.dummies.first.size // s)

        def look_up(means: Table) -> Floats:
            if self.touched is None:
                return filled(means[at.ravel()])[:, :-1].reshape(*at.shape, -1)
            return _entries(means, at[:, :, None], local[cells.owner, None, :])

        net, means = sums.copy(), look_up(self.dummies.means)
        net[:, :, m:half] -= _times(cells.shares[:, :, :s], means)
        if self.rows.analytic is not None:
            further = np.concatenate([self.dense_means[at], look_up(self.weighted_means)], axis=2)
            net[:, :, half + m :] -= _times(cells.shares[:, :, s:], means)
            net[:, :, half:] -= _times(cells.shares[:, :, :s], further)
        return net

    def adjust(self, clusters: Positions, targets: slice, power: float) -> Reach:
        """Apply T^power to some of the dense columns, each times the analytic weights if any."""
        c, local = len(clusters), self._local(clusters)
        rows, root, data = self._read(clusters, local)
        cells = self._cells(rows, root, c) if self.parts else None
        sums = None
        if cells is not None:
            sums = filled(cells.basis.T @ data).reshape(*cells.diagonal.shape, -1)
        n, r = data.shape[0] // c, data.shape[1]
        place = None if self.touched is None else self._place(local)
        metric = self.metric if place is None else self.metric[place[:, :, None], place[:, None]]
        if self.rows.analytic is not None:
            targets = slice(targets.start + r // 2, targets.stop + r // 2)
        active = np.zeros((0, 0), bool)
        if cells is not None:
            shares = _times(transposed(cells.turn), cells.shares)
            active = (cells.diagonal > NULL) & shares.any(axis=2)
        if n >= r or (r <= 40 and not active.any()):
            grams = _remainder_grams(data, c, cells, sums)
            if not active.any():
                adjusted = adjust_grams(grams, metric, targets, power)
                return Reach(clusters, adjusted, metric, place)
            rest = gram_root(grams)
        else:
            if cells is not None and sums is not None:
                data = data - cells.basis @ sums.reshape(-1, r)
            rest = filled(data).reshape(c, n, r)
        diagonal, aimed = np.ones(rest.shape[:2]), rest[:, :, targets]
        if cells is None or sums is None or not active.any():
            adjusted, _ = adjust_rows(diagonal, rest, metric, aimed, power)
            return Reach(clusters, adjusted, metric, place)

        owner = np.broadcast_to(cells.owner[:, None], active.shape)[active]
        net = self._net(cells, sums, local)
        if self.rows.analytic is None:
            sums = net
        net, sums = (_times(transposed(cells.turn), x)[active] for x in (net, sums[:, :, targets]))
        adjusted, solved = adjust_rows(
            np.hstack([_stacked(cells.diagonal[active] - 1, owner, c) + 1, diagonal]),
            np.hstack([_stacked(net, owner, c), rest]),
            metric,
            np.hstack([_stacked(sums, owner, c), aimed]),
            power,
        )
        if self.dummies is None or not self.dummies.crosses or power == -1:
            return Reach(clusters, adjusted, metric, place)
        in_cells = np.zeros((*active.shape, solved.shape[2]))
        in_cells[active] = solved[owner, _slots(owner, c)]
        z = active.shape[1]
        crossing = (
            clusters[cells.owner, None],
            cells.level[:, None] * z + np.arange(z),
            _times(transposed(shares), in_cells),
        )
        return Reach(clusters, adjusted, metric, place, crossing)


def _remainder_grams(data: Table, c: int, cells: _Cells | None, sums: Floats | None) -> Floats:
    """By cluster, the cross-products of the columns, less their parts along the cells."""
    r = data.shape[1]
    if sparse.issparse(data):
        grams = filled(data.T @ data)[None]
    else:
        stack = data.reshape(c, -1, r)
        grams = transposed(stack) @ stack
    if cells is not None and sums is not None:
        stack = _stacked(sums, cells.owner, c).reshape(c, -1, r)
        grams -= _times(transposed(stack), stack)
    return grams


def _times(left: Floats, right: Floats) -> Floats:
    """left @ right for stacks; broadcasting is much faster where there is nothing to add up."""
    return left * right if left.shape[-1] == 1 else left @ right


def _slots(owner: Positions, c: int) -> Positions:
    counts = np.bincount(owner, minlength=c)
    return np.arange(len(owner)) - (np.cumsum(counts) - counts)[owner]


def _stacked(values: Floats, owner: Positions, c: int) -> Floats:
    """(c, most, ...): each owner's values, then zeros. `owner` is rising."""
    slots = _slots(owner, c)
    most = int(slots.max()) + 1
    if most * c == len(owner):
        return values.reshape(c, most, *values.shape[1:])
    stack = np.zeros((c, most, *values.shape[1:]))
    stack[owner, slots] = values
    return stack


def _entries(matrix: Table, rows: Positions, columns: Positions) -> Floats:
    rows, columns = np.broadcast_arrays(rows, columns)
    return filled(matrix[rows.ravel(), columns.ravel()]).reshape(rows.shape)


def _pattern(spread: Spread) -> Spread:
    return Spread(spread.index, np.ones(spread.index.shape), spread.size)
