"""The page: its head, its sections in order, and the result that holds it."""

from __future__ import annotations

from importlib import resources

from betahat.report.explain import coefficients, equations, errors, limits, model, parts
from betahat.report.explain.subject import Subject
from betahat.report.markup import Markup, join, tag
from betahat.report.plots.style import short
from betahat.report.printed import QUIET

_SECTIONS = (
    ("model", "The model", model.model),
    ("sample", "The sample", model.sample),
    ("equations", "Where the estimates come from", equations.equations),
    ("coefficients", "What each coefficient says", coefficients.coefficients),
    ("errors", "Where the standard errors come from", errors.errors),
    ("assumptions", "What it all rests on", limits.assumptions),
    ("limits", "What this fit cannot say", limits.limits),
)


def article(subject: Subject) -> Markup:
    """The report as one element, with its style sheet."""
    sheet = resources.files(__package__).joinpath("style.css").read_text(encoding="utf-8")
    sections = (
        tag("section", tag("h2", tag("span", at), title), write(subject), id=f"betahat-{key}")
        for at, (key, title, write) in enumerate(_SECTIONS, 1)
    )
    return tag(
        "article",
        tag("style", Markup(sheet)),
        _head(subject),
        sections,
        tag("footer", "Made by betahat."),
        class_=f"betahat-report {QUIET}",
    )


def _head(subject: Subject) -> Markup:
    summary = subject.summary
    formula = short(summary.formula, 300)
    facts = (tag("div", label, tag("b", value)) for label, value in summary.facts)
    reading = [subject.reader.sentence(at) for at in subject.pictured[:1]]
    links = (tag("a", title, href=f"#betahat-{key}") for key, title, _ in _SECTIONS)
    return tag(
        "header",
        tag("p", summary.title, class_="eyebrow"),
        tag("h1", formula, class_="long" if len(formula) > 120 else None),
        tag("div", facts, class_="facts"),
        parts.callout(map(parts.paragraph, [*reading, subject.review.advice[0]])),
        tag("nav", links),
    )


def document(title: str, body: Markup) -> Markup:
    """A whole page, which tells the browser to fetch nothing and run nothing."""
    policy = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
    head = Markup(
        '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">'
        '<link rel="icon" href="data:,">'
    )
    page = (
        tag("head", head, tag("title", short(title, 120))),
        tag("body", body, style="margin:0;background:#fff"),
    )
    return join(Markup("<!DOCTYPE html>\n"), tag("html", page, lang="en"), "\n")
