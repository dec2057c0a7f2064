"""The section on how one standard error, and its degrees of freedom, arose."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from betahat.anatomy.wording import brief, chance, counted, series
from betahat.numerics.distributions import t_critical
from betahat.report.explain import parts
from betahat.report.explain.maths import equation, fraction, number, root, symbols
from betahat.report.explain.parts import aside, heading, name, paragraph
from betahat.report.explain.subject import Subject
from betahat.report.markup import Markup, join
from betahat.variance import Bootstrap, Cluster, Conley, DriscollKraay, NeweyWest, resolve
from betahat.variance.cluster import cr1_factor
from betahat.variance.robust import Classical, Robust

_SQUARES = r"\Sigma\,\tilde x_i^2"
_ENLARGED = "Residuals are smaller than errors, and the factor c makes up for it."
_SHRUNK = "Those residuals are larger than errors, and the jackknife's factor c makes up for it."


@dataclass(frozen=True, slots=True)
class _Sandwich:
    """The variance of sum x~ U, as `factor` times a sum of the scores x~ U^."""

    idea: str
    meat: str  # the sum, in TeX
    factor: float = 1.0
    factor_shown: object = None


def errors(subject: Subject) -> Markup:
    """The worked example's error, degrees of freedom, test and interval."""
    notes = [aside(note) for note in subject.covariance.notes]
    if not subject.pictured or not np.isfinite(subject.table["se"].iloc[subject.pictured[0]]):
        lacking = "These data leave nothing from which to estimate a standard error."
        return join(paragraph(lacking), notes)
    at = subject.pictured[0]
    row = subject.table.iloc[at]
    critical = float(t_critical(0.95, row["dof"]))
    return join(
        paragraph(
            "Another sample would give another estimate, and the standard error says how far it "
            f"would typically move. This fit's are {subject.covariance.label}. Here is that of ",
            name(row["term"]),
            ".",
        ),
        _origin(subject, at),
        notes,
        heading("Degrees of freedom"),
        _freedom(subject, row["dof"]),
        heading("From the error to the test and the interval"),
        equation(
            symbols("t"),
            fraction(number(row["estimate"]), number(row["se"])),
            number(row["stat"], 3),
        ),
        paragraph(
            f"Against Student's t on {counted(row['dof'], 'degree')} of freedom, "
            f"{chance(row['pvalue'])}: the chance of a t this far from zero if the "
            f"coefficient were zero. That distribution has 95% within ±{critical:.3f}, so "
            "the interval is"
        ),
        equation(
            f"{number(row['estimate'])} ± {critical:.3f} × {number(row['se'])}",
            f"[{number(row['lower'])}, {number(row['upper'])}]",
        ),
        _compared(subject),
    )


def _origin(subject: Subject, at: int) -> Markup:
    own, se, option = subject.partials[at], subject.table["se"].iloc[at], subject.option
    estimate, left = subject.estimate, symbols(r"\mathrm{se}(\hat\beta_j)")
    if isinstance(option, Bootstrap):
        units = series([f"whole levels of {unit}" for unit in subject.option.needs.identifiers])
        return join(
            paragraph(
                f"The bootstrap draws {units or 'rows'} with replacement, fits the model again to "
                "each draw, and takes the standard deviation of those estimates."
            ),
            equation(left, symbols(r"\mathrm{sd}(\hat\beta_j^*)"), number(se)),
        )
    if subject.family == "quantile":
        return _of_quantile(subject, at)
    if not subject.has_anatomy:
        return join(
            paragraph(
                "The estimate's error is the inverse of the matrix on the left of the equations "
                "above, B, times a sum over rows of first-stage fit times error. M estimates that "
                "sum's variance; the classical formula reduces the whole to s²B."
            ),
            equation(left, symbols(r"\sqrt{(B\,M B)_{jj}}"), number(se)),
        )
    weighted = " Each row enters with its weight." * subject.weighted
    source = "term's first-stage fit" if subject.family == "iv" else "term"
    basis = paragraph(
        f"With x̃ the part of the {source} that the others leave, the estimate misses β by "
        "Σx̃U / Σx̃². So precision comes from small errors, and from much variation of the term's "
        f"own.{weighted}"
    )
    if isinstance(option, Classical):
        return join(
            basis,
            paragraph("If the errors are uncorrelated and share one variance, s² estimates it:"),
            equation(
                symbols("s^2"),
                symbols(r"\dfrac{\Sigma\,\hat U_i^2}{n - K}"),
                fraction(number(estimate.ss_resid, 6), f"{estimate.df_resid:,}"),
                number(estimate.sigma2),
            ),
            equation(
                left,
                symbols(rf"\sqrt{{s^2\,/\,{_SQUARES}}}"),
                root(f"{number(estimate.sigma2)} / {number(own.ss_x, 6)}"),
                number(se),
            ),
        )
    sandwich = _sandwich(subject)
    meat = (se * own.ss_x) ** 2 / sandwich.factor
    corrected = sandwich.factor_shown is not None
    inside = f"{number(sandwich.factor, 5)} × " * corrected + number(meat, 6)
    return join(
        basis,
        paragraph(sandwich.idea),
        equation(symbols("M"), symbols(sandwich.meat), number(meat, 6)),
        [
            paragraph(_ENLARGED if sandwich.factor >= 1 else _SHRUNK),
            equation(symbols("c"), sandwich.factor_shown, number(sandwich.factor, 5)),
        ]
        * corrected,
        equation(
            left,
            symbols(rf"\dfrac{{\sqrt{{{'c' * corrected}M}}}}{{{_SQUARES}}}"),
            fraction(root(inside), number(own.ss_x, 6)),
            number(se),
        ),
    )


