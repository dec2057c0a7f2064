"""The fit is the exact minimiser, as SciPy's HiGHS finds it, on data that is hard for solvers."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import linprog

import betahat as bh
from betahat.estimators.quantile import batch, direct, kernels, rows, simplex, table

pytestmark = pytest.mark.filterwarnings("ignore::betahat.BetahatWarning")


def loss(resid, tau, weights=1.0):
    return float(np.sum(weights * resid * (tau - (resid < 0))))


def highs(x, y, tau, weights):
    """The least objective, from the dual programme."""
    bounds = np.column_stack([(tau - 1) * weights, tau * weights])
    return -linprog(-y, A_eq=x.T, b_eq=np.zeros(x.shape[1]), bounds=bounds).fun


def awkward(seed):
    random = np.random.default_rng(seed)
    n, k = random.choice([12, 40, 300]), random.integers(1, 5)
    draws = [
        lambda: random.normal(size=n),
        lambda: random.integers(0, 3, n),
        lambda: np.arange(n) < 2,
        lambda: random.standard_cauchy(n),
    ]
    x = np.column_stack([np.ones(n), *(draws[j]() for j in random.integers(4, size=k))])
    outcomes = [
        x.sum(axis=1) + random.standard_cauchy(n),
        random.poisson(1, n) + np.round(x[:, 1]),
        np.maximum(random.normal(size=n) - 0.5, 0),
        x.sum(axis=1) / 10,
        np.round(random.normal(size=n), 1),
    ]
    weights = np.exp(2 * random.normal(size=n)) if seed % 3 == 0 else np.ones(n)
    return x, outcomes[seed % 5], random.choice([0.5, 0.25, 0.9, 0.001, 0.999]), weights


@pytest.fixture(params=["numpy", "compiled", "batch"])
def either_solver(request, monkeypatch):
    monkeypatch.setattr(direct, "needs_compiling", lambda *_: request.param == "compiled")
    monkeypatch.setattr(direct, "suits_batch", lambda *_: request.param == "batch")


@pytest.mark.parametrize("seed", range(60))
def test_objective_is_the_least(seed, either_solver):
    x, y, tau, weights = awkward(seed)
    fit = bh.quantile("y ~ X", {"y": y, "X": x[:, 1:], "w": weights}, tau, weights="w")
    least = pytest.approx(highs(x, y, tau, weights), rel=1e-8, abs=1e-9)
    assert fit.objective == least
    assert loss(y - fit.predict({"X": x[:, 1:]}).to_numpy(), tau, weights) == least
    assert (fit.resid == 0).sum() >= len(fit.coef)


@pytest.mark.parametrize("seed", range(40))
def test_unique_agrees_with_the_range_of_minimisers(seed, either_solver):
    random, n = np.random.default_rng(seed), 24
    x = np.column_stack([np.ones(n), random.integers(0, 2, n), random.integers(0, 3, n)])
    y = random.integers(0, 4 if seed % 2 else 50, n) * 1.0
    fit = bh.quantile("y ~ X", {"y": y, "X": x[:, 1:]}, 0.5)
    level = {
        "A_eq": np.hstack([x, np.eye(n), -np.eye(n)]),
        "b_eq": y,
        "A_ub": [[0] * 3 + [0.5] * 2 * n],
        "b_ub": [fit.objective + 1e-9],
        "bounds": [(None, None)] * 3 + [(0, None)] * 2 * n,
    }
    direction = np.append(random.normal(size=3), np.zeros(2 * n))
    width = -linprog(-direction, **level).fun - linprog(direction, **level).fun
    assert fit.unique == (width < 1e-6)
    assert ("not unique" in repr(fit)) != fit.unique


@pytest.mark.parametrize("n", [10, 20_000, 50_000])
def test_of_many_sample_quantiles_the_lowest_is_given(n):
    y = np.sort(np.random.default_rng(n).normal(size=n))
    fit = bh.quantile("y ~ 1", {"y": y}, 0.1, "iid")
    assert not fit.unique
    assert fit.coef.item() == pytest.approx(y[n // 10 - 1], rel=1e-13)
    assert fit.pseudo_r2 == pytest.approx(0, abs=1e-12)


def test_the_choice_among_minimisers_ignores_row_order(either_solver):
    random = np.random.default_rng(3)
    data = pd.DataFrame({"g": np.arange(48) % 4, "h": np.arange(48) // 16})
    data["y"] = random.normal(size=48)
    first, *others = (
        bh.quantile("y ~ C(g) + C(h)", data.sample(frac=1, random_state=s)) for s in range(5)
    )
    assert not first.unique
    for fit in others:
        np.testing.assert_allclose(fit.coef, first.coef, atol=1e-12)


@pytest.mark.parametrize("vcov", ["nid", "iid", "ker", bh.Cluster("g")], ids=str)
@pytest.mark.parametrize("unit", [1e-30, 1e-9, 1e12])
def test_units_of_y_and_x_change_nothing(spread, vcov, unit):
    base = bh.quantile("y ~ x + z", spread, 0.3, vcov)
    fit = bh.quantile("y ~ x + z", spread.assign(y=spread.y * unit, x=spread.x * 1e11), 0.3, vcov)
    factor = unit * np.array([1, 1e-11, 1])
    np.testing.assert_allclose(fit.coef, base.coef * factor, rtol=1e-11)
    np.testing.assert_allclose(fit.se, base.se * factor, rtol=1e-6)
    assert fit.pseudo_r2 == pytest.approx(base.pseudo_r2)


@pytest.mark.parametrize("seed", range(5))
def test_equivariance(seed):
    """Koenker and Bassett (1978), theorem 3.2."""
    random = np.random.default_rng(seed)
    x, tau = random.normal(size=(150, 3)), random.uniform(0.05, 0.95)
    y, shift, mix = random.standard_t(2, 150), random.normal(size=3), random.normal(size=(3, 3))

    def coef(y, x, tau):
        return bh.quantile("y ~ X", {"y": y, "X": x}, tau).coef.to_numpy()

    base = coef(y, x, tau)
    np.testing.assert_allclose(coef(-y, x, 1 - tau), -base, atol=1e-12)
    np.testing.assert_allclose(coef(y + 1e6 + x @ shift, x, tau) - [1e6, *shift], base, atol=1e-8)
    np.testing.assert_allclose(mix @ coef(y, x @ mix, tau)[1:], base[1:], atol=1e-10)


def test_moving_outcomes_far_from_the_fit_costs_no_digit(spread, either_solver):
    base = bh.quantile("y ~ x + z", spread)
    wild = spread.assign(y=spread.y.mask(base.resid > 3, 1e40))
    fit = bh.quantile("y ~ x + z", wild)
    np.testing.assert_allclose(fit.coef, base.coef, rtol=1e-12)
    np.testing.assert_allclose(fit.fitted, base.fitted, atol=1e-12)


@pytest.mark.parametrize("formula", ["x + C(g)", "0 + C(g) + x", "C(g) + C(h) + C(h):x"])
def test_large_factors(formula, monkeypatch):
    import formulaic

    monkeypatch.setattr(table, "_DENSE_WORK", 0)
    random, n = np.random.default_rng(0), 900
    data = pd.DataFrame({"x": random.normal(size=n), "h": random.integers(12, size=n)})
    data["g"] = 60 - (60 * random.random(n) ** 3).astype(int)  # the reference level is rare
    data["y"] = np.round(data.x + data.g % 3 + random.standard_t(3, n), 1)
    fit = bh.quantile(f"y ~ {formula}", data, 0.4)
    x = np.asarray(formulaic.model_matrix(formula, data), float)
    assert fit.objective == pytest.approx(highs(x, data.y, 0.4, np.ones(n)), rel=1e-9)
    assert loss(data.y - fit.predict(data), 0.4) == pytest.approx(fit.objective, rel=1e-9)


def test_a_factor_that_is_nearly_collinear_costs_no_digits(monkeypatch):
    monkeypatch.setattr(table, "_DENSE_WORK", 0)
    random, n = np.random.default_rng(1), 300
    data = pd.DataFrame({"g": np.arange(n) % 20, "x": random.normal(size=n)})
    data["y"] = np.round(random.normal(size=n), 1)
    base = bh.quantile("y ~ C(g) + C(g):x", data)
    fit = bh.quantile("y ~ C(g) + C(g):x", data.assign(x=data.x + 1e6))
    assert fit.objective == pytest.approx(base.objective, rel=1e-7)


@pytest.mark.parametrize("seed", range(24))
def test_smoothed_starts_lead_to_the_least_objective(seed, monkeypatch):
    """Mostly dummies and a mostly zero outcome make the nearest rows a singular basis."""
    monkeypatch.setattr(direct, "needs_compiling", lambda *_: False)
    random, n, k = np.random.default_rng(seed), 400, (9, 32)[seed % 2]
    x = random.normal(size=(n, k)) if seed % 3 == 0 else 1.0 * (random.random((n, k)) < 0.1)
    e = random.normal(size=n)
    y = [np.maximum(e - 0.5, 0), np.round(e + x[:, 0]), e / random.random(n), 1.0 * (e > 0)]
    y, tau = y[seed // 6], random.choice([0.01, 0.4, 0.999])
    least = highs(np.column_stack([np.ones(n), x]), y, tau, np.ones(n))
    assert bh.quantile("y ~ X", {"y": y, "X": x}, tau).objective == pytest.approx(least, abs=1e-8)


def test_a_descent_that_stops_short_is_never_reported(spread, monkeypatch):
    descend, together = simplex.descend, batch._descend
    monkeypatch.setattr(batch, "_descend", lambda *state: together(*state[:-1], state[-1] + 1e-2))
    monkeypatch.setattr(simplex, "descend", lambda r, t, noise, c: descend(r, t, 1e-2, c))
    with pytest.raises(bh.ConvergenceError, match="could not prove"):
        bh.quantile_process("y ~ x + z", spread)


def test_both_solvers_break_ties_alike():
    positions = np.array([0, 1, 2**40])
    assert [kernels._uniform(p, 1) for p in positions] == rows.uniform(positions, 1).tolist()


def test_a_small_fit_does_not_load_numba():
    script = (
        "import sys, betahat as bh, numpy as np; x = np.random.default_rng(0).normal(size=(2, 999))"
        "\nrepr(bh.quantile_process('y ~ x', dict(zip('xy', x))))"
        "\nbh.quantile('y ~ x', dict(zip('xy', x[:, :200])), vcov=bh.Bootstrap(99)).se"
        "\nbh.quantile('y ~ C(g)', {'y': x[0], 'g': np.arange(999) % 40}).se"
        "\nprint('numba' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "False"
