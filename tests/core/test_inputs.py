"""Every kind of table and column gives one answer, and the caller's data stays the caller's."""

import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import betahat as bh

FORMULA = "log(y) ~ x * g + k + flag"
SIZES = [200, 300_000]  # the second is read in place, by the compiled kernel


def make(rows, seed=0):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "x": random.normal(50, 2, rows),
            "k": random.integers(0, 100, rows),
            "flag": random.random(rows) < 0.3,
            "g": random.choice(list("abcdefghij"), rows),
            "c": random.integers(0, 30, rows),
            "w": random.uniform(0.5, 2, rows),
            "f": random.integers(0, 4, rows),
        }
    )
    return frame.assign(y=np.exp(0.05 * frame.x + frame.flag + random.normal(size=rows)))


def same(first, second, rtol=1e-9):
    assert first.nobs == second.nobs
    pd.testing.assert_frame_equal(first.tidy(), second.tidy(), rtol=rtol, atol=1e-14)


def chunked(frame):
    return pa.concat_tables(pa.table(frame.iloc[a:b]) for a, b in ((0, 77), (77, len(frame))))


CONVERSIONS = {
    "polars": pl.from_pandas,
    "polars-categorical": lambda d: pl.from_pandas(d).with_columns(
        pl.col("g").cast(pl.Categorical)
    ),
    "arrow-chunks": chunked,
    "dict": lambda d: {name: d[name].to_numpy() for name in d},
    "lists": lambda d: d.to_dict("list"),
    "nullable": lambda d: d.convert_dtypes(),
    "arrow-backed": lambda d: d.convert_dtypes(dtype_backend="pyarrow"),
    "objects": lambda d: d.astype(object),
    "narrow": lambda d: d.astype({"k": "int8", "c": "uint16", "g": "category"}),
    "strided": lambda d: {name: np.repeat(d[name].to_numpy(), 2)[::2] for name in d},
    "backwards": lambda d: {name: d[name].to_numpy()[::-1] for name in d},
}


@pytest.fixture(scope="module", params=SIZES)
def holed(request):
    frame = make(request.param)
    frame.loc[[3, len(frame) - 2], "x"] = np.nan
    frame.loc[9, "g"] = None
    return frame, bh.ols(FORMULA, frame.dropna(), bh.Cluster("c"), weights="w")


@pytest.mark.parametrize("kind", CONVERSIONS)
def test_every_kind_of_table(holed, kind):
    frame, wanted = holed
    fit = bh.ols(FORMULA, CONVERSIONS[kind](frame), bh.Cluster("c"), weights="w")
    same(fit, wanted)
    assert (fit.sample.dropped, fit.sample.missing) == ({"missing": 3}, {"x": 2, "g": 1})


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_paths(tmp_path, suffix):
    frame, path = make(200), tmp_path / f"data.{suffix}"
    getattr(frame, f"to_{suffix}")(path, index=False)
    same(bh.ols(FORMULA, path), bh.ols(FORMULA, frame))


def test_decimals_are_numbers():
    frame = make(50).round(2)
    decimals = frame.assign(x=[Decimal(str(value)) for value in frame.x])
    same(bh.ols("y ~ x", decimals), bh.ols("y ~ x", frame))
    same(bh.ols("y ~ x", pa.table(decimals)), bh.ols("y ~ x", frame))


