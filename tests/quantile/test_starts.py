"""What only saves time does save it, and changes no answer."""

import numpy as np
import pytest

import betahat as bh
from betahat.estimators.quantile import approach, arrow, bootstrap, direct
from betahat.estimators.quantile.rows import Regressors

pytestmark = pytest.mark.filterwarnings("ignore::betahat.BetahatWarning")


def coded(seed, factors):
    """Two dense regressors and some factors of six dummies, with rows at each reference level."""
    random, n = np.random.default_rng(seed), 200
    places = 2 + 6 * np.arange(factors)[:, None] + random.integers(6, size=(factors, n))
    values = random.normal(size=(factors, n)) * (random.random((factors, n)) < 0.9)
    k = 2 + 6 * factors
    return Regressors(random.normal(size=(2, n)), places.astype(np.int32), values, k, k - 6)


@pytest.mark.parametrize("factors", [1, 2, 3])
def test_eliminating_a_factor_solves_the_whole_system(factors):
    x, random = coded(0, factors), np.random.default_rng(1)
    full, weight, right = x.pick(np.arange(200)), random.random(200), random.normal(size=x.width)
    gram = full.T * weight @ full + 0.5 * np.eye(x.width)
    np.testing.assert_allclose(gram @ x.solver(weight, 0.5)(right), right, atol=1e-9)


@pytest.mark.parametrize("seed", range(10))
def test_eliminating_a_factor_inverts_a_basis(seed):
    from scipy.linalg import qr

    x = coded(seed, 1 + seed % 2)
    full = x.pick(np.arange(200))
    matrix = full[qr(full.T, pivoting=True)[2][: x.width]]
    edges = arrow.transposed_inverse(matrix, x.split)
    np.testing.assert_allclose(matrix @ edges.T, np.eye(x.width), atol=1e-12)
    matrix[:, -1] = 0
    with pytest.raises(np.linalg.LinAlgError):
        arrow.transposed_inverse(matrix, x.split)


@pytest.mark.parametrize("formula", ["y ~ X", "y ~ x + C(g)"])
def test_the_interior_point_method_sees_few_rows(formula, monkeypatch):
    """Even where the levels of a factor differ much in size and in spread."""
    random, n = np.random.default_rng(0), 12_000
    g = (60 * random.random(n) ** 3).astype(int)
    data = {"X": random.normal(size=(n, 40)), "x": random.normal(size=n), "g": g}
    data["y"] = np.sin(g) + random.standard_t(3, n) * np.exp(random.normal(size=60))[g]
    seen, interior = [], approach.interior
    monkeypatch.setattr(approach, "interior", lambda r, p: seen.append(len(r)) or interior(r, p))
    bh.quantile(formula, data, 0.3)
    assert len(seen) >= 3
    assert sum(seen) < n / 3


@pytest.mark.parametrize("formula", ["y ~ x + z", "y ~ x + I(g == 3)", "f ~ I(g > 20)"])
@pytest.mark.parametrize("options", [{}, {"weights": "w", "freq": "f"}], ids=["plain", "weighted"])
def test_side_by_side_fits_are_those_made_one_by_one(spread, formula, options, monkeypatch):
    def fit(batched):
        for module in (direct, bootstrap):
            monkeypatch.setattr(module, "suits_batch", lambda *_: batched)
        vcov = bh.Bootstrap(reps=30, seed=1)
        return bh.quantile_process(formula, spread[:100], [0.05, 0.5], vcov, **options)

    together, apart = fit(True), fit(False)
    np.testing.assert_allclose(together.coef, apart.coef, atol=1e-12)
    np.testing.assert_allclose(together.se, apart.se, atol=1e-10)
    assert [one.unique for one in together] == [one.unique for one in apart]
    assert [one.objective for one in together] == pytest.approx([one.objective for one in apart])


def test_a_batch_proves_ordinary_fits_by_itself(spread, monkeypatch):
    monkeypatch.setattr(direct, "minimise", None)
    assert all(fit.unique for fit in bh.quantile_process("y ~ x + z", spread))


def test_a_resample_may_have_fewer_rows_than_terms(monkeypatch):
    monkeypatch.setattr(bootstrap, "needs_compiling", lambda *_: False)
    random = np.random.default_rng(0)
    data = {"X": random.normal(size=(15, 11)), "y": random.normal(size=15)}
    with pytest.warns(bh.BetahatWarning, match="resamples say nothing"):
        bh.quantile("y ~ X", data, vcov=bh.Bootstrap(reps=20, seed=1))
