"""`Fit.explain`, and the report that it returns."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from betahat.anatomy import terms as names
from betahat.anatomy.reading import Reader
from betahat.errors import OptionError
from betahat.fits.work.controls import sensitivity
from betahat.fits.work.family import is_feasible, observed
from betahat.fits.work.reviews import review
from betahat.fits.work.slopes import has_anatomy
from betahat.moments.estimate import Estimate
from betahat.report.explain import page
from betahat.report.explain.subject import Subject
from betahat.report.files import ending_of, write_atomically
from betahat.report.markup import Markup

if TYPE_CHECKING:
    from betahat.fits.base import Fit

_PICTURED = 6
_MOST_PICTURED = 12


@dataclass(frozen=True, eq=False, repr=False)
class Report:
    """One self-contained HTML page that explains a fit. It shows itself in a notebook."""

    _title: str
    _article: Markup

    @property
    def html(self) -> str:
        """The whole page."""
        return str(page.document(self._title, self._article))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the page to an `.html` file. For a PDF, print that from a browser."""
        write_atomically(check_path(path), self.html)

    def _repr_html_(self) -> str:
        return str(self._article)

    def __repr__(self) -> str:
        return f"<Report on {self._title!r}. Show it in a notebook, or call .save('report.html').>"


def check_path(path: str | os.PathLike[str]) -> str | os.PathLike[str]:
    """Refuse a name that promises another format, or that is likely to be the data's."""
    ending_of(path, (".html", ".htm"), "A report")
    return path


def explain(fit: Fit, terms: str | Iterable[str] | None, logs: Collection[str]) -> Report:
    """Work through a fit, with a picture for each of `terms`."""
    estimate, kind = fit._live, fit._family
    pictured = _foremost(estimate) if terms is None else names.positions(estimate, terms)
    if terms is not None and not 0 < len(pictured) <= _MOST_PICTURED:
        raise OptionError(
            f"`terms` names {len(pictured):,} coefficients, and a report pictures from 1 to "
            f"{_MOST_PICTURED}. The others are all read aloud anyway."
        )
    exposure = None
    if kind == "ols" and set(pictured[:1]) & set(estimate.slopes):
        testable = estimate.df_resid > 1 and estimate.ss_resid > 0 and fit._se[pictured[0]] > 0
        term = estimate.terms[pictured[0]]
        exposure = sensitivity(fit, term, None, 1, 1, 1.0, 0.05)._exposure if testable else None
    subject = Subject(
        kind,
        estimate,
        fit._option,
        fit._covariance,
        fit.summary(),
        fit.tidy().assign(dof=fit.dof),
        Reader(observed(fit), getattr(fit, "tau", None), logs),
        review(fit, 0.05),
        pictured,
        has_anatomy(fit),
        exposure,
        getattr(fit, "method", kind),
        _particulars(fit),
    )
    return Report(fit.formula, page.article(subject))


def _foremost(estimate: Estimate) -> list[int]:
    """Endogenous terms, then the others in order, with a factor's dummies last."""
    ingredients = estimate.problem.sample.design.ingredients

    def lateness(at: int) -> tuple[bool, bool]:
        column = estimate.columns[at]
        return column not in estimate.model.endog, any(p.categorical for p in ingredients[column])

    ranked = sorted(estimate.slopes, key=lateness)
    singles = [at for at in ranked if not all(lateness(at))]
    return (singles or ranked or [*range(len(estimate.coef))])[:_PICTURED]


def _particulars(fit: Fit) -> dict[str, float]:
    found = {name: getattr(fit, name, None) for name in ("tau", "objective", "kappa", "rho")}
    found["feasible"] = is_feasible(fit)
    return {name: float(value) for name, value in found.items() if value is not None}
