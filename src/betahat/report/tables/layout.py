"""From models to the grid: which rows there are, and what each cell says."""

from __future__ import annotations

import math
import numbers
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby

import numpy as np

from betahat.report.markup import printable
from betahat.report.tables.content import Cell, Coefficient, Grid, Group, Intervals, Model, Row
from betahat.report.tables.digits import MOST_DECIMALS, decimals, number, probability
from betahat.report.tables.terms import Pattern, effect_label, label, select

STATISTICS = {
    "nobs": "Observations",
    "r2": "R²",
    "adj_r2": "Adjusted R²",
    "within_r2": "Within R²",
    "pseudo_r2": "Pseudo R²",
    "sigma": "Residual std. error",
    "df_resid": "Residual d.f.",
    "loglik": "Log likelihood",
    "aic": "AIC",
    "bic": "BIC",
}
USUAL_STATISTICS = ("nobs", "r2", "within_r2", "pseudo_r2")
STARS = (0.1, 0.05, 0.01)
BELOW = {
    "se": "Standard errors in parentheses.",
    "t": "t statistics in parentheses.",
    "p": "p-values in parentheses.",
    "ci": "95% confidence intervals in brackets.",
}
_SPELT_OUT_ABOVE = 20  # characters; a longer kind of error would stretch every column


@dataclass(frozen=True, slots=True)
class Choices:
    """The caller's choices, already checked. `bh.table` documents them."""

    names: Sequence[str]
    labels: Mapping[str, str] = field(default_factory=dict)
    own_labels: bool = True  # whether the data's labels fill in for those not given
    keep: Sequence[Pattern] | None = None
    drop: Sequence[Pattern] = ()
    order: Sequence[Pattern] = ()
    below: str | None = "se"
    digits: int | None = None
    stars: Sequence[float] = STARS  # falling
    stats: Sequence[str] = USUAL_STATISTICS
    rows: Mapping[str, Sequence[object]] = field(default_factory=dict)
    title: str | None = None
    notes: Sequence[str] = ()


def lay_out(models: Sequence[Model], choices: Choices) -> Grid:
    """The table's text, the same for every format."""
    stored = {k: v for m in reversed(models) for k, v in m.labels.items() if choices.own_labels}
    choices = replace(choices, labels={**stored, **choices.labels})
    errors, error_notes = _errors(models)
    sections = (
        _coefficients(models, choices),
        [*_effects(models, choices.labels), *_own_rows(choices), *_estimators(models), errors],
        [*_statistics(models, choices), *_instruments(models, choices)],
    )
    legend = [BELOW[choices.below]] if choices.below else []
    if choices.stars:
        marks = (f"{'*' * n} p < {level:g}" for n, level in enumerate(choices.stars, 1))
        legend.append(", ".join(marks))
    return Grid(
        head=_head(models, choices),
        sections=tuple(tuple(section) for section in sections if section),
        notes=tuple(filter(None, map(_line, [" ".join(legend), *error_notes, *choices.notes]))),
        title=_line(choices.title) if choices.title else None,
    )


def _line(text: object) -> str:
    """Text on one line, with no character that a terminal or a document would act on."""
    return printable(" ".join(str(text).split())).translate(dict.fromkeys(range(0x7F, 0xA0)))


def _row(name: object, cells: Iterable[Cell | str]) -> Row:
    return Cell(_line(name)), *(c if isinstance(c, Cell) else Cell(_line(c)) for c in cells)


def _figure(text: str) -> Cell:
    return Cell(text, figure=True)


def _head(models: Sequence[Model], choices: Choices) -> tuple[Row, ...]:
    outcomes = [
        Cell(_line(label(outcome, choices.labels)), span=len(list(run)))
        for outcome, run in groupby(model.outcome for model in models)
    ]
    head = [outcomes]
    if any(model.group for model in models):
        runs = groupby(model.group for model in models)
        head.append(
            [Cell(_line(_group(g, choices.labels)), span=len(list(run))) for g, run in runs]
        )
    head.sort(key=len)  # the wider spans go above
    return *(_row("", cells) for cells in head), _row("", choices.names)


def _group(group: Group, labels: Mapping[str, str]) -> str:
    return ", ".join(
        labels.get(f"{name}={value}")
        or (f"{labels[name]}: {value}" if name in labels else f"{name}={value}")
        for name, value in group
    )


def _coefficients(models: Sequence[Model], choices: Choices) -> list[Row]:
    every = dict.fromkeys(term for m in models for term in (*m.coefficients, *m.dropped))
    terms = sorted(every, key=lambda term: term == "Intercept")
    rows = []
    for term in select(terms, choices.keep, choices.drop, choices.order):
        columns = zip(models, _places(term, models, choices.digits))
        above, below = zip(*(_term_cells(term, *column, choices) for column in columns))
        rows.append(_row(label(term, choices.labels), above))
        if choices.below:
            rows.append(_row("", below))
    return rows


