"""`betahat.fit_many`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from betahat.design.formula import Formula
from betahat.design.request import Needs, open_data, request
from betahat.errors import BetahatError, OptionError, listing
from betahat.estimators.many.groups import split_by
from betahat.estimators.many.scores import covariances
from betahat.estimators.many.shared import one_per_outcome, shared_problems
from betahat.estimators.ols import least_squares
from betahat.fits.base import Fit
from betahat.fits.many import Entry, ManyFits, group_name
from betahat.fits.ols import OlsFit
from betahat.moments.estimate import warn_of_dropped
from betahat.moments.problem import Problem
from betahat.variance import Vcov, resolve


def fit_many(
    formulas: str | Sequence[str] | Mapping[str, str],
    data: Any,
    by: str | Sequence[str] | None = None,
    *,
    vcov: str | Vcov = "iid",
    weights: str | None = None,
    freq: str | None = None,
    common_sample: bool = True,
    context: Mapping[str, Any] | None = None,
) -> ManyFits:
    """Fit several specifications, outcomes or groups, reading the data once.

    Args:
        formulas: A list of formulas, or a dict that names them. `"y1 + y2 ~ x"` is one model for
            each outcome. A formula with instruments is fitted by two-stage least squares.
        data: As for `ols`.
        by: A column, or several. Every model is fitted within each group.
        vcov: As for `ols`, for all the models.
        weights: The column of analytic weights.
        freq: The column of frequency weights.
        common_sample: Whether a row that any model must drop, for a missing value or as a
            singleton, is dropped from all. Otherwise each model uses every row that it can.
        context: Further names that the formulas may use.

    Returns:
        A sequence of fits, group by group, with tests across them.
    """
    option = resolve(vcov)
    keys, texts = _named(formulas)
    groups = _group_columns(by)
    asked = request(texts, weights, freq, option.needs + Needs(tuple(groups)), context)
    opened = open_data(asked, data)
    models = [one_per_outcome(formula, opened) for formula in opened.request.formulas]
    names = _model_names(keys, models)
    every = [formula for own in models for formula in own]
    samples = [every] if common_sample else [[formula] for formula in every]
    entries = []
    for values, part in split_by(opened, groups) if groups else [([], opened)]:
        group = tuple(zip(groups, values))
        with _blaming(f"In the group {group_name(group)}" if group else ""):
            found = [(at, p) for at, own in enumerate(samples) for p in shared_problems(part, own)]
            fits = _fits([problem for _, problem in found], option)
            for name, (rows, _) in zip(names, found):
                with _blaming(f"In model {name}" if name else ""):
                    entries.append(Entry(name, bool(keys), group, rows, next(fits)))
    _warn_once(entries)
    return ManyFits(tuple(entries))


def _fits(problems: Sequence[Problem], option: Vcov) -> Iterator[Fit]:
    estimates = [least_squares(problem) for problem in problems]
    for estimate, covariance in zip(estimates, covariances(estimates, option)):
        yield OlsFit(estimate, option, covariance)


def _warn_once(entries: Sequence[Entry]) -> None:
    """One warning for all the dropped terms, each named with its model."""
    warn_of_dropped(
        [
            replace(dependency, term=f"[{entry.name}]{dependency.term}")
            for entry in entries
            for dependency in entry.fit._estimate.dependencies
        ]
    )


def _named(formulas: Any) -> tuple[list[str] | None, list[str]]:
    if isinstance(formulas, str):
        return None, [formulas]
    if not isinstance(formulas, Mapping | Sequence | Iterator):
        raise OptionError(
            f"fit_many takes a list of formulas first, not a {type(formulas).__name__}, and the "
            "data second."
        )
    named = isinstance(formulas, Mapping)
    texts = list(formulas.values() if named else formulas)  # type: ignore[union-attr]
    if not texts:
        raise OptionError("fit_many needs at least one formula.")
    return list(map(str, formulas)) if named else None, texts


def _group_columns(by: Any) -> list[str]:
    names = [] if by is None else by if isinstance(by, list | tuple) else [by]
    if not all(isinstance(name, str) for name in names):
        raise OptionError("`by` takes the name of a column, or a list of names.")
    return list(dict.fromkeys(names))


def _model_names(keys: list[str] | None, models: list[list[Formula]]) -> list[str]:
    if keys is None:
        count = sum(map(len, models))
        return [str(at + 1) for at in range(count)] if count > 1 else [""]
    names = [
        key if len(own) == 1 else f"{key}, {formula.outcomes[0].text}"
        for key, own in zip(keys, models)
        for formula in own
    ]
    if len(set(names)) < len(names):
        raise OptionError(f"The models' names must differ, but they are {listing(names)}.")
    return names


@contextmanager
def _blaming(place: str) -> Iterator[None]:
    """Say which group or model an error comes from."""
    try:
        yield
    except BetahatError as error:
        if not place:
            raise
        raise type(error)(f"{place}: {error}") from None
