"""The map of assumptions, and the evidence from data that is made to break each one."""

import itertools
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import lfilter

import betahat as bh
from betahat import theory

UNBIASED = {"linear", "rank", "strict_exogeneity"}
IDENTIFIED = {"linear", "population_rank", "orthogonality"}
NORMAL = IDENTIFIED | {"random_sample", "fourth_moments"}
IV = {"linear", "random_sample", "relevance", "valid_instruments"}
TABLE = {
    "least_squares": {"rank"},
    "identified": IDENTIFIED,
    "unbiased": UNBIASED,
    **dict.fromkeys(
        ["classical_variance", "sigma_unbiased", "gauss_markov"], UNBIASED | {"spherical"}
    ),
    "exact_inference": UNBIASED | {"spherical", "normal"},
    "consistent": IDENTIFIED | {"random_sample"},
    "asymptotically_normal": NORMAL,
    "classical_se_asymptotic": NORMAL | {"mean_independence", "spherical"},
    "iv_consistent": IV,
    "iv_asymptotically_normal": IV | {"fourth_moments"},
    "iv_classical_se": IV | {"fourth_moments", "iv_homoskedastic"},
}


def test_each_result_has_its_textbook_premises():
    assert {name: theory.requires(name) for name in TABLE} == TABLE


def test_exogeneity_weakens_one_way_and_strengthens_only_with_a_random_sample():
    assert "identified" in theory.implied(["linear", "population_rank", "strict_exogeneity"])
    assert theory.implied(["linear", "rank", "mean_independence"]) == {"least_squares"}
    assert "unbiased" in theory.implied(["MLR1", "MLR2", "MLR3", "MLR4'"])
    assert "unbiased" not in theory.implied(["MLR1", "MLR2", "MLR3", "orthogonality"])


@given(*[st.sets(st.sampled_from(sorted(theory.ASSUMPTIONS)))] * 2)
def test_more_assumptions_never_lose_a_result(some, more):
    assert theory.implied(some) <= theory.implied(some | more)


def test_unknown_names_are_refused():
    with pytest.raises(bh.OptionError, match="Did you mean 'spherical'"):
        theory.implied(["sperical"])
    with pytest.raises(bh.OptionError, match="Did you mean 'unbiased'"):
        theory.requires("unbiassed")
    with pytest.raises(bh.OptionError, match="'2sls'"):
        theory.diagram("probit")


@pytest.mark.parametrize("estimator", ["ols", "iv", "2sls", "quantile"])
def test_no_box_of_a_diagram_overlaps_another_or_is_cut(estimator):
    diagram = theory.diagram(estimator, given=["linear"])
    assert "…" not in "".join(ElementTree.fromstring(diagram.svg).itertext())
    for part in itertools.chain(*diagram.rows):
        for a, b in itertools.combinations(part.boxes, 2):
            assert abs(a.x - b.x) >= a.width or a.bottom[1] <= b.y or b.bottom[1] <= a.y


def test_a_diagram_saves_in_the_format_of_its_name(tmp_path):
    for name, start in (("a.svg", b"<svg"), ("a.png", b"\x89PNG"), ("a.pdf", b"%PDF")):
        theory.diagram("quantile").save(tmp_path / name)
        assert (tmp_path / name).read_bytes().startswith(start)
    with pytest.raises(bh.OptionError, match=r"\.svg"):
        theory.diagram().save(tmp_path / "a.doc")


