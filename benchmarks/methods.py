"""The methods that are called after a fit, beside a peer's on a fit that it has made already.

Each family of methods is a function of one size. It is raced at a small and a middling size, and
betahat is timed again at ten times the second.
"""

from __future__ import annotations

import copy
import pickle
import tempfile
import warnings
from dataclasses import replace
from functools import cache
from pathlib import Path

import harness
import numpy as np
import pandas as pd
from harness import race, wanted

import betahat as bh

AREA = "methods"
SHORT_BUDGET = 0.1  # seconds of repeats: there are hundreds of contenders


def make(rows, columns=10, firms=None):
    """A panel with an endogenous `d`, its instruments, an event time, and unequal variances."""
    random = np.random.default_rng(rows + columns)
    firms = firms or max(rows // 50, 20)
    firm, year = random.integers(0, firms, rows), random.integers(0, 20, rows)
    common, shock, z0, z1 = random.normal(size=(4, rows))
    xs = {f"x{j}": common / 2 + random.normal(size=rows) for j in range(columns)}
    d = z0 + z1 / 2 + shock / 2 + random.normal(size=rows)
    y = sum(xs.values()) / 2 + d + random.normal(size=firms)[firm] + shock * np.exp(common / 4)
    keys = {"firm": firm, "year": year, "state": firm % 20, "t": np.arange(rows)}
    event = np.where(firm % 2, np.clip(year - 10, -5, 5), -1)
    frame = pd.DataFrame({**xs, "y": y, "d": d, "z0": z0, "z1": z1, **keys, "event": event})
    return frame, "y ~ " + " + ".join(xs)


def features(frame):
    return frame.filter(regex=r"^x\d")


def regressors(frame):
    return pd.concat([pd.Series(1.0, frame.index, name="Intercept"), features(frame)], axis=1)


def fresh(fit):
    """A fit keeps some of what it works out, so each run takes a copy that has none of it."""
    return lambda: replace(fit)


def statsmodels_fit(build):
    """The same for statsmodels, whose fit is made when it is first wanted."""
    fitted = cache(build)

    def again():
        results = copy.copy(fitted()._results)
        results._cache = {}
        return type(fitted())(results)

    return again


def ends(values):
    """A few rows, to compare."""
    return np.asarray(values)[:: len(values) // 7]


def showing(text, estimate):
    """An answer for printed output: the estimate if it is there, to three decimals or four."""
    text = str(text)
    return estimate if f"{estimate:.3f}" in text or f"{estimate:.4f}" in text else np.nan


def least_squares(frame, formula):
    import statsmodels.api as sm

    x = regressors(frame)
    return x, fresh(bh.ols(formula, frame)), statsmodels_fit(lambda: sm.OLS(frame.y, x).fit())


def by_row(rows):
    from statsmodels.stats import diagnostic, stattools

    frame, formula = make(rows)
    x, fit, theirs = least_squares(frame, formula)
    clustered = bh.Cluster("firm")

    def cooks():
        found = theirs().get_influence()
        return ends(found.cooks_distance[0]), ends(found.hat_matrix_diag)

    def influence():
        found = fit().diagnostics.influence()
        return ends(found["cooks"]), ends(found["leverage"])

    def written(write):
        with tempfile.TemporaryDirectory() as folder:
            write(Path(folder, "out.parquet"))

    def rival(ours, run):
        return ours, {"statsmodels": run}

    return {
        "resid": rival(lambda: ends(fit().resid), lambda: ends(theirs().resid)),
        "fitted": rival(lambda: ends(fit().fitted), lambda: ends(theirs().fittedvalues)),
        "leverage": rival(
            lambda: ends(fit().leverage), lambda: ends(theirs().get_influence().hat_matrix_diag)
        ),
        "predict": rival(lambda: ends(fit().predict(frame)), lambda: ends(theirs().predict(x))),
        "predict with intervals": rival(
            lambda: ends(fit().predict(frame, "confidence")["upper"]),
            lambda: ends(theirs().get_prediction(x).conf_int()[:, 1]),
        ),
        "with_vcov, HC3": rival(
            lambda: fit().with_vcov("HC3").se, lambda: theirs().get_robustcov_results("HC3").bse
        ),
        "with_vcov, clustered": rival(
            lambda: fit().with_vcov(clustered).se,
            lambda: theirs().get_robustcov_results("cluster", groups=frame.firm.to_numpy()).bse,
        ),
        "influence": rival(influence, cooks),
        "breusch_pagan": rival(
            lambda: fit().diagnostics.breusch_pagan().stat,
            lambda: diagnostic.het_breuschpagan(theirs().resid, x)[0],
        ),
        "white": rival(
            lambda: fit().diagnostics.white().stat,
            lambda: diagnostic.het_white(theirs().resid, x)[0],
        ),
        "reset": rival(
            lambda: fit().diagnostics.reset().stat,
            lambda: diagnostic.linear_reset(theirs(), 3, use_f=True).statistic,
        ),
        "breusch_godfrey": rival(
            lambda: fit().diagnostics.breusch_godfrey(4).stat,
            lambda: diagnostic.acorr_breusch_godfrey(theirs(), 4)[0],
        ),
        "durbin_watson": rival(
            lambda: fit().diagnostics.durbin_watson(),
            lambda: stattools.durbin_watson(theirs().resid),
        ),
        "jarque_bera": rival(
            lambda: fit().diagnostics.jarque_bera().stat,
            lambda: stattools.jarque_bera(theirs().resid)[0],
        ),
        "pickle and unpickle": rival(
            lambda: pickle.loads(pickle.dumps(fit())).coef,
            lambda: pickle.loads(pickle.dumps(theirs())).params,
        ),
        "wild_bootstrap": (lambda: fit().wild_bootstrap("x0 = 0.5", "state", seed=0).confint(), {}),
        "write_resid": (lambda: written(fit().write_resid), {}),
        "write_predictions": (lambda: written(lambda to: fit().write_predictions(frame, to)), {}),
        "anatomy, with its rows": (lambda: fit().anatomy("x0").x_resid, {}),
        "projection and annihilator": (
            lambda: [operator @ frame.d for operator in (fit().projection(), fit().annihilator())],
            {},
        ),
        "interpret": (lambda: fit().interpret("x0"), {}),
        "decompose": (lambda: fit().decompose("x0"), {}),
        "assumptions": (lambda: str(fit().assumptions()), {}),
    }


def by_term(terms):
    from statsmodels.stats._delta_method import NonlinearDeltaCov

    frame, formula = make(5_000, terms)
    x, fit, theirs = least_squares(frame, formula)
    slope = fit().coef["x1"]
    equal = ", ".join(f"x{j} = x{j + 1}" for j in range(terms - 1))

    def tidy():
        found = theirs()
        columns = [found.params, found.bse, found.tvalues, found.pvalues, found.conf_int()]
        return pd.concat(columns, axis=1).iloc[:, -1]

    def ratio():
        found = NonlinearDeltaCov(
            lambda b: b[1:2] / b[2:3], theirs().params.to_numpy(), theirs().cov_params().to_numpy()
        )
        return found.se_vectorized()

    def criteria(found):
        return found.rsquared, found.rsquared_adj, found.llf, found.fvalue

    def statistics(found):
        known = found.statistics()
        return known["r2"], known["adj_r2"], known["loglik"], found.f_test().stat

    def rival(ours, run):
        return ours, {"statsmodels": run}

    return {
        "tidy": rival(lambda: fit().tidy()["upper"], tidy),
        "vcov": rival(lambda: fit().vcov, lambda: theirs().cov_params()),
        "statistics and f_test": rival(lambda: statistics(fit()), lambda: criteria(theirs())),
        "summary": rival(lambda: showing(fit(), slope), lambda: showing(theirs().summary(), slope)),
        "test of equal slopes": rival(
            lambda: fit().test(equal).stat, lambda: theirs().f_test(equal).fvalue
        ),
        "combine": rival(lambda: fit().combine("x0 / x1").se, ratio),
        "vif": (
            lambda: fit().diagnostics.vif(),
            {"NumPy": lambda: np.linalg.inv(np.corrcoef(x.iloc[:, 1:].T)).diagonal()},
        ),
        "identification": (lambda: str(fit().identification()), {}),
        "anatomy, steps and diagram": (lambda: fit().anatomy("x0").diagram().svg, {}),
        "interpret": (lambda: fit().interpret("x0"), {}),
        "decompose": (lambda: fit().decompose("x0"), {}),
        "sensitivity": (lambda: str(fit().sensitivity("x0", benchmark="x1")), {}),
        "assumptions": (lambda: str(fit().assumptions()), {}),
    }


def absorbed(rows):
    frame, formula = make(rows, 5)
    formula += " | firm + year"
    fit = fresh(bh.ols(formula, frame, bh.Cluster("firm")))
    study = fresh(bh.ols("y ~ i(event, ref=-1) | firm + year", frame, bh.Cluster("firm")))

    @cache
    def fitted(package):
        return __import__(package).feols(formula, frame, {"CRV1": "firm"})

    def rivals(ours, run):
        """Each run has its own copy, since these packages keep their results on the fit."""
        packages = ("fereg", "pyfixest")
        return ours, {name: lambda name=name: run(copy.copy(fitted(name))) for name in packages}

    def spread(years):
        """Levels are normalised differently, and their differences are not."""
        values = np.append(pd.Series(years).to_numpy(), [0] * (20 - len(years)))
        return np.ptp(values)

    def their_years(found):
        effects = found.fixef()
        if isinstance(effects, pd.DataFrame):  # pyfixest's
            return spread(effects.query("variable == 'year'")["coefficient"])
        return spread(next(v for name, v in effects.items() if "year" in name))

    def their_errors(found):
        return (found.vcov({"CRV1": "state"}) or found).se()

    return {
        "resid": (lambda: fit().resid, {}),
        "leverage": (lambda: fit().leverage, {}),
        "fixef": rivals(lambda: spread(fit().fixef()["year"]), their_years),
        "predict": rivals(lambda: ends(fit().predict(frame)), lambda f: ends(f.predict(frame))),
        "with_vcov, clustered": rivals(
            lambda: fit().with_vcov(bh.Cluster("state")).se, their_errors
        ),
        "wild_bootstrap": (lambda: fit().wild_bootstrap("x0 = 0.5", "state", seed=0).confint(), {}),
        "pretrend_test": (lambda: study().pretrend_test(), {}),
        "assumptions": (lambda: str(fit().assumptions()), {}),
        "pickle and unpickle": (lambda: pickle.loads(pickle.dumps(fit())), {}),
    }


def instrumented(rows):
    from linearmodels import IV2SLS

    frame, formula = make(rows, 5)
    fit, x = fresh(bh.iv(formula + " | d ~ z0 + z1", frame)), regressors(frame)
    slope = fit().coef["x1"]
    fitted = cache(
        lambda: IV2SLS(frame.y, x, frame.d, frame[["z0", "z1"]]).fit(
            cov_type="unadjusted", debiased=True
        )
    )

    def rival(ours, run):
        return ours, {"linearmodels": lambda: run(copy.copy(fitted()))}

    return {
        "first_stage_f": rival(
            lambda: fit().first_stage_f, lambda f: f.first_stage.diagnostics["f.stat"]
        ),
        "overid": rival(lambda: fit().overid().stat, lambda f: f.sargan.stat),
        "wu_hausman": rival(lambda: fit().wu_hausman().stat, lambda f: f.wu_hausman().stat),
        "summary": rival(lambda: showing(fit(), slope), lambda f: showing(f.summary, slope)),
        "predict": rival(lambda: ends(fit().predict(frame)), lambda f: ends(f.predict(x, frame.d))),
        "effective_f and kleibergen_paap": (
            lambda: ((new := fit()).effective_f, new.effective_f_critical(), new.kleibergen_paap()),
            {},
        ),
        "anderson_rubin and ar_set": (lambda: (fit().anderson_rubin(1), fit().ar_set()), {}),
        "leverage": (lambda: fit().leverage, {}),
        "wild_bootstrap": (lambda: fit().wild_bootstrap("d = 1", "state", seed=0).confint(), {}),
        "assumptions": (lambda: str(fit().assumptions()), {}),
    }


def generalised(rows):
    frame, formula = make(rows, 5)
    fit = fresh(bh.gls(formula, frame, bh.AR1(time="t")))
    return {
        "resid and whitened_resid": (lambda: (fit().resid, fit().whitened_resid), {}),
        "predict": (lambda: fit().predict(frame), {}),
        "with_vcov, HC1": (lambda: fit().with_vcov("HC1"), {}),
        "summary": (lambda: str(fit()), {}),
        "assumptions": (lambda: str(fit().assumptions()), {}),
    }


def quantiles(rows):
    frame, formula = make(rows, 5)
    process = bh.quantile_process(formula, frame, [0.25, 0.5, 0.75])
    fit = fresh(process[1])
    return {
        "resid": (lambda: fit().resid, {}),
        "with_vcov, kernel": (lambda: fit().with_vcov("ker"), {}),
        "summary": (lambda: str(fit()), {}),
        "assumptions": (lambda: str(fit().assumptions()), {}),
        "predict at three quantiles": (lambda: process.predict(frame), {}),
        "test_equal at three quantiles": (lambda: replace(process).test_equal(), {}),
    }


def many(models):
    frame, formula = make(200 * models, 3)
    fits = bh.fit_many(formula, frame.assign(part=frame.t % models), by="part", vcov="HC1")
    return {
        "coef, se and tidy": (lambda: (fits.coef, fits.se, fits.tidy()), {}),
        "with_vcov, HC3": (lambda: fits.with_vcov("HC3"), {}),
        "vcov": (lambda: fits.vcov, {}),
        "test_equal": (lambda: fits.test_equal("x0"), {}),
        "romano_wolf": (lambda: fits.romano_wolf("x0"), {}),
    }


ROWS = (1_000, 100_000)
FAMILIES = (
    ("OLS, {:,} rows", by_row, ROWS),
    ("OLS, {:,} terms", by_term, (5, 50)),
    ("Two effects, {:,} rows", absorbed, ROWS),
    ("2SLS, {:,} rows", instrumented, ROWS),
    ("AR(1), {:,} rows", generalised, ROWS),
    ("Quantile, {:,} rows", quantiles, ROWS),
    ("{:,} models", many, (20,)),
)
NOTES = {
    by_row: "statsmodels works on a matrix that it holds or is given. betahat reads the frame's "
    "columns, and checks that they are complete or unchanged.",
    by_term: "On 5,000 rows. A fit takes about 50 times as long with ten times the terms.",
}


def race_families(area, families, notes):
    """Race every row of every family. The last size of each is timed at ten times that too."""
    harness.BUDGET = SHORT_BUDGET
    for title, build, sizes in families:
        for size in sizes:
            with warnings.catch_warnings(action="ignore"):
                rows = {f"{title.format(size)}: {name}": row for name, row in build(size).items()}
                grown = size == sizes[-1] and wanted(rows)
                larger = (
                    [row[0] for row in build(10 * size).values()] if grown else [None] * len(rows)
                )
            for (work, (ours, peers)), more in zip(rows.items(), larger):
                if wanted(work):
                    target, note = (1, notes.get(build, "")) if peers else (None, "")
                    race(area, work, ours, peers, target, rtol=1e-4, note=note, larger=more)


if __name__ == "__main__":
    race_families(AREA, FAMILIES, NOTES)
