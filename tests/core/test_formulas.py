"""Formulas: the same columns as formulaic's, with its traps closed."""

import formulaic
import numpy as np
import pandas as pd
import pytest

import betahat as bh


@pytest.fixture(scope="module")
def data():
    random = np.random.default_rng(0)
    n = 300
    frame = pd.DataFrame({name: random.uniform(1, 5, n) for name in ("y", "x", "z", "w", "a b")})
    frame["g"] = random.choice(["b", "a", "c"], n)
    frame["h"] = pd.Categorical(random.choice(["lo", "hi"], n), ["lo", "hi"])
    frame["k"] = random.integers(-2, 7, n)
    return frame


@pytest.mark.parametrize(
    "right",
    [
        "x:z + w + x",
        "(x + z + w)**2 - x:w",
        "(x + z + g)^3",
        "x / z + w %in% x",
        "0 + g + h",
        "g * h - 1",
        "g:h",
        "g:x + h:x",
        "x + x:g",
        "C(k) * x",
        "C(k):g:x + z",
        "0 + x + g:x + h",
        "poly(x, 3):g",
        "poly(x, 2, raw=True) + center(z) + standardize(w)",
        "scale(x, center=False) + scale(z, ddof=0) + scale(log(w))",
        "bs(x, df=5) + cr(z, df=4, constraints='center')",
        "bs(x, knots=[2, 3], degree=1)",
        "C(g, contr.sum) * x",
        "C(k, contr.helmert()) + C(g, contr.poly)",
        "C(g, contr.SAS) + C(k, Treatment(3))",
        "C(g, levels=['c', 'a', 'b'])",
        "C(x > 3) + np.log(z) + {w*2} + `a b` + log(`a b`)",
        "I(x * z ** 2 / (1 + w)) + np.maximum(x, z) + Q('a b')",
    ],
)
def test_terms_and_names_are_formulaics(data, right):
    matrix = formulaic.model_matrix(right, data)
    fit = bh.ols(f"y ~ {right}", data)
    assert list(fit.coef.index) == list(matrix.columns)
    wanted = np.linalg.lstsq(matrix.to_numpy(float), data.y, rcond=None)[0]
    np.testing.assert_allclose(fit.coef, wanted, rtol=1e-7, atol=1e-10)
    np.testing.assert_allclose(fit.predict(data.iloc[5:9]), fit.fitted.iloc[5:9], rtol=1e-9)