def _sandwich(subject: Subject) -> _Sandwich:
    option, n, free = subject.option, subject.estimate.nobs, subject.estimate.df_resid
    variant = getattr(option, "kind", "")
    per_row = n / free, fraction(f"{n:,}", f"{free:,}")
    if isinstance(option, Robust):
        idea = "Each row's squared residual stands in for its own variance, so these may differ."
        if variant in ("HC0", "HC1"):
            correction = per_row if variant == "HC1" else ()
            return _Sandwich(idea, r"\Sigma\,\tilde x_i^2\,\hat U_i^2", *correction)
        idea += " It is enlarged where the row's leverage h has pulled the fit toward it."
        return _Sandwich(
            idea, r"\Sigma\,\tilde x_i^2\,\hat U_i^2/(1 - h_i)" + "^2" * (variant == "HC3")
        )
    if isinstance(option, Cluster):
        return _clustered(subject, variant)
    pairs = r"\Sigma_i\Sigma_l\,k_{il}\,\tilde x_i \hat U_i\,\tilde x_l \hat U_l"
    if not isinstance(option, NeweyWest | DriscollKraay):
        idea = "Errors may be correlated between rows that are near: k weighs those pairs."
        return _Sandwich(idea, pairs, *per_row if isinstance(option, Conley) else ())
    among = "whatever their units" if isinstance(option, DriscollKraay) else "of one series"
    idea = (
        f"Errors may be correlated between rows {among} that are close in time. Each such pair "
        "counts, with a weight k that falls in a straight line to zero just past the lag."
    )
    return _Sandwich(idea, pairs, *_two_factors(round(np.min(subject.covariance.dof)) + 1, n, free))


def _clustered(subject: Subject, variant: str) -> _Sandwich:
    estimate, names = subject.estimate, subject.option.needs.identifiers
    sample, effects = estimate.problem.sample, estimate.problem.effects
    idea = (
        f"Errors may be correlated in any way within a level of {series(names, word='or')}. So the "
        "products x̃Û are summed within each cluster g before they are squared."
    )
    meat = r"\Sigma_g\,(\Sigma_{i \in g}\,\tilde x_i\,\hat U_i)^2"
    if len(names) > 1:
        idea += " That is done for each way of clustering, and pairs counted twice are taken off."
        meat = rf"\Sigma_{{\mathrm{{ways}}}} \pm {meat}"
    if variant in ("CR2", "CR3"):
        how = (
            "rescaled to undo the fit's pull toward it"
            if variant == "CR2"
            else "those of a fit without it"
        )
        count = sample.size(names[0])
        shrink = (
            ((count - 1) / count, fraction(f"{count - 1:,}", f"{count:,}"))
            if variant == "CR3"
            else ()
        )
        return _Sandwich(
            f"{idea} A cluster's residuals are {how}.",
            meat.replace(r"\hat U_i", r"\hat U_i^*"),
            *shrink,
        )
    if variant == "CR0":
        return _Sandwich(idea, meat)
    if effects is not None:
        idea += " Effects that lie within clusters are not counted among the parameters below."
    count, n = min(map(sample.size, names)), estimate.nobs
    free = round(count / (count - 1) * (n - 1) / cr1_factor(estimate, names))
    return _Sandwich(idea, meat, *_two_factors(count, n, free))