def _places(term: str, models: Sequence[Model], digits: int | None) -> list[int]:
    """Each model's decimals. Those of one outcome are compared along the row, so they agree."""
    sizes = [[_size(m.coefficients[term])] if term in m.coefficients else [] for m in models]
    alike: dict[str, list[float]] = {}
    for model, size in zip(models, sizes):
        alike.setdefault(model.outcome, []).extend(size)
    shared = {outcome: decimals(theirs, digits) for outcome, theirs in alike.items()}
    pairs = ((shared[m.outcome], decimals(size, digits)) for m, size in zip(models, sizes))
    return [common if common <= min(own + 2, MOST_DECIMALS) else own for common, own in pairs]


def _size(found: Coefficient) -> float:
    return found.se if math.isfinite(found.se) and found.se else found.estimate


def _term_cells(term: str, model: Model, places: int, choices: Choices) -> tuple[Cell, Cell]:
    found = model.coefficients.get(term)
    if found is None:
        return Cell("dropped" if term in model.dropped else ""), Cell()
    stars = "*" * sum(found.pvalue < level for level in choices.stars)
    match choices.below:
        case "ci":
            below = f"[{number(found.lower, places)}, {number(found.upper, places)}]"
        case "t":
            below = f"({number(found.stat, 2)})"
        case "p":
            below = f"({probability(found.pvalue, choices.digits)})"
        case _:
            below = f"({number(found.se, places) if found.se else 0})"
    return Cell(number(found.estimate, places), stars, figure=True), _figure(below)


def _effects(models: Sequence[Model], labels: Mapping[str, str]) -> list[Row]:
    def same(effect: str) -> tuple[frozenset[str], str]:  # a^b is b^a
        levels, _, slopes = effect.partition("[")
        return frozenset(levels.split("^")), slopes

    every: dict[tuple[frozenset[str], str], str] = {}
    for model in models:
        every |= {same(effect): every.get(same(effect), effect) for effect in model.effects}
    return [
        _row(
            effect_label(name, labels),
            ("Yes" if key in map(same, m.effects) else "No" for m in models),
        )
        for key, name in every.items()
    ]


def _own_rows(choices: Choices) -> list[Row]:
    def cell(value: object) -> Cell | str:
        if isinstance(value, bool | np.bool_):
            return "Yes" if value else "No"
        if isinstance(value, numbers.Integral):
            return _figure(str(value))
        if isinstance(value, numbers.Real):
            return _figure(number(float(value), decimals([float(value)], choices.digits)))
        return "" if value is None else str(value)

    return [_row(name, map(cell, values)) for name, values in choices.rows.items()]


def _estimators(models: Sequence[Model]) -> list[Row]:
    names = [model.estimator for model in models]
    return [_row("Estimator", names)] if set(names) != {"OLS"} else []


def _errors(models: Sequence[Model]) -> tuple[Row, list[str]]:
    """The row for the kind of standard error. A long description goes in a note."""
    long = list(dict.fromkeys(m.errors for m in models if len(m.errors) > _SPELT_OUT_ABOVE))
    short, notes = {}, []
    for at, full in enumerate(long):
        key = f" ({chr(ord('a') + at) if at < 26 else at + 1})" if len(long) > 1 else ""
        short[full] = full.split()[0].rstrip(",") + key
        notes.append(f"Std. errors{key}: {full}.")
    return _row("Std. errors", (short.get(m.errors, m.errors) for m in models)), notes


def _statistics(models: Sequence[Model], choices: Choices) -> list[Row]:
    def cell(key: str, value: float) -> Cell:
        if math.isnan(value):
            return Cell()
        if key in ("nobs", "df_resid"):
            return Cell(f"{value:,.0f}")
        if key.endswith("r2"):
            return _figure(number(value, choices.digits or 3))
        return _figure(number(value, decimals([value], choices.digits) if key == "sigma" else 1))

    rows = [
        _row(
            STATISTICS[key],
            (cell(key, model.statistics.get(key, math.nan)) for model in models),
        )
        for key in choices.stats
    ]
    return [row for row in rows if any(cell.text for cell in row[1:])]


def _instruments(models: Sequence[Model], choices: Choices) -> list[Row]:
    endogenous = dict.fromkeys(term for model in models for term in model.first_stage_f)
    strengths, sets = [], []
    for term in endogenous:
        which = f", {label(term, choices.labels)}" if len(endogenous) > 1 else ""
        found = [model.first_stage_f.get(term) for model in models]
        cells = [Cell() if f is None else _figure(number(f, 2 if f < 10 else 1)) for f in found]
        strengths.append(_row(f"First-stage F{which}", cells))
        cells = [
            _interval_set(m.ar_sets[term], places) if term in m.ar_sets else Cell()
            for m, places in zip(models, _places(term, models, choices.digits))
        ]
        if any(cell.text for cell in cells):
            sets.append(_row(f"Anderson-Rubin 95% set{which}", cells))
    return strengths + sets


def _interval_set(intervals: Intervals, places: int) -> Cell:
    pieces = [
        f"{'(' if math.isinf(low) else '['}{number(low, places)}, "
        f"{number(high, places)}{')' if math.isinf(high) else ']'}"
        for low, high in intervals
    ]
    return _figure(" ∪ ".join(pieces) or "empty")
