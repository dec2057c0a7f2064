"""The section that reads each coefficient aloud, with its anatomy."""

from __future__ import annotations

import functools
from dataclasses import replace

import numpy as np

from betahat.anatomy import clouds, curves, partial
from betahat.anatomy.clouds import Cloud
from betahat.anatomy.events import events
from betahat.anatomy.wording import counted, figure, percent
from betahat.errors import OptionError
from betahat.numerics.arrays import Floats
from betahat.numerics.distributions import t_critical
from betahat.report.diagrams.anatomy_tree import anatomy_tree
from betahat.report.explain import parts
from betahat.report.explain.maths import equation, fraction, number, symbols
from betahat.report.explain.model import MOST_ROWS
from betahat.report.explain.parts import aside, heading, name, paragraph
from betahat.report.explain.subject import Subject
from betahat.report.markup import Markup, join, tag
from betahat.report.plots import intervals, scatter, style

_LEGEND = 0.35  # inches, under a picture
_OPEN = 10  # coefficients without a picture that are shown before the rest are folded away


def coefficients(subject: Subject) -> Markup:
    """A card for each pictured coefficient, and a line for each of the others."""
    estimate, pictured = subject.estimate, subject.pictured
    if not pictured:
        return paragraph("The model has no coefficient.")
    pairs = [combination for at in pictured for combination in _axes(subject, at)]
    cards = map(functools.partial(_card, subject), pictured, clouds.combined(estimate, pairs, None))
    others = [at for at in range(len(estimate.coef)) if at not in pictured]
    return join(
        _idea(subject),
        cards,
        _others(subject, others[:MOST_ROWS]),
        _event_study(subject),
        _stages(subject) if subject.family == "iv" else None,
        _tree(subject),
    )


def _axes(subject: Subject, at: int) -> tuple[Floats, Floats]:
    own = subject.partials[at]
    return own.x, own.y if subject.has_anatomy else subject.estimate.residual + own.slope * own.x


def _idea(subject: Subject) -> Markup:
    own = subject.partials[subject.pictured[0]]
    if not subject.has_anatomy:
        return paragraph(
            "These coefficients are not slopes of simple regressions, so each picture shows the "
            "nearest thing. Across is what the other terms leave of the regressor; up is the "
            "residual, with that variation's part of the fit put back."
        )
    if not own.others:
        return Markup()
    weight = "w_i" if subject.weighted else ""
    return join(
        paragraph(
            "Holding the other terms fixed has an exact meaning. Regress a term on all the others "
            "and keep the residual x̃; do the same to the outcome, for ỹ. The coefficient is the "
            f"slope of the one on the other. For {own.regressor}:"
        ),
        equation(
            symbols(r"\hat\beta_j"),
            symbols(
                rf"\dfrac{{\Sigma\,{weight}\tilde x_i\,\tilde y_i}}{{\Sigma\,{weight}\tilde x_i^2}}"
            ),
            fraction(number(own.slope * own.ss_x, 6), number(own.ss_x, 6)),
            number(own.slope),
        ),
    )


def _card(subject: Subject, at: int, cloud: Cloud) -> Markup:
    own, row = subject.partials[at], subject.table.iloc[at]
    margin = row["upper"] - row["estimate"]
    if subject.is_simple and at:
        draw, anatomy = _line(subject), own.sentence()
    elif subject.has_anatomy:
        draw = functools.partial(
            scatter.anatomy_plot, cloud=cloud, partial=own, se=row["se"], margin=margin
        )
        anatomy = own.sentence()
    else:
        labels = (
            f"The slope of {style.short(own.term, 24)}",
            f"{style.short(own.regressor, 28)}, net of the rest",
            "Partial residual",
            f"Slope {figure(own.slope)}, standard error {figure(row['se'])}",
        )
        if subject.family == "quantile":  # means by bin would not follow a quantile
            cloud = replace(cloud, means=None)
        draw = functools.partial(
            scatter.partial_plot, cloud=cloud, slope=own.slope, margin=margin, labels=labels
        )
        anatomy = f"It rests on {percent(own.variation_left)} of the variation in {own.term}."
    text = join(
        heading(name(own.term)),
        tag("p", subject.reader.sentence(at), class_="reading"),
        paragraph(_precision(subject, at)),
        aside(anatomy),
    )
    below = _LEGEND if subject.is_simple and at else 0.0
    drawn = parts.picture(draw, f"The slope of {own.term}, over the data.", below=below)
    return tag("div", tag("div", text), tag("div", drawn), class_="pair card")


def _line(subject: Subject) -> functools.partial[None]:
    """With one regressor, the line over the data says more than its anatomy."""
    estimate = subject.estimate
    curve = curves.through_term(estimate, subject.covariance)
    critical = float(t_critical(0.95, subject.table["dof"].min()))
    return functools.partial(
        scatter.fit_plot,
        curve=curve,
        outcome=subject.outcome,
        level=0.95,
        critical=critical,
        sigma=None,
    )


