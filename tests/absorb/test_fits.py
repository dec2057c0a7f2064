"""Absorbed effects through `bh.ols`, against the regression on explicit dummies."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from absorb.effect_designs import basis, dummies, effect, panel, random_design

import betahat as bh
from betahat.errors import CollinearityWarning
from betahat.moments import absorbing
from betahat.sources import identifiers


def explicit(x, y, effects, weights):
    """Coefficients, HC0 and HC3 errors, residuals, leverage and scores' influence."""
    root = np.ones(len(y)) if weights is None else np.sqrt(weights)
    span = basis(dummies(effects), weights)
    x, y = (z - span @ (span.T @ z) for z in (x * root[:, None], y * root))
    lift = np.linalg.pinv(x)
    resid = y - x @ (lift @ y)
    return lift @ y, lift * resid, resid / root, (span**2).sum(axis=1) + (x * lift.T).sum(axis=1)


@pytest.mark.parametrize("seed", range(25))
def test_fits_equal_explicit_dummies_whatever_the_units(seed):
    effects, weights = random_design(seed)
    random, n = np.random.default_rng(seed), len(effects[0].codes)
    # Each row twice: no singletons, and degrees of freedom to spare.
    effects = [effect(np.tile(e.codes, 2), *(np.tile(s, 2) for s in e.slopes)) for e in effects]
    weights = None if weights is None else np.tile(weights, 2)
    x = random.normal(size=(2 * n, 2)) + effects[1].codes[:, None]
    y = x @ [1, -2] + effects[0].codes + random.normal(size=2 * n)
    units = 10.0 ** random.integers(-8, 9, 2)
    data = {"y": y + 1e4, "a": (x[:, 0] + 1e3) * units[0], "b": x[:, 1] * units[1], "w": weights}
    written = []
    for j, e in enumerate(effects):
        data[f"e{j}"] = e.codes
        data |= {f"s{j}{k}": 1e3 * (s + 50) for k, s in enumerate(e.slopes)}
        written += [f"e{j}[s{j}{k}]" for k in range(len(e.slopes))] or [f"e{j}"]
    data = pd.DataFrame(data)
    name = None if weights is None else "w"
    fit = bh.ols(f"y ~ a + b | {' + '.join(written)}", data, vcov="HC3", weights=name)
    coef, influence, resid, leverage = explicit(x, y, effects, weights)
    np.testing.assert_allclose(fit.coef * units, coef, rtol=1e-9)
    np.testing.assert_allclose(fit.resid, resid, atol=1e-8)
    np.testing.assert_allclose(fit.leverage, leverage, atol=1e-8)
    hc3 = np.linalg.norm(influence / (1 - leverage), axis=1)
    np.testing.assert_allclose(fit.se * units, hc3, rtol=1e-7)
    np.testing.assert_allclose(fit.predict(data), y + 1e4 - resid, atol=1e-7)


@pytest.mark.parametrize(("width", "weights"), [(1, None), (2, "w"), (3, "w"), (6, None)])
def test_row_order_and_kind_of_identifier_change_nothing(width, weights):
    """Sorted integers take the windows and the balanced blocks; shuffled strings take neither."""
    worker, firm, year = panel("mixed", 36_000)
    random, terms = np.random.default_rng(width), [f"x{j}" for j in range(width)]
    data = pd.DataFrame({name: random.normal(size=len(year)) + firm % 7 for name in [*terms, "y"]})
    data = data.assign(worker=worker + 1, firm=firm, year=year, w=random.lognormal(size=len(year)))
    other = data.sample(frac=1, random_state=0).assign(
        worker=lambda d: pd.array(pa.array(d.worker).cast(pa.string()), dtype="string[pyarrow]"),
        firm=lambda d: d.firm * 10**14 + 1,
        year=lambda d: pd.to_datetime(d.year * 366, unit="D"),
    )
    formula = f"y ~ {' + '.join(terms)} | worker + firm + year"
    a, b = (bh.ols(formula, d, vcov=bh.Cluster("worker"), weights=weights) for d in (data, other))
    np.testing.assert_allclose(a.coef, b.coef, atol=1e-12)
    np.testing.assert_allclose(a.vcov, b.vcov, rtol=1e-8, atol=1e-16)
    weighted = a.resid * (data.w if weights else 1)
    for column in (worker, firm, year):
        assert np.abs(np.bincount(column, weighted)).max() < 1e-7


