"""Degrees of freedom for CR2: Bell and McCaffrey's for one contrast, Tipton's HTZ for several.

For contrasts s and t let P^st be the G x G matrix of p_sg'p_th, with p_sg = R_g' A_g W_g X_g B s.
Once the contrasts are standardised so that trace(P^st) is the identity, both are

    eta = q (q + 1) / sum_st (<P^st, P^ts> + <P^ss, P^tt>).

Off its diagonal, P^st is F_s J F_t' with few or sparse columns in F, so it is never built.
"""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np

from betahat.numerics.arrays import Floats, Positions
from betahat.variance.adjustment import Adjusted, transposed

_DIRECT = 400  # up to this many clusters, P is small enough to build after all
_HEAVY = 16


@dataclass(frozen=True, slots=True, eq=False)
class Reach:
    """The rows of F for a batch of c clusters and k targets."""

    clusters: Positions
    adjusted: Adjusted
    metric: Floats  # J for the columns of `adjusted.products`
    place: Positions | None = None  # (c, r) which columns of F these are, if not all
    # Further entries of F for an eliminated effect that crosses clusters: rows, columns, values.
    crossing: tuple[Positions, Positions, Floats] | None = None


@dataclass(frozen=True, slots=True, eq=False)
class _Side:
    """F for one contrast: its main columns, and the crossing ones with and without their J."""

    main: Any
    crossing: Any = None
    mapped: Any = None

    def rows(self, index: Positions) -> _Side:
        parts = (self.main, self.crossing, self.mapped)
        return _Side(*(None if part is None else part[index] for part in parts))


@dataclass(frozen=True, slots=True, eq=False)
class Gathered:
    """A batch's rows of F, for f families of q contrasts each."""

    clusters: Positions
    own: Floats  # (f, c, q, q) the diagonal of P
    implied: Floats  # (f, c, q, q) what the main columns alone would put there
    main: Floats  # (f, q, c, r)
    place: Positions | None
    crossing: tuple[Positions, Positions, Floats] | None


def project(reach: Reach, contrasts: Floats) -> Gathered:
    """Keep of a batch what the families of `contrasts` (f, q, k) need."""
    f, q, k = contrasts.shape
    c, r, _ = reach.adjusted.products.shape
    flat = contrasts.reshape(f * q, k)

    def applied(stack: Floats) -> Floats:
        return (flat @ stack.reshape(-1, k).T).reshape(f, q, c, -1)

    main = applied(reach.adjusted.products)
    if reach.metric.ndim == 2:
        mapped = (main.reshape(-1, r) @ reach.metric).reshape(main.shape)
    else:
        mapped = applied(reach.metric @ reach.adjusted.products)
    own = np.einsum("fsgk,ftk->fgst", applied(reach.adjusted.own), contrasts)
    implied = np.einsum("fsgr,ftgr->fgst", main, mapped)
    crossing = reach.crossing
    if crossing is not None:
        rows, columns, values = crossing
        crossing = rows, columns, (flat @ values.reshape(-1, k).T).reshape(f, q, *columns.shape)
    return Gathered(reach.clusters, own, implied, main, reach.place, crossing)


def degrees(parts: list[Gathered], metric: Floats, crossing_metric: Any) -> Floats:
    """eta (f,) for each family, from all the batches; NaN where the clusters say nothing."""
    clusters = np.concatenate([part.clusters for part in parts])
    count = len(clusters)
    own = np.concatenate([part.own for part in parts], axis=1)
    implied = np.concatenate([part.implied for part in parts], axis=1)
    position = np.empty(count, np.intp)
    position[clusters] = np.arange(count)
    found = np.full(len(own), np.nan)
    for family, total in enumerate(own.sum(axis=1)):
        scale = np.sqrt(np.abs(total.diagonal()))
        if not scale.all():
            continue
        values, vectors = np.linalg.eigh(total / scale / scale[:, None])
        if values[0] <= 1e-12:  # no cluster says anything about some contrast
            continue
        standard = (vectors / np.sqrt(values)).T / scale
        sides = _sides(parts, family, standard, position, len(metric), crossing_metric)
        diagonal, inside = (_standardised(x[family], standard) for x in (own, implied))
        if sides[0].crossing is not None:
            for s, t in np.ndindex(standard.shape):
                inside[:, s, t] += (sides[s].crossing * sides[t].mapped).sum(axis=1)
        q = len(sides)
        found[family] = q * (q + 1) / (_spread(diagonal) + _off_diagonal(sides, metric, inside))
    return found


def _standardised(stack: Floats, standard: Floats) -> Floats:
    return stack * standard**2 if standard.size == 1 else standard @ stack @ standard.T


