"""`betahat.fit_many`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from betahat.design.formula import Formula
from betahat.design.request import Needs, Opened, Request, open_data, request
from betahat.errors import BetahatError, FormulaError, OptionError, listing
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

if TYPE_CHECKING:
    from betahat.estimators.gls_ar1 import AR1
    from betahat.estimators.gls_variance import Variance

_FitEach = Callable[[Sequence[Problem]], Iterator[Fit]]


def fit_many(
    formulas: str | Sequence[str] | Mapping[str, str],
    data: Any,
    by: str | Sequence[str] | None = None,
    *,
    vcov: str | Vcov | None = None,
    weights: str | None = None,
    freq: str | None = None,
    common_sample: bool = True,
    method: str | None = None,
    fuller: float | None = None,
    tau: float | None = None,
    errors: AR1 | Variance | None = None,
    context: Mapping[str, Any] | None = None,
) -> ManyFits:
    """Fit several specifications, outcomes or groups, reading the data once.

    Args:
        formulas: A list of formulas, or a dict that names them. `"y1 + y2 ~ x"` is one model for
            each outcome. Formulas with and without instruments may be mixed.
        data: As for `ols`.
        by: A column, or several. Every model is fitted within each group.
        vcov: For all the models. The default is the estimator's: usually `"iid"`.
        weights: The column of analytic weights.
        freq: The column of frequency weights.
        common_sample: Whether a row that any model must drop, for a missing value or as a
            singleton, is dropped from all. Otherwise each model uses every row that it can.
        method: For the formulas with instruments, as for `iv`.
        fuller: Fuller's alpha, as for `iv`.
        tau: Fit this quantile, and not the mean.
        errors: Fit by GLS, with `AR1(...)` or `Variance(...)` as for `gls`.
        context: Further names that the formulas may use.

    Returns:
        A sequence of fits, group by group, with tests across them.
    """
    keys, texts = _named(formulas)
    groups = _group_columns(by)
    asked = request(texts, weights, freq, Needs(tuple(groups)), context)
    if (tau is not None) + (errors is not None) + ((method, fuller) != (None, None)) > 1:
        raise OptionError(
            "`tau` does not go with `errors`, and neither goes with `method` or `fuller`. Choose "
            "one estimator."
        )
    if errors is not None:
        opened, fit_each = _for_gls(asked, vcov, errors, data)
    else:
        if tau is None:
            needs, fit_each = _for_means(asked.formulas, vcov, method, fuller)
        else:
            needs, fit_each = _for_quantile(asked.formulas, vcov, tau)
        opened = open_data(replace(asked, needs=needs + asked.needs), data)
    models = [one_per_outcome(formula, opened) for formula in opened.request.formulas]
    names = _model_names(keys, models)
    every = [formula for own in models for formula in own]
    samples = [every] if common_sample else [[formula] for formula in every]
    entries = []
    for values, part in split_by(opened, groups) if groups else [([], opened)]:
        group = tuple(zip(groups, values))
        with _blaming(f"In the group {group_name(group)}" if group else ""):
            found = [(at, p) for at, own in enumerate(samples) for p in shared_problems(part, own)]
            fits = fit_each([problem for _, problem in found])
            for name, (rows, _) in zip(names, found):
                with _blaming(f"In model {name}" if name else ""):
                    entries.append(Entry(name, bool(keys), group, rows, next(fits)))
    _warn_once(entries)
    return ManyFits(tuple(entries))


def _for_means(
    formulas: Sequence[Formula], vcov: str | Vcov | None, method: str | None, fuller: float | None
) -> tuple[Needs, _FitEach]:
    instrumented = [formula for formula in formulas if formula.endog]
    if instrumented:
        from betahat.api.iv import choose
        from betahat.estimators.iv_stages import check_roles

        for formula in instrumented:
            check_roles(formula)
        choice = choose(method or "2sls", vcov, fuller)
        option, needs = choice.option, choice.needs
    elif method is None and fuller is None:
        option = resolve("iid" if vcov is None else vcov)
        needs = option.needs
    else:
        raise OptionError("`method` and `fuller` need instruments: 'y ~ x | educ ~ nearc4'.")

    def fit_each(problems: Sequence[Problem]) -> Iterator[Fit]:
        estimates = [least_squares(p) for p in problems if not p.model.formula.endog]
        plain = (OlsFit(e, option, v) for e, v in zip(estimates, covariances(estimates, option)))
        return (choice.fit(p) if p.model.formula.endog else next(plain) for p in problems)

    return needs, fit_each


def _for_quantile(
    formulas: Sequence[Formula], vcov: str | Vcov | None, tau: float
) -> tuple[Needs, _FitEach]:
    from betahat.api.quantile import check_formula, process_from
    from betahat.estimators.quantile import variance
    from betahat.estimators.quantile.estimate import check_taus

    for formula in formulas:
        check_formula(formula)
    taus, option = check_taus([tau], "tau"), variance.resolve("nid" if vcov is None else vcov)
    return option.needs, lambda problems: (
        process_from(least_squares(problem), taus, option)[0] for problem in problems
    )


def _for_gls(
    asked: Request, vcov: str | Vcov | None, errors: AR1 | Variance, data: Any
) -> tuple[Opened, _FitEach]:
    from betahat.api.gls import fit_with, open_for
    from betahat.estimators.gls_ar1 import AR1
    from betahat.estimators.gls_variance import Variance

    if not isinstance(errors, AR1 | Variance):
        raise OptionError(
            "In fit_many, `errors` takes bh.AR1(time=...) or bh.Variance('terms'). For a known "
            "covariance, fit each model with gls."
        )
    for formula in asked.formulas:
        if formula.endog:
            raise FormulaError(f"GLS takes no instruments, which {formula.text!r} has.")
    option = None if vcov is None else resolve(vcov)
    needs = asked.needs if option is None else option.needs + asked.needs
    opened, transform = open_for(replace(asked, needs=needs), errors, data)
    return opened, lambda problems: (fit_with(transform, option, p) for p in problems)


def _warn_once(entries: Sequence[Entry]) -> None:
    """One warning for all the dropped terms, each named with its model."""
    warn_of_dropped(
        [
            replace(dependency, term=f"[{entry.name}]{dependency.term}")
            for entry in entries
            if not entry.fit._estimate.model.formula.endog  # IV has warned already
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
