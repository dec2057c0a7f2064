"""`fit.diagnostics`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import pandas as pd

from betahat.inference import diagnostics
from betahat.inference.results import Test
from betahat.moments.estimate import Estimate


@dataclass(frozen=True, eq=False, repr=False)
class Diagnostics:
    """Checks of a least-squares fit. None depends on its vcov.

    With analytic weights they examine the residuals times the root of the weight. The serial
    tests take the rows in the order given.
    """

    _live: Callable[[], Estimate]

    def influence(self) -> pd.DataFrame:
        """Each row's `leverage`, `studentized` residual, `cooks` distance and `dffits`."""
        return diagnostics.influence(self._live())

    def vif(self) -> pd.Series:
        """How many times each coefficient's variance is inflated by the other terms and effects."""
        return diagnostics.vif(self._live())

    def breusch_pagan(self) -> Test:
        """Whether the error variance moves with the regressors (Koenker's n R² form)."""
        return diagnostics.heteroskedasticity(self._live(), squares=False)

    def white(self) -> Test:
        """The same with the regressors' squares and products; repeated columns do not count."""
        return diagnostics.heteroskedasticity(self._live(), squares=True)

    def reset(self) -> Test:
        """Whether the square and the cube of the fitted values add to the model (Ramsey)."""
        return diagnostics.reset(self._live())

    def breusch_godfrey(self, lags: int = 1) -> Test:
        """Whether a row's error is correlated with those of the `lags` rows before it."""
        return diagnostics.breusch_godfrey(self._live(), lags)

    def durbin_watson(self) -> float:
        """Near 2 without serial correlation, and near 0 when neighbouring errors are alike."""
        return diagnostics.durbin_watson(self._live())

    def jarque_bera(self) -> Test:
        """Whether the residuals' skewness and kurtosis are those of a normal distribution."""
        return diagnostics.jarque_bera(self._live())

    def __repr__(self) -> str:
        names = ", ".join(f"{name}()" for name in vars(type(self)) if not name.startswith("_"))
        return f"Diagnostics: {names}"
