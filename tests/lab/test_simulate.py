import pickle

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot

import betahat as bh


def world(rng, n):
    x = rng.normal(size=n)
    return {"x": x, "y": 1 + 2 * x + rng.normal(size=n)}


def test_table_matches_a_direct_computation_on_the_same_samples():
    samples = []

    def recording(rng, n):
        samples.append(world(rng, n))
        return samples[-1]

    study = bh.lab.simulate(recording, "y ~ x", n=12, reps=60, truth={"x": 2}, level=0.8)
    slopes = np.array([np.polyfit(s["x"], s["y"], 1)[0] for s in samples])
    fits = [bh.ols("y ~ x", s) for s in samples]
    limits = np.array([fit.confint(0.8).loc["x"] for fit in fits])
    expected = {
        "truth": 2,
        "mean": slopes.mean(),
        "bias": slopes.mean() - 2,
        "mc_se": slopes.std(ddof=1) / np.sqrt(60),
        "median": np.median(slopes),
        "sd": slopes.std(ddof=1),
        "rmse": np.sqrt(np.mean((slopes - 2) ** 2)),
        "mean_se": np.mean([fit.se["x"] for fit in fits]),
        "coverage": np.mean((limits[:, 0] <= 2) & (limits[:, 1] >= 2)),
        "reps": 60,
    }
    assert study.table.loc["x"].to_dict() == pytest.approx(expected)
    assert study.estimates("x").to_numpy() == pytest.approx(slopes)
    assert study.table.loc["Intercept", ["truth", "bias", "coverage"]].isna().all()


def test_the_seed_fixes_the_samples_and_more_reps_keep_the_earlier_ones():
    few, more, other = (
        bh.lab.simulate(world, "y ~ x", reps=reps, seed=seed).estimates("x")
        for reps, seed in ((4, 3), (8, 3), (4, 4))
    )
    assert few.equals(more[:4])
    assert not set(few) & set(other)


def test_a_seed_picked_at_random_is_reported_and_repeats_the_run():
    first = bh.lab.simulate(world, "y ~ x", reps=3, seed=None)
    assert bh.lab.simulate(world, "y ~ x", reps=3, seed=first.seed).draws.equals(first.draws)


def test_several_estimators_see_the_same_samples():
    estimators = {"iid": "y ~ x", "robust": lambda data: bh.ols("y ~ x", data, vcov="HC3")}
    study = bh.lab.simulate(world, estimators, reps=5, truth=2)
    assert study.estimates("x", "iid").equals(study.estimates("x", "robust"))
    assert study.table.loc[("iid", "x"), "mean_se"] != study.table.loc[("robust", "x"), "mean_se"]
    assert study.table.loc[("robust", "x"), "truth"] == 2
    with pytest.raises(bh.OptionError, match="Say which estimator"):
        study.estimates("x")


@pytest.mark.parametrize(
    ("answer", "means"),
    [
        (3, {"value": 3}),
        (np.True_, {"value": 1}),
        ({"a": 1.5, "b": False}, {"a": 1.5, "b": 0}),
        (pd.Series({"a": 2.0}), {"a": 2}),
    ],
)
def test_an_estimator_may_return_plain_numbers(answer, means):
    table = bh.lab.simulate(world, lambda data: answer, reps=3).table
    assert table["mean"].to_dict() == means
    assert not {"truth", "bias", "mean_se", "coverage"} & set(table)


def test_a_sample_may_be_a_frame():
    frames = bh.lab.simulate(lambda rng, n: pd.DataFrame(world(rng, n)), "y ~ x", reps=3)
    assert frames.draws.equals(bh.lab.simulate(world, "y ~ x", reps=3).draws)


def test_failed_samples_are_counted_and_announced():
    def fussy(data):
        if data["x"][0] > 0:
            raise bh.IdentificationError("unlucky")
        return data["x"][0]

    with pytest.warns(bh.BetahatWarning, match=r"'fussy' failed on \d+ of 40 .* unlucky") as caught:
        study = bh.lab.simulate(world, {"fussy": fussy, "all": lambda d: d["x"][0]}, reps=40)
    everyone = study.estimates(estimator="all")
    assert len(caught) == 1
    assert study.failures == {"fussy": (everyone > 0).sum(), "all": 0}
    assert study.estimates(estimator="fussy").equals(everyone[everyone <= 0])


