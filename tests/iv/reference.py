"""IV from the textbook formulas, on explicit matrices, and the data that the tests fit."""

import numpy as np
import pandas as pd
from scipy import linalg


def market(seed=0, n=240, strength=0.5):
    """Two endogenous regressors, four instruments, heteroskedastic errors and a panel's labels."""
    random = np.random.default_rng(seed)
    z, (x, shock, a, b, c) = random.normal(size=(4, n)), random.normal(size=(5, n))
    firm, year = np.arange(n) // 8, np.arange(n) % 8
    level = random.normal(size=n)[firm]
    d = strength * (z[0] + 0.5 * z[1] - 0.3 * z[2]) + 0.4 * x + shock + a + level + 3
    e = strength * (z[3] - z[1]) - 0.5 * shock + b
    y = 1 + x + 0.7 * d - 0.2 * e + level + (shock + c) * (1 + 0.4 * np.abs(z[0]))
    return pd.DataFrame(
        {
            **{"y": y, "x": x + 10, "d": d, "e": e, **{f"z{j + 1}": z[j] for j in range(4)}},
            **{"firm": firm, "year": year, "town": random.integers(0, 15, n), "t": np.arange(n)},
            **{"w": random.uniform(0.5, 3, n), "f": random.integers(1, 4, n)},
            **{"lat": random.uniform(40, 44, n), "lon": random.uniform(0, 4, n)},
        }
    )


class Dense:
    """The model's matrices, scaled by the root of the weights. Effects are explicit dummies."""

    def __init__(self, data, endog, instruments, effects=(), weights=None):
        root = np.sqrt(data[weights].to_numpy())[:, None] if weights else 1.0
        dummies = [pd.get_dummies(data[name], drop_first=True, dtype=float) for name in effects]
        self.exog = np.column_stack([*dummies, np.ones(len(data)), data["x"]]) * root
        self.endog = data[endog].to_numpy() * root
        self.excluded = data[instruments].to_numpy() * root
        self.y = (data[["y"]].to_numpy() * root)[:, 0]
        self.X = np.column_stack([self.exog, self.endog])
        self.Z = np.column_stack([self.exog, self.excluded])
        self.n, self.k = self.X.shape
        self.shown = slice(-len(endog) - (1 if effects else 2), None)

    def liml_kappa(self):
        both = np.column_stack([self.y, self.endog])
        wide, narrow = left(self.exog, both), left(self.Z, both)
        return linalg.eigh(wide.T @ wide, narrow.T @ narrow, eigvals_only=True)[0]

    def k_class(self, kappa=1.0):
        """The coefficients, and the classical and HC1 standard errors."""
        mixed = self.X - kappa * left(self.Z, self.X)
        bread = np.linalg.inv(mixed.T @ self.X)
        coef = bread @ mixed.T @ self.y
        e = self.y - self.X @ coef
        scores = (self.X - left(self.Z, self.X)) * e[:, None] @ bread
        free = self.n - self.k
        robust = np.square(scores).sum(axis=0) * self.n / free
        return coef, np.sqrt(bread.diagonal() * (e @ e) / free), np.sqrt(robust)

    def gmm(self, groups=None):
        """The two-step coefficients, their sandwich errors with no factor, and J."""
        u = self.y - self.X @ self.k_class()[0]
        weight = np.linalg.inv(meat(self.Z * u[:, None], groups))
        link = self.X.T @ self.Z @ weight
        solver = np.linalg.solve(link @ self.Z.T @ self.X, link)
        coef = solver @ self.Z.T @ self.y
        e = self.y - self.X @ coef
        variance = solver @ meat(self.Z * e[:, None], groups) @ solver.T
        return coef, np.sqrt(variance.diagonal()), e @ self.Z @ weight @ self.Z.T @ e

    def rank_statistic(self, score_test):
        """Kleibergen and Paap's (2006) rk under heteroskedasticity, by their Kronecker products."""
        z, x = left(self.exog, self.excluded), left(self.exog, self.endog)
        errors = x if score_test else left(z, x)
        g = np.linalg.cholesky(z.T @ z).T
        f = np.linalg.inv(np.linalg.cholesky(errors.T @ errors))
        theta = g @ np.linalg.lstsq(z, x)[0] @ f.T
        scores = np.einsum("na,nb->nab", errors @ f.T, z @ np.linalg.inv(g)).reshape(self.n, -1)
        u, _, vt = np.linalg.svd(theta)
        rank = x.shape[1] - 1
        u2, v2 = u[:, rank:], vt.T[:, rank:]
        a = u2 @ np.linalg.inv(u2[rank:]) @ linalg.sqrtm(u2[rank:] @ u2[rank:].T)
        b = linalg.sqrtm(v2[rank:] @ v2[rank:].T) @ np.linalg.inv(v2[rank:].T) @ v2.T
        pick = np.kron(b, a.T)
        tested = pick @ theta.ravel("F")
        return tested @ np.linalg.solve(pick @ scores.T @ scores @ pick.T, tested)


def left(on, values):
    """What least squares on `on` leaves of `values`."""
    return values - on @ np.linalg.lstsq(on, values)[0]


def meat(scores, groups=None):
    sums = scores if groups is None else pd.DataFrame(scores).groupby(groups).sum().to_numpy()
    return sums.T @ sums
