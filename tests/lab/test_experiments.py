"""Each experiment must show what its lesson says. Bounds allow about four simulation errors."""

import functools
import pickle
import re
from pathlib import Path

import numpy as np
import pytest
from matplotlib import pyplot

import betahat as bh
from betahat.lab.catalogue import CATALOGUE

REPS = {
    "least_squares": 10,
    "identified": 10,
    "unbiased": 150,
    "parabola": 100,
    "confounder": 30,
    "reverse_causation": 30,
    "classical_variance": 250,
    "sigma_unbiased": 300,
    "gauss_markov": 200,
    "exact_inference": 400,
    "consistent": 40,
    "asymptotically_normal": 150,
    "classical_se_asymptotic": 60,
    "iv_consistent": 10,
    "weak_instruments": 80,
    "iv_asymptotically_normal": 100,
    "iv_classical_se": 50,
    "mean_vs_median": 80,
    "quantile_slopes": 20,
}


@functools.cache
def run(name):
    return bh.lab.run(name, reps=REPS[name])


def table(name):
    return run(name).table.sort_index()


def test_every_result_of_ols_and_iv_holds_in_one_case_and_loses_a_premise_in_another():
    for result in (name for name in bh.theory.RESULTS if not name.startswith("quantile")):
        experiment = CATALOGUE[result]
        broken = {case.lacks for case in experiment.cases}
        assert experiment.shows == result
        assert None in broken and len(broken) > 1
    for experiment in (e for e in CATALOGUE.values() if e.shows):
        premises = bh.theory.closure(bh.theory.requires(experiment.shows))
        assert {case.lacks for case in experiment.cases} - {None} <= premises


def test_the_manual_lists_every_experiment():
    manual = (Path(__file__).parents[2] / "docs" / "lab.md").read_text("utf-8")
    listed = re.findall(r"^\| `(\w+)` \|.*\|.*\|$", manual, re.MULTILINE)
    assert listed == list(bh.lab.experiments().index)


@pytest.mark.parametrize("name", CATALOGUE)
def test_each_has_a_table_and_a_picture_with_every_case(name):
    result = pickle.loads(pickle.dumps(run(name)))
    labels = [case.label for case in CATALOGUE[name].cases]
    figure = result.plot()
    assert [ax.get_title(loc="left") for ax in figure.axes] == labels
    assert all(ax.has_data() for ax in figure.axes)
    pyplot.close(figure)
    assert list(result.table.index.unique("case")) == labels
    assert result.title in repr(result)
    assert "<table" in result._repr_html_()


def test_least_squares():
    full, collinear = (table("least_squares").loc[case] for case in ("Full rank", "Collinear"))
    assert (full["rank"], collinear["rank"]) == (3, 2)
    assert full["least_rise"] > 1 and abs(collinear["least_rise"]) < 1e-9
    assert full["orthogonality"] < 1e-9 and full["anatomy_gap"] < 1e-9


def test_identified():
    found = table("identified")
    assert set(found["truth"]) == {0, 0.25, 1}
    assert np.allclose(found[["slope", "var_x", "var_y", "cov_xy"]], [1, 1, 2, 1], rtol=0.1)


@pytest.mark.parametrize(
    ("name", "biased"),
    [
        ("unbiased", {"Lagged outcome": -1}),
        ("confounder", {("Confounded", "Ability omitted"): 1}),
        ("classical_variance", {}),
        ("gauss_markov", {}),
    ],
)
def test_only_the_expected_rows_are_biased(name, biased):
    errors = table(name)["bias"] / table(name)["mc_se"]
    assert np.sign(errors[errors.abs() > 4]).to_dict() == biased


def test_parabola():
    small = table("parabola").xs(10, level="n")
    assert list(small.index[small["bias"].abs() > 4 * small["mc_se"]]) == ["Skewed x"]
    assert abs(table("parabola").loc[("Skewed x", 200), "bias"]) < 0.4


def test_reverse_causation():
    found = table("reverse_causation")
    by_iv, by_ols = (found.xs(name, level="estimator") for name in ("IV", "OLS"))
    assert np.allclose(by_iv["median"], by_iv["truth"], atol=0.08)
    assert np.allclose(by_ols["median"][["x causes y", "y causes x"]], 0.5, atol=0.08)


