"""What tables show of a fit: for our own tables, and for those of maketables."""

from __future__ import annotations

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from betahat.errors import BetahatError
from betahat.report.tables.content import Coefficient, Group, Intervals, Model

if TYPE_CHECKING:
    from betahat.fits.base import Fit

_ESTIMATORS = {
    "ordinary least squares": "OLS",
    "weighted least squares": "WLS",
    "two-stage least squares": "2SLS",
    "limited-information maximum likelihood": "LIML",
}
_MAKETABLES_COLUMNS = {
    "estimate": "b", "se": "se", "stat": "t", "pvalue": "p", "lower": "ci95l", "upper": "ci95u",
}  # fmt: skip
_MAKETABLES_STATISTICS = {"N": "nobs", "r2_within": "within_r2", "ll": "loglik", "rmse": "sigma"}


def describe(fit: Fit, group: Group = ()) -> Model:
    """A fit as plain values."""
    rows = np.column_stack(list(fit._table().values())).tolist()
    strength = _first_stage_f(fit)
    return Model(
        outcome=fit.outcome,
        estimator=_estimator(fit),
        errors=_errors(fit),
        coefficients={term: Coefficient(*row) for term, row in zip(fit._estimate.terms, rows)},
        statistics=fit.statistics(),
        dropped=tuple(fit.dropped),
        effects=tuple(fit.effects),
        first_stage_f=strength,
        ar_sets=_ar_sets(fit, strength),
        labels=fit.labels,
        group=group,
    )


def _estimator(fit: Any) -> str:
    if hasattr(fit, "tau"):
        return f"Quantile {fit.tau:g}"
    name = fit.estimator
    short = re.search(r"\b(?:GMM|GLS|Fuller)\b", name)
    return _ESTIMATORS.get(name.lower(), short[0] if short else name)


def _errors(fit: Fit) -> str:
    """The kind of error, where possible in a word."""
    short = re.fullmatch(r"[\w-]+ \((iid|HC\d)\)", fit.vcov_type)
    return short[1] if short else fit.vcov_type


def _first_stage_f(fit: Any) -> dict[str, float]:
    if not fit._estimate.model.formula.endog:
        return {}
    return {term: float(f) for term, f in fit.first_stage_f.items()}


def _ar_sets(fit: Any, endogenous: Mapping[str, float]) -> dict[str, Intervals]:
    if len(endogenous) == 1:
        with suppress(BetahatError):  # not every kind of error has such a set
            return dict.fromkeys(endogenous, tuple(fit.ar_set(0.95).intervals))
    return {}


def maketables_coefficients(fit: Fit) -> pd.DataFrame:
    """The coefficient table under the names of maketables' plug-in protocol."""
    table = pd.DataFrame(fit._table(), fit.coef.index).rename(columns=_MAKETABLES_COLUMNS)
    return table.rename_axis("Coefficient")


def maketables_statistic(fit: Fit, key: str) -> Any:
    """A statistic by maketables' name for it, or None if the fit has none."""
    clusters = fit._covariance.counts if hasattr(fit._option, "names") else {}
    match key:
        case "se_type":
            return f"by: {'+'.join(clusters)}" if clusters else _errors(fit).split(" (")[0]
        case "n_clusters":
            return min(clusters.values(), default=None)
        case "fstat_1st":
            return min(_first_stage_f(fit).values(), default=None)
        case "fvalue" | "f_pvalue" if hasattr(fit, "f_test"):
            return getattr(fit.f_test(), "stat" if key == "fvalue" else "pvalue")
    return fit.statistics().get(_MAKETABLES_STATISTICS.get(key, key))
