"""The section on the equations that the estimate solves, in this fit's numbers."""

from __future__ import annotations

import numpy as np

from betahat.anatomy import checks
from betahat.anatomy.partial import coordinates
from betahat.anatomy.wording import figure, percent
from betahat.numerics.arrays import Floats
from betahat.report.explain import by_hand, parts
from betahat.report.explain.maths import equation, matrix, number, symbols
from betahat.report.explain.parts import aside, name, paragraph
from betahat.report.explain.subject import Subject
from betahat.report.markup import Markup, join, tag
from betahat.report.plots.style import short

_CORNER = 6  # the rows and columns of a matrix that are shown


def equations(subject: Subject) -> Markup:
    """What is minimised, the conditions for the minimum, and a check that they hold."""
    if not len(subject.estimate.coef):
        return paragraph("The model has no coefficient, so there is no equation to solve.")
    if subject.is_simple:
        return by_hand.derivation(subject)
    return {"iv": _instrumented, "quantile": _quantile}.get(subject.family, _squares)(subject)


def _squares(subject: Subject) -> Markup:
    w, weight = ("W", "w_i") if subject.weighted else ("", "")
    sides = coordinates(subject.estimate, centred=False)
    return join(
        _whitening(subject) if subject.family == "gls" else None,
        paragraph("Least squares picks the coefficients with the smallest sum of squared errors."),
        equation(symbols("S(b)"), symbols(rf"\Sigma\,{weight}(Y_i - X_i^\top b)^2")),
        paragraph(
            "At the minimum every derivative is zero, which gives one normal equation for each "
            f"term.{_netted(subject)}"
        ),
        _system(subject, _corner(subject, sides), rf"X^\top\!{w}X", rf"X^\top\!{w}Y"),
        _orthogonal(subject, "term"),
    )


def _whitening(subject: Subject) -> Markup:
    feasible, onward = (
        bool(subject.particulars["feasible"]),
        "From here on, X and Y are those rows.",
    )
    if "rho" in subject.particulars:
        origin = " ρ comes from the residuals, and the two steps are repeated until it settles."
        return join(
            paragraph(
                "Each error is modelled as a share ρ of the one before, plus a new shock. Taking "
                "that share of the row before from each row leaves only the shocks:"
            ),
            equation(symbols(r"Y_t^*"), symbols(r"Y_t - \rho\,Y_{t-1}")),
            equation(symbols(r"\rho"), number(subject.particulars["rho"])),
            paragraph(
                "The same is done to every term, and the first row is scaled by "
                f"√(1 − ρ²).{origin * feasible} {onward}"
            ),
        )
    if feasible:
        return paragraph(
            "The log of the squared least-squares residuals was regressed on the variance's terms. "
            "Each row's weight w is one over its fitted variance, so noisy rows count for less."
        )
    if subject.estimate.problem.sample.encoder.weights is not None:
        return paragraph("Each row's weight w is one over its given variance.")
    return paragraph(
        "The rows are first multiplied by an inverse root of the given covariance, so that their "
        f"errors have one variance and no correlation. {onward}"
    )


def _netted(subject: Subject) -> str:
    return " X and Y are net of the absorbed effects." * bool(subject.effects)


def _shown(subject: Subject) -> list[int]:
    """The coefficients whose equations are written out: all, or the first and the pictured."""
    count = len(subject.estimate.coef)
    chosen = list(dict.fromkeys([0, *subject.pictured, *range(count)]))
    return sorted(chosen if count <= _CORNER + 1 else chosen[:_CORNER])


def _corner(subject: Subject, sides: Floats) -> Floats:
    """Some rows of [X'X, X'Y], from columns with those inner products."""
    shown = subject.estimate.columns[_shown(subject)]
    return sides[:, shown].T @ sides[:, [*shown, subject.estimate.outcome]]


def _system(subject: Subject, corner: Floats, left: str, right: str) -> Markup:
    estimate, chosen = subject.estimate, _shown(subject)
    cut = len(estimate.coef) > len(chosen)
    labels = [short(estimate.terms[at], 22) for at in chosen] + ["⋮"] * cut
    rows = tag("table", (tag("tr", tag("td", label)) for label in labels))
    system = tag(
        "div",
        tag("div", rows, class_="matrix names"),
        matrix(corner[:, :-1], symbols(left), (cut, cut)),
        matrix(estimate.coef[chosen, None], symbols(r"\hat\beta"), (cut, False)),
        tag("span", "="),
        matrix(corner[:, -1:], symbols(right), (cut, False)),
        class_="system",
    )
    shown = aside(f"These are {_CORNER} of the {len(estimate.coef):,} equations.") if cut else None
    return join(parts.scrolling(system), shown)