@pytest.mark.parametrize(
    ("term", "compute"),
    [
        ("I((x + 1)^2 + z)", lambda d: (d.x + 1) ** 2 + d.z),
        ("I(-x^2)", lambda d: -(d.x**2)),
        ("I(g == 'a')", lambda d: d.g == "a"),
        ("I(h != 'lo')", lambda d: d.h != "lo"),
        ("I(2 < x <= 4)", lambda d: (d.x > 2) & (d.x <= 4)),
        ("I((x > 2) & (z < 3))", lambda d: (d.x > 2) & (d.z < 3)),
        ("I(x > 2 or not z >= 3)", lambda d: (d.x > 2) | (d.z < 3)),
        ("I((x > 2) + (z > 2))", lambda d: 1.0 * (d.x > 2) + (d.z > 2)),
        ("I(g in ['a', 'c'])", lambda d: d.g != "b"),
        ("I(k // 2 % 3)", lambda d: d.k // 2 % 3),
        ("np.where(k > 0, log(k), 0)", lambda d: np.log(d.k.clip(lower=1))),
    ],
)
def test_expressions(data, term, compute):
    found = bh.ols(f"y ~ {term}", data).coef
    np.testing.assert_allclose(found, bh.ols("y ~ v", data.assign(v=compute(data))).coef)


def test_i_leaves_out_the_reference(data):
    fit = bh.ols("y ~ i(k, ref=-1) + i(g, x, ref='b')", data)
    dummies = {f"i(k, ref=-1)[{v}]": 1.0 * (data.k == v) for v in range(-2, 7) if v != -1}
    dummies |= {f"i(g, x, ref='b')[{v}]": data.x * (data.g == v) for v in "ac"}
    pd.testing.assert_series_equal(fit.coef, bh.ols("y ~ .", {"y": data.y, **dummies}).coef)


def test_dot_leaves_out_what_the_call_uses_elsewhere(data):
    fit = bh.ols("log(y) ~ . - h - `a b` | g", data, bh.Cluster("k"), weights="w")
    assert list(fit.coef.index) == ["x", "z"]


def test_awkward_names(data):
    renamed = data.rename(columns={"x": "yield", "z": "Sepal.Length", "w": "401k", "a b": "µ"})
    fit = bh.ols("y ~ log(yield) + log(Sepal.Length) + 401k + I(µ * 2)", renamed)
    np.testing.assert_array_equal(
        fit.coef, bh.ols("y ~ log(x) + log(z) + w + I(`a b` * 2)", data).coef
    )


def test_context_gives_constants_arrays_and_whole_column_functions(data):
    def demean(values):
        values -= values.mean()  # writes to its argument
        return values

    before = data.copy()
    context = {"demean": demean, "cut": 3, "extra": data.w.to_numpy(), "x": None}
    fit = bh.ols("y ~ demean(x) + I(z > cut) + extra", data, context=context)
    np.testing.assert_allclose(fit.coef, bh.ols("y ~ center(x) + I(z > 3) + w", data).coef)
    pd.testing.assert_frame_equal(data, before)
    with pytest.raises(bh.DataError, match="another index"):
        bh.ols("y ~ extra", data, context={"extra": data.w[::-1]})
    listed = [1, 2]
    fit = bh.ols("y ~ I(k in listed)", data, context={"listed": listed})
    listed.append(3)
    assert fit.resid.equals(bh.ols("y ~ I(k in [1, 2])", data).resid)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ x^2", r"I\(x\*\*2\)"),
        ("y ~ log(x)**2", r"I\(log\(x\)\*\*2\)"),
        ("y ~ I(x.__class__)", "x.__class__"),
        ("y ~ np.load('f')", "np.load"),
        ("y ~ I((lambda: 1)())", "Cannot read"),
        ("y ~ I([c for c in x])", "Cannot read"),
        ("y ~ {open('f')}", "open"),
        ("y ~ I(f'{x}')", "Cannot read"),
        ("y ~ log(x, out=x)", "without names"),
        ("y ~ 2 * x", r"I\(2 \* x\)"),
        ("y ~ x z", "no operator"),
        ("y ~ x +", "lacks a term"),
        ("y ~ x, z", "','"),
        ("y - x ~ z", r"I\(y - x\)"),
        ("y + x ~ z", "fit_many"),
        ("y = x", "one ~"),
        ("y ~ (x + 1)**2", r"I\(x\*\*2\)"),
        ("y ~ x + x*x", r"I\(x\*\*2\)"),
        ("y ~ I(k & x == 0)", "brackets"),
        ("y ~ I(~k == 1)", "brackets"),
        ("y ~ x + y", "both the outcome"),
        ("y ~ x | g | h | k", "too many parts"),
        ("y ~ x | g * h", "absorbed effect"),
        ("y ~ x | w ~ z", "Use iv"),
        ("y ~ log(C(g))", "makes dummies"),
        ("y ~ I(x > 2 & z > 2)", "brackets"),
        ("y ~ poly(x, k)", "constant"),
        ("y ~ lgo(x)", "'log'"),
        ("y ~ " + "(" * 5000 + "x" + ")" * 5000, "nested"),
        ("y ~ I(" + "-" * 5000 + "x)", "more than 150"),
        ("y ~ I(" + "+".join("x" * 20000) + ")", "more than 150"),
        ("y ~ (" + "+".join(f"v{j}" for j in range(40)) + ")**1000000", "5,000 terms"),
        ("y ~ " + "*".join(f"v{j}" for j in range(40)), "5,000 terms"),
        ("y ~ poly(x, 1000000000)", "degree"),
    ],
    ids=lambda text: text[:30],
)
def test_refusals(data, formula, message):
    with pytest.raises(bh.FormulaError, match=message):
        bh.ols(formula, data)


@pytest.mark.parametrize("kind", [int, str])
def test_a_factor_with_too_many_levels_points_to_absorbing(kind):
    ids = np.arange(20_000)
    with pytest.raises(bh.FormulaError, match=r"19,999.*\| id"):
        bh.ols("y ~ C(id)", {"y": ids * 0.5, "id": ids.astype(kind)})


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ log(k)", r"log\(k\).*where k is -?\d"),
        ("y ~ I(sqrt(k) > 1)", r"sqrt\(k\)"),
        ("y ~ C(sqrt(k))", r"sqrt\(k\)"),
        ("y ~ I(9**9**9 * x)", "infinite or undefined"),
        ("y ~ log(g)", "'g' is text"),
        ("y ~ I(k == '1')", "text with a number"),
        ("y ~ poly(k, 9)", "distinct values"),
        ("y ~ scale(0 * x + 0.1)", "does not vary"),
        ("y ~ i(k, ref=99)", "reference level 99"),
        ("y ~ C(g, levels=['a', 'b'])", "'c'"),
    ],
)
def test_bad_values(data, formula, message):
    with pytest.raises(bh.DataError, match=message):
        bh.ols(formula, data)


