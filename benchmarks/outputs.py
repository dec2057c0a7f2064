"""Tables, plots, theory, the lab's experiments, the scikit-learn wrappers and the commands."""

from __future__ import annotations

import io
import subprocess
import sys
import tempfile
from functools import cache, partial
from pathlib import Path

import matplotlib
import numpy as np
import pyarrow.csv
from harness import record, timed, wanted
from methods import ROWS, least_squares, make, race_families, showing

import betahat as bh

AREA = "outputs"
FOLDER = tempfile.TemporaryDirectory()


def scratch(name):
    return Path(FOLDER.name, name)


def tables(models, terms):
    """Each contender starts from its own fits, and must show betahat's estimate."""
    frame, formula = make(2_000, terms)
    samples = [frame.iloc[at:] for at in range(models)]
    fits = [bh.ols(formula, sample) for sample in samples]
    slope = fits[-1].coef["x1"]

    @cache
    def theirs(package):
        if package == "pyfixest":
            return [__import__(package).feols(formula, sample) for sample in samples]
        import statsmodels.formula.api as smf

        return [smf.ols(formula, sample).fit() for sample in samples]

    def ours(form):
        return showing(getattr(bh.table(fits, digits=3), f"to_{form}")(), slope)

    def statsmodels(form):
        from statsmodels.iolib.summary2 import summary_col

        made = summary_col(theirs("statsmodels"), "%.3f", stars=True)
        return showing(getattr(made, f"as_{form}")(), slope)

    def maketables(form):
        import maketables

        made = maketables.ETable(theirs("pyfixest")).make(type=form)
        if form == "docx":
            made.save(io.BytesIO())
            return slope
        return showing((made.as_raw_html() if form == "gt" else made), slope)

    def etable():
        import contextlib

        import pyfixest

        with contextlib.redirect_stdout(io.StringIO()) as printed:
            made = pyfixest.etable(theirs("pyfixest"), type="md")
        return showing((made or printed.getvalue()), slope)

    def word():
        bh.table(fits, digits=3).save(scratch("table.docx"))
        return slope

    peers = {
        "text": {"statsmodels": partial(statsmodels, "text")},
        "markdown": {"pyfixest": etable},
        "html": {
            "statsmodels": partial(statsmodels, "html"),
            "maketables": partial(maketables, "gt"),
        },
        "latex": {
            "statsmodels": partial(statsmodels, "latex"),
            "maketables": partial(maketables, "tex"),
        },
        "typst": {"maketables": partial(maketables, "typst")},
    }
    rows = {form: (partial(ours, form), rivals) for form, rivals in peers.items()}
    return rows | {"docx": (word, {"maketables": partial(maketables, "docx")})}


def drawn(draw):
    """Draw a figure and save it as a PNG, which is when matplotlib does its work."""

    def run():
        from matplotlib import pyplot

        draw().savefig(io.BytesIO(), format="png")
        pyplot.close("all")
        return 0  # pictures are not compared

    return run


def pictures(rows):
    from statsmodels.graphics import regressionplots

    frame, formula = make(rows, 5)
    _, fit, theirs = least_squares(frame, formula)
    process = bh.quantile_process(formula, frame, [0.25, 0.5, 0.75])
    small = rows <= ROWS[0]  # statsmodels draws a line for each row's interval

    def rival(ours, run):
        return drawn(ours), {"statsmodels": drawn(run)} if run else {}

    return {
        "plot.fit": rival(
            lambda: fit().plot.fit("x0"),
            small and (lambda: regressionplots.plot_fit(theirs(), "x0")),
        ),
        "plot.residuals, four views": rival(
            lambda: fit().plot.residuals(),
            small and (lambda: regressionplots.plot_regress_exog(theirs(), "x0")),
        ),
        "plot.residuals, normal quantiles": rival(
            lambda: fit().plot.residuals("normal"),
            lambda: __import__("statsmodels.api").api.qqplot(theirs().resid, line="s"),
        ),
        "sensitivity plot": rival(lambda: fit().sensitivity("x0", "x1").plot(), None),
        "decomposition plot": rival(lambda: fit().decompose("x0").plot(), None),
        "quantile process plot": rival(process.plot, None),
        "explain": (lambda: fit().explain().html, {}),
    }