def _two_factors(units: int, n: int, free: int) -> tuple[float, Markup]:
    shown = join(
        fraction(f"{units:,}", f"{units - 1:,}"), " × ", fraction(f"{n - 1:,}", f"{free:,}")
    )
    return units / (units - 1) * (n - 1) / free, shown


def _of_quantile(subject: Subject, at: int) -> Markup:
    how = {
        "nid": (
            "It is estimated for each row, from how far apart the fits at two neighbouring "
            "quantiles lie there."
        ),
        "ker": "It is estimated for each row by a kernel, from how near zero the residual is.",
        "iid": (
            "It is taken to be the same in every row, and estimated from the spacing of the "
            "residuals nearest zero."
        ),
    }.get(getattr(subject.option, "kind", ""))
    clustered = how is None
    middle = r"\Sigma_g\,S_g S_g^\top" if clustered else r"\tau(1 - \tau)\,X^\top\!X"
    how = how or (
        "It is estimated from the residuals near zero. S is a cluster's sum in the balance of "
        "signs above, and M has the usual factor for few clusters."
    )
    return join(
        paragraph(f"A quantile is pinned down by how densely the outcomes lie around it: f. {how}"),
        equation(symbols("J"), symbols(r"\Sigma\,f_i\,X_i X_i^\top")),
        equation(symbols("M"), symbols(middle)),
        equation(
            symbols(r"\mathrm{se}(\hat\beta_j)"),
            symbols(r"\sqrt{(J^{-1} M J^{-1})_{jj}}"),
            root(number(subject.table["se"].iloc[at] ** 2)),
            number(subject.table["se"].iloc[at]),
        ),
    )


def _freedom(subject: Subject, dof: float) -> Markup:
    estimate, counts = subject.estimate, subject.covariance.counts
    absorbed = estimate.problem.absorbed
    spent = f"{estimate.nobs:,} − {len(estimate.coef):,}" + f" − {absorbed:,}" * bool(absorbed)
    effects = f" and {counted(absorbed, 'absorbed parameter')}" * bool(absorbed)
    text = (
        f"Of {counted(estimate.nobs, 'observation')}, one is spent on each of "
        f"{counted(len(estimate.coef), 'coefficient')}{effects}."
    )
    residual = join(paragraph(text), equation(symbols("n - K"), spent, f"{estimate.df_resid:,}"))
    if getattr(subject.option, "kind", "") == "CR2":
        why = (
            f"But the error rests on clusters that carry unequal shares of this term's variation. "
            f"Satterthwaite's approximation puts their worth at {brief(dof, 3)} degrees of freedom."
        )
    elif dof != estimate.df_resid and counts:
        unit = min(counts, key=lambda name: counts[name])
        why = (
            f"But the error is estimated from only {counts[unit]:,} pieces, the levels of {unit}. "
            f"So tests use {counts[unit]:,} − 1 = {brief(dof)} degrees of freedom."
        )
    elif dof != estimate.df_resid:
        why = f"This kind of error rests on fewer independent pieces, so tests use {brief(dof)}."
    else:
        return residual
    return join(residual, paragraph(why))


def _compared(subject: Subject) -> Markup | None:
    if subject.family == "quantile" or subject.method == "gmm":
        return None
    estimate, shown = subject.estimate, subject.pictured
    columns = {}
    for title, option in (("Classical", resolve("iid")), ("Robust (HC1)", resolve("HC1"))):
        if option == subject.option:
            columns[f"{title}, used here"] = subject.table["se"].to_numpy()[shown]
        else:
            columns[title] = np.sqrt(option.compute(estimate).variances(estimate.lift[shown]))
    if not any("used" in title for title in columns):
        columns["Used here"] = subject.table["se"].to_numpy()[shown]
    rows = [
        [name(estimate.terms[at]), *(number(se, 3) for se in own)]
        for at, *own in zip(shown, *columns.values())
    ]
    return join(
        heading("How much the choice matters"),
        paragraph("The same coefficients' standard errors, under other assumptions:"),
        parts.table(["Term", *columns], rows),
    )
