"""Compiled loops of the quantile solver. `pivots` and `survey` say what they are for."""

from __future__ import annotations

from typing import Any

import numpy as np

from betahat.numerics.jit import kernel

# The same values as in `pivots`: numba's cache would not notice a change in another file.
EMPTY, IDLE, LEAST_PIVOT, TINY = -1, -2, 1e-10, 1e-300
TILE = 384  # rows that stay in the fastest cache while every fit visits them


@kernel(reorder=True)
def _dot(a: Any, b: Any) -> float:
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


@kernel
def _add_row(rows: Any, i: int, times: float, total: Any) -> None:
    dense, places, values = rows[:3]
    for j in range(len(dense)):
        total[j] += times * dense[j, i]
    for f in range(len(places)):
        total[places[f, i]] += times * values[f, i]


@kernel(reorder=True)
def fill_fitted(x: Any, coef: Any, sign: float, start: int, out: Any) -> None:
    """out = sign * x'coef for the rows from `start`; four columns at a time, to write seldom."""
    dense, places, values = x
    whole, stop = len(dense) - len(dense) % 4, start + len(out)
    for i in range(len(out)):
        out[i] = 0.0
    for j in range(0, whole, 4):
        a, b, c, d = sign * coef[j], sign * coef[j + 1], sign * coef[j + 2], sign * coef[j + 3]
        xa, xb = dense[j, start:stop], dense[j + 1, start:stop]
        xc, xd = dense[j + 2, start:stop], dense[j + 3, start:stop]
        for i in range(len(out)):
            out[i] += a * xa[i] + b * xb[i] + c * xc[i] + d * xd[i]
    for j in range(whole, len(dense)):
        a, xa = sign * coef[j], dense[j, start:stop]
        for i in range(len(out)):
            out[i] += a * xa[i]
    for f in range(len(places)):
        place, value = places[f, start:stop], values[f, start:stop]
        for i in range(len(out)):
            out[i] += sign * coef[np.uint32(place[i])] * value[i]


@kernel(reorder=True)
def add_rows(x: Any, times: Any, start: int, total: Any) -> None:
    """total += the sum of times_i x_i over the rows from `start`."""
    dense, places, values = x
    whole, stop = len(dense) - len(dense) % 4, start + len(times)
    for j in range(0, whole, 4):
        xa, xb = dense[j, start:stop], dense[j + 1, start:stop]
        xc, xd = dense[j + 2, start:stop], dense[j + 3, start:stop]
        a = b = c = d = 0.0
        for i in range(len(times)):
            a += times[i] * xa[i]
            b += times[i] * xb[i]
            c += times[i] * xc[i]
            d += times[i] * xd[i]
        total[j] += a
        total[j + 1] += b
        total[j + 2] += c
        total[j + 3] += d
    for j in range(whole, len(dense)):
        total[j] += _dot(times, dense[j, start:stop])
    for f in range(len(places)):
        place, value = places[f, start:stop], values[f, start:stop]
        for i in range(len(times)):
            total[np.uint32(place[i])] += times[i] * value[i]


@kernel(inline=True)
def _uniform(position: int, stream: int) -> float:
    """`rows.uniform` for one row."""
    z = np.uint64(position) * np.uint64(0x9E3779B97F4A7C15)
    z += np.uint64(stream + 1) * np.uint64(0xD1B54A32D192ED03)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return (np.int64(z >> np.uint64(12)) + 0.5) * 2.0**-52


@kernel
def _copy(source: Any, index: Any, out: Any) -> None:
    for i in range(len(index)):
        out[i] = source[np.uint64(index[i])]


@kernel
def copy_rows(rows: Any, index: Any, out: Any, start: int) -> None:
    """See `rows.gather`."""
    for j in range(len(rows[0])):
        _copy(rows[0][j], index, out[0][j, start:])
    for f in range(len(rows[1])):
        _copy(rows[1][f], index, out[1][f, start:])
        _copy(rows[2][f], index, out[2][f, start:])
    for source, target in ((rows[3], out[3]), (rows[4], out[4]), (rows[5], out[5])):
        _copy(source, index, target[start:])
    _copy(rows[6], index, out[6][start:])


@kernel
def weigh(rows: Any, point: Any, basis: Any, held: Any, resid: Any, force: Any) -> None:
    """See `pivots.weigh`."""
    y, cost, reach, position = rows[3:]
    coef, lean, blur, nudge = point
    signed = np.empty(len(y))
    fill_fitted(rows[:3], coef, 1.0, 0, resid)
    for i in range(len(y)):
        exact, tied = y[i] - resid[i], held[i]
        resid[i] = tied if abs(exact) <= blur * reach[i] else exact
    if nudge:
        fill_fitted(rows[:3], lean, 1.0, 0, signed)
        for i in range(len(y)):
            resid[i] += nudge * ((_uniform(position[i], 0) - 0.5) * reach[i] - signed[i])
    for i in range(len(y)):
        resid[i] = resid[i] if resid[i] != 0 else TINY
        signed[i] = np.copysign(cost[i] / 2, resid[i])
    for i in basis:
        if i >= 0:
            resid[i], signed[i] = np.inf, 0.0
    add_rows(rows[:3], signed, 0, force)


