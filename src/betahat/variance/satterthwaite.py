"""Degrees of freedom for CR2: Bell and McCaffrey's for one contrast, Tipton's HTZ for several.

For contrasts s and t let P^st be the G x G matrix of p_sg'p_th, with p_sg = R_g' A_g W_g X_g B s.
Once the contrasts are standardised so that trace(P^st) is the identity, both are

    eta = q (q + 1) / sum_st (<P^st, P^ts> + <P^ss, P^tt>).

Off its diagonal, P^st is F_s J F_t' with few or sparse columns in F, so it is never built.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from betahat.numerics.arrays import Floats, Mask, Positions
from betahat.numerics.threads import map_ordered, single_blas
from betahat.variance.adjustment import Adjusted, transposed

_DIRECT = 150  # up to this many clusters, P is small enough to build after all
_NARROW = 32  # targets up to which all their pairs are cheaper than two products
_HEAVY = 1e3  # a cluster is, if removing its own term would cancel more than this factor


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

    def rows(self, chosen: Mask) -> _Side:
        if chosen.all():
            return self
        index = np.flatnonzero(chosen)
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
    if q > 1 or k > _NARROW:
        own = np.einsum("fsgk,ftk->fgst", applied(reach.adjusted.own), contrasts)
    else:
        pairs = (flat[:, :, None] * flat[:, None]).reshape(f, -1)
        own = (pairs @ reach.adjusted.own.reshape(c, -1).T)[:, :, None, None]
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
    found = np.full(len(own), np.nan)
    dense = all(part.place is None and part.crossing is None for part in parts)
    if dense and own.shape[2] == 1 and count > len(metric) and len(own) * metric.size <= 2**23:
        found = _all_at_once(parts, own[..., 0, 0], implied[..., 0, 0], metric)
    left = np.flatnonzero(np.isnan(found)).tolist()
    if not left:
        return found
    position = np.empty(count, np.intp)
    position[clusters] = np.arange(count)
    crossing = [(position[x[0]], *x[1:]) for part in parts if (x := part.crossing) is not None]
    tabulate_crossing = crossing and _tabulator(crossing, (count, crossing_metric.shape[0]))
    tabulate = None
    if parts[0].place is not None:
        entries = [(position[part.clusters, None], part.place, part.main) for part in parts]
        tabulate = _tabulator(entries, (count, len(metric)))

    def eta(family: int) -> float:
        total = own[family].sum(axis=0)
        scale = np.sqrt(np.abs(total.diagonal()))
        if not scale.all():
            return np.nan
        values, vectors = np.linalg.eigh(total / scale / scale[:, None])
        if values[0] <= 1e-12:  # no cluster says anything about some contrast
            return np.nan
        standard = (vectors / np.sqrt(values)).T / scale
        mains: Any
        if tabulate is None:
            mains = _mixed(standard, np.concatenate([part.main[family] for part in parts], axis=1))
        else:
            mains = tabulate(family, standard)
        sides = [_Side(main) for main in mains]
        if tabulate_crossing:
            tables = zip(mains, tabulate_crossing(family, standard))
            sides = [_Side(main, x, _mapped(x, crossing_metric)) for main, x in tables]
        diagonal, inside = (_standardised(x[family], standard) for x in (own, implied))
        if sides[0].crossing is not None:
            for s, t in np.ndindex(standard.shape):
                inside[:, s, t] += (sides[s].crossing * sides[t].mapped).sum(axis=1)
        q = len(sides)
        alone = _spread(diagonal)
        return q * (q + 1) / (alone + _off_diagonal(sides, metric, inside, alone))

    if sum(part.main.size for part in parts) + sum(x[2].size for x in crossing) < 2**18:
        found[left] = [eta(family) for family in left]
        return found
    with single_blas():
        found[left] = list(map_ordered(eta, left))
    return found


def _all_at_once(parts: list[Gathered], own: Floats, implied: Floats, metric: Floats) -> Floats:
    """eta for f single contrasts, given (f, G) diagonals; NaN for one that has a heavy cluster."""
    turned = sum(transposed(part.main[:, 0]) @ part.main[:, 0] for part in parts) @ metric
    alone, inside = np.einsum("fg,fg->f", own, own), np.square(implied)
    pairs = np.einsum("frs,fsr->f", turned, turned) - inside.sum(axis=1)
    plain = (inside.max(axis=1) <= _HEAVY * alone) & (alone > 1e-250)
    return np.square(own.sum(axis=1)) / np.where(plain, alone + pairs, np.nan)


def _standardised(stack: Floats, standard: Floats) -> Floats:
    return stack * standard**2 if standard.size == 1 else standard @ stack @ standard.T


def _mixed(standard: Floats, contrasts: Floats) -> Floats:
    """The standardised contrasts, from a new array that has the given ones along its first axis."""
    if standard.size > 1:
        return np.tensordot(standard, contrasts, 1)
    contrasts *= standard.item()
    return contrasts


def _mapped(crossing: Any, metric: Any) -> Any:
    plain = metric.nnz == metric.shape[0] and (metric.diagonal() == -1).all()
    return -crossing if plain else crossing @ metric


def _tabulator(entries: list[Any], shape: tuple[int, int]) -> Callable[[int, Floats], list[Any]]:
    """From the batches' (rows, columns, values): a family's standardised columns of F."""
    from betahat.variance.dummies import table

    rows = np.concatenate([np.broadcast_to(r, c.shape).ravel() for r, c, _ in entries])
    columns = np.concatenate([c.ravel() for _, c, _ in entries])

    def tabulate(family: int, standard: Floats) -> list[Any]:
        values = np.concatenate([v[family].reshape(len(standard), -1) for *_, v in entries], axis=1)
        return [table(rows, columns, row, shape) for row in _mixed(standard, values)]

    return tabulate


def _spread(diagonal: Floats) -> float:
    """The sum in eta's denominator, over pairs of a cluster with itself."""
    traces = np.einsum("gss->g", diagonal)
    return float(np.vdot(diagonal, transposed(diagonal)) + traces @ traces)