def test_a_dropped_term_gives_one_warning_and_fewer_reps():
    def rare(rng, n):
        return {"y": rng.normal(size=n), "d": 1.0 * (rng.random(n) < 0.1)}

    with pytest.warns(bh.BetahatWarning, match=r"met a warning on \d+ of 30") as caught:
        table = bh.lab.simulate(rare, "y ~ d", n=6, reps=30).table
    assert len(caught) == 1
    assert 0 < table.loc["d", "reps"] < table.loc["Intercept", "reps"] == 30


@pytest.mark.parametrize("reps", [5, 10_000_000])
def test_an_estimator_that_never_works_raises_its_own_error(reps):
    with pytest.raises(bh.DataError, match="'y'"):
        bh.lab.simulate(lambda rng, n: {"y": np.full(n, np.inf)}, "y ~ 1", reps=reps)


def test_a_wrong_formula_is_raised_at_once():
    calls = []
    with pytest.raises(bh.FormulaError, match="nothing"):
        bh.lab.simulate(lambda rng, n: calls.append(n) or world(rng, n), "y ~ nothing")
    assert len(calls) == 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"generate": {"x": [1]}}, "function of"),
        ({"generate": lambda n: None}, r"generate\(rng, n\)"),
        ({"generate": lambda rng, n: None}, "returned None"),
        ({"estimator": 3}, "is a formula"),
        ({"estimator": {}}, "is a formula"),
        ({"estimator": lambda data: "text"}, "must return a fit"),
        ({"estimator": lambda data: data["x"]}, "must return a fit"),
        ({"n": 0}, "n=0 must be a whole number from 1"),
        ({"reps": 2.5}, "whole number"),
        ({"reps": 10**12}, "must be a whole number from 2 to 10,000,000"),
        ({"seed": -1}, "seed=-1 must"),
        ({"level": 95}, "between 0 and 1"),
        ({"truth": {"X": 2}}, "Did you mean 'x'"),
        ({"truth": {"x": "two"}}, "finite number"),
        ({"truth": 2, "estimator": "y ~ x + I(x**2)"}, "dict by term"),
    ],
)
def test_bad_requests_are_explained(change, message):
    request = {"generate": world, "estimator": "y ~ x", "reps": 2} | change
    with pytest.raises(bh.OptionError, match=message):
        bh.lab.simulate(**request)


def test_labels_stay_text_in_html_and_in_the_picture():
    labels = ["<script>$\\bad$", "_hidden"]
    study = bh.lab.simulate(world, dict.fromkeys(labels, "y ~ x"), reps=5)
    assert "<script>" not in study._repr_html_()
    figure = study.plot()
    figure.canvas.draw()
    assert len(figure.axes[0].get_yticklabels()) == 2
    pyplot.close(figure)


@pytest.mark.parametrize("value", [0.0, 1e12, np.nan])
def test_estimates_that_never_vary_can_be_plotted(value):
    figure = bh.lab.simulate(world, lambda data: value, reps=3).plot()
    figure.canvas.draw()
    assert len(figure.axes) == 1
    pyplot.close(figure)


def test_a_wild_draw_does_not_squash_the_histogram():
    study = bh.lab.simulate(lambda rng, n: rng.standard_cauchy(), float, reps=1000, truth=0)
    figure = study.plot()
    assert np.ptp(figure.axes[0].get_xlim()) < 20 < np.ptp(study.estimates()) / 10
    pyplot.close(figure)


def test_a_simulation_pickles_and_prints():
    study = bh.lab.simulate(lambda rng, n: world(rng, n), "y ~ x", n=20, reps=3, seed=5)
    text = repr(pickle.loads(pickle.dumps(study)))
    assert text == repr(study)
    assert text.startswith("3 samples of n = 20, seed 5")
