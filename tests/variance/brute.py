"""Random designs, and every formula written out with explicit dummies and n x n matrices."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

EFFECTS = [
    "",
    "g",
    "unit",
    "year",
    "unit + year",
    "mover",
    "mover + year",
    "g + mover",
    "g[z] + year",
    "mover[z]",
    "unit + year[z]",
]
WEIGHTS = [{}, {"weights": "w"}, {"freq": "f"}, {"weights": "w", "freq": "f"}]


def panel(seed, n=150, clusters=7):
    """Unequal clusters `g` that hold units; `year` and `mover` cross them. No level is alone."""
    random = np.random.default_rng(seed)
    g = np.sort(
        np.append(
            np.arange(clusters).repeat(4),
            random.geometric(2 / clusters, n - 4 * clusters) % clusters,
        )
    )
    place = pd.Series(g).groupby(g).cumcount().to_numpy()
    data = pd.DataFrame(
        {
            "g": g,
            "unit": 2 * g + place % 2,
            "year": random.permutation(n) % 5,
            "mover": random.permutation(n) % min(n // 5, 60),
            "w": 1000 * random.lognormal(size=n),
            "f": random.choice([1, 1, 2, 3], n),
            **{name: random.normal(size=n) for name in ("x", "z", "z1", "z2")},
        }
    )
    error = random.normal(size=n) + random.normal(size=clusters)[g]
    data["d"] = data.z1 + 0.7 * data.z2 + 0.5 * error + random.normal(size=n)
    data["d2"] = data.z1 - data.z2 + random.normal(size=n)
    data["y"] = 0.2 * data.x + 0.3 * data.d + error
    return data.sample(frac=1, random_state=seed, ignore_index=True)


def formula(effects, right="x + d"):
    return f"y ~ {right}" + (f" | {effects}" if effects else "")


def dummies(data, effects):
    columns = [np.zeros((len(data), 0))]
    for effect in filter(None, effects.split(" + ")):
        name, _, slope = effect.rstrip("]").partition("[")
        columns.append(pd.get_dummies(data[name]).to_numpy(float))
        if slope:
            columns.append(columns[-1] * data[[slope]].to_numpy())
    return np.hstack(columns)


def hat(z, w):
    return z @ np.linalg.pinv(z * np.sqrt(w)[:, None], 1e-11) * np.sqrt(w)


def power(matrix, exponent):
    values, vectors = np.linalg.eigh(matrix)
    real = values > 1e-10
    return vectors[:, real] * values[real] ** exponent @ vectors[:, real].T


@dataclass
class Dense:
    """A model on repeated rows. `x` and `z` are net of the effects; `z` is None in OLS."""

    data: pd.DataFrame
    w: np.ndarray
    net: np.ndarray  # takes the effects out
    x: np.ndarray
    y: np.ndarray
    z: np.ndarray | None

    @classmethod
    def of(cls, data, effects, weights=None, freq=None, terms=("x", "d"), instruments=None):
        if freq:
            data = data.iloc[np.arange(len(data)).repeat(data[freq])]
        w = data[weights].to_numpy() if weights else np.ones(len(data))
        net = np.eye(len(data)) - hat(dummies(data, effects), w)

        def columns(names):
            return net @ data.assign(one=1.0)[["one"] * (not effects) + list(names)].to_numpy(float)

        z = instruments and columns(instruments)
        return cls(data, w, net, columns(terms), net @ data.y.to_numpy(), z)

    def solve(self, x, y):
        """The coefficients, the residuals, and each row's influence per unit of residual."""
        used = (
            x
            if self.z is None
            else self.z @ np.linalg.solve(self.z.T * self.w @ self.z, self.z.T * self.w @ x)
        )
        influence = np.linalg.solve(used.T * self.w @ used, used.T * self.w).T
        coef = y @ influence
        return coef, y - x @ coef, influence

    @property
    def scores(self):
        _, resid, influence = self.solve(self.x, self.y)
        return influence * resid[:, None]

    def same(self, *names):
        values = self.data[list(names)].to_numpy()
        return (values[:, None] == values).all(axis=2)

    def cr2(self, name):
        """The covariance, and p (G, n, k)."""
        _, resid, influence = self.solve(self.x, self.y)
        maker = self.net - influence / self.w[:, None] @ np.linalg.solve(
            influence.T / self.w @ influence, influence.T
        )
        scores, p = [], []
        for rows in self.data.groupby(name).indices.values():
            adjusted = power(maker[rows] @ maker[rows].T, -0.5) @ influence[rows]
            scores.append(resid[rows] @ adjusted)
            p.append(maker[rows].T @ adjusted)
        return np.transpose(scores) @ scores, np.array(p)

    def wald(self, x, y, name, contrasts, values):
        """The CR0 Wald form."""
        coef, resid, influence = self.solve(x, y)
        sums = (
            pd.get_dummies(self.data[name]).to_numpy(float).T
            @ (influence * resid[:, None])
            @ contrasts.T
        )
        gap = contrasts @ coef - values
        return gap @ np.linalg.solve(sums.T @ sums, gap)

    def wild(self, name, contrasts, values, patterns):
        """The p-value from a refit for each of `patterns`, which follow the sorted levels."""
        coef, _, influence = self.solve(self.x, self.y)
        bread = influence.T / self.w @ influence
        pull = np.linalg.solve(contrasts @ bread @ contrasts.T, contrasts @ coef - values)
        null = coef - bread @ contrasts.T @ pull
        resid, noise = self.y - self.x @ null, 0 * self.x
        if self.z is not None:
            root = np.sqrt(self.w)[:, None]
            stage = np.linalg.lstsq(np.column_stack([self.z, resid]) * root, self.x * root)[0]
            noise = self.x - self.z @ stage[:-1]
        codes = pd.factorize(self.data[name], sort=True)[0]
        drawn = []
        for pattern in patterns:
            x = self.x - noise + self.net @ (noise * pattern[codes, None])
            y = x @ null + self.net @ (resid * pattern[codes])
            drawn.append(self.wald(x, y, name, contrasts, values))
        return np.mean(
            np.array(drawn) >= self.wald(self.x, self.y, name, contrasts, values) * (1 - 1e-9)
        )


def wishart_dof(p, contrasts):
    """Tipton and Pustejovsky's eta for the HTZ test; with one contrast, Satterthwaite's."""
    p = p @ contrasts.T
    p = (
        p
        @ power(np.einsum("gns,gnt->st", p, p) / np.square(p).sum(), -0.5)
        / np.sqrt(np.square(p).sum())
    )
    pairs = np.einsum("gns,hnt->stgh", p, p, optimize=True)
    q = len(contrasts)
    return (
        q * (q + 1) / (np.einsum("stgh,tsgh", pairs, pairs) + np.einsum("ssgh,ttgh", pairs, pairs))
    )


def close(found, expected, tolerance=1e-8):
    """Covariances agree, relative to the standard errors."""
    scale = np.sqrt(np.diag(expected))
    np.testing.assert_allclose(
        np.asarray(found) / scale / scale[:, None],
        expected / scale / scale[:, None],
        atol=tolerance,
        rtol=0,
    )