def _off_diagonal(sides: list[_Side], metric: Floats, inside: Floats, alone: float) -> float:
    """The sum over pairs of different clusters. `inside` (G, q, q) is the diagonal of F J F'.

    Taking that diagonal from a sum over all pairs cancels badly for a cluster of high leverage,
    so such clusters' rows of P are written out. `alone` is the size of the answer, at least.
    """
    count, q = inside.shape[:2]
    is_heavy = np.einsum("gst,gst->g", inside, inside) > _HEAVY * alone
    if count <= min(max(_DIRECT, len(metric)), 3000):
        is_heavy[:] = True
    total = _written_out(sides, metric, is_heavy) if is_heavy.any() else 0.0
    if is_heavy.all():
        return total
    light = [side.rows(~is_heavy) for side in sides]
    for s, t in itertools.combinations_with_replacement(range(q), 2):
        one, other = light[s], light[t]
        first = _all_pairs(one, other, other, one, metric)
        total += 2 * (first if s == t else first + _all_pairs(one, one, other, other, metric))
    return total - _spread(inside[~is_heavy])


def _written_out(sides: list[_Side], metric: Floats, is_heavy: Mask) -> float:
    """The sum over the pairs of different clusters of which one or both are heavy."""
    heavy, q = np.flatnonzero(is_heavy), len(sides)
    weight = 2.0 - is_heavy  # a pair of a heavy and a light cluster stands for its mirror image too
    written = [side.rows(is_heavy) for side in sides]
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
    return total + (total if q == 1 else summed(traces, traces))


def _all_pairs(a: _Side, b: _Side, c: _Side, d: _Side, metric: Floats) -> float:
    """<F_a J F_b', F_c J F_d'>, by whichever order of multiplying is cheaper."""
    total = _inner(metric @ (a.main.T @ c.main), (b.main.T @ d.main) @ metric)
    if a.crossing is None:
        return total
    same = a is b is c is d
    mixed = _inner((a.crossing.T @ c.main).T @ (b.mapped.T @ d.main), metric)
    if same:
        total += 2 * mixed
    else:
        total += mixed + _inner((c.crossing.T @ a.main).T @ (d.mapped.T @ b.main), metric)
    present = a.crossing != 0
    by_cluster, by_level = (np.square(present.sum(axis=axis) * 1.0).sum() for axis in (1, 0))
    if by_level < by_cluster:
        left = a.crossing @ b.mapped.T
        return total + _inner(left, left if same else c.crossing @ d.mapped.T)
    if same:
        left = _packed(a.crossing.T @ a.mapped)
        return total + _inner(left, left.T)
    return total + _inner(a.crossing.T @ c.crossing, b.mapped.T @ d.mapped)


def _packed(table: Any) -> Any:
    """A sparse table as a dense array, if that takes little more room."""
    full = not isinstance(table, np.ndarray) and 8 * table.nnz > table.shape[0] * table.shape[1]
    return table.toarray() if full else table


def _inner(left: Any, right: Any) -> float:
    return float((left * right).sum())
