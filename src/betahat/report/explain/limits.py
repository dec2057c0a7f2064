"""The sections on the assumptions, and on what the fit cannot say."""

from __future__ import annotations

import functools

from betahat.anatomy import residuals
from betahat.anatomy.confounding import PROPORTIONAL
from betahat.anatomy.wording import brief, percent, series
from betahat.assumptions.statements import ASSUMPTIONS, RESULTS
from betahat.errors import DataError
from betahat.report.diagrams.assumption_map import assumption_map
from betahat.report.diagrams.diagram import Diagram
from betahat.report.explain import parts
from betahat.report.explain.parts import aside, heading, name, paragraph
from betahat.report.explain.subject import Subject
from betahat.report.markup import Markup, join, tag
from betahat.report.plots import contours
from betahat.report.plots import residuals as residual_plots
from betahat.variance.robust import Classical

# Of the effects after the largest. Past this, leverages would take longer than all the rest.
_MOST_LEVELS = 1000


def assumptions(subject: Subject) -> Markup:
    """The map coloured by the evidence, the evidence itself, and what to do."""
    review = subject.review
    (ladders,) = assumption_map(review.chain, review.statuses()).rows
    drawn = [tag("div", Diagram([[ladder]]).svg, class_="diagram") for ladder in ladders]
    findings = [
        [ASSUMPTIONS[key].title, parts.chip(found.status), found.evidence]
        for key, found in review.findings.items()
    ]
    results = [
        [
            RESULTS[key].title,
            parts.chip(left.status),
            join(RESULTS[key].meaning, " ", tag("span", left.reason, class_="small")),
        ]
        for key, left in review.standings().items()
    ]
    approximate = "An approximate one is about the best linear approximation to the true curve. "
    approximate *= "approximate" in review.statuses().values()
    key = paragraph(
        "Each result follows from the one above it and the assumptions beside it. A result is "
        "standing if none of those is rejected. The conditions are sufficient, not necessary: "
        f"a result that is not guaranteed may still be true. {approximate}{review.scope}"
    )
    advice = parts.callout(heading("What to do"), parts.bullets(review.advice))
    return join(
        key,
        [parts.pair(*drawn), advice] if len(drawn) > 1 else parts.pair(drawn[0], advice),
        heading("The evidence"),
        parts.ledger(findings),
        heading("What is left standing"),
        parts.ledger(results),
        _residuals(subject),
    )


def _residuals(subject: Subject) -> Markup | None:
    views, sample = residual_plots.VIEWS[subject.family], subject.estimate.problem.sample
    sizes = sorted(sample.size(e.name) * (1 + len(e.slopes)) for e in sample.effects)
    if sum(sizes[:-1]) > _MOST_LEVELS:
        views = views[:3]
    try:
        found = residuals.survey(subject.estimate, "leverage" in views)
    except DataError:  # an exact fit has none to draw
        return None
    draw = functools.partial(residual_plots.draw, found=found)
    pictures = [
        parts.picture(functools.partial(draw, kind=view), f"Residuals: {view}.") for view in views
    ]
    return join(heading("The residuals"), parts.pair(*pictures))


def limits(subject: Subject) -> Markup:
    """What no fit of this kind can show, said of this one."""
    estimate, outcome = subject.estimate, subject.outcome
    regressors = [at for at in subject.pictured if at in estimate.slopes]
    items = [_cause(subject, estimate.terms[regressors[0]])] if regressors else []
    if subject.effects:
        effects = series(subject.effects, word="or")
        items.append((
            "Anything about differences between levels.",
            f"The effects absorb whatever is constant within a level of {effects}. Only levels in "
            "which a term varies inform its coefficient.",
        ))  # fmt: skip
    if subject.family == "quantile":
        items.append((
            "What happens to any one unit, or at other quantiles.",
            f"It compares the same quantile of {outcome} across groups, and a unit need not keep "
            "its rank.",
        ))  # fmt: skip
    ranges = [
        f" Here {atom.name} runs from {brief(atom.spread.low)} to {brief(atom.spread.high)}."
        for atom in subject.reader.parsed.variables[1:]
        if atom.spread and not atom.spread.binary
    ]
    items.append(
        (
            "What happens outside the data.",
            "A line that fits here need not go on." + "".join(ranges[:1]),
        )
    )
    counts = estimate.problem.sample.counts
    if missing := counts.dropped.get("missing"):
        items.append((
            "Anything about the rows left out.",
            f"{percent(missing / counts.read)} of the rows lacked a value. If the reason is tied "
            f"to {outcome}, the rest are not representative.",
        ))  # fmt: skip
    items.append((
        "That a term matters, or that it does not.",
        "A small p-value says nothing of size, and a large one does not show a zero. The intervals "
        "cover sampling noise only: not a wrong model, mismeasured terms, or a search for the "
        "specification.",
    ))  # fmt: skip
    listed = parts.bullets(join(tag("b", title), " ", text) for title, text in items)
    return join(listed, _confounder(subject))


def _cause(subject: Subject, term: str) -> tuple[str, str]:
    outcome = subject.outcome
    if subject.family == "iv":
        endog, instruments = subject.instrumented
        return (
            "That the instruments are valid.",
            f"The estimate is an effect only if nothing but {endog} links {instruments} to "
            f"{outcome}, which no test can confirm. If the effect differs between units, it is an "
            "average for those whom the instruments move.",
        )
    return (
        f"That {term} has an effect on {outcome}.",
        f"A third factor behind both, or {outcome} driving {term}, would give the same fit. Only "
        "knowing how the data came about can rule those out.",
    )


def _confounder(subject: Subject) -> Markup | None:
    if (exposure := subject.exposure) is None:
        return None
    term, outcome = subject.estimate.terms[subject.pictured[0]], subject.outcome
    loosened = exposure.robustness(1.0, 0.05)
    text = join(
        paragraph(
            f"To bring the coefficient of {term} to zero, an omitted variable would "
            f"have to explain {percent(exposure.robustness(1.0))} of the variation left in "
            f"both {term} and {outcome}. ",
            f"At {percent(loosened)}, the 95% interval would include zero."
            if loosened
            else "The 95% interval includes zero already.",
        ),
        aside(PROPORTIONAL) if loosened and not isinstance(subject.option, Classical) else None,
        paragraph("Whether such a variable exists is a question about the world, not the data."),
        aside(
            "To compare with a control that you have: ",
            name(f"fit.sensitivity({term!r}, benchmark=...)"),
        ),
    )
    draw = functools.partial(
        contours.contour_plot,
        exposure=exposure,
        names=(term, outcome),
        bounds={},
        threshold=0.0,
        of_t=False,
    )
    drawn = parts.picture(
        draw, f"The coefficient of {term} under confounders of each strength.", 4.0
    )
    return join(heading("How strong a missing variable would have to be"), parts.pair(text, drawn))
