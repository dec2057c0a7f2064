"""Draw the pictures in this folder. The report's needs Chromium and playwright."""

import io
import shutil
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
from matplotlib import pyplot
from PIL import Image
from playwright.sync_api import sync_playwright

import betahat as bh

HERE = Path(__file__).parent
WAGES = HERE.parent.parent / "examples" / "wage1.csv"


def save(image: Image.Image, name: str) -> None:
    """With a palette, which makes the file a third of the size."""
    image.convert("RGB").quantize(256, dither=Image.Dither.NONE).save(HERE / name, optimize=True)


def rendered(figure: matplotlib.figure.Figure) -> Image.Image:
    figure.savefig(written := io.BytesIO(), dpi=100)
    return Image.open(written)


def gallery() -> Image.Image:
    short = bh.ols("log(wage) ~ educ + female", WAGES, vcov="HC1")
    fit = bh.ols("log(wage) ~ educ + female + poly(exper, 2)", WAGES, vcov="HC1")
    firm, year = np.repeat(range(200), 8), np.tile(range(2010, 2018), 200)
    y = 0.5 * (firm % 2) * (year >= 2014) + np.random.default_rng(0).normal(
        scale=0.4, size=len(firm)
    )
    panel = pd.DataFrame({"firm": firm, "year": year, "treated": firm % 2, "y": y})
    study = bh.ols("y ~ i(year, treated, ref=2013) | firm + year", panel, vcov=bh.Cluster("firm"))
    figure, axes = pyplot.subplots(2, 2, figsize=(10.5, 7.4), layout="constrained")
    fit.plot.fit("exper", ax=axes[0, 0])
    fit.anatomy("educ").plot(ax=axes[0, 1])
    fit.plot.coefficients(short, labels=["full", "short"], terms=["educ", "female"], ax=axes[1, 0])
    study.plot.event_study(ax=axes[1, 1])
    return rendered(figure)


def report() -> Image.Image:
    """Two columns, each of some parts of the page."""
    fit = bh.ols("log(wage) ~ educ + exper + I(exper**2) + female", WAGES)
    columns = [
        ["header .eyebrow", "h1", ".facts", "header .callout", "#betahat-equations", ".card"],
        ["#betahat-assumptions h2", "#betahat-assumptions .pair", "#betahat-assumptions .callout"],
    ]
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 860, "height": 800})
        page.set_content(fit.explain().html)
        shots = [
            [Image.open(io.BytesIO(page.locator(part).first.screenshot())) for part in column]
            for column in columns
        ]
    height = max(sum(shot.height + 12 for shot in column) for column in shots)
    sheet = Image.new("RGB", (2 * 880, height + 36), "white")
    for across, column in enumerate(shots):
        down = 24
        for shot in column:
            sheet.paste(shot, (26 + 880 * across, down))
            down += shot.height + 12
    return sheet


if __name__ == "__main__":
    matplotlib.use("agg")
    wages = bh.ols("log(wage) ~ educ + exper + tenure + female", WAGES, vcov="HC1")
    wages.anatomy("educ").diagram().save(HERE / "tree.svg")
    bh.theory.diagram().save(HERE / "theory.svg")
    save(rendered(wages.sensitivity("female", "tenure").plot()), "sensitivity.png")
    save(gallery(), "plots.png")
    save(report(), "report.png")
