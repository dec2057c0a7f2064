"""With one regressor: the whole derivation, with each property checked on the rows."""

from __future__ import annotations

import functools
import math

import numpy as np

from betahat.anatomy.checks import ByHand, by_hand
from betahat.inference import statistics
from betahat.report.explain import parts
from betahat.report.explain.maths import equation, exact, factor, fraction, number, symbols
from betahat.report.explain.parts import aside, heading, name, paragraph
from betahat.report.explain.subject import Subject
from betahat.report.markup import Markup, join
from betahat.variance import resolve

_six = functools.partial(exact, digits=6)
_AGREES = 1e-8  # of the size of what is compared


def derivation(subject: Subject) -> Markup:
    """From the sum of squares to the line, its properties and its classical variances."""
    estimate = subject.estimate
    rows = estimate.problem.sample.rows
    hand = by_hand(estimate, rows if rows <= 12 else 5)
    sxx, sxy, free = hand.sums[1, 1], hand.sums[1, 2], estimate.nobs - 1
    weighted = " Every sum and mean is weighted." * subject.weighted
    return join(
        paragraph(
            "With one regressor it can all be done by hand. Write x for ", name(estimate.terms[1]),
            " and y for ", name(subject.outcome), ". Least squares picks the line with the "
            f"smallest sum of squared errors.{weighted}",
        ),
        equation(symbols(r"S(b_0, b_1)"), symbols(r"\Sigma\,(y_i - b_0 - b_1 x_i)^2")),
        paragraph("At the minimum both derivatives are zero. These are the normal equations:"),
        equation(symbols(r"\Sigma\,(y_i - \hat\beta_0 - \hat\beta_1 x_i)"), "0"),
        equation(symbols(r"\Sigma\,x_i\,(y_i - \hat\beta_0 - \hat\beta_1 x_i)"), "0"),
        paragraph("In this sample's numbers they read:"),
        _normal_equations(hand),
        paragraph(
            "The first says that the line passes through the means. Putting it into the second "
            "leaves the slope in terms of distances from the means."
        ),
        equation(symbols(r"\bar x"), number(hand.mean_x, 6)),
        equation(symbols(r"\bar y"), number(hand.mean_y, 6)),
        _rows(hand, rows, subject.weighted),
        equation(
            symbols(r"\hat\beta_1"),
            symbols(r"\dfrac{\Sigma\,(x_i - \bar x)(y_i - \bar y)}{\Sigma\,(x_i - \bar x)^2}"),
            symbols(r"\dfrac{\mathrm{cov}(x, y)}{\mathrm{var}(x)}"),
            fraction(number(sxy / free, 6), number(sxx / free, 6)),
            number(hand.slope, 6),
        ),
        equation(
            symbols(r"\hat\beta_0"),
            symbols(r"\bar y - \hat\beta_1 \bar x"),
            f"{number(hand.mean_y, 6)} − {factor(hand.slope, 6)} × {factor(hand.mean_x, 6)}",
            number(hand.intercept, 6),
        ),
        _squares(subject, hand),
        heading("Each property, checked on the rows"),
        parts.ledger(_properties(subject, hand)),
        aside("Differences this small are the rounding of the computer's arithmetic."),
    )  # fmt: skip


def _normal_equations(hand: ByHand) -> Markup:
    n, x, y = hand.weight, hand.mean_x, hand.mean_y
    lines = [(n, n * x, n * y), (n * x, hand.sums[1, 1] + n * x * x, hand.sums[1, 2] + n * x * y)]
    b0, b1 = symbols(r"\hat\beta_0"), symbols(r"\hat\beta_1")
    return join(
        equation(join(_six(a), " ", b0, " − " if b < 0 else " + ", _six(abs(b)), " ", b1), _six(c))
        for a, b, c in lines
    )


def _rows(hand: ByHand, rows: int, weighted: bool) -> Markup:
    x, y, weights = hand.head
    dx, dy = x - hand.mean_x, y - hand.mean_y
    fitted = hand.intercept + hand.slope * x
    columns = [x, y, dx, dy, dx * dy, dx * dx, fitted, y - fitted, *[weights] * weighted]
    titles = [
        "x",
        "y",
        r"x - \bar x",
        r"y - \bar y",
        r"(x - \bar x)(y - \bar y)",
        r"(x - \bar x)^2",
    ]
    header = ["Row", *map(symbols, titles), "Fitted", "Residual", *["Weight"] * weighted]
    body = [[at, *(exact(value) for value in row)] for at, row in enumerate(zip(*columns), 1)]
    body += [["⋮"] * len(header)] * (rows > len(x))
    of_x, of_y = hand.weight * hand.mean_x, hand.weight * hand.mean_y
    sums = [of_x, of_y, 0, 0, hand.sums[1, 2], hand.sums[1, 1], of_y, 0, *[hand.weight] * weighted]
    return parts.table(header, body, [f"Sum of {rows:,}", *map(_six, sums)])


