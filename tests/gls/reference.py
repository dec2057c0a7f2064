"""GLS on an explicit covariance matrix, and the data that the tests fit."""

import numpy as np
import pandas as pd
from scipy import linalg


def panel(seed=0, units=6, periods=20, rho=0.6, keep=0.8):
    """Series with AR(1) errors and unit effects, with rows missing and the rest shuffled."""
    random = np.random.default_rng(seed)
    u = random.normal(size=(periods, units))
    for t in range(1, periods):
        u[t] += rho * u[t - 1]
    n = u.size
    data = pd.DataFrame({"firm": np.arange(n) % units, "t": np.arange(n) // units + 1990})
    data["x"], data["z"] = random.normal(size=n) + 50, random.normal(size=n)
    data["g"] = random.choice(list("abc"), n)
    data["w"], data["f"] = random.choice([0.5, 1.0, 4.0], n), random.integers(1, 4, n)
    data["y"] = 2 + data["x"] - data["z"] + 0.3 * np.sin(data["firm"]) + u.ravel()
    return data.sample(frac=keep, random_state=seed)


def ar1_covariance(data, rho, weights=None):
    """Of errors whose innovations have variance 1."""
    t, firm = data["t"].to_numpy(), data["firm"].to_numpy()
    omega = (firm[:, None] == firm) * rho ** np.abs(t[:, None] - t) / (1 - rho**2)
    root = np.sqrt(data[weights].to_numpy()) if weights else np.ones(len(t))
    return omega / np.outer(root, root)


def design(data):
    """The columns of 'y ~ x + z + g'."""
    dummies = pd.get_dummies(data["g"], drop_first=True, dtype=float)
    return np.column_stack([np.ones(len(data)), data[["x", "z"]], dummies])


class Dense:
    """Least squares on the rows times the inverse of the covariance's Cholesky factor."""

    def __init__(self, x, y, omega):
        lower, y = np.linalg.cholesky(omega), np.asarray(y)
        xs, ys = (linalg.solve_triangular(lower, part, lower=True) for part in (x, y))
        n, k = x.shape
        solver = np.linalg.pinv(xs)
        self.coef = solver @ ys
        self.resid, self.whitened = y - x @ self.coef, ys - xs @ self.coef
        ssr = self.whitened @ self.whitened
        self.sigma = np.sqrt(ssr / (n - k))
        self.se = self.sigma * np.linalg.norm(solver, axis=1)
        self.robust = np.linalg.norm(solver * self.whitened, axis=1) * np.sqrt(n / (n - k))
        constant = xs[:, 0]
        self.r2 = 1 - ssr / (ys @ ys - (constant @ ys) ** 2 / (constant @ constant))
        self.loglik = -np.log(lower.diagonal()).sum() - n / 2 * (np.log(2 * np.pi * ssr / n) + 1)

    def figures(self):
        return [*self.coef, *self.se, *self.robust, self.sigma, self.r2, self.loglik]


def figures(fit):
    """The same of a fit."""
    return [*fit.coef, *fit.se, *fit.with_vcov("HC1").se, fit.sigma, fit.r2, fit.loglik]