@kernel
def mark_pilot(rows: Any, base: float, slope: float, chance: Any) -> None:
    """Each drawn row's chance, base + slope * leverage and at most 1; zero for the others."""
    cost, reach, position = rows[4:]
    for i in range(len(chance)):
        p = min(base + slope * cost[i] * reach[i] ** 2, 1.0)
        chance[i] = p if _uniform(position[i], 1) < p else 0.0


@kernel
def _select(index: Any, step: Any, rate: Any, count: int, slope: float) -> int:
    """Reorder so that the shortest steps come first, up to the one where `rate` sums to `slope`."""
    low, high = 0, count - 1
    while low < high:
        middle = (low + high) // 2
        pivot = step[middle]
        a, b = low, high
        while a <= b:
            while step[a] < pivot:
                a += 1
            while step[b] > pivot:
                b -= 1
            if a <= b:
                index[a], index[b] = index[b], index[a]
                step[a], step[b] = step[b], step[a]
                rate[a], rate[b] = rate[b], rate[a]
                a, b = a + 1, b - 1
        below = 0.0
        for i in range(low, a):
            below += rate[i]
        if below < slope and a <= high:
            slope, low = slope - below, a
        elif a - b == 2 and (below - rate[b + 1] < slope or b < low):
            return b + 1
        else:
            high = b
    return low


@kernel
def _line_search(rows: Any, resid: Any, work: Any, slope: float, far: float, least: float) -> int:
    """The count of rows passed, listed in `work`, with the stopping row last; 0 if none stops it.

    Only rows within a step of `far` are looked at, unless they do not suffice.
    """
    cost, reach = rows[4:6]
    move, index, step, rate = work
    for attempt in range(3):
        near = 0
        for i in range(len(move)):  # no branch: which rows qualify cannot be predicted
            index[np.uint64(near)] = i
            near += far * move[i] * np.copysign(1.0, resid[i]) > abs(resid[i])
        count, total = 0, 0.0
        for c in range(near):
            i = index[c]
            if abs(move[i]) > least * reach[i]:
                index[count], step[count] = i, resid[i] / move[i]
                rate[count] = abs(move[i]) * cost[i]
                total += rate[count]
                count += 1
        if count and total >= slope:
            return _select(index, step, rate, count, slope) + 1
        if far == np.inf:
            break
        far = 8 * far if attempt == 0 else np.inf
    return 0


@kernel
def _along_edges(edges: Any, vector: Any, places: Any, out: Any) -> None:
    """out = edges @ vector. A row of a model with a large factor is mostly zeros."""
    count = 0
    for c in range(len(vector)):
        places[count] = c
        count += vector[c] != 0
    for e in range(len(edges)):
        if 8 * count > len(vector):
            out[e] = _dot(edges[e], vector)
        else:
            out[e] = 0.0
            for c in range(count):
                out[e] += edges[e, places[c]] * vector[places[c]]


@kernel
def _choose_edge(basis: Any, pushes: Any, hold: Any, lengths: Any, noise: float) -> int:
    """The last empty place, or else the steepest edge; -1 if none descends.

    A factor's places are the last, and filling them first keeps the edges sparse.
    """
    chosen, steepest = -1, noise
    for e in range(len(basis) - 1, -1, -1):
        if basis[e] == EMPTY:
            return e
        excess = abs(pushes[e]) - hold[e]
        if excess > steepest * lengths[e]:
            chosen, steepest = e, excess / lengths[e]
    return chosen


@kernel
def _exchange(edges: Any, j: int, shares: Any, force: Any, pushes: Any, lengths: Any) -> None:
    """Put in place j the row that each edge moves by its share."""
    edge = edges[j]
    for c in range(len(edge)):
        edge[c] /= shares[j]
    for e in range(len(edges)):
        if shares[e] != 0:
            other, share = edges[e], shares[e]
            if e != j:
                for c in range(len(edge)):
                    other[c] -= share * edge[c]
            pushes[e], lengths[e] = _dot(other, force), np.sqrt(_dot(other, other))


