"""Showing the work: the report's time and size, and each piece beside a peer that has it."""

from __future__ import annotations

import io

import matplotlib
import numpy as np
import pandas as pd
from harness import race, record, timed, wanted

import betahat as bh

AREA = "explain"


def table(rows: int, terms: int) -> tuple[pd.DataFrame, str]:
    """Correlated regressors, heteroskedastic errors and two effects; and the formula."""
    rng = np.random.default_rng(7)
    common = rng.normal(size=rows)
    data = pd.DataFrame({f"x{j}": common + rng.normal(size=rows) for j in range(terms)})
    formula = "y ~ " + " + ".join(data)
    y = data.to_numpy() @ rng.uniform(0.1, 1, terms) + rng.normal(size=rows) * np.exp(common / 4)
    groups = {"firm": rng.integers(0, rows // 50, rows), "year": rng.integers(0, 20, rows)}
    return pd.concat([data, pd.DataFrame({"y": y, **groups})], axis=1), formula


def reports() -> None:
    jobs = {
        "500 rows, 4 terms": (500, 4, "", "iid"),
        "5M rows, 10 terms, HC1": (5_000_000, 10, "", "HC1"),
        "5M rows, 5 terms, two effects, clustered": (
            5_000_000,
            5,
            " | firm + year",
            bh.Cluster("firm"),
        ),
        "100k rows, 200 terms": (100_000, 200, "", "HC1"),
    }
    for name, (rows, terms, effects, vcov) in jobs.items():
        if wanted(f"report, {name}"):
            data, formula = table(rows, terms)
            found = timed(bh.ols(formula + effects, data, vcov=vcov).explain)
            size = f"{len(found.answer.html.encode()) / 1e6:.2f} MB"
            record(AREA, f"report, {name}", {"betahat": found.seconds}, note=size)


def partial_plot(work: str, rows: int) -> None:
    from matplotlib import pyplot

    data, formula = table(rows, 10)

    def saved(figure: matplotlib.figure.Figure, slope: float) -> float:
        figure.savefig(io.BytesIO(), format="png")
        pyplot.close(figure)
        return slope

    def ours() -> float:
        anatomy = bh.ols(formula, data).anatomy("x0")
        return saved(anatomy.plot(), anatomy.slope)

    def statsmodels() -> float:
        from statsmodels.graphics.regressionplots import plot_partregress

        others = [f"x{j}" for j in range(1, 10)]
        figure, (x, y) = plot_partregress(
            "y", "x0", others, data, obs_labels=False, ret_coords=True
        )
        return saved(figure, x @ y / (x @ x))

    note = "fit, draw and save; betahat also lays the figure out, so that no label is cut off"
    race(AREA, work, ours, {"statsmodels": statsmodels}, note=note)


def gelbach(work: str, rows: int) -> None:
    data, formula = table(rows, 10)

    def ours() -> np.ndarray:
        return bh.ols(formula, data, vcov="HC1").decompose("x0").tidy()["estimate"].to_numpy()

    def pyfixest() -> np.ndarray:
        import pyfixest

        found = pyfixest.feols(formula, data).decompose(decomp_var="x0", only_coef=True)
        return np.ravel([found.results.mediator_effects[f"x{j}"] for j in range(1, 10)])

    note = "betahat also gives standard errors"
    race(AREA, work, ours, {"pyfixest": pyfixest}, note=note)


def main() -> None:
    matplotlib.use("agg")
    reports()
    for rows, size in ((500, "500"), (1_000_000, "1M")):
        for name, run in (("partial-regression plot", partial_plot), ("Gelbach", gelbach)):
            if wanted(work := f"{name}, {size} rows, 10 terms"):
                run(work, rows)


if __name__ == "__main__":
    main()