def _precision(subject: Subject, at: int) -> str:
    row = subject.table.iloc[at]
    if not np.isfinite(row["lower"]):
        return f"The coefficient is {number(row['estimate'])}. The data give it no standard error."
    zero = ", so the data do not settle its sign" * bool(row["lower"] < 0 < row["upper"])
    return (
        f"The coefficient is {number(row['estimate'])}, and its 95% interval runs from "
        f"{number(row['lower'], 3)} to {number(row['upper'], 3)}{zero}."
    )


def _others(subject: Subject, others: list[int]) -> Markup:
    varying = set(subject.estimate.slopes)

    def line(at: int) -> list[object]:
        own = subject.partials[at]
        anatomy = f" It rests on {percent(own.variation_left)} of the term's variation"
        anatomy += f"; partial R² {percent(own.partial_r2)}." if subject.has_anatomy else "."
        note = tag("span", anatomy, class_="small") if at in varying else None
        return [name(own.term), number(own.slope), join(subject.reader.sentence(at), note)]

    if not others:
        return Markup()
    shown = len(others) if len(others) <= _OPEN + 3 else _OPEN
    rest = others[shown:]
    more = parts.folded(counted(len(rest), "more coefficient"), parts.ledger(map(line, rest)))
    title = heading("The other coefficients" if len(others) > 1 else "The other coefficient")
    return join(title, parts.ledger(map(line, others[:shown])), more if rest else None)


def _event_study(subject: Subject) -> Markup | None:
    try:
        study = events(subject.estimate, subject.covariance, None, None)
    except OptionError:  # no one i() term over time
        return None
    if study.pretrend is None:
        return None
    table = subject.table.iloc[study.positions]
    draw = functools.partial(
        intervals.event_plot,
        study=study,
        table=table,
        outcome=subject.outcome,
        note="95% intervals",
    )
    text = paragraph(
        "Each coefficient of ", name(study.name), " compares one period with the reference. If "
        "this is an event study, those before the event should be near zero. Passing that test "
        "does not show that the groups would have kept moving together afterwards.",
    )  # fmt: skip
    return join(
        heading("Period by period"),
        parts.pair(text, parts.picture(draw, "The event study.", below=_LEGEND)),
    )


def _stages(subject: Subject) -> Markup | None:
    """With one endogenous term, two stages are the ratio of two slopes."""
    estimate = subject.estimate
    if len(estimate.model.endog) != 1:
        return None
    stages = partial.stages(estimate)
    term = estimate.problem.names[estimate.model.endog[0]]
    found = clouds.combined(estimate, [stages.z, stages.x, stages.z, stages.y], None)
    across = f"{style.short(stages.instrument, 26)}, net of the rest"
    pictures = []
    for cloud, title, up, slope in (
        (found[0], "First stage", term, stages.first),
        (found[1], "Reduced form", subject.outcome, stages.reduced),
    ):
        labels = title, across, f"{style.short(up, 20)}, net of the rest", f"Slope {figure(slope)}"
        draw = functools.partial(
            scatter.partial_plot, cloud=cloud, slope=slope, margin=np.nan, labels=labels
        )
        pictures.append(parts.picture(draw, f"{title}: {up} against {stages.instrument}."))
    ratio = number(stages.reduced / stages.first)
    which = "The coefficient of " if subject.has_anatomy else "The two-stage estimate for "
    return join(
        heading(which, name(term), " as a ratio"),
        paragraph(
            f"With the exogenous terms taken out, {stages.instrument} moves {term} (the first "
            f"stage) and goes with {subject.outcome} (the reduced form). If nothing but {term} "
            f"links it to {subject.outcome}, the ratio of the two slopes estimates the effect. "
            "That ratio is the two-stage estimate; a flat first stage makes it unstable."
        ),
        equation(
            fraction("reduced form", "first stage"),
            fraction(number(stages.reduced), number(stages.first)),
            ratio,
        ),
        parts.pair(*pictures),
    )


def _tree(subject: Subject) -> Markup | None:
    at = subject.pictured[0]
    if not subject.has_anatomy or len(subject.estimate.slopes) < 2:
        return None
    tree = partial.tree(subject.estimate, at, clears_outcome=True)
    whole = "second stage" if subject.family == "iv" else "full model"
    start = partial.start(subject.estimate, subject.partials[at])
    return join(
        heading("Nothing but simple regressions"),
        paragraph(
            "Taking terms out can itself be done one at a time, so the whole fit is a tree of "
            "regressions on one variable. Leaving the outcome as it is would give the same slope, "
            f"but only this form also gives the {whole}'s residuals."
        ),
        tag("div", anatomy_tree(tree, start).svg, class_="scroll diagram"),
    )
