"""How often each 95% interval holds the true coefficient, with few and unequal clusters.

Run it with no arguments to rewrite the table in docs/standard-errors.md. It is seeded, so the
table is the same each time.
"""

from __future__ import annotations

import argparse
import re
import warnings
from pathlib import Path

import numpy as np

import betahat as bh

PAGE = Path(__file__).parent.parent / "docs" / "standard-errors.md"
ROWS_PER_CLUSTER = 40  # on average
DRAWS = 399

# The number of clusters, the largest's size over the smallest's, and how many are treated.
DESIGNS = [(6, 1, 3), (12, 1, 6), (12, 30, 6), (12, 30, 3), (24, 30, 12), (50, 30, 25), (50, 30, 3)]
METHODS = ["HC1", "CR1", "Cluster bootstrap", "CR2", "CR3", "Wild", "Wild, Webb"]


def draw(random, clusters, inequality, treated):
    """A treatment of whole clusters that has no effect, a control, and clustered errors.

    A tenth of the errors' variance is shared within a cluster, and each cluster has its own scale.
    """
    sizes = np.geomspace(1, inequality, clusters)
    g = np.repeat(np.arange(clusters), np.rint(sizes / sizes.mean() * ROWS_PER_CLUSTER).astype(int))
    x = random.normal(size=clusters)[g] + random.normal(size=len(g))
    error = 0.1**0.5 * random.normal(size=clusters)[g] + 0.9**0.5 * random.normal(size=len(g))
    error *= random.uniform(0.5, 1.5, clusters)[g]
    return {"y": x + error, "x": x, "d": (random.permutation(clusters) < treated)[g] * 1.0, "g": g}


def pvalues(data, seed):
    """For each method, the p-value of the true null: its interval covers if that is above 0.05."""
    fit = bh.ols("y ~ d + x", data, bh.Cluster("g"))
    corrected = [bh.Cluster("g", kind=kind) for kind in ("CR2", "CR3")]
    options = ["HC1", bh.Cluster("g"), bh.Bootstrap(DRAWS, "g", seed), *corrected]
    return [fit.with_vcov(option).pvalue["d"] for option in options] + [
        fit.wild_bootstrap("d = 0", reps=DRAWS, seed=seed, weights=weights).pvalue
        for weights in ("rademacher", "webb")
    ]


def table(samples):
    lines = [["Clusters", "Largest / smallest", "Treated", *METHODS], ["---:"] * (3 + len(METHODS))]
    for design in DESIGNS:
        random = np.random.default_rng(design)
        with warnings.catch_warnings(action="ignore"):  # some resamples have no treated cluster
            found = np.array([pvalues(draw(random, *design), seed) for seed in range(samples)])
        lines.append(
            [*map(str, design), *(f"{share:.1%}" for share in (found > 0.05).mean(axis=0))]
        )
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, help="print a table from this many; leave the page")
    samples = parser.parse_args().samples
    print(text := table(samples or 2000))
    if samples is None:
        page = PAGE.read_text(encoding="utf-8")
        PAGE.write_text(re.sub(r"\| Clusters \|.*\n(\|.*\n)+", text, page), encoding="utf-8")


if __name__ == "__main__":
    main()
