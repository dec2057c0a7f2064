"""scikit-learn regressors, for pipelines and cross-validation. They need the extra `sklearn`."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from betahat.api.ols import ols
from betahat.api.quantile import quantile
from betahat.design.syntax import quoted
from betahat.errors import DataError, OptionError
from betahat.fits.base import Fit
from betahat.numerics.arrays import Floats

try:
    from sklearn.base import BaseEstimator, RegressorMixin
    from sklearn.utils.validation import check_array, check_is_fitted, validate_data
except ImportError as error:
    raise ImportError(
        "betahat.sklearn needs scikit-learn 1.6 or later: pip install 'betahat[sklearn]'"
    ) from error

__all__ = ["OLSRegressor", "QuantileRegressor"]

# float32 stays as it is, since rank is judged at the precision in which the data arrived.
_TYPES = (np.float64, np.float32)


class _Regressor(RegressorMixin, BaseEstimator):
    fit_intercept: bool

    def _fit(self, formula: str, data: dict[str, Any], weights: str | None) -> Fit:
        raise NotImplementedError

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the model. `sample_weight` holds analytic weights."""
        if not isinstance(self.fit_intercept, int | np.bool_) or self.fit_intercept not in (0, 1):
            raise OptionError(f"fit_intercept={self.fit_intercept!r} must be True or False.")
        features, outcome = validate_data(self, X, y, dtype=_TYPES, y_numeric=True)
        names = list(getattr(self, "feature_names_in_", ()))
        if not names or any(not name or "`" in name or name == "Intercept" for name in names):
            names = [f"x{j}" for j in range(features.shape[1])]
        data = dict(zip(names, features.T))
        response, weights = _unused("y", names), None
        data[response] = outcome
        if sample_weight is not None:
            weights = _unused("weight", names)
            data[weights] = _weights(sample_weight, len(outcome))
        terms = [str(int(self.fit_intercept)), *map(quoted, names)]
        self.fit_ = self._fit(f"{response} ~ {' + '.join(terms)}", data, weights)
        estimate = self.fit_._estimate
        coef = dict(zip(estimate.terms, estimate.coef.tolist()))
        self.coef_ = np.array([coef.get(name, 0.0) for name in names])
        self.intercept_ = coef.get("Intercept", 0.0)
        return self

    def predict(self, X: ArrayLike) -> Floats:
        """The fitted value for each row of `X`."""
        check_is_fitted(self)
        return validate_data(self, X, dtype=np.float64, reset=False) @ self.coef_ + self.intercept_


def _unused(name: str, names: list[str]) -> str:
    while name in names:
        name += "_"
    return name


def _weights(given: ArrayLike, rows: int) -> Floats:
    values = np.full(rows, given) if np.isscalar(given) else given
    weights = check_array(values, ensure_2d=False, dtype=np.float64, input_name="sample_weight")
    if weights.shape != (rows,):
        raise DataError(
            f"sample_weight has the shape {weights.shape}; give one for each of {rows} rows."
        )
    return weights


class OLSRegressor(_Regressor):
    """Least squares. `vcov` is "iid" or "HC0" to "HC3".

    Attributes:
        coef_: One coefficient for each feature; 0 for one that was dropped as collinear.
        intercept_: The intercept, or 0.
        fit_: The betahat fit, with standard errors, tests and a summary.
    """

    def __init__(self, *, fit_intercept: bool = True, vcov: str = "iid") -> None:
        self.fit_intercept = fit_intercept
        self.vcov = vcov

    def _fit(self, formula: str, data: dict[str, Any], weights: str | None) -> Fit:
        return ols(formula, data, vcov=self.vcov, weights=weights)


class QuantileRegressor(_Regressor):
    """Quantile regression at `tau`, with no penalty. `vcov` is "ker", "nid" or "iid".

    It has the attributes of `OLSRegressor`. The default errors are the kernel's, which need no
    further fits, since model selection fits many times and reads none of them.
    """

    def __init__(self, tau: float = 0.5, *, fit_intercept: bool = True, vcov: str = "ker") -> None:
        self.tau = tau
        self.fit_intercept = fit_intercept
        self.vcov = vcov

    def _fit(self, formula: str, data: dict[str, Any], weights: str | None) -> Fit:
        return quantile(formula, data, tau=self.tau, vcov=self.vcov, weights=weights)