@pytest.mark.parametrize("vcov", ["iid", "HC1", "HC3", bh.Cluster("c")])
def test_the_compiled_path_agrees_with_dense_algebra(vcov):
    frame = make(50_000)
    fit = bh.ols("y ~ x + k + g + i(c, x, ref=0) + C(f)", frame, vcov, weights="w")
    dummies = [pd.get_dummies(frame[name], drop_first=True).to_numpy(float) for name in "gcf"]
    x = np.column_stack([np.ones(len(frame)), frame.x, frame.k, *dummies])
    x[:, 12:41] *= frame[["x"]].to_numpy()
    root = np.sqrt(frame.w.to_numpy())
    q, r = np.linalg.qr(x * root[:, None])
    e = frame.y.to_numpy() * root - q @ (q.T @ (frame.y * root))
    n, k, h = *x.shape, np.square(q).sum(axis=1)
    scores = {
        "iid": q * np.sqrt(e @ e / (n - k)),
        "HC1": q * e[:, None] * np.sqrt(n / (n - k)),
        "HC3": q * (e / (1 - h))[:, None],
    }.get(vcov)
    if scores is None:
        scores = pd.DataFrame(q * e[:, None]).groupby(frame.c).sum().to_numpy()
        scores = scores * np.sqrt(30 / 29 * (n - 1) / (n - k))
    np.testing.assert_allclose(fit.se, np.linalg.norm(scores @ np.linalg.inv(r).T, axis=0), 1e-7)
    np.testing.assert_allclose(fit.resid, e / root, atol=1e-7)


def test_no_digit_depends_on_the_thread_count(monkeypatch):
    frame, found = make(SIZES[1]), []
    for threads in ("1", "2", "5"):
        monkeypatch.setenv("BETAHAT_THREADS", threads)
        found.append(bh.ols(FORMULA, frame, bh.Cluster("c")).tidy())
    assert found[0].equals(found[1]) and found[0].equals(found[2])


@pytest.mark.parametrize("vcov", ["iid", "HC0", "HC1", "HC2", "HC3", bh.Cluster("c")])
def test_frequency_weights_are_repeated_rows(vcov):
    frame, formula = make(200), "y ~ scale(x) + poly(k, 2) + bs(w, df=4) + g"
    fit = bh.ols(formula, frame, vcov, freq="f", weights="w")
    repeated = bh.ols(formula, frame.loc[frame.index.repeat(frame.f)], vcov, weights="w")
    same(fit, repeated)
    assert fit.statistics() == pytest.approx(repeated.statistics())


@pytest.mark.parametrize("rows", SIZES)
@pytest.mark.parametrize(
    ("column", "value", "options", "message"),
    [
        ("x", np.inf, {}, "'x' is infinite at row {}"),
        ("y", -np.inf, {}, "'y' is infinite at row {}"),
        ("w", np.inf, {"weights": "w"}, "'w' is infinite at row {}"),
        ("w", -1.0, {"weights": "w"}, r"'w' is negative \(-1\) at row {}"),
        ("f", 1.5, {"freq": "f"}, "'f' is 1.5 at row {}"),
    ],
)
def test_a_bad_cell_is_located(rows, column, value, options, message):
    frame = make(rows).astype({"f": float})
    frame.loc[rows - 5, column] = value
    frame.loc[rows - 9, "x"] = np.nan
    with pytest.raises(bh.DataError, match=message.format(rows - 5)):
        bh.ols("y ~ x + k + flag", frame, **options)


def test_numbers_stored_as_text_never_become_dummies():
    frame = make(200).astype({"k": str})
    with pytest.raises(bh.DataError, match=r"stored as text.*C\(k\)"):
        bh.ols("y ~ k", frame)
    frame.loc[[5, 6], "k"] = ["n/a", "1O"]
    with pytest.raises(bh.DataError, match="'n/a' and '1O'"):
        bh.ols("y ~ k", frame)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"y": [1, 2, 3], "x": [1, 2]}, "'x' has 2 rows"),
        ({"y": [], "x": []}, "no rows"),
        ({"y": [1, None, 3], "x": [None, 2, None]}, "each lacks one of"),
        ({"y": [1, 2], "x": pd.to_datetime(["2020", "2021"])}, "'x' holds dates"),
        ({"y": [1, 2], "x": [1j, 2j]}, "complex"),
        ({"y": pd.Series([1, 2]), "x": pd.Series([1, 2], [1, 0])}, "another index"),
        (pd.DataFrame([[1, 2, 3]], columns=list("yxx")), "Two columns are named 'x'"),
        (np.ones((3, 2)), "no named columns"),
    ],
)
def test_unusable_data(data, message):
    with pytest.raises(bh.DataError, match=message):
        bh.ols("y ~ x", data)