def _orthogonal(subject: Subject, noun: str) -> Markup:
    estimate = subject.estimate
    if not estimate.ss_resid:
        return paragraph("The fit is exact: every residual is zero.")
    picks = np.eye(len(estimate.residual))[:, estimate.columns[_shown(subject)]]
    if subject.family == "iv":
        picks = estimate.directions @ coordinates(estimate) @ picks
    worst = float(np.nanmax(np.abs(checks.leaning(estimate, picks))))
    return paragraph(
        f"Each equation says that the residuals are orthogonal to one {noun}. Summed again over "
        f"the rows, the largest correlation among those shown is {figure(worst, 2)}. That is "
        "built into the estimate, so it is no evidence that the true errors are unrelated to the "
        f"{noun}s."
    )


def _instrumented(subject: Subject) -> Markup:
    estimate, kappa = subject.estimate, subject.particulars.get("kappa", 1.0)
    w = "W" if subject.weighted else ""
    corner = _corner(subject, coordinates(estimate, centred=False))
    first = join(
        paragraph(
            "The first stage regresses each term on the instruments Z, which include the exogenous "
            f"terms, and keeps the fitted values.{_netted(subject)}"
        ),
        equation(symbols(r"\hat X"), symbols(rf"Z\,(Z^\top\!{w}Z)^{{-1}}Z^\top\!{w}X")),
    )
    if subject.method == "gmm":
        first = join(
            paragraph(
                "There may be more instruments Z than coefficients, and then not all can be "
                "orthogonal to the residuals. GMM combines them with the weights A, the inverse of "
                "their moments' covariance at the two-stage estimate. Below, X̂ is the fit of X on "
                f"those combinations.{_netted(subject)}"
            ),
            equation(symbols("A"), symbols(r"(\Sigma\,\hat U_i^2 Z_i Z_i^\top)^{-1}")),
        )
    if subject.method in ("2sls", "gmm"):
        return join(
            first,
            paragraph(
                "The second stage solves the normal equations with those fits in place of the "
                "terms. The residuals then come from the terms as observed."
            ),
            _system(subject, corner, rf"\hat X^\top\!{w}\hat X", rf"\hat X^\top\!{w}Y"),
            _orthogonal(subject, "fitted term"),
        )
    factor = estimate.problem.factor
    observed = _corner(subject, factor.triangle + np.outer(factor.triangle[:, 0], factor.centre))
    return join(
        first,
        paragraph(
            "This estimator takes the first-stage residuals out of the terms κ times: "
            "least squares has κ = 0, and two stages have κ = 1. Going a little further "
            "removes most of the bias that many instruments bring."
        ),
        equation(symbols(r"X_\kappa"), symbols(r"X - \kappa\,(X - \hat X)")),
        equation(symbols(r"\kappa"), number(kappa, 8)),
        _system(
            subject,
            kappa * corner + (1 - kappa) * observed,
            rf"X_\kappa^\top\!{w}X",
            rf"X_\kappa^\top\!{w}Y",
        ),
    )


def _quantile(subject: Subject) -> Markup:
    estimate, tau = subject.estimate, subject.particulars["tau"]
    (below, on), ends = checks.balance(estimate, list(estimate.columns[_shown(subject)]))
    weight = "w_i" if subject.weighted else ""
    rows = [
        [name(estimate.terms[at]), *map(number, own)] for at, *own in zip(_shown(subject), *ends)
    ]
    return join(
        paragraph(
            f"A residual above the fit costs τ = {tau:g} a unit, and one below it costs "
            f"{1 - tau:g}. Quantile regression picks the coefficients with the least total cost."
        ),
        equation(
            symbols(r"S(\hat\beta)"),
            symbols(rf"\Sigma\,{weight}\hat U_i\,(\tau - [\hat U_i < 0])"),
            number(subject.particulars["objective"], 6),
        ),
        paragraph(
            "The cost has a corner at zero, so in place of the normal equations there is a balance "
            "of signs, one for each term:"
        ),
        equation(symbols(rf"\Sigma\,{weight}X_i\,(\tau - [\hat U_i < 0])"), "0"),
        paragraph(
            f"Here {percent(below)} of the rows lie below the fit and {percent(on)} exactly on it. "
            "Those on it may count toward either side, which gives each sum a range. At the "
            "minimum, every range includes zero."
        ),
        parts.table(["Term", "The sum, at least", "At most"], rows),
    )