def test_classical_variance():
    ratio = table("classical_variance").eval("sd / formula_sd")
    assert ratio["Spherical"] == pytest.approx(1, abs=0.18)
    assert ratio.drop("Spherical").min() > 1.2


def test_sigma_unbiased():
    means = table("sigma_unbiased")["mean"]
    margin = 4 * table("sigma_unbiased")["mc_se"].max()
    assert means["Spherical", "Divide by n − k"] == pytest.approx(1, abs=margin)
    assert means["Spherical", "Divide by n"] / means[
        "Spherical", "Divide by n − k"
    ] == pytest.approx(0.8)
    assert means["Autocorrelated"].max() < 0.5


def test_gauss_markov():
    sd = table("gauss_markov")["sd"]
    assert (sd["Spherical"].idxmin(), sd["Heteroskedastic"].idxmin()) == ("OLS", "Weighted")


def test_exact_inference():
    rates = table("exact_inference")["rejects_at_1%"]
    assert rates["Normal errors"].max() < 0.03 < rates["Skewed errors"].min()


def test_consistent():
    last = table("consistent").xs(3200, level="n")
    assert last.loc["Orthogonal only", "near"] > 0.6 > last.loc["Common shock", "near"]
    assert last.loc["Correlated error", "median"] == pytest.approx(1.5, abs=0.03)


@pytest.mark.parametrize("name", ["asymptotically_normal", "iv_asymptotically_normal"])
def test_normal_limits(name):
    first, last = (table(name).xs(n, level="n") for n in (25, 1600))
    growth = last["scaled_iqr"] / first["scaled_iqr"]
    assert growth["Finite moments"] < 1.7 < growth["No variance"]
    assert last.loc["Finite moments", "tail_ratio"] < 1.4 < last.loc["No variance", "tail_ratio"]


@pytest.mark.parametrize("name", ["classical_se_asymptotic", "iv_classical_se"])
def test_classical_errors_match_robust_ones_only_under_homoskedasticity(name):
    last = table(name).xs(16 * run(name).n, level="n").unstack()
    ratio = last["mean_se", "Classical"] / last["mean_se", "Robust (HC1)"]
    assert ratio["Homoskedastic"] == pytest.approx(1, abs=0.05)
    assert ratio.drop("Homoskedastic").max() < 0.7
    assert last["coverage", "Robust (HC1)"].min() > 0.83


def test_iv_consistent():
    near = table("iv_consistent").xs(3200, level="n")["near"]
    assert near[near > 0].to_dict() == {("Valid instrument", "IV"): 1}


def test_weak_instruments():
    found = table("weak_instruments")
    assert found.loc["Strong", "median"] == pytest.approx(1, abs=0.06)
    assert found.loc["Irrelevant", "median"] == pytest.approx(1.8, abs=0.2)
    assert found.loc["Strong", "coverage"] > 0.85 > found.loc["Weak", "coverage"]
    assert found["ar_coverage"].min() > 0.85


@pytest.mark.parametrize("name", ["mean_vs_median", "quantile_slopes"])
def test_each_estimator_finds_its_own_target(name):
    found = table(name)
    assert ((found["mean"] - found["truth"]).abs() < 4 * found["mc_se"]).all()
    assert found.loc["Skewed fan", "truth"].is_unique


def test_the_tails_decide_between_mean_and_median():
    sd = table("mean_vs_median")["sd"]
    assert (sd["Normal"].idxmin(), sd["Heavy tails"].idxmin()) == ("OLS", "LAD")


def test_settings_reach_the_experiment():
    first, again, other = (bh.lab.run("unbiased", reps=3, n=11, seed=seed) for seed in (1, 1, 2))
    assert first.table.equals(again.table) and not first.table.equals(other.table)
    assert set(first.draws["n"]) == {11} and len(first.draws) == 6


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("gaus_markov", {}, "Did you mean 'gauss_markov'"),
        ("parabola", {"n": 3}, "n=3 must be a whole number from 10"),
        ("parabola", {"reps": 1}, "reps=1 must be a whole number from 2"),
        ("parabola", {"seed": "one"}, "seed=.* must be a whole"),
    ],
)
def test_bad_requests_are_explained(name, options, message):
    with pytest.raises(bh.OptionError, match=message):
        bh.lab.run(name, **options)
