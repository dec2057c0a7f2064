"""Linear algebra for matrices that end in a diagonal block, as the dummies of a factor give.

Eliminating that block first leaves a system as small as the other terms are few.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from betahat.numerics.arrays import Floats


def solver(products: Floats, diagonal: Floats, ridge: float) -> Callable[[Floats], Floats]:
    """Multiplication by the inverse of a Gram matrix, to whose diagonal `ridge` is added.

    `products` is its first q columns, and is overwritten; `diagonal` is the rest, and may be empty.
    """
    q = products.shape[1]
    head, first = products[:q], products.ravel()[: q * q : q + 1]
    ridge += 1e-13 * sum(first.tolist()) + 1e-100  # so that rounding cannot make it singular
    first += ridge
    if not len(diagonal):
        return partial(np.linalg.solve, head)
    diagonal = diagonal + ridge
    shares = products[q:] / diagonal[:, None]
    head -= products[q:].T @ shares

    def solve(right: Floats) -> Floats:
        found = np.linalg.solve(head, right[:q] - right[q:].dot(shares))
        return np.concatenate([found, right[q:] / diagonal - shares.dot(found)])

    return solve


def transposed_inverse(matrix: Floats, split: int) -> Floats:
    """inv(matrix).T, where no row has more than one entry in the columns from `split` on.

    Entries that the pattern makes zero are exactly zero.
    """
    k = len(matrix)
    if split == k:
        return np.asarray(np.linalg.inv(matrix.T), np.float64)
    # Each level's largest entry is its pivot, so that no multiplier is above 1.
    levels = np.arange(split, k)
    place = split + np.abs(matrix[:, split:]).argmax(axis=1)
    entry = matrix[np.arange(k), place]
    order = np.argsort(np.abs(entry))
    keys = np.zeros(k, np.intp)
    np.maximum.at(keys, place[order], np.arange(k))
    keys = order[keys[split:]]
    others = np.setdiff1d(np.arange(k), keys, assume_unique=True)
    pivots = matrix[keys, levels]
    if not pivots.all():
        raise np.linalg.LinAlgError("Singular matrix")
    shares = matrix[keys, :split] / pivots[:, None]
    level = place[others] - split
    inner = np.linalg.inv((matrix[others, :split] - entry[others, None] * shares[level]).T)
    inner = np.hstack([inner, -inner @ shares.T])
    edges = np.zeros((k, k))
    edges[others], edges[keys, levels] = inner, 1 / pivots
    np.subtract.at(edges, keys[level], (entry[others] / pivots[level])[:, None] * inner)
    return edges