@kernel
def descend(rows: Any, tableau: Any, noise: float, most: int) -> bool:
    """See `pivots.descend`."""
    cost = rows[4]
    resid, basis, edges, force, hold = tableau
    m, k = len(resid), len(basis)
    move, index, places = np.empty(m), np.empty(m, np.intp), np.empty(k, np.intp)
    work = (move, index, np.empty(m), np.empty(m))
    pushes, lengths, shares, vector = np.empty(k), np.empty(k), np.empty(k), np.empty(k)
    for e in range(k):
        pushes[e], lengths[e] = _dot(edges[e], force), np.sqrt(_dot(edges[e], edges[e]))
    far = np.inf
    for _ in range(most):
        j = _choose_edge(basis, pushes, hold, lengths, noise)
        if j < 0:
            break
        push, length = _dot(edges[j], force), lengths[j]
        slope = abs(push) - hold[j] - noise * length / 2
        sign, count = (1.0 if push > 0 else -1.0), 0
        for _ in range(2):
            fill_fitted(rows[:3], edges[j], sign, 0, move)
            count = _line_search(rows, resid, work, slope, far / length, LEAST_PIVOT * length)
            if count or slope > 0:
                break
            sign = -sign
        if not count:
            if slope > 0:
                return False
            basis[j], hold[j] = IDLE, np.inf
            continue

        entering, leaving = index[count - 1], basis[j]
        step = resid[entering] / move[entering]
        far = 3 * step * length
        # Sides change only in the next loop, so that rounding cannot part them from `force`.
        for i in range(m):
            resid[i] = np.copysign(max(abs(resid[i] - step * move[i]), TINY), resid[i])
        vector.fill(0.0)
        for c in range(count):
            i = index[c]
            _add_row(rows, i, -np.copysign(cost[i], resid[i]) / (1 + (i == entering)), vector)
            resid[i] = -resid[i]
        resid[entering] = np.inf
        if leaving >= 0:
            resid[leaving] = np.copysign(max(step, TINY), -sign)
            _add_row(rows, leaving, -sign * cost[leaving] / 2, vector)
        _along_edges(edges, vector, places, shares)
        for e in range(k):
            force[e] += vector[e]
            pushes[e] += shares[e]
        vector.fill(0.0)
        _add_row(rows, entering, 1.0, vector)
        _along_edges(edges, vector, places, shares)
        _exchange(edges, j, shares, force, pushes, lengths)
        basis[j], hold[j] = entering, cost[entering] / 2
    return True


@kernel(reorder=True)
def survey(rows: Any, bands: Any, found: Any) -> None:
    """For each fit, mark the rows in its band and pool the rest. See `survey.Band`."""
    tilt, coef, lean, doubt, blur, depth, height, tie_width = bands
    near, force, above, below = found
    y, ties = rows[3], tie_width.min() < np.inf
    fitted, leant, signed, extra = np.empty(TILE), np.empty(TILE), np.empty(TILE), np.empty(TILE)
    certain, nudges = np.zeros(TILE), np.empty(TILE)
    for start in range(0, len(y), TILE):
        stop = min(start + TILE, len(y))
        size = stop - start
        cost, reach, outcome = rows[4][start:stop], rows[5][start:stop], y[start:stop]
        position = rows[6][start:stop]
        for i in range(size if ties else 0):
            nudges[i] = (_uniform(position[i], 0) - 0.5) * reach[i]
        for t in range(len(coef)):
            fill_fitted(rows[:3], coef[t], 1.0, start, fitted[:size])
            spread = certain
            if _dot(doubt[t], doubt[t]) > 0:
                fill_fitted(rows[:3], doubt[t], 1.0, start, extra[:size])
                spread = extra
            tilted = tilt[t]
            marks, low, high, up, down = near[t, start:stop], depth[t], height[t], 0.0, 0.0
            for i in range(size):
                resid = outcome[i] - fitted[i]
                inside = abs(resid) <= (high if resid > 0 else low) * reach[i] + abs(spread[i])
                marks[i] = inside
                signed[i] = cost[i] * (tilted + (0.0 if inside else np.copysign(0.5, resid)))
                up += cost[i] * (resid if resid > 0 else 0.0)
                down -= cost[i] * (resid if resid < 0 else 0.0)
            if tie_width[t] < np.inf:
                fill_fitted(rows[:3], lean[t], 1.0, start, leant[:size])
                zero, limit = blur[t], tie_width[t]
                for i in range(size):
                    tiebreak = nudges[i] - leant[i]
                    pooled = (abs(outcome[i] - fitted[i]) <= zero * reach[i]) & (
                        abs(tiebreak) > limit * reach[i]
                    )
                    marks[i] &= not pooled
                    signed[i] += np.copysign(cost[i], tiebreak) * (0.5 if pooled else 0.0)
            add_rows(rows[:3], signed[:size], start, force[t])
            above[t] += up
            below[t] += down


@kernel
def add_factor_products(x: Any, weight: Any, products: Any, diagonal: Any) -> None:
    """Add each factor's weighted products with the places before the last factor's, (k, q); and
    the last factor's with itself."""
    dense, places, values = x
    last, split = len(places) - 1, products.shape[1]
    for f in range(len(places)):
        for i in range(len(weight)):
            place, value = np.uint32(places[f, i]), weight[i] * values[f, i]
            for j in range(len(dense)):
                products[place, j] += value * dense[j, i]
            for g in range(last):
                products[place, np.uint32(places[g, i])] += value * values[g, i]
            if f == last:
                diagonal[np.uint32(place - split)] += value * values[f, i]