def _variances(subject: Subject, hand: ByHand) -> tuple[float, float, float, float]:
    """s^2, the sum of x^2, and the classical variances of the slope and of the intercept."""
    sxx, dof = hand.sums[1, 1], subject.estimate.df_resid
    s2 = hand.sums[4, 4] / dof if dof else math.nan
    squares = sxx + hand.weight * hand.mean_x**2
    return s2, squares, s2 / sxx, s2 * squares / (hand.weight * sxx)


def _squares(subject: Subject, hand: ByHand) -> Markup:
    sxx, total, model, left = hand.sums.diagonal()[1:]
    s2, squares, of_slope, of_intercept = _variances(subject, hand)
    count = r"\Sigma\,w_i" if subject.estimate.problem.sample.encoder.weights else "n"
    return join(
        heading("How well it fits, and how precise it is"),
        paragraph(
            "The total sum of squares splits into the model's and the residuals'. Books disagree "
            "on the abbreviations, so the words are spelled out. R² is the model's share."
        ),
        equation(
            symbols(r"\Sigma\,(y_i - \bar y)^2"),
            symbols(r"\Sigma\,(\hat y_i - \bar y)^2 + \Sigma\,\hat U_i^2"),
            f"{number(model, 6)} + {number(left, 6)}",
            number(total, 6),
        ),
        equation(
            symbols("R^2"),
            fraction(number(model, 6), number(total, 6)),
            number(statistics.share(model, total)),
        ),
        paragraph(
            "The two normal equations tie the residuals down in two ways, so their variance "
            "divides by n − 2. If the errors are uncorrelated and have one variance, the "
            "estimates' variances follow from it."
        ),
        equation(
            symbols("s^2"),
            symbols(r"\dfrac{\Sigma\,\hat U_i^2}{n - 2}"),
            fraction(number(left, 6), f"{subject.estimate.df_resid:,}"),
            number(s2),
        ),
        equation(
            symbols(r"\mathrm{var}(\hat\beta_1)"),
            symbols(r"\dfrac{s^2}{\Sigma\,(x_i - \bar x)^2}"),
            fraction(number(s2), number(sxx, 6)),
            number(of_slope),
        ),
        equation(
            symbols(r"\mathrm{var}(\hat\beta_0)"),
            symbols(rf"\dfrac{{s^2\,\Sigma\,x_i^2}}{{{count}\;\Sigma\,(x_i - \bar x)^2}}"),
            fraction(f"{number(s2)} × {_six(squares)}", f"{_six(hand.weight)} × {number(sxx, 6)}"),
            number(of_intercept),
        ),
    )


def _properties(subject: Subject, hand: ByHand) -> list[list[object]]:
    estimate, sums = subject.estimate, hand.sums
    n, sxx, total, model, left = sums.diagonal()
    size = math.sqrt(total / n)  # of y about its mean, against which rounding is judged
    slope_size, unit = math.sqrt(total / sxx), math.sqrt(total)
    _, _, of_slope, of_intercept = _variances(subject, hand)
    classical = resolve("iid").compute(estimate).variances(estimate.lift)
    free = max(estimate.nobs - 1, 1)
    r2 = statistics.share(statistics.ss_model(estimate), statistics.ss_total(estimate))
    level = size + abs(hand.mean_y) + slope_size * abs(hand.mean_x)
    noise = total / max(estimate.df_resid, 1) / sxx
    claims = [
        ("The slope", "cov(x, y) / var(x)", hand.slope, estimate.coef[1], slope_size),
        (
            "The intercept",
            "The mean of y less the slope times the mean of x",
            hand.intercept,
            estimate.coef[0],
            level,
        ),
        ("Residuals sum to zero", "Their sum", sums[0, 4], 0.0, n * size),
        (
            "Fitted and actual values have one mean",
            "The fitted values' mean",
            hand.mean_y + sums[0, 3] / n,
            hand.mean_y,
            level,
        ),
        (
            "Residuals are uncorrelated with x",
            "Their covariance",
            sums[1, 4] / free,
            0.0,
            math.sqrt(sxx) * unit / free,
        ),
        (
            "Residuals are uncorrelated with the fit",
            "Their covariance",
            sums[3, 4] / free,
            0.0,
            total / free,
        ),
        (
            "Total = model + residual",
            "Their sum",
            model + left,
            total,
            total,
        ),
        ("R² is the model's share", "The share", statistics.share(model, total), r2, 1.0),
        ("The slope's variance", "By the formula it", of_slope, classical[1], noise),
        (
            "The intercept's variance",
            "By the formula it",
            of_intercept,
            classical[0],
            noise * (sxx / n + hand.mean_x**2),
        ),
    ]
    return [_checked(*claim) for claim in claims if np.isfinite(claim[2:]).all()]


def _checked(claim: str, what: str, found: float, expected: float, size: float) -> list[object]:
    agrees = abs(found - expected) <= _AGREES * size
    against = f", and should be {number(expected, 8)}" if expected else ""
    shown = number(found, 8 if expected else 2)
    return [claim, parts.chip("verified" if agrees else "rejected"), f"{what} is {shown}{against}."]
