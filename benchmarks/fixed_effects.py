"""Absorbed effects with clustered errors, against fereg, fixest and pyfixest.

python benchmarks/fixed_effects.py [--only ring memory] [--peers fereg fixest]
"""

from __future__ import annotations

import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd
from harness import extra_memory, in_r, race, record, wanted

import betahat as bh

AREA = "fixed_effects"
YEARS = 10
FIXEST = "library(fixest); setFixest_nthreads(cores); setFixest_notes(FALSE)"


@dataclass(frozen=True)
class Case:
    name: str
    firms: str  # how workers are matched with firms; see `panel`
    target: float
    sizes: tuple[tuple[float, int], ...]  # millions of rows, and regressors
    effects: str = "worker + firm + year"
    strings: bool = False  # and shuffled rows
    weights: str | None = None


EVERY = (1, 1), (1, 10), (10, 1), (10, 10)
ENDS = (1, 1), (10, 10)
SMALL = (1, 1), (1, 10)
MIDDLING = (0.001, 1), (0.01, 5), (0.04, 5), (0.2, 1)
CASES = [
    Case("worker + year", "random", 4, EVERY, "worker + year"),
    Case("random firms", "random", 3, EVERY),
    Case("rare moves to nearby firms", "nearby", 2, ENDS),
    Case("firms in a ring", "ring", 2, ENDS),
    Case("random firms, string ids, shuffled", "random", 2, ENDS, strings=True),
    Case("rare moves, string ids, shuffled", "nearby", 2, SMALL, strings=True),
    Case("unbalanced, very unequal firms", "unequal", 1, SMALL),
    Case("random firms, weights", "random", 1, SMALL, weights="w"),
    Case("random firms, a slope per worker", "random", 1, SMALL, "worker[z] + firm + year"),
    Case("worker alone", "random", 2, MIDDLING, "worker"),
    Case("worker + year", "random", 2, MIDDLING, "worker + year"),
    Case("random firms", "random", 2, MIDDLING),
    Case("unbalanced, very unequal firms", "unequal", 2, MIDDLING),
]
# Wide dummies beside the effects: a name, the formula, the rows, and whether errors are clustered.
EVENTS = "y ~ x0 + i(since, ref=-1) | worker + year"
WIDE = [
    ("event study, 17 periods", EVENTS, 5_000, True),
    ("event study, 17 periods", EVENTS, 1_000_000, True),
    ("200 dummies beside firms, iid", "y ~ x0 + i(job, ref=0) | firm", 200_000, False),
    ("200 dummies beside firms", "y ~ x0 + i(job, ref=0) | firm", 200_000, True),
    ("200 dummies beside worker + year", "y ~ x0 + i(job, ref=0) | worker + year", 200_000, True),
]


