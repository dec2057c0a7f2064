"""The lab: ten thousand replications, beside a loop over statsmodels on the same samples."""

from __future__ import annotations

import time

import numpy as np
from harness import race, record, wanted

import betahat as bh

AREA = "lab"


def world(rng: np.random.Generator, n: int) -> dict[str, np.ndarray]:
    x = rng.normal(size=n)
    return {"x": x, "y": 1 + 2 * x + rng.normal(size=n)}


def ours(reps: int) -> np.ndarray:
    draws = bh.lab.simulate(world, "y ~ x", n=100, reps=reps).draws
    return draws[["estimate", "se"]].to_numpy()


def statsmodels_loop(reps: int, formula: bool) -> np.ndarray:
    import statsmodels.api as sm

    found = []
    for stream in np.random.SeedSequence(0).spawn(reps):
        data = world(np.random.default_rng(stream), 100)
        if formula:
            fit = sm.OLS.from_formula("y ~ x", data).fit()
        else:
            fit = sm.OLS(data["y"], sm.add_constant(data["x"])).fit()
        found.append(np.column_stack([fit.params, fit.bse]))
    return np.vstack(found)


def main() -> None:
    if wanted(work := "300 replications at n = 100"):
        peers = {
            "statsmodels formula": lambda: statsmodels_loop(300, formula=True),
            "statsmodels arrays": lambda: statsmodels_loop(300, formula=False),
        }
        race(AREA, work, lambda: ours(300), peers, note="The arrays loop reads no formula.")
    if wanted(work := "10,000 replications at n = 100"):
        start = time.perf_counter()
        ours(10_000)
        record(AREA, work, {"betahat": time.perf_counter() - start})


if __name__ == "__main__":
    main()