def test_lags_follow_time_within_units():
    random = np.random.default_rng(1)
    panel = pd.DataFrame([(u, t) for u in "abcde" for t in range(2000, 2012)], columns=["u", "t"])
    panel = panel.assign(x=random.normal(size=60), y=random.normal(size=60))
    panel.loc[[7, 30], "x"] = np.nan
    panel = panel.sample(frac=0.85, random_state=0)
    x = panel.set_index(["u", "t"]).x

    def at(shift):
        return x.reindex(list(zip(panel.u, panel.t + shift))).to_numpy()

    by_hand = panel.assign(a=at(-2), b=at(1), c=at(0) - at(-1))
    for term, name in (("lag(x, 2", "a"), ("lead(x", "b"), ("diff(x, 1", "c")):
        fit = bh.ols(f"y ~ {term}, time=t, by=u)", panel)
        pd.testing.assert_series_equal(fit.resid, bh.ols(f"y ~ {name}", by_hand).resid)
        pd.testing.assert_series_equal(fit.predict(panel).dropna(), fit.fitted, check_names=False)
    words = bh.ols(
        "y ~ lag(s, time='t', by='u')", panel.assign(s=np.where(panel.x > 0, "up", "down"))
    )
    signs = bh.ols("y ~ lag(s, time=t, by=u)", panel.assign(s=panel.x > 0))
    pd.testing.assert_series_equal(words.resid, signs.resid)
    with pytest.raises(bh.DataError, match="by=firm"):
        bh.ols("y ~ lag(x, time=t)", panel)


def test_early_rows_are_enough_to_refuse_a_huge_factor():
    ids = np.arange(300_000)
    with pytest.raises(bh.FormulaError, match=r"at least 9,999 .*\| id"):
        bh.ols("y ~ C(id)", {"y": ids * 0.5, "id": ids})


@pytest.mark.parametrize(
    "term",
    [
        "bs(x, df=6)",
        "bs(x, df=3)",
        "bs(x, df=5, degree=1, lower_bound=3, upper_bound=30, extrapolation='clip')",
        "bs(x, df=5, lower_bound=3, upper_bound=30, extrapolation='extend')",
        "cr(x, df=3)",
        "cr(x, df=5, constraints='center')",
        "cr(x, df=4, lower_bound=3, upper_bound=30, constraints='center', extrapolation='zero')",
        "cs(x, df=4, constraints=[[1, 2, 3, 4, 5]])",
        "cc(x, df=4)",
        "cc(x, df=4, constraints='center')",
        "poly(x, 3)",
    ],
)
def test_learned_bases_are_formulaics_over_many_rows(term):
    random = np.random.default_rng(0)
    data = pd.DataFrame({"x": random.gamma(4, 3, 20_000).round(1), "y": random.normal(size=20_000)})
    basis = formulaic.model_matrix(f"{term} - 1", data)
    expected = np.linalg.lstsq(basis, data.y)[0]
    np.testing.assert_allclose(bh.ols(f"y ~ {term} - 1", data).coef, expected, rtol=1e-7)


@pytest.mark.parametrize("stretch", [1, 1000])  # a full table of periods, and a sparse one
@pytest.mark.parametrize("distance", [1, 3, -2, 12])
def test_lags_are_those_of_a_merge(stretch, distance):
    random = np.random.default_rng(distance + 2)
    data = pd.DataFrame({"u": np.arange(600) // 20, "t": np.arange(600) % 20 * stretch})
    data = data.assign(x=random.normal(size=600), y=random.normal(size=600))
    data = data.sample(frac=0.9, random_state=1, ignore_index=True)
    data = data.mask((random.random(data.shape) < 0.03) & (data.columns != "y"))
    earlier = data.dropna(subset=["u", "t"]).assign(t=lambda d: d.t + distance * stretch)
    merged = data.merge(earlier, "left", on=["u", "t"], suffixes=("", "_before"))
    for name, plain in (("lag", "x_before"), ("diff", "I(x - x_before)")):
        fit = bh.ols(f"y ~ {name}(x, {distance * stretch}, time=t, by=u, step=1)", data)
        pd.testing.assert_series_equal(fit.resid, bh.ols(f"y ~ {plain}", merged).resid)