def coefficients(terms):
    frame, formula = make(5_000, terms)
    frame["event"] = np.where(frame.firm % 2, frame.t % (terms + 1) - terms // 2, -1)
    study = "y ~ i(event, ref=-1) | state"
    fit, events = bh.ols(formula, frame), bh.ols(study, frame)
    theirs = cache(lambda formula: __import__("pyfixest").feols(formula, frame))
    return {
        "plot.coefficients": (
            drawn(fit.plot.coefficients),
            {"pyfixest": drawn(lambda: theirs(formula).coefplot(plot_backend="matplotlib"))},
        ),
        "plot.event_study": (
            drawn(events.plot.event_study),
            {"pyfixest": drawn(lambda: theirs(study).iplot(plot_backend="matplotlib"))},
        ),
        "explain": (lambda: fit.explain().html, {}),
    }


def regressors(rows):
    from sklearn import linear_model

    from betahat import sklearn

    frame, _ = make(rows)
    x, y = np.ascontiguousarray(frame.filter(regex=r"^x\d")), frame.y.to_numpy()
    ours, theirs = sklearn.OLSRegressor().fit(x, y), linear_model.LinearRegression().fit(x, y)
    median = linear_model.QuantileRegressor(alpha=0)
    return {
        "OLSRegressor.fit": (
            lambda: sklearn.OLSRegressor().fit(x, y).coef_,
            {"scikit-learn": lambda: linear_model.LinearRegression().fit(x, y).coef_},
        ),
        "OLSRegressor.predict": (
            lambda: ours.predict(x),
            {"scikit-learn": lambda: theirs.predict(x)},
        ),
        "QuantileRegressor.fit": (
            lambda: sklearn.QuantileRegressor().fit(x, y).coef_,
            {"scikit-learn": lambda: median.fit(x, y).coef_} if rows <= ROWS[0] else {},
        ),
    }


def experiments(reps):
    return {name: (partial(bh.lab.run, name, reps=reps), {}) for name in bh.lab.experiments().index}


# What a user of a peer would write in place of a command.
READ = "import sys, pandas as pd; data = pd.read_csv(sys.argv[1]); formulas = sys.argv[2:]\n"
STATSMODELS = READ + "import statsmodels.formula.api as smf\n"
FEREG = READ + "import fereg\n"


def process(*words):
    done = subprocess.run([sys.executable, *map(str, words)], capture_output=True, check=True)
    return done.stdout.decode()


def commands(rows):
    frame, formula = make(rows, 5)
    path, models = scratch(f"{rows}.csv"), (formula, "y ~ x1")
    pyarrow.csv.write_csv(pyarrow.table(frame), path)
    slope = bh.ols(formula, frame).coef["x1"]

    def command(*words):
        return lambda: showing(process("-m", "betahat", *words), slope)

    def script(code):
        return lambda: showing(process("-c", code, path, *models), slope)

    column = "from statsmodels.iolib.summary2 import summary_col\n"
    return {
        "betahat fit": (
            command("fit", formula, path),
            {
                "statsmodels": script(
                    STATSMODELS + "print(smf.ols(formulas[0], data).fit().summary())"
                ),
                "fereg": script(FEREG + "fereg.feols(formulas[0], data).summary()"),
            },
        ),
        "betahat table": (
            command("table", path, *models, "--digits", 4),
            {
                "statsmodels": script(
                    STATSMODELS
                    + column
                    + "print(summary_col([smf.ols(f, data).fit() for f in formulas]))"
                )
            },
        ),
        "betahat explain": (command("explain", formula, path, "-o", scratch("report.html")), {}),
    }


def theory():
    """Work that has no size."""
    jobs = {
        "theory.implied and requires": lambda: bh.theory.implied(
            bh.theory.requires("gauss_markov")
        ),
        "theory.diagram": lambda: bh.theory.diagram().svg,
        **{
            f"Fresh process: betahat {words}": partial(process, "-m", "betahat", *words.split())
            for words in ("--version", "--help", "fit --help", "lab", "lab unbiased")
        },
    }
    for work, run in jobs.items():
        if wanted(work):
            record(AREA, work, {"betahat": timed(run).seconds})


FAMILIES = (
    ("Table of 3 models, {:,} terms", partial(tables, 3), (5, 50)),
    ("Table of {:,} models, 10 terms", partial(tables, terms=10), (10,)),
    ("{:,} rows", pictures, ROWS),
    ("{:,} terms", coefficients, (10,)),
    ("{:,} rows", regressors, ROWS),
    ("Lab, {:,} samples", experiments, (10,)),
    ("Fresh process, CSV of {:,} rows", commands, ROWS),
)
NOTES = {
    pictures: "Saved as PNG. betahat also lays the figure out, so that no label is cut off.",
    commands: "Each peer is a script that reads the file with pandas.",
}

if __name__ == "__main__":
    matplotlib.use("agg")
    race_families(AREA, FAMILIES, NOTES)
    theory()