@pytest.mark.parametrize("kind", ["mixed", "ring", "nearby"])
@pytest.mark.parametrize(
    "effects", ["worker", "worker + year", "worker + firm", "worker[z] + firm"]
)
def test_saving_the_second_pass_costs_no_digits_that_matter(monkeypatch, kind, effects):
    worker, firm, year = panel(kind, 7000)
    x, z, noise = np.random.default_rng(0).normal(size=(3, len(year)))
    level = np.sin(worker) + np.cos(firm) + year / 4
    data = {"worker": worker, "firm": firm, "year": year, "z": z, "x": x + level}
    data["y"] = x + 2 * level + noise
    measured = bh.ols(f"y ~ x | {effects}", data)
    monkeypatch.setattr(absorbing, "_LONG_PASS", 0)
    monkeypatch.setattr(absorbing.Columns, "gram", None)  # no second pass
    derived = bh.ols(f"y ~ x | {effects}", data)
    assert derived.coef["x"] == pytest.approx(measured.coef["x"], rel=1e-12, abs=0)
    assert derived.se["x"] == pytest.approx(measured.se["x"], rel=1e-12, abs=0)


@pytest.mark.parametrize("kind", ["mixed", "chain", "unequal"])
def test_an_absorbed_term_is_dropped_and_a_nearly_absorbed_one_is_kept(monkeypatch, kind):
    monkeypatch.setattr(absorbing, "_LONG_PASS", 0)
    worker, firm, year = panel(kind, 7000)
    random = np.random.default_rng(0)
    noise, size = random.normal(size=len(year)), 0.1 * worker + np.sin(firm) + 1e3 * year
    data = {"worker": worker, "firm": firm, "year": year, "size": size, "noise": noise}
    data |= {"near": size + 1e-3 * noise, "y": noise + random.normal(size=len(year))}
    with pytest.warns(CollinearityWarning, match="size"):
        fit = bh.ols("y ~ size + near | worker + firm + year", data)
    assert fit.dropped == ["size"]
    plain = bh.ols("y ~ noise | worker + firm + year", data)
    assert fit.coef["near"] == pytest.approx(1e3 * plain.coef["noise"], rel=1e-8)
    assert fit.se["near"] == pytest.approx(1e3 * plain.se["noise"], rel=1e-8)


def test_fixef_states_its_normalisation_and_components():
    data = pd.DataFrame({"worker": [*"aabbccdd"] * 2, "firm": [*"qpqpsrrs"] * 2})
    data["x"] = np.random.default_rng(0).normal(size=16)
    worth = {"a": 1, "b": 2, "c": 3, "d": 4, "p": 10, "q": 20, "r": 30, "s": 50}
    data["y"] = 2 * data.x + data.worker.map(worth) + data.firm.map(worth)
    found = bh.ols("y ~ x | worker + firm", data).fixef()
    assert found["firm"].to_dict() == pytest.approx({"p": 0, "q": 10, "r": 0, "s": 20})
    assert found["worker"].to_dict() == pytest.approx({"a": 11, "b": 12, "c": 33, "d": 34})
    assert found.components["firm"].tolist() == found.components["worker"].tolist() == [0, 0, 1, 1]
    assert found.unique
    assert "each of the 2 components that it forms with worker" in repr(found)


def test_fixef_warns_when_trends_and_years_leave_it_open():
    unit, year = np.divmod(np.arange(60), 6)
    data = {"unit": unit, "year": year, "x": np.sin(np.arange(60) ** 2), "y": np.cos(np.arange(60))}
    assert bh.ols("y ~ x | unit[year]", data).fixef().keys() == {"unit", "unit[year]"}
    with pytest.warns(bh.BetahatWarning, match="one solution of many"):
        assert not bh.ols("y ~ x | unit[year] + year", data).fixef().unique


def identifier_columns():
    random = np.random.default_rng(0)
    ids = random.integers(0, 60_000, 70_000)
    words = pa.array(["", "a", "a\0", "é" * 4, "12345678", "1234567", "x" * 63] * 3)
    text = pa.array(ids).cast(pa.string())
    yield from (ids, ids.astype("i1"), ids * 1.0, np.sort(ids) - 5, ids << 44, ids / 8)
    yield from (np.r_[ids + 9, -3], np.uint64(2**64 - 1) - ids.astype("u8"), np.r_[ids, 2**62])
    yield from (
        pd.to_datetime(ids, unit="s", utc=True).array,
        pd.Categorical(ids, np.arange(70_000)),
    )
    for chunks in ([words], [text[5:999], text[:0], words, text], [words, pa.array(["y" * 64])]):
        yield pd.arrays.ArrowExtensionArray(pa.chunked_array(chunks))


@pytest.mark.parametrize("column", list(identifier_columns()))
def test_compiled_coding_of_identifiers_equals_the_plain_one(monkeypatch, column):
    monkeypatch.setattr(identifiers, "kernels_repay", lambda rows: False)
    plain = identifiers.factorise(column)
    monkeypatch.setattr(identifiers, "kernels_repay", lambda rows: True)
    monkeypatch.setenv("BETAHAT_THREADS", "3")
    found = identifiers.factorise(column)
    np.testing.assert_array_equal(found.codes, plain.codes)
    assert found.levels.is_unique
    assert len(found.levels) == len(np.unique(found.codes))
    assert found.levels[found.codes].tolist() == list(column)
    assert found.in_order == plain.in_order == (np.diff(found.codes) >= 0).all()
