"""Powers of the matrices that CR2 and CR3 adjust by, for a batch of clusters at a time.

Each cluster's matrix is T = diag(d) + Y J Y', with Y of few columns and J symmetric. Its rows are
not the cluster's own but any with the same cross-products, so there are few of them, or else d
differs from 1 and T is never formed. `power` is -1 or -1/2, and zero eigenvalues stay zero.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from betahat.numerics.arrays import Floats, Positions

# T's eigenvalues are of order 1 at most points; one below this is a zero that rounding has moved.
NULL = 1e-10
_SERIES_RADIUS = 0.25
_DENSE_ROWS = 64


@dataclass(frozen=True, slots=True, eq=False)
class Adjusted:
    """What is kept of c = T^power B, for c clusters and t target columns B."""

    products: Floats  # (c, r, t) Y'c
    own: Floats  # (c, t, t) B'B on the range of T, which is c'Tc when the power is -1/2
    lost: Floats  # (any, r) Y along each null vector of T, for all the clusters


def transposed(stack: Floats) -> Floats:
    """Each matrix of a stack, transposed."""
    return stack.swapaxes(-1, -2)


def gram_root(grams: Floats) -> Floats:
    """Square matrices whose cross-products are `grams`, which may be singular."""
    if grams.shape[-1] > _DENSE_ROWS:  # a pivoted Cholesky factor is many times quicker
        from scipy.linalg import lapack

        roots = np.zeros_like(grams)
        for at in np.ndindex(grams.shape[:-2]):
            triangle, order, rank, _ = lapack.dpstrf(grams[at])
            roots[at][:rank, order - 1] = np.triu(triangle[:rank])
        return roots
    values, vectors = np.linalg.eigh(grams)
    return np.sqrt(np.maximum(values, 0))[..., None] * transposed(vectors)


def adjust_grams(grams: Floats, metric: Floats, targets: slice, power: float) -> Adjusted:
    """Adjust where d = 1 and B = Y[:, targets], given Y'Y (c, r, r) and J, (r, r) or (c, r, r).

    Among many clusters nearly all have little leverage, and a few terms of the binomial series
    Y'T^p Y = sum_i C(p, i) (Y'Y J)^i Y'Y are exact to rounding.
    """
    r = grams.shape[1]
    step = grams @ metric if metric.ndim == 3 else (grams.reshape(-1, r) @ metric).reshape(-1, r, r)
    products, heavy = _series(step, np.ascontiguousarray(grams[:, :, targets]), power)
    own = grams[:, targets, targets].copy()
    lost = np.zeros((0, r))
    if len(heavy):
        rows = gram_root(grams[heavy])
        local = metric[heavy] if metric.ndim == 3 else metric
        exact, _ = adjust_rows(np.ones(rows.shape[:2]), rows, local, rows[:, :, targets], power)
        products[heavy], own[heavy], lost = exact.products, exact.own, exact.lost
    return Adjusted(products, own, lost)


def _series(step: Floats, term: Floats, power: float) -> tuple[Floats, Positions]:
    """(I + step)^power @ term, for a stack with real eigenvalues; and where that is still to do.

    Those are the matrices for which the binomial series would be long. `step` is used up.
    """
    radius = np.sqrt(np.abs(np.einsum("gij,gji->g", step, step)))
    heavy = np.flatnonzero(radius > _SERIES_RADIUS)
    step[heavy] = radius[heavy] = 0
    total = term.copy()
    for i in range(int(math.log(1e-15) / math.log(max(radius.max(), 1e-300)))):
        term = step @ term
        term *= (power - i) / (i + 1)
        total += term
    return total, heavy


def adjust_rows(
    diagonal: Floats, rows: Floats, metric: Floats, targets: Floats, power: float
) -> tuple[Adjusted, Floats]:
    """Adjust given d (c, n), Y (c, n, r), J and B (c, n, t). Also gives T^power B itself."""
    c, n, r = rows.shape
    if n <= max(_DENSE_ROWS, 2 * r):
        step = rows @ metric @ transposed(rows)
        step[:, np.arange(n), np.arange(n)] += diagonal - 1
        solved, heavy = _series(step.copy(), targets, power)
        values, vectors = np.linalg.eigh(step[heavy] + np.eye(n))
        real, kept = values > NULL, targets.copy()
        kept[heavy] = turned = (transposed(vectors) @ targets[heavy]) * real[:, :, None]
        solved[heavy] = vectors @ (turned * np.where(real, values, 1.0)[:, :, None] ** power)
        owner, null = np.nonzero(~real)
        outside = (transposed(vectors) @ rows[heavy])[owner, null] if len(owner) else rows[0, :0]
    else:
        metrics = np.broadcast_to(metric, (c, r, r))
        each = [_resolvents(*one, power) for one in zip(diagonal, rows, metrics, targets)]
        kept, solved = (np.stack([one[i] for one in each]) for i in range(2))
        outside = np.vstack([one[2] for one in each])
    adjusted = Adjusted(transposed(rows) @ solved, transposed(kept) @ kept, outside)
    return adjusted, solved


def _resolvents(
    diagonal: Floats, rows: Floats, metric: Floats, targets: Floats, power: float
) -> tuple[Floats, Floats, Floats]:
    """B on T's range; T^power B, as a sum of (T + shift)^-1 B by Woodbury; Y on T's null space."""
    from scipy.linalg import block_diag

    # T is congruent to I + (Y/sqrt(d)) J (Y/sqrt(d))', whose few eigenvalues other than 1 tell
    # T's null space and, by Ostrowski's theorem, bound the rest of its spectrum.
    scaled = rows / np.sqrt(diagonal)[:, None]
    root = gram_root(scaled.T @ scaled)
    values, vectors = np.linalg.eigh(np.eye(len(root)) + root @ metric @ root.T)
    null = values <= NULL
    low = values[~null].min(initial=1.0) * diagonal.min(initial=1.0)
    high = values.max(initial=1.0) * diagonal.max(initial=1.0)
    basis = rows[:, :0]
    if null.any():  # move those eigenvalues to 1, and take their directions out of B
        basis = np.linalg.qr(rows @ (metric @ root.T @ vectors[:, null]) / diagonal[:, None])[0]
        targets = targets - basis @ (basis.T @ targets)
        metric = block_diag(metric, np.eye(null.sum()))
    r = len(metric)
    both = np.empty((r + targets.shape[1], len(rows)))
    np.concatenate([rows.T, basis.T, targets.T], out=both)
    solved, scaled = np.zeros_like(both[r:]), np.empty_like(both)
    for shift, weight in zip(*(([0.0], [1.0]) if power == -1 else _root_nodes(low, high))):
        scale = 1 / np.sqrt(diagonal + shift)
        np.multiply(both, scale, out=scaled)
        products = metric @ (scaled @ scaled.T)[:r]
        loadings = np.linalg.solve(np.eye(r) + products[:, :r], products[:, r:])
        step = np.vstack([-loadings, np.eye(len(solved))]).T @ scaled
        step *= weight * scale
        solved += step
    return targets, solved.T, basis.T @ rows


def _root_nodes(low: float, high: float) -> tuple[Floats, Floats]:
    """Shifts s and weights w with sum w / (x + s) = x^(-1/2) to 14 digits on [low, high].

    The midpoint rule for (2/pi) times the integral of dt / (x + t^2), after the substitution
    t = sqrt(low) sn(u)/cn(u), which is Zolotarev's best rational approximation.
    """
    from scipy import special

    period = special.ellipkm1(low / high)
    # The error is about 4 exp(-2 pi count K'/K), for the complete elliptic integrals K and K'.
    count = max(math.ceil(5.5 * period / special.ellipk(low / high)), 1)
    width = period / count
    # Near the period's end ellipj loses its digits, but there the nodes mirror those at its start.
    sn, cn, dn, _ = special.ellipj((np.arange((count + 1) // 2) + 0.5) * width, 1 - low / high)
    shifts, weights = low * (sn / cn) ** 2, 2 / np.pi * np.sqrt(low) * width * dn / cn**2
    mirror = math.sqrt(low * high) / shifts[: count // 2]
    return (
        np.append(shifts, mirror**2 * shifts[: count // 2]),
        np.append(weights, mirror * weights[: count // 2]),
    )


def weighted_metric(inverse: Floats, second: Floats) -> Floats:
    """J for the columns [U, wU] in R R', from (U'wU)^-1 and U'w^2 U; or a stack of them."""
    inverse = np.broadcast_to(inverse, second.shape)
    return np.block([[inverse @ second @ inverse, -inverse], [-inverse, np.zeros_like(second)]])


def whole_inverse(total: Floats, regressors: int, effects: Floats | None = None) -> Floats:
    """(U'WU)^-1 among columns whose cross-products are `total`; zero for those that are not in U.

    The first are the regressors, and the last the effects, whose part is given. Inverting the very
    sums that are adjusted makes a leverage of 1 come out as 1 to the last digits.
    """
    found = np.zeros_like(total)
    found[:regressors, :regressors] = np.linalg.inv(total[:regressors, :regressors])
    if effects is not None and effects.size:
        found[-len(effects) :, -len(effects) :] = effects
    return found
