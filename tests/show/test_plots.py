"""What each plot draws, read back from its axes."""

import os
import subprocess
import sys

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose
from scipy import stats

import betahat as bh

INLINE = "module://matplotlib_inline.backend_inline"


def line(ax, label):
    return next(each for each in ax.lines if each.get_label() == label).get_xydata().T


def notes(ax):
    return " ".join(text.get_text() for text in ax.texts)


def test_matplotlib_is_loaded_only_to_draw():
    script = (
        "import sys, betahat as bh\n"
        "fit = bh.ols('y ~ x + z', {'y': [1, 3, 2, 6, 4, 9], 'x': range(6), 'z': [1, 0, 0, "
        "1, 1, 0]})\nfit.plot, fit.anatomy('x').diagram().svg, fit.interpret('x'), "
        "fit.sensitivity('x')\nrepr(fit.assumptions()), bh.theory.diagram().svg\n"
        "assert 'matplotlib' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_partial_plot_draws_every_row_of_small_data_on_the_callers_axes(panel):
    before, (figure, ax) = dict(matplotlib.rcParams), pyplot.subplots()
    anatomy = bh.ols("y ~ a + b | unit", panel(0)).anatomy("a")
    assert anatomy.plot(ax=ax) is figure
    assert_allclose(ax.collections[0].get_offsets().T, [anatomy.x_resid, anatomy.y_resid])
    x, y = ax.lines[-1].get_xydata().T
    assert_allclose(y, anatomy.slope * x)
    assert dict(matplotlib.rcParams) == before


def test_large_data_is_binned_over_all_its_rows():
    x, z, y, w = np.random.default_rng(0).uniform(size=(4, 140_000))
    anatomy = bh.ols("y ~ x + z", {"x": x, "z": z, "y": y + x, "w": w}, weights="w").anatomy("x")
    (ax,) = anatomy.plot().axes
    assert len(ax.collections[0].get_offsets()) == 2000
    means = next(each for each in ax.lines if each.get_marker() == "o").get_xydata()
    assert len(means) == 30
    assert_allclose(means[:, 1], anatomy.slope * means[:, 0], atol=0.02)
    (whole,) = (each for each in anatomy.plot(bins=1).axes[0].lines if each.get_marker() == "o")
    assert_allclose(whole.get_xydata(), 0, atol=1e-12)
    with pytest.raises(bh.OptionError, match="bins"):
        anatomy.plot(bins=2.5)


def test_coefficients_of_several_fits_share_their_rows(panel):
    short, long = (bh.ols(formula, panel(1)) for formula in ("y ~ a", "y ~ a + g"))
    (ax,) = short.plot.coefficients(long, labels=["_short", "long"], level=0.9).axes
    assert [tick.get_text() for tick in ax.get_yticklabels()] == ["a", "g[T.q]", "g[T.r]"]
    assert [text.get_text() for text in ax.get_legend().texts] == ["_short", "long"]
    assert_allclose(np.array(ax.collections[1].get_segments())[:, :, 0], long.confint(0.9)[1:])
    (ax,) = bh.plot_coefficients({"one": short, "two": long}, terms="g").axes
    assert len(ax.get_yticks()) == 2
    with pytest.raises(bh.FormulaError, match="no term 'b'"):
        short.plot.coefficients(long, terms=["b"])
    with pytest.raises(bh.OptionError, match="terms="):
        short.plot.coefficients(["a"])


def test_the_residual_panel_agrees_with_the_diagnostics(panel):
    fit = bh.ols("y ~ a + b | year", panel(2), weights="w")
    first, _, normal, leverage = fit.plot.residuals().axes
    scaled = fit.resid * np.sqrt(panel(2).w)
    assert_allclose(first.collections[0].get_offsets().T, [fit.fitted, scaled])
    expected = stats.norm.ppf((np.arange(120) + 0.5) / 120), np.sort(scaled) / fit.sigma
    assert_allclose(normal.collections[0].get_offsets().T, expected)
    worst = fit.diagnostics.influence()["cooks"].nlargest(3).index
    assert [text.get_text() for text in leverage.texts[:3]] == list(worst)


def test_an_outlier_among_many_rows_is_not_sampled_away():
    x, y = np.random.default_rng(1).normal(size=(2, 50_000))
    y[31_415] = 60
    fit = bh.ols("y ~ x", {"x": x, "y": y})
    drawn = fit.plot.residuals("normal").axes[0].collections[0].get_offsets()
    assert_allclose(drawn.max(axis=0), [stats.norm.isf(0.5 / 50_000), fit.resid.max() / fit.sigma])


@pytest.mark.parametrize("right", ["a", "poly(a, 3)", "bs(a, df=4) + b", "a * b + I(a * a * b)"])
def test_the_fitted_curve_and_its_bands_are_the_predictions(panel, right):
    data = panel(3)
    fit = bh.ols(f"y ~ {right}", data, vcov="HC1")
    (ax,) = fit.plot.fit("a").axes
    x, y = line(ax, "fit")
    expected = fit.predict(pd.DataFrame({"a": x, "b": data.b.mean()}), interval="prediction")
    assert_allclose([y, line(ax, "95% prediction")[1]], expected[["fit", "upper"]].T)
    at_rows = fit.predict(data.assign(b=data.b.mean()))
    assert_allclose(ax.collections[0].get_offsets().T, [data.a, at_rows + fit.resid])


def test_a_ready_made_square_follows_its_root_and_effects_centre_the_line(panel):
    data = panel(4).assign(squared=lambda d: d.a**2)
    ready, written = (bh.ols(f"y ~ d + a + {term}", data) for term in ("squared", "I(a**2)"))
    assert_allclose(*(line(fit.plot.fit().axes[0], "fit") for fit in (ready, written)))
    x, y = line(bh.ols("y ~ a + b | unit", data).plot.fit().axes[0], "fit")
    assert_allclose(np.interp(data.a.mean(), x, y), data.y.mean())


def test_an_event_study_tests_the_periods_before_the_event(panel):
    data = panel(5).assign(treated=lambda d: d.unit % 2)
    data["since"] = np.where(data.treated, data.year - 3, -1000)
    options = {"data": data, "vcov": bh.Cluster("unit")}
    relative = bh.ols("y ~ a + i(since, ref=[-1, -1000]) | unit + year", **options)
    calendar = bh.ols("y ~ a + i(year, treated, ref=2) | unit + year", **options)
    expected = calendar.test([f"`{term}` = 0" for term in calendar.coef.index[1:3]])
    for fit, shift in ((relative, 0), (calendar, 3)):
        assert_allclose(fit.pretrend_test().stat, expected.stat)
        (ax,) = fit.plot.event_study().axes
        assert_allclose(line(ax, "before"), [np.array([-3, -2]) + shift, fit.coef.iloc[1:3]])
        assert_allclose(line(ax, "reference"), [[shift - 1], [0]])
        assert f"p = {expected.pvalue:.3f}" in notes(ax)
    assert calendar.pretrend_test(start=1).df[0] == 1
    with pytest.raises(bh.OptionError, match="no i"):
        bh.ols("y ~ a", data).plot.event_study()
    with pytest.raises(bh.OptionError, match="no order in time"):
        bh.ols("y ~ i(g, ref='p')", data).plot.event_study()


def test_the_dashed_contour_is_where_the_estimate_is_zero(panel):
    found = bh.ols("y ~ a + b + c", panel(6)).sensitivity("a", "b", kd=1)
    (ax,) = found.plot().axes
    points = ax.collections[1].get_paths()[0].vertices
    assert_allclose([found.adjusted(*point)["estimate"] for point in points], 0, atol=5e-3)
    assert_allclose(ax.lines[1].get_xydata()[0], found.bounds.iloc[0, :2])


def test_names_are_not_read_as_mathematics(panel):
    fit = bh.ols("y ~ `$\\nope{ and $` + b", panel(7).rename(columns={"a": "$\\nope{ and $"}))
    term = fit.coef.index[1]
    for figure in (fit.plot.coefficients(), fit.plot.fit(), fit.anatomy(term).diagram().figure()):
        figure.draw_without_rendering()  # which raises on mathematics that it cannot read


@pytest.mark.parametrize("zone", [None, "UTC"])
@pytest.mark.parametrize("start", [2013, "2013-01-01"])
def test_the_start_of_dated_periods_may_be_a_year_or_a_date(panel, zone, start):
    data = panel(0)
    data["when"] = pd.to_datetime((2010 + data.year).astype(str)).dt.tz_localize(zone)
    fit = bh.ols("y ~ i(when)", data)
    assert fit.pretrend_test(start=start).df[0] == 2


def test_an_option_of_the_wrong_type_is_refused_in_our_own_words(panel):
    fit = bh.ols("y ~ a + b", panel(0))
    for call in (
        lambda: fit.plot.fit(["a"]),
        lambda: fit.plot.coefficients(terms=5),
        lambda: fit.interpret("a", logs=5),
        lambda: fit.anatomy("a").diagram().save(None),
        lambda: bh.theory.implied(None),
    ):
        with pytest.raises(bh.BetahatError):
            call()


def test_a_ready_made_cube_follows_its_root_unless_it_is_the_axis(panel):
    data = panel(4).eval("cube = a ** 3 / 10")
    ready, written = (bh.ols(f"y ~ a + {term}", data) for term in ("cube", "I(a**3)"))
    assert_allclose(*(line(fit.plot.fit().axes[0], "fit") for fit in (ready, written)))
    x, y = line(ready.plot.fit("cube").axes[0], "fit")
    assert_allclose(np.diff(y) / np.diff(x), ready.coef["cube"])


@pytest.mark.filterwarnings("ignore::betahat.CollinearityWarning")
@pytest.mark.parametrize(
    "right",
    ["age + I(age**2) | unit + year", "I(age**2) | g[age]", "unit + year + age + I(age**2)"],
)
def test_a_curve_whose_line_was_lost_is_not_drawn(panel, right):
    fit = bh.ols(f"y ~ {right}", panel(4).eval("age = unit + year"))
    with pytest.raises(bh.IdentificationError, match="curve along 'age'"):
        fit.plot.fit("age")
    x, y = line(fit.plot.fit("I(age ** 2)").axes[0], "fit")
    assert_allclose(np.diff(y) / np.diff(x), fit.coef["I(age ** 2)"])
    assert fit.plot.fit().axes[0].get_xlabel() != "age"


def test_a_notebook_shows_each_result_once():
    nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")
    pytest.importorskip("ipykernel")
    setup = (
        "import betahat as bh, matplotlib.pyplot as plt\n"
        "fit = bh.ols('y ~ x', {'y': [1, 3, 2, 6, 4, 9], 'x': range(6)})"
    )
    shown = {
        "fit": "text/html",
        "bh.table(fit)": "text/html",
        "fit.anatomy('x').diagram()": "image/svg+xml",
        "fit.plot.coefficients()": "image/png",
        "fit.plot.coefficients();": "image/png",
        "fit.plot.coefficients(ax=plt.subplots()[1])": "image/png",
    }
    cells = [nbformat.v4.new_code_cell(code) for code in (setup, *shown)]
    book = nbformat.v4.new_notebook(cells=cells)
    nbclient.NotebookClient(book, timeout=300).execute(env={**os.environ, "MPLBACKEND": INLINE})
    for cell, kind in zip(book.cells[1:], shown.values()):
        assert [kind in output.data for output in cell.outputs if "data" in output] == [True]