def world(seed=0, rows=1200, bend=0.0, fan=0.0, memory=0.0, skew=False):
    rng = np.random.default_rng(seed)
    z, v, other, u = lfilter([1], [1, -memory], rng.normal(size=(4, rows)))
    x, u = z + v, rng.exponential(size=rows) if skew else u
    y = 1 + x + bend * x**2 + u * np.exp(fan * x)
    time = np.arange(rows)
    return pd.DataFrame(
        {"y": y, "x": x, "z": z, "v": v, "other": other, "t": time, "unit": time // 20}
    )


def rejected(review):
    return set(review.status.index[review.status == "rejected"])


@pytest.mark.parametrize(
    ("fault", "expected", "advice"),
    [
        ({}, set(), "Nothing here speaks against"),
        ({"fan": 0.1}, {"spherical"}, 'vcov="HC1"'),
        ({"fan": 0.3, "rows": 100}, {"spherical"}, 'vcov="HC3"'),
        ({"bend": 0.08}, {"linear"}, "functional form"),
        ({"skew": True}, {"normal"}, "Nothing here speaks against"),
        ({"memory": 0.5}, {"spherical", "random_sample"}, "NeweyWest"),
    ],
)
def test_each_fault_is_found_and_what_follows_is_what_the_theory_says(fault, expected, advice):
    review = bh.ols("y ~ x", world(**fault)).assumptions(alpha=0.01)
    assert rejected(review) == expected
    assert advice in " ".join(review.advice)
    unrefuted = set(review.status.index) - expected
    assert review.standing == theory.implied(unrefuted)
    exogeneity = ["strict_exogeneity", "mean_independence", "orthogonality"]
    assert set(review.status[exogeneity]) == {"untestable"}
    assert list(review.results.index[review.results.status == "holds"]) == ["least_squares"]


def test_a_curve_leaves_the_best_linear_approximation():
    results = bh.ols("y ~ x", world(bend=0.08)).assumptions().results.status
    assert (results["consistent"], results["unbiased"]) == ("approximate", "not guaranteed")


def test_the_test_of_linearity_keeps_its_size_where_the_classical_one_does_not():
    fits = [bh.ols("y ~ x", world(seed, 300, fan=0.5)) for seed in range(60)]
    assert sum(fit.diagnostics.reset().pvalue < 0.05 for fit in fits) > 25
    assert sum("linear" in rejected(fit.assumptions()) for fit in fits) < 8


def test_absorbed_effects_give_the_test_of_linearity_that_dummies_give():
    data = world(bend=0.05, rows=200).assign(w=lambda d: np.exp(d.other / 3))
    fit = bh.ols("y ~ x + z | unit", data, weights="w")
    data["index"] = data[["x", "z"]] @ fit.coef
    centred = data.assign(index=data["index"] - data["index"].mean())
    (test,) = fit.assumptions()["linear"].tests
    scores = np.column_stack([
        bh.ols(f"I(index**{p}) ~ x + z + C(unit)", centred, weights="w").resid * fit.resid * data.w
        for p in (2, 3)
    ])  # fmt: skip
    meat = scores.T @ scores * fit.nobs / fit.df_resid
    assert test.stat == pytest.approx(scores.sum(0) @ np.linalg.solve(meat, scores.sum(0)) / 2)


def test_correlation_within_units_calls_for_clusters_and_clusters_answer_it():
    fit = bh.ols("y ~ x | unit", world(memory=0.8))
    review = fit.assumptions()
    assert {"random_sample", "spherical"} <= rejected(review)
    assert review.advice[0].startswith("Use vcov=bh.Cluster('unit')")
    review = fit.with_vcov(bh.Cluster("unit")).assumptions()
    assert rejected(review) & {"random_sample", "spherical"} == {"spherical"}
    assert "asymptotically_normal" in review.standing


def test_rows_sorted_by_the_outcome_are_not_taken_for_a_time_series():
    assert not rejected(bh.ols("y ~ x", world().sort_values("y")).assumptions(alpha=0.01))


def test_a_lagged_outcome_is_not_strictly_exogenous():
    review = bh.ols("y ~ x + lag(y, 1, time=t, by=unit) | unit", world()).assumptions()
    assert review["strict_exogeneity"].status == "rejected"
    assert "Nickell" in repr(review)
    assert not {"consistent", "asymptotically_normal"} & review.standing


@pytest.mark.parametrize(
    ("formula", "status"),
    [
        ("I(y - v) ~ x + lag(v, 1, time=t)", "untestable"),
        ("I(y - v) ~ x + lag(y - v, 1, time=t)", "rejected"),
        ("diff(y, 1, time=t) ~ lag(y, 1, time=t)", "rejected"),
    ],
)
def test_a_lag_of_part_of_the_outcome_is_not_a_lagged_outcome(formula, status):
    assert bh.ols(formula, world(rows=100)).assumptions()["strict_exogeneity"].status == status


def test_a_lagged_outcome_with_correlated_errors_is_more_than_a_matter_of_vcov():
    fit = bh.ols("y ~ x + lag(y, 1, time=t)", world(memory=0.8))
    assert "no vcov mends it" in " ".join(fit.assumptions().advice)


def test_spatial_errors_allow_for_dependence_within_a_unit_that_stays_in_place():
    data = world(memory=0.8).assign(lat=lambda d: d.unit * 1.0, lon=0.0)
    vcov = bh.Conley(lat="lat", lon="lon", cutoff_km=50)
    assert "random_sample" not in rejected(bh.ols("y ~ x | unit", data, vcov=vcov).assumptions())
    roaming = data.assign(lon=data.t % 20 * 5.0)
    assert "random_sample" in rejected(bh.ols("y ~ x | unit", roaming, vcov=vcov).assumptions())


def test_gmm_is_not_advised_errors_that_it_refuses():
    fit = bh.iv("y ~ 1 | x ~ z + v", world(rows=200, fan=0.4), method="gmm", vcov="iid")
    assert fit.assumptions().advice[0].startswith('Use vcov="HC1"')


def test_an_estimated_transformation_forfeits_the_exact_results():
    data = world(memory=0.5)
    assert "unbiased" not in bh.gls("y ~ x", data, errors=bh.AR1(time="t")).assumptions().standing
    known = bh.gls("y ~ x", data, errors=bh.AR1(time="t", rho=0.5)).assumptions(alpha=0.01)
    assert "gauss_markov" in known.standing


def test_instruments_are_judged_on_strength_and_agreement():
    data = world()
    review = bh.iv("y ~ 1 | x ~ z", data).assumptions(alpha=0.01)
    assert (rejected(review), review["valid_instruments"].status) == (set(), "untestable")
    weak = bh.iv("y ~ 1 | x ~ other", data).assumptions()
    assert "relevance" in rejected(weak)
    assert "Anderson-Rubin" in weak.advice[0]
    assert not weak.standing
    invalid = bh.iv("I(y + v) ~ 1 | x ~ z + v", data).assumptions()
    assert "valid_instruments" in rejected(invalid)


def test_a_quantile_fit_is_judged_on_its_own_assumptions():
    def found(data, **options):
        return bh.quantile("y ~ x", data, **options).assumptions(alpha=0.01)

    assert not rejected(found(world()))
    assert "linear_quantile" in rejected(found(world(bend=0.2)))
    fanned = found(world(fan=0.4), vcov="iid")
    assert rejected(fanned) == {"constant_density"}
    assert '"nid"' in fanned.advice[0]
    assert "positive_density" in rejected(found(world().round(), vcov="ker"))