@pytest.mark.parametrize("rows", SIZES)
def test_later_changes_to_a_frame_change_nothing(rows):
    frame = make(rows)
    fit, wanted = bh.ols(FORMULA, frame), bh.ols(FORMULA, frame.copy())
    frame.loc[:, "x"] = 0.0
    frame.iloc[0] = frame.iloc[1]
    pd.testing.assert_series_equal(fit.resid, wanted.resid)


CHANGES = {
    "cell": lambda d: d["x"].__setitem__(-1, 50.0),
    "swap": lambda d: d["y"].__setitem__([0, 8], d["y"][[8, 0]]),
    "sign": lambda d: np.negative(d["x"], out=d["x"]),
    "weight": lambda d: d["w"].__setitem__(7, 1.0),
    "transformed": lambda d: d["k"].__setitem__(7, 1000),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("rows", SIZES)
def test_writes_into_arrays_are_harmless_or_noticed(rows, change):
    arrays = {name: column.to_numpy(copy=True) for name, column in make(rows).items()}
    fit, wanted = (bh.ols("y ~ 0 + x + sqrt(k)", d, weights="w") for d in (arrays, make(rows)))
    CHANGES[change](arrays)
    same(fit, wanted)
    if rows == SIZES[0]:
        np.testing.assert_array_equal(fit.resid, wanted.resid)
    else:
        for ask in (lambda: fit.resid, lambda: fit.with_vcov("HC1"), fit.diagnostics.influence):
            with pytest.raises(bh.DataError, match="has changed"):
                ask()


def test_a_fit_cannot_be_changed(wage1):
    fit = bh.ols("wage ~ educ", wage1)
    before = str(fit), fit.resid.sum()
    for series in (fit.coef, fit.se, fit.resid):
        series.iloc[0] = 99.0
        series.index.name = "other"
    with pytest.raises(AttributeError):
        fit.nobs = 3
    assert (str(fit), fit.resid.sum()) == before
    assert (fit.coef.index.name, fit.resid.index.name, wage1.index.name) == ("term", None, None)


def test_a_pickle_holds_only_the_columns_in_use(wage1):
    fit = bh.ols("wage ~ poly(educ, 2) + C(numdep)", wage1.assign(secret="classified"))
    stored = pickle.dumps(fit)
    assert b"classified" not in stored
    copy = pickle.loads(stored)
    same(copy.with_vcov("HC3"), fit.with_vcov("HC3"))
    pd.testing.assert_series_equal(copy.predict(wage1), fit.predict(wage1))
    with pytest.raises(bh.DataError, match="pickled"):
        copy.with_vcov(bh.Cluster("secret"))


def test_with_vcov_refuses_to_change_the_sample(wage1):
    fit = bh.ols("wage ~ educ", wage1.assign(g=wage1.numdep.where(wage1.educ > 8)))
    with pytest.raises(bh.DataError, match="'g' is missing in 40"):
        fit.with_vcov(bh.Cluster("g"))


def test_predictions_keep_the_new_rows_and_their_index(wage1):
    fit = bh.ols("wage ~ log(exper) + C(numdep)", wage1)
    new = pd.DataFrame({"exper": [5, None, 7], "numdep": [1.0, 2.0, None]}, list("pqr"))
    found = fit.predict(new, "prediction")
    assert list(found.index) == list("pqr")
    assert found.notna().all(axis=1).tolist() == [True, False, False]
    with pytest.raises(bh.DataError, match=r"log\(exper\)"):
        fit.predict({"exper": [0], "numdep": [1]})


@pytest.mark.filterwarnings("ignore::betahat.CollinearityWarning")
def test_predicting_off_a_dependency_warns(wage1):
    fit = bh.ols("wage ~ female + male", wage1.assign(male=1 - wage1.female))
    with pytest.warns(bh.BetahatWarning, match="1 new rows break"):
        fit.predict({"female": [0, 1], "male": [1, 1]})


@pytest.mark.parametrize("kind", ["pandas", "strided", "polars"])
def test_large_data_with_gaps_gives_the_fit_of_its_complete_rows(kind):
    frame, random = make(40_000), np.random.default_rng(1)
    frame = frame.assign(
        single=random.normal(size=len(frame)).astype("f4"),
        half=random.normal(size=len(frame)).astype("f2"),
        short=random.integers(-99, 99, len(frame)).astype("i2"),
        nullable=pd.array(random.integers(0, 9, len(frame)), "Int64"),
    ).drop(columns="g")
    for name in ("x", "y", "single", "nullable"):
        frame[name] = frame[name].mask(random.random(len(frame)) < 0.03)
    frame.loc[5000:5600, "x"] = np.nan
    data = frame
    if kind == "strided":
        frame = frame.astype(float)
        data = dict(zip(frame, np.ascontiguousarray(frame.to_numpy()).T))
    elif kind == "polars":
        data = pl.from_pandas(frame.astype({"half": "f4"}))
    formula = "y ~ x + k + flag + single + half + short + nullable + x:k"
    for vcov in ("HC3", bh.Cluster("c", kind="CR2")):
        fit, whole = bh.ols(formula, data, vcov, "w"), bh.ols(formula, frame.dropna(), vcov, "w")
        assert fit._estimate.problem.sample.encoder.compiled
        same(fit, whole)
    assert fit.sample.missing == frame.isna().sum().loc[lambda n: n > 0].to_dict()
    np.testing.assert_allclose(fit.fitted + fit.resid, frame.dropna().y, rtol=1e-12)
    np.testing.assert_allclose(fit.resid, whole.resid, atol=1e-9)
    same(bh.quantile(formula, data), bh.quantile(formula, frame.dropna()), rtol=1e-6)


def test_columns_of_several_levels_are_listed_in_the_error():
    means = make(200).groupby("c").agg({"y": ["mean"], "x": ["mean"]})
    with pytest.raises(bh.FormulaError, match=r"No column is named 'y'.*mean"):
        bh.ols("y ~ x", means)


@pytest.mark.parametrize("dtype", ["Int64", "int64[pyarrow]"])
def test_large_integers_beside_a_gap_are_compared_exactly(dtype):
    frame = make(200)
    frame["id"] = pd.array([None, *(2**53 + frame.c[1:] % 2).tolist()], dtype)
    fit = bh.ols(f"y ~ center(id == {2**53 + 1})", frame)
    plain = bh.ols("y ~ center(odd)", frame.assign(odd=frame.c % 2)[1:])
    np.testing.assert_allclose(fit.coef, plain.coef)


def test_many_python_strings_name_the_same_groups_as_numbers():
    frame = make(20_000)
    names = np.array([None, *(f"firm {code}" for code in range(1, 30))], object)
    named = frame.assign(c=pd.Series(names[frame.c], dtype=object))
    numbered = frame[frame.c > 0]
    same(*(bh.ols("y ~ x", data, bh.Cluster("c")) for data in (named, numbered)))
    named.loc[frame.c == 0, "c"] = np.float32("nan")  # a gap that Arrow does not take for one
    same(*(bh.ols("y ~ x", data, bh.Cluster("c")) for data in (named, numbered)))


def test_identifiers_in_the_other_byte_order_name_the_same_groups():
    frame = make(200)
    swapped = (frame.c.to_numpy(np.int64) * 10**9).astype(np.dtype(np.int64).newbyteorder())
    same(*(bh.ols("y ~ x | c", data) for data in (frame.assign(c=swapped), frame)))
