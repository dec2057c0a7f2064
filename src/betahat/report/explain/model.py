"""The sections on the model and on the sample."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Mapping, Sequence

from betahat.anatomy import geometry
from betahat.anatomy.variables import describe
from betahat.anatomy.wording import counted, figure, series
from betahat.report.explain import parts
from betahat.report.explain.maths import exact, number
from betahat.report.explain.parts import aside, heading, name, paragraph
from betahat.report.explain.subject import Subject
from betahat.report.markup import Markup, join, tag
from betahat.report.summary import probability, statistic

_IN_EQUATION = 8
_OPEN_ROWS = 20  # the rest of a longer table is folded away
MOST_ROWS = 1000  # of any table


def model(subject: Subject) -> Markup:
    """The equation, with symbols and then with this fit's numbers."""
    estimate = subject.estimate
    varying = set(estimate.slopes)
    shown = range(min(len(estimate.coef), _IN_EQUATION))
    first = int(0 in varying)
    named = [name(estimate.terms[at]) if at in varying else None for at in shown]
    rest = [f"+ ⋯ ({len(estimate.coef) - len(shown):,} more)"] * (len(estimate.coef) > len(shown))
    rest += [join("+ ", name(effect), " effect") for effect in subject.effects]
    symbolic = [
        join("+ " * (at > 0), tag("i", "β"), tag("sub", at + first), " ", named[at]) for at in shown
    ]
    fitted = [
        join(("− " if at else "−") if b < 0 else "+ " * (at > 0), figure(abs(b), 4), " ", named[at])
        for at, b in zip(shown, estimate.coef)
    ]
    outcome = name(subject.outcome)
    return join(
        _sum(outcome, [*symbolic, *rest, join("+ ", tag("i", "U"))]),
        paragraph(_error(subject)),
        paragraph("With this sample's estimates:"),
        _sum(join("fitted ", outcome), [*fitted, *rest] or ["0"]),
        long_table(
            ["Term", "Estimate", "Std. error", "t", "p-value", "95% interval"],
            [
                [name(row.term), number(row.estimate), number(row.se, 3),
                 statistic(row.stat).replace("-", "−"), probability(row.pvalue),
                 f"{number(row.lower, 3)} to {number(row.upper, 3)}" * math.isfinite(row.lower)]
                for row in subject.table.itertuples()
            ],
            "term",
        ),
        aside(f"Standard errors: {subject.covariance.label}."),
    )  # fmt: skip


def _sum(left: Markup, terms: Iterable[object]) -> Markup:
    pieces = (join(" ", tag("span", term)) for term in terms)
    return tag("div", tag("span", left, " ="), pieces, class_="equation")


def _error(subject: Subject) -> str:
    outcome = subject.outcome
    text = f"The error U is everything else that bears on {outcome}. It is never observed."
    if subject.effects:
        sloped = any(effect.slopes for effect in subject.estimate.problem.sample.effects)
        own = "constant" + ", and slopes on what is in brackets" * sloped
        text += f" Each level of an absorbed effect has its own {own}, estimated but not listed."
    if subject.family == "quantile":
        tau = subject.particulars["tau"]
        text += (
            f" The line is the {tau:g} quantile of {outcome} given the terms, not its mean: "
            f"{100 * tau:g}% of the errors lie below zero."
        )
    elif subject.family == "iv":
        endog, instruments = subject.instrumented
        text += (
            f" It may be correlated with {endog}, so the fit uses only the variation there that "
            f"goes with {instruments}, taken to be unrelated to U."
        )
    elif subject.family == "gls":
        text += (
            " Here the errors may differ in variance or be correlated, in a way that is modelled."
        )
    return text


def long_table(header: list[str], rows: Sequence[Sequence[object]], noun: str) -> Markup:
    """A table whose first rows are open, and whose others are a click away."""
    if len(rows) <= _OPEN_ROWS + 5:
        return parts.table(header, rows) if rows else Markup()
    rest = rows[_OPEN_ROWS:MOST_ROWS]
    omitted = aside(f"{len(rows) - MOST_ROWS:,} more are left out.") if rows[MOST_ROWS:] else None
    more = parts.folded(counted(len(rest), f"more {noun}"), parts.table(header, rest), omitted)
    return join(parts.table(header, rows[:_OPEN_ROWS]), more)


def sample(subject: Subject) -> Markup:
    """The rows used, the variables in them, and the terms that they do not determine."""
    estimate = subject.reader.estimate  # in GLS, the rows before they were transformed
    rows, encoder = estimate.problem.sample, estimate.problem.sample.encoder
    said = [str(rows.counts)]
    if encoder.freq is not None:
        said.append(
            f"Each counts {encoder.freq} times, which makes {estimate.nobs:,} observations."
        )
    if encoder.weights is not None:
        said.append(f"Each is weighted by {encoder.weights}, here and in every sum below.")
    design = rows.design
    factors = [
        f"{text} has {counted(len(levels), 'level')}" for text, levels in design.levels.items()
    ]
    factors += [f"{e} has {counted(rows.size(e.name), 'absorbed level')}" for e in rows.effects]
    if factors:
        said.append(f"Of the categories, {series(factors, 8)}.")
    described = functools.partial(_described, rows.labels)
    spreads = {atom.name: atom.spread for atom in subject.reader.parsed.variables if atom.spread}
    parts_used = (part for j in estimate.model.instruments for part in design.ingredients[j])
    plain = [p.node for p in parts_used if not p.categorical and p.name == p.node.text]
    spreads |= {text: own[0] for text, own in describe(rows, plain).items()} if plain else {}
    variables = [
        [described(text), *map(exact, (s.mean, _sd(s.variance, estimate.nobs), s.low, s.high))]
        for text, s in spreads.items()
    ]
    header = ["Variable", "Mean", "Std. dev.", "Least", "Greatest"]
    return join(
        paragraph(" ".join(said)), long_table(header, variables, "variable"), _rank(subject)
    )


def _described(labels: Mapping[str, str], text: str) -> Markup:
    label = tag("div", str(labels[text])[:48], class_="small") if text in labels else None
    return join(name(text), label)


def _sd(variance: float, nobs: int) -> float:
    return math.sqrt(variance * nobs / (nobs - 1)) if nobs > 1 else math.nan


def _rank(subject: Subject) -> Markup:
    estimate, found = subject.estimate, subject.estimate.dependencies
    if not len(estimate.coef) and not found:
        return Markup()
    condition = geometry.condition_numbers(estimate)[0]
    text = f"The columns have rank {len(estimate.coef):,}"
    if math.isfinite(condition):
        text += f" and, each scaled to length one, a condition number of {figure(condition)}"
    text += ". "
    if not found:
        return paragraph(text, "None is a combination of the others, so none was dropped.")
    more = [f"and {len(found) - 12:,} more."] * (len(found) > 12)
    return join(
        heading("Terms that were dropped"),
        paragraph(text, "These add nothing to them, so the data cannot give them a coefficient:"),
        parts.bullets([*(tag("code", str(why)) for why in found[:12]), *more]),
    )
