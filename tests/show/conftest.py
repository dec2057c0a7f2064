from dataclasses import dataclass

import matplotlib
import numpy as np
import pandas as pd
import pytest

import betahat as bh

matplotlib.use("agg")


@pytest.fixture(autouse=True)
def no_figure_left_open():
    yield
    from matplotlib import pyplot

    pyplot.close("all")


def make_panel(seed, rows=120):
    rng = np.random.default_rng(seed)
    common = rng.normal(size=rows)
    data = pd.DataFrame({name: common + rng.normal(size=rows) for name in ("a", "b", "c", "z")})
    data["b"] = 50 + 10 * data["b"]
    data["unit"], data["year"] = np.arange(rows) // 6, np.arange(rows) % 6
    data["w"], data["f"] = rng.uniform(0.3, 3, rows), rng.integers(1, 4, rows)
    data["g"], data["d"] = rng.choice(["p", "q", "r"], rows), rng.integers(0, 2, rows)
    data["y"] = data.a - 0.1 * data.b + 0.5 * data.c + data.z + rng.normal(size=rows)
    return data.set_axis([f"r{i}" for i in range(rows)])


@pytest.fixture
def panel():
    """Makes a small panel from a seed."""
    return make_panel


@dataclass
class Dense:
    """A model, and the same one with explicit dummies, for textbook formulas to check."""

    data: pd.DataFrame
    suffix: str
    options: dict
    w: np.ndarray
    fixed: np.ndarray  # the constant, or the effects' dummies

    def fit(self, terms="a + b + c", **more):
        return bh.ols(f"y ~ {terms}{self.suffix}", self.data, **self.options, **more)

    def left(self, target, names):
        """The residual of `target` on some columns and the fixed ones."""
        columns = np.column_stack([self.fixed, self.data[list(names)]])
        root, target = np.sqrt(self.w), np.asarray(target, float)
        return target - columns @ np.linalg.lstsq(columns * root[:, None], target * root)[0]

    def slope(self, y, x):
        return (self.w * x) @ y / ((self.w * x) @ x)


@pytest.fixture(
    params=[
        ("", ()),
        (" - 1", ("w",)),
        ("", ("w", "f")),
        (" | unit", ("f",)),
        (" | unit + year", ("w",)),
        (" | unit[year]", ()),
    ],
    ids=str,
)
def dense(request):
    """Each kind of least-squares model, on data of its own."""
    suffix, weights = request.param
    data = make_panel(request.param_index)
    units = pd.get_dummies(data.unit).to_numpy(float)
    fixed = {
        "": np.ones((len(data), 1)),
        " - 1": np.empty((len(data), 0)),
        " | unit": units,
        " | unit + year": np.hstack([units, pd.get_dummies(data.year)]),
        " | unit[year]": np.hstack([units, units * data[["year"]].to_numpy()]),
    }[suffix]
    options = {{"w": "weights", "f": "freq"}[name]: name for name in weights}
    return Dense(data, suffix, options, data[list(weights)].prod(axis=1).to_numpy(float), fixed)