def panel(kind: str, rows: int, random: np.random.Generator) -> tuple[np.ndarray, ...]:
    """Each row's worker, firm and year."""
    worker, year = np.divmod(np.arange(rows), YEARS)
    firms = max(rows // 230, 2)
    if kind == "random":
        return worker, random.integers(0, firms, rows), year
    if kind == "ring":
        return worker, np.arange(rows) % firms, year
    if kind == "nearby":
        steps = (random.random(rows) < 0.05) * random.integers(-20, 21, rows)
        steps[year == 0] = random.integers(0, firms, rows // YEARS)
        return worker, steps.reshape(-1, YEARS).cumsum(axis=1).ravel() % firms, year
    # Careers of 1 to 19 years in a window of 20, and firm sizes that follow Zipf's law.
    lengths = random.integers(1, 20, rows // 9)
    worker = np.repeat(np.arange(len(lengths)), lengths)[:rows]
    tenure = np.arange(rows) - (lengths.cumsum() - lengths)[worker]
    spell = np.cumsum((tenure == 0) | (random.random(rows) < 0.08)) - 1
    firms = rows // 80
    employer = random.permutation(firms)[(firms ** random.random(spell[-1] + 1)).astype(int) - 1]
    return worker, employer[spell], tenure + random.integers(0, 21 - lengths)[worker]


def make(case: Case, rows: int, width: int) -> pd.DataFrame:
    """Regressors and an outcome that both depend on the effects."""
    random = np.random.default_rng(rows + width)
    ids = dict(zip(["worker", "firm", "year"], panel(case.firms, rows, random)))
    if case.strings:
        order = random.permutation(rows)
        ids = {name: column[order] for name, column in ids.items()}
    level = sum(random.normal(size=column.max() + 1)[column] for column in ids.values())
    columns = {f"x{j}": random.normal(size=rows) + level / (j + 2) for j in range(width)}
    columns["y"] = sum(columns.values()) + level + random.normal(size=rows)
    if case.weights:
        columns["w"] = random.lognormal(size=rows)
    if "[z]" in case.effects:
        columns["z"] = random.normal(size=rows)
    if case.strings:
        for name in ("worker", "firm"):
            labels = pd.array([f"{name}-{i:08d}" for i in range(ids[name].max() + 1)], dtype="str")
            ids[name] = labels.take(ids[name])
    return pd.DataFrame(columns | ids, copy=False)


def contenders(case: Case, frame: pd.DataFrame) -> dict:
    """Each package's fit, giving its coefficients and errors."""
    terms = " + ".join(name for name in frame if name.startswith("x"))
    formula = f"y ~ {terms} | {case.effects}"
    shared = {"vcov": {"CRV1": "worker"}, "weights": case.weights}

    def ours():
        fit = bh.ols(formula, frame, vcov=bh.Cluster("worker"), weights=case.weights)
        return fit.coef.to_numpy(), fit.se.to_numpy()

    def with_fereg():
        import fereg

        fit = fereg.feols(formula, frame, **shared)
        return np.asarray(fit.coef()), np.asarray(fit.se())

    def with_pyfixest():
        import pyfixest

        lsmr = pyfixest.LsmrDemeaner()
        fit = pyfixest.feols(formula, frame, demeaner=lsmr, lean=True, copy_data=False, **shared)
        return np.asarray(fit.coef()), np.asarray(fit.se())

    weights = f", weights = ~{case.weights}" if case.weights else ""
    fixest = in_r(
        frame,
        FIXEST,
        f"m <- feols({formula}, d, cluster = ~worker{weights}); c(coef(m), se(m))",
    )
    # The two slow peers sit out the largest sizes. pyfixest has no varying slopes.
    small = len(frame) == 1_000_000 and "x1" not in frame
    return {
        "betahat": ours,
        "fereg": with_fereg,
        "fixest": fixest if len(frame) < 1_000_000 or small else None,
        "pyfixest": with_pyfixest if small and "[" not in case.effects else None,
    }


def wide(work: str, formula: str, rows: int, clustered: bool) -> None:
    """Race one of `WIDE`. Workers are treated from a random year on, or never."""
    frame, random = make(CASES[1], rows, 1), np.random.default_rng(1)
    start = random.integers(1, YEARS + 3, rows // YEARS)[frame["worker"]]
    frame["since"] = np.where(start < YEARS, frame["year"] - start, -1)
    frame["job"] = random.integers(0, 200, rows)

    def ours():
        fit = bh.ols(formula, frame, bh.Cluster("worker") if clustered else "iid")
        return np.sort(fit.coef), np.sort(fit.se)  # the packages order the terms differently

    def with_fereg():
        import fereg

        fit = fereg.feols(formula, frame, vcov={"CRV1": "worker"} if clustered else "iid")
        return np.sort(fit.coef()), np.sort(fit.se())

    vcov = "~worker" if clustered else "'iid'"
    call = f"m <- feols({formula}, d, vcov = {vcov}); c(sort(coef(m)), sort(se(m)))"
    race(AREA, work, ours, {"fereg": with_fereg, "fixest": in_r(frame, FIXEST, call)}, 2, rtol=1e-5)


def main() -> None:
    warnings.simplefilter("ignore")
    for case in CASES:
        for millions, width in case.sizes:
            rows = round(millions * 10**6)
            size = f"{millions}M" if millions >= 1 else f"{rows:,}"
            work = f"{case.name}: {size} rows, k = {width}"
            memory = f"extra memory, {work}"
            weighed = rows > 1_000_000 and case.target > 1 and wanted(memory)
            if not (wanted(work) or weighed):
                continue
            runs = contenders(case, make(case, rows, width))
            ours = runs.pop("betahat")
            if wanted(work):
                race(AREA, work, ours, runs, case.target, against="fereg", rtol=1e-5)
            if weighed:
                warm = contenders(case, make(case, 600_000, 1))
                warm["betahat"](), warm["fereg"]()
                used = {"betahat": extra_memory(ours), "fereg": extra_memory(runs["fereg"])}
                record(AREA, memory, used, "MB", 2)
    for name, formula, rows, clustered in WIDE:
        if wanted(work := f"{name}: {rows:,} rows"):
            wide(work, formula, rows, clustered)


if __name__ == "__main__":
    main()