def _sides(
    parts: list[Gathered],
    family: int,
    standard: Floats,
    position: Positions,
    width: int,
    crossing_metric: Any,
) -> list[_Side]:
    """F for each standardised contrast of one family."""
    count = len(position)
    entries: list[Any]
    if parts[0].place is None:
        stacked = np.concatenate([part.main[family] for part in parts], axis=1)
        mains = list(np.tensordot(standard, stacked, 1))
    else:
        entries = [(position[part.clusters, None], part.place, part.main) for part in parts]
        mains = _tables(entries, family, standard, (count, width))
    entries = [(position[x[0]], *x[1:]) for part in parts if (x := part.crossing) is not None]
    if not entries:
        return [_Side(main) for main in mains]
    crossing = _tables(entries, family, standard, (count, crossing_metric.shape[0]))
    return [_Side(main, x, x @ crossing_metric) for main, x in zip(mains, crossing)]


def _tables(entries: list[Any], family: int, standard: Floats, shape: tuple[int, int]) -> list[Any]:
    from betahat.variance.dummies import table

    rows = np.concatenate([np.broadcast_to(r, c.shape).ravel() for r, c, _ in entries])
    columns = np.concatenate([c.ravel() for _, c, _ in entries])
    values = np.concatenate([v[family].reshape(len(standard), -1) for _, _, v in entries], axis=1)
    return [table(rows, columns, row, shape) for row in standard @ values]


def _spread(diagonal: Floats) -> float:
    """The sum in eta's denominator, over pairs of a cluster with itself."""
    traces = np.einsum("gss->g", diagonal)
    return float(np.vdot(diagonal, transposed(diagonal)) + traces @ traces)


def _off_diagonal(sides: list[_Side], metric: Floats, inside: Floats) -> float:
    """The sum over pairs of different clusters. `inside` (G, q, q) is the diagonal of F J F'.

    Taking that diagonal from a sum over all pairs cancels badly for a cluster of high leverage,
    so the rows of P for the heaviest few are written out.
    """
    count, q = inside.shape[:2]
    heavy, light = np.arange(count), np.arange(0)
    if count > max(_DIRECT, min(len(metric), 3000)):
        ranked = np.argpartition(-np.abs(np.einsum("gss->g", inside)), _HEAVY)
        heavy, light = ranked[:_HEAVY], np.sort(ranked[_HEAVY:])
    # A pair of a heavy and a light cluster stands for its mirror image too.
    weight = np.full(count, 2.0)
    weight[heavy] = 1.0
    written = [side.rows(heavy) for side in sides]
    mapped = [side.main @ metric for side in written]

    def block(s: int, t: int) -> Floats:
        values = sides[t].main @ mapped[s].T
        if sides[t].crossing is not None:
            values = values + sides[t].crossing @ written[s].mapped.T
        values[heavy, np.arange(len(heavy))] = 0
        return values

    def summed(left: Floats, right: Floats) -> float:
        return float(weight @ np.einsum("gh,gh->g", left, right))

    total, traces = 0.0, 0.0 * weight[:, None]
    for s, t in itertools.combinations_with_replacement(range(q), 2):
        values = block(s, t)
        total += summed(values, values) if s == t else 2 * summed(values, block(t, s))
        if s == t:
            traces = values if s == 0 else traces + values
    total += total if q == 1 else summed(traces, traces)
    if len(light):
        rest = [side.rows(light) for side in sides]
        for s, t in itertools.combinations_with_replacement(range(q), 2):
            one, other = rest[s], rest[t]
            first = _all_pairs(one, other, other, one, metric)
            total += 2 * (first if s == t else first + _all_pairs(one, one, other, other, metric))
        total -= _spread(inside[light])
    return total


def _all_pairs(a: _Side, b: _Side, c: _Side, d: _Side, metric: Floats) -> float:
    """<F_a J F_b', F_c J F_d'>, by whichever order of multiplying is cheaper."""
    total = _inner(metric @ (a.main.T @ c.main), (b.main.T @ d.main) @ metric)
    if a.crossing is None:
        return total
    total += _inner((a.crossing.T @ c.main).T @ (b.mapped.T @ d.main), metric)
    total += _inner((c.crossing.T @ a.main).T @ (d.mapped.T @ b.main), metric)
    present = a.crossing != 0
    by_cluster, by_level = (np.square(present.sum(axis=axis) * 1.0).sum() for axis in (1, 0))
    if by_level < by_cluster:
        return total + _inner(a.crossing @ b.mapped.T, c.crossing @ d.mapped.T)
    return total + _inner(a.crossing.T @ c.crossing, b.mapped.T @ d.mapped)


def _inner(left: Any, right: Any) -> float:
    return float((left * right).sum())
