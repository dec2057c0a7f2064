"""Across all estimators: what should not change an answer does not."""

import numpy as np
import pandas as pd
import pytest

import betahat as bh

CLUSTER = bh.Cluster("c")
FITS = {
    "ols": lambda d, **o: bh.ols("y ~ x + v + g", d, "HC3", weights="w", **o),
    "effects": lambda d, **o: bh.ols("y ~ x + v | g + c", d, CLUSTER, **o),
    "slopes": lambda d, **o: bh.ols("y ~ x | g[v] + c", d, "HC2", **o),
    "two-way": lambda d, **o: bh.ols("y ~ x + v", d, bh.Cluster("c", "g"), **o),
    "cr2": lambda d, **o: bh.ols("y ~ x + v | g", d, bh.Cluster("c", kind="CR2"), **o),
    "cr3": lambda d, **o: bh.ols("y ~ x + v + g", d, bh.Cluster("c", kind="CR3"), **o),
    "driscoll-kraay": lambda d, **o: bh.ols("y ~ x + v", d, bh.DriscollKraay("t", lag=2), **o),
    "2sls": lambda d, **o: bh.iv("y ~ v | g | x ~ z1 + z2", d, CLUSTER, **o),
    "liml": lambda d, **o: bh.iv("y ~ v + g | x ~ z1 + z2", d, method="liml", **o),
    "gmm": lambda d, **o: bh.iv("y ~ v + g | x ~ z1 + z2", d, method="gmm", **o),
    "variance": lambda d, **o: bh.gls("y ~ x + v + g", d, errors=bh.Variance("v"), **o),
    "ar1": lambda d, **o: bh.gls("y ~ x + v", d, errors=bh.AR1(time="t", panel="c"), **o),
    "quantile": lambda d, **o: bh.quantile("y ~ x + v + g", d, tau=0.37, vcov="ker", **o),
    "quantile-nid": lambda d, **o: bh.quantile("y ~ x + v", d, tau=0.61, **o),
    "many": lambda d, **o: bh.fit_many(["y ~ v", "y ~ x + v"], d, vcov=CLUSTER, **o)[1],
}
pytestmark = [
    pytest.mark.parametrize("name", FITS),
    pytest.mark.parametrize("seed", range(3)),
    pytest.mark.filterwarnings("ignore::betahat.BetahatWarning"),
]


def make(seed, n=240):
    random = np.random.default_rng(seed)
    z1, z2, v, u, e = random.normal(size=(5, n))
    x = z1 + z2 + u + e
    return pd.DataFrame(
        {
            **{"y": x + v + u * (1 + abs(v)), "x": x, "v": v, "z1": z1, "z2": z2},
            **{
                "g": random.choice(list("abcde"), n),
                "c": np.arange(n) // 20,
                "t": np.arange(n) % 20,
            },
            **{"w": random.uniform(0.5, 2, n), "f": random.integers(1, 4, n)},
        }
    )


def of_x(fit, unit=1.0):
    return pytest.approx([fit.coef["x"] * unit, fit.se["x"] * unit, fit.dof["x"]], rel=1e-6, abs=0)


def numbers(fit):
    return [fit.coef["x"], fit.se["x"], fit.dof["x"]]


def test_units(name, seed):
    data = make(seed)
    a, b, c = 10.0 ** np.random.default_rng(seed).integers(-12, 12, 3)
    scaled = data.assign(y=data.y * a, x=data.x * b, v=data.v * c, z1=data.z1 / b, w=data.w * c)
    assert numbers(FITS[name](scaled)) == of_x(FITS[name](data), a / b)


def test_shifts(name, seed):
    data = make(seed)
    shifted = data.assign(
        y=data.y + 1e6, x=data.x - 3e5, v=data.v + 1e6, z1=data.z1 + 2e5, t=data.t + 1990
    )
    assert numbers(FITS[name](shifted)) == of_x(FITS[name](data))


def test_row_order(name, seed):
    data = make(seed)
    fit, shuffled = FITS[name](data), FITS[name](data.sample(frac=1, random_state=seed))
    assert numbers(shuffled) == of_x(fit)
    pd.testing.assert_series_equal(
        shuffled.resid.sort_index(), fit.resid, atol=1e-7, check_index_type=False
    )


def test_level_names(name, seed):
    data = make(seed)
    names = dict(zip("abcde", ["z z", "1", "<é>", "", "a:b"]))
    renamed = data.assign(g=data.g.map(names), c=(2**62 - 977 * data.c).astype(str))
    assert numbers(FITS[name](renamed)) == of_x(FITS[name](data))


def test_frequency_weights_are_repeated_rows(name, seed):
    data = make(seed)
    if name == "ar1":  # a period cannot occur twice
        with pytest.raises(bh.OptionError, match="freq"):
            FITS[name](data, freq="f")
        return
    fit, repeated = FITS[name](data, freq="f"), FITS[name](data.loc[data.index.repeat(data.f)])
    assert numbers(fit) == of_x(repeated)
    assert fit.nobs == repeated.nobs
