"""The same covariances and the wild bootstrap for IV, against refits of both stages."""

import numpy as np
import pytest
from variance.brute import WEIGHTS, Dense, close, panel, wishart_dof
from variance.test_bootstrap import resampled
from variance.test_corrected import jackknife
from variance.test_wild import SIGNS, check

import betahat as bh

DESIGNS = [("", {}), ("", WEIGHTS[3]), ("g", {}), ("unit + year", WEIGHTS[1]), ("mover", {})]
INSTRUMENTS = ("x", "z1", "z2", "z")


def formula(effects, endogenous="d"):
    return f"y ~ x | {effects + ' | ' if effects else ''}{endogenous} ~ z1 + z2 + z"


@pytest.mark.parametrize(("effects", "weights"), DESIGNS, ids=str)
def test_cr2_uses_the_projected_regressors(effects, weights):
    data = panel(0)
    fit = bh.iv(formula(effects), data, vcov=bh.Cluster("g", kind="CR2"), **weights)
    matrix, p = Dense.of(data, effects, **weights, instruments=INSTRUMENTS).cr2("g")
    close(fit.vcov, matrix)
    assert fit.dof["d"] == pytest.approx(wishart_dof(p, np.eye(len(matrix))[-1:]))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("method", ["2sls", "liml"])
@pytest.mark.parametrize(("effects", "weights"), DESIGNS, ids=str)
def test_the_jackknife_and_the_bootstrap_redo_both_stages(effects, weights, method):
    data, model = (
        panel(1, n=200, clusters=5).assign(x=lambda d: d.x + 50),
        formula(effects, "d + d2"),
    )
    fit = bh.iv(model, data, method=method, vcov=bh.Cluster("g", kind="CR3"), **weights)

    def estimate(rows, **more):
        return bh.iv(model, rows, method=method, **(weights | more)).coef.to_numpy()

    close(fit.vcov, jackknife(data, estimate))
    for vcov in (bh.Bootstrap(4, seed=0), bh.Bootstrap(4, "g", seed=0)):
        drawn = fit.with_vcov(vcov)
        coefs = [
            estimate(rows, freq="f") for rows in resampled(drawn, vcov, data, "freq" in weights)
        ]
        close(drawn.vcov, np.cov(coefs, rowvar=False))


@pytest.mark.parametrize(("effects", "weights"), DESIGNS, ids=str)
def test_wild_restricted_efficient_bootstrap(effects, weights):
    data = panel(2, n=100, clusters=6)
    fit = bh.iv(formula(effects), data, **weights)
    check(fit, Dense.of(data, effects, **weights, instruments=INSTRUMENTS))


def test_wild_with_two_endogenous_terms_and_on_the_intercept():
    data = panel(3, n=100, clusters=6).assign(x=lambda d: d.x + 2, d=lambda d: d.d + 1)
    fit = bh.iv(formula("", "d + d2"), data)
    dense = Dense.of(data, "", terms=("x", "d", "d2"), instruments=INSTRUMENTS)
    for row, term in zip(np.eye(4), fit.coef.index):
        assert fit.wild_bootstrap(f"{term} = 0.1", "g").pvalue == dense.wild(
            "g", row[None], 0.1, SIGNS
        )


def test_an_irrelevant_instrument_gives_an_unbounded_interval():
    fit = bh.iv("y ~ x | d ~ w", panel(4, clusters=15), vcov=bh.Cluster("g"))
    assert fit.wild_bootstrap("d", reps=999, seed=0).confint() == (-np.inf, np.inf)


@pytest.mark.parametrize(
    ("method", "vcov"),
    [
        ("liml", bh.Cluster("g", kind="CR2")),
        ("gmm", bh.Cluster("g", kind="CR3")),
        ("gmm", bh.Bootstrap(9)),
    ],
)
def test_what_is_not_defined_is_refused_by_name(method, vcov):
    with pytest.raises(bh.OptionError, match=f"(?i){method}"):
        bh.iv(formula(""), panel(5), method=method, vcov=vcov)
    with pytest.raises(bh.OptionError, match=f"(?i){method}"):
        bh.iv(formula(""), panel(5), method=method).wild_bootstrap("d", "g")
