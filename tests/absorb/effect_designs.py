"""Designs of effects for the tests, and their explicit dummies."""

import numpy as np

from betahat.absorb import Effect


def effect(ids, *slopes, name="e"):
    levels, codes = np.unique(ids, return_inverse=True)
    return Effect(name, codes.astype(np.int32), len(levels), slopes)


def dummies(effects):
    return np.hstack(
        [
            np.eye(e.size)[e.codes] * values[:, None]
            for e in effects
            for values in (np.ones(len(e.codes)), *e.slopes)
        ]
    )


def basis(columns, weights):
    """Orthonormal columns that span sqrt(weights) * columns."""
    scaled = columns if weights is None else columns * np.sqrt(weights)[:, None]
    left, values, _ = np.linalg.svd(scaled / np.linalg.norm(scaled, axis=0), full_matrices=False)
    return left[:, values > 1e-11]


def random_design(seed):
    """Unbalanced effects in a few islands, with slopes, weights and row order left to chance."""
    random = np.random.default_rng(seed)
    n = int(random.integers(60, 400))
    island = random.integers(0, random.integers(1, 4), n)
    effects = []
    for _ in range(random.integers(2, 5)):
        size = int(random.integers(2, 30))
        ids = (size * random.random(n) ** 2).astype(int)
        if (
            effects and random.random() < 0.5
        ):  # mostly follows the first effect, as firms do workers
            ids = np.where(random.random(n) < 0.1, ids, effects[0].codes % size)
        slopes = random.normal(size=(random.choice([0, 0, 0, 1, 2]), n))
        effects.append(effect(ids + size * island * random.integers(0, 2), *slopes))
    weights = random.lognormal(size=n) if random.random() < 0.5 else None
    if random.random() < 0.5:
        order = np.argsort(max(effects, key=lambda e: e.size).codes, kind="stable")
        effects = [effect(e.codes[order], *(x[order] for x in e.slopes)) for e in effects]
    return effects, weights


def panel(kind, workers, seed=0):
    """Worker, firm and year of each row; `kind` says how workers move between firms."""
    random = np.random.default_rng(seed)
    worker, year = np.divmod(np.arange(8 * workers), 8)
    firms = workers // 4

    def walk(size, reach):
        steps = (random.random((workers, 8)) < 0.1) * random.integers(
            -reach, reach + 1, (workers, 8)
        )
        steps[:, 0] = random.integers(0, size, workers)
        return steps.cumsum(axis=1).ravel() % size

    side = int(firms**0.5)
    firm = {
        "mixed": lambda: random.integers(0, firms, len(worker)),
        "ring": lambda: np.arange(len(worker)) % (firms + 1),
        "chain": lambda: worker + (year >= random.integers(1, 8, workers)[worker]),
        "nearby": lambda: walk(firms, 5),
        "grid": lambda: walk(side, 1) * side + walk(side, 1),
        "unequal": lambda: (firms ** (walk(10**6, 10**6) / 10**6)).astype(int),
    }[kind]()
    return worker, firm, year
