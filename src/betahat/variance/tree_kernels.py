"""A tree of boxes over places, in which each box knows the sum of its scores.

A box that lies wholly within the cutoff adds that one sum, so only the places near the rim of a
neighbourhood are looked at singly. A node is (first place, end, left child or -1); the right child
follows the left.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from betahat.numerics.arrays import Floats
from betahat.numerics.jit import kernel

LEAF = 32
_BUFFER = 256
_DEPTH = 160  # at most one level for each bit of a key, and then for each halving of the places


@kernel(inline=True)
def _spaced(bits: int) -> int:
    """The low 31 bits, with a zero between each two."""
    bits = (bits | bits << 16) & 0x0000FFFF0000FFFF
    bits = (bits | bits << 8) & 0x00FF00FF00FF00FF
    bits = (bits | bits << 4) & 0x0F0F0F0F0F0F0F0F
    bits = (bits | bits << 2) & 0x3333333333333333
    return (bits | bits << 1) & 0x5555555555555555


@kernel
def curve_keys(lat: Floats, lon: Floats, shift: int) -> Any:
    """Each place's position on a Z-order curve, above its row number in the low `shift` bits."""
    south, north, west, east = lat[0], lat[0], lon[0], lon[0]
    for i in range(len(lat)):
        south, north = min(south, lat[i]), max(north, lat[i])
        west, east = min(west, lon[i]), max(east, lon[i])
    narrowing = max(np.cos(np.radians((south + north) / 2)), 0.1)  # keeps the boxes near square
    extent = max(north - south, (east - west) * narrowing, 1e-12)
    scale = ((1 << (63 - shift) // 2) - 1) / extent
    keys = np.empty(len(lat), np.int64)
    for i in range(len(lat)):
        up, along = int((lat[i] - south) * scale), int((lon[i] - west) * narrowing * scale)
        keys[i] = (_spaced(up) << 1 | _spaced(along)) << shift | i
    return keys


@kernel
def merge_places(keys: Any, shift: int, lat: Floats, lon: Floats, scores: Floats) -> Any:
    """In the order of the sorted keys: the curve positions, places (2, p) and summed scores."""
    k, n = scores.shape
    places, totals, count = np.empty((2, n)), np.zeros((n, k)), 0
    for at in range(n):
        i = keys[at] & ((1 << shift) - 1)
        if count == 0 or lat[i] != places[0, count - 1] or lon[i] != places[1, count - 1]:
            keys[count], places[0, count], places[1, count] = keys[at] >> shift, lat[i], lon[i]
            count += 1
        for j in range(k):
            totals[count - 1, j] += scores[j, i]
    return keys[:count], places[:, :count], totals[:count]


@kernel
def grow(keys: Any, points: Floats, totals: Floats) -> Any:
    """The nodes, their boxes (low corner, then high corner) and their sums of `totals`."""
    n, k = totals.shape
    nodes = np.empty((2 * n, 3), np.int64)
    nodes[0, 0], nodes[0, 1] = 0, n
    count, node = 1, 0
    while node < count:
        first, end = nodes[node, 0], nodes[node, 1]
        nodes[node, 2] = -1
        if end - first > LEAF:
            middle = (first + end) // 2
            differing = keys[first] ^ keys[end - 1]
            if differing:  # split where the highest differing bit turns on
                while differing & (differing - 1):
                    differing &= differing - 1
                low, middle = first, end - 1
                while middle - low > 1:
                    probe = (low + middle) // 2
                    if keys[probe] & differing:
                        middle = probe
                    else:
                        low = probe
            nodes[node, 2] = count
            nodes[count, 0], nodes[count, 1] = first, middle
            nodes[count + 1, 0], nodes[count + 1, 1] = middle, end
            count += 2
        node += 1
    boxes, sums = np.empty((count, 6)), np.zeros((count, k))
    for node in range(count - 1, -1, -1):
        left = nodes[node, 2]
        if left >= 0:
            for x in range(3):
                boxes[node, x] = min(boxes[left, x], boxes[left + 1, x])
                boxes[node, x + 3] = max(boxes[left, x + 3], boxes[left + 1, x + 3])
            for j in range(k):
                sums[node, j] = sums[left, j] + sums[left + 1, j]
            continue
        for x in range(3):
            boxes[node, x], boxes[node, x + 3] = 1.0, -1.0
        for i in range(nodes[node, 0], nodes[node, 1]):
            for x in range(3):
                boxes[node, x] = min(boxes[node, x], points[x, i])
                boxes[node, x + 3] = max(boxes[node, x + 3], points[x, i])
            for j in range(k):
                sums[node, j] += totals[i, j]
    return nodes[:count], boxes, sums


@kernel(reorder=True)
def _compare(
    points: Floats, first: int, held: Floats, count: int, limit: float, reach: float, near: Floats
) -> None:
    """Add the weighted scores of `count` held places to `near`, a row a place from `first` on.

    `held` has three rows of coordinates, a row for each score, and one of work space.
    """
    xs, ys, zs, weights = held[0], held[1], held[2], held[-1]
    for i in range(len(near)):
        x, y, z = points[0, first + i], points[1, first + i], points[2, first + i]
        for t in range(count):
            weights[t] = (xs[t] - x) ** 2 + (ys[t] - y) ** 2 + (zs[t] - z) ** 2
        if reach == 0:
            for t in range(count):
                weights[t] = 1.0 if weights[t] <= limit else 0.0
        elif reach < 0.04:  # the series of arcsin is exact to rounding here, and vectorises
            for t in range(count):
                s = weights[t] / 4
                series = 1 + s * (1 / 6 + s * (3 / 40 + s * (5 / 112 + s * (35 / 1152))))
                weights[t] = max(1 - np.sqrt(s) * series * (1 / reach), 0.0)
        else:
            for t in range(count):
                weights[t] = max(1 - np.arcsin(min(np.sqrt(weights[t]) / 2, 1.0)) / reach, 0.0)
        for j in range(near.shape[1]):
            column, total = held[3 + j], 0.0
            for t in range(count):
                total += weights[t] * column[t]
            near[i, j] += total


@kernel
def add_earlier(
    leaves: Any,
    nodes: Any,
    boxes: Floats,
    sums: Floats,
    points: Floats,
    totals: Floats,
    limit: float,
    reach: float,
    near: Floats,
) -> None:
    """For each place of consecutive `leaves`, add the scores of its neighbours to `near`.

    Only earlier leaves count, and its own at half weight, so that each pair is met once. `limit`
    is the squared chord of the cutoff; `reach` is half its angle if weights taper, else 0.
    """
    k = totals.shape[1]
    held, whole, stack = np.empty((k + 4, _BUFFER)), np.empty(k), np.empty(_DEPTH, np.int64)
    offset = nodes[leaves[0], 0]
    for leaf in leaves:
        first, end = nodes[leaf, 0], nodes[leaf, 1]
        out = near[first - offset : end - offset]
        for j in range(k):
            whole[j] = 0.0
        count, depth, stack[0] = 0, 1, 0
        while depth:
            depth -= 1
            node = stack[depth]
            if nodes[node, 0] > first:
                continue
            least, most = 0.0, 0.0
            for x in range(3):
                before, after = (
                    boxes[node, x] - boxes[leaf, x + 3],
                    boxes[leaf, x] - boxes[node, x + 3],
                )
                least += max(before, after, 0.0) ** 2
                most += min(before, after) ** 2
            if least > limit:
                continue
            if most <= limit and reach == 0 and nodes[node, 1] <= first:
                for j in range(k):
                    whole[j] += sums[node, j]
            elif nodes[node, 2] >= 0:
                stack[depth], stack[depth + 1] = nodes[node, 2], nodes[node, 2] + 1
                depth += 2
            else:
                if count + LEAF > _BUFFER:
                    _compare(points, first, held, count, limit, reach, out)
                    count = 0
                share = 0.5 if node == leaf else 1.0
                for i in range(nodes[node, 0], nodes[node, 1]):
                    for x in range(3):
                        held[x, count] = points[x, i]
                    for j in range(k):
                        held[3 + j, count] = share * totals[i, j]
                    count += 1
        _compare(points, first, held, count, limit, reach, out)
        for i in range(end - first):
            for j in range(k):
                out[i, j] += whole[j]
