"""Large fits keep only a working sample, and still give what the whole problem does."""

import numpy as np
import pandas as pd
import pytest

import betahat as bh
from betahat.estimators.quantile import order, pooled, solver

pytestmark = pytest.mark.filterwarnings("ignore::betahat.BetahatWarning")
N = 40_000


def large(kind, n=N):
    random = np.random.default_rng(len(kind))
    x, d, e = random.normal(size=n), random.integers(0, 2, n), random.normal(size=n)
    if kind == "rare dummy":
        d = (np.arange(n) >= n - 5) * 1
    if kind in ("counts", "rounded"):
        x = random.integers(0, 4, n)
    if kind == "sorted":
        x = np.sort(x)
    outcomes = {
        "cauchy": x + random.standard_cauchy(n),
        "unequal": x + e * (1 + 100 * d),
        "counts": random.poisson(1 + d, n),
        "rounded": np.round(0.3 * x + e, 1),
        "zeros": np.maximum(e - 1 + 3 * d, 0),
        "exact": x + d,
    }
    weights = {"w": np.exp(random.normal(size=n)), "f": random.integers(1, 5, n)}
    return pd.DataFrame({"y": outcomes.get(kind, x + 9 * d + e), "x": x, "d": d, **weights})


def whole(monkeypatch, *args, **options):
    with monkeypatch.context() as patch:
        patch.setattr(solver, "WHOLE", np.inf)
        patch.setattr(order, "WHOLE", np.inf)
        return bh.quantile_process(*args, **options)


def assert_same(found, wanted):
    for fit, reference in zip(found, wanted):
        np.testing.assert_allclose(fit.coef, reference.coef, rtol=1e-9, atol=1e-12)
        np.testing.assert_allclose(fit.se, reference.se, rtol=1e-7)
        assert fit.objective == pytest.approx(reference.objective, rel=1e-10, abs=1e-8)
        assert fit.pseudo_r2 == pytest.approx(reference.pseudo_r2, abs=1e-10)
        assert fit.unique == reference.unique


@pytest.mark.parametrize(
    "kind", ["cauchy", "unequal", "counts", "rounded", "zeros", "exact", "rare dummy", "sorted"]
)
def test_pooling_changes_nothing(kind, monkeypatch):
    asked = ("y ~ x + d", large(kind), [1e-5, 0.25, 0.5, 0.99])
    assert_same(bh.quantile_process(*asked), whole(monkeypatch, *asked))


@pytest.mark.parametrize("vcov", ["iid", "ker", bh.Cluster("f")], ids=str)
@pytest.mark.parametrize("options", [{}, {"weights": "w", "freq": "f"}], ids=["plain", "weighted"])
@pytest.mark.parametrize("kind", ["cauchy", "rounded"])
def test_order_statistics_from_brackets_are_exact(kind, vcov, options, monkeypatch):
    asked = ("y ~ x + d", large(kind), [0.02, 0.6], vcov)
    assert_same(bh.quantile_process(*asked, **options), whole(monkeypatch, *asked, **options))


@pytest.mark.parametrize("kind", ["unequal", "counts"])
def test_a_fine_grid_of_quantiles(kind, monkeypatch):
    asked = ("y ~ x + d", large(kind), np.arange(1, 20) / 20)
    assert_same(bh.quantile_process(*asked), whole(monkeypatch, *asked))


@pytest.mark.parametrize("kind", ["cauchy", "rounded"])
def test_a_large_factor(kind, monkeypatch):
    n = 50_000  # with fewer, so many terms would be solved whole
    data = large(kind, n).assign(g=40 - (40 * np.linspace(0, 0.99, n) ** 6).astype(int))
    asked = ("y ~ x + C(g)", data, [0.5])
    assert_same(bh.quantile_process(*asked), whole(monkeypatch, *asked))


@pytest.mark.parametrize("kind", ["cauchy", "unequal", "counts", "zeros", "rare dummy"])
def test_few_rows_are_kept_and_few_passes_made(kind, monkeypatch):
    kept, take_survey = [], pooled.take_survey

    def counted(table, bands):
        survey = take_survey(table, bands)
        kept.append(len(survey.rows))
        return survey

    monkeypatch.setattr(pooled, "take_survey", counted)
    bh.quantile("y ~ x + d", large(kind, 400_000), 0.4)
    assert 1 <= len(kept) <= 5
    assert max(kept) < 50_000


def test_the_thread_count_changes_no_digit(monkeypatch):
    data, fits = large("cauchy", 300_000), []
    for threads in "13":
        monkeypatch.setenv("BETAHAT_THREADS", threads)
        fits.append(bh.quantile("y ~ x + d", data, 0.7).tidy())
    pd.testing.assert_frame_equal(*fits, check_exact=True)


def test_an_answer_that_is_not_proved_is_refused(monkeypatch):
    monkeypatch.setattr(pooled, "MOST_PASSES", 1)
    with pytest.raises(bh.ConvergenceError, match="could not prove"):
        bh.quantile("y ~ x + d", large("cauchy"))


def test_many_dense_columns(monkeypatch):
    random = np.random.default_rng(0)
    data = {"X": random.normal(size=(40_000, 32)), "y": random.standard_t(3, 40_000)}
    asked = ("y ~ X", data, [0.3], "ker")
    assert_same(bh.quantile_process(*asked), whole(monkeypatch, *asked))


@pytest.mark.parametrize(("middle", "unique"), [((0.0, 0.0), True), ((0.0, 0.5), False)])
@pytest.mark.parametrize("seed", range(3))
def test_pooled_ties_count_in_whether_the_fit_is_unique(seed, middle, unique):
    """A group's two middle rows decide it, though the band may hold only one of them."""
    random, side = np.random.default_rng(seed), np.linspace(1, 2, 1999)
    group = random.permutation(np.concatenate([-side, middle, side]))
    y = np.concatenate([group, random.integers(-1, 2, N)])
    fit = bh.quantile("y ~ d", {"y": y, "d": np.arange(len(y)) < len(group)}, vcov="iid")
    assert fit.unique == unique
