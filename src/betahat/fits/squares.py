"""What the fits of OLS, GLS and IV have in common."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from betahat.fits.base import Fit
from betahat.inference import effects, statistics, wild


@dataclass(frozen=True, eq=False, repr=False)
class SquaresFit(Fit):
    """A fit of the mean, by OLS, GLS or IV: it has sums of squares, and may absorb effects."""

    @property
    def sigma(self) -> float:
        """The residual standard error: the root of `ss_resid / df_resid`."""
        return math.sqrt(self._estimate.sigma2)

    @property
    def ss_total(self) -> float:
        """The outcome's weighted sum of squares: about its mean, if the model has a constant."""
        return statistics.ss_total(self._estimate)

    @property
    def ss_model(self) -> float:
        """`ss_total - ss_resid`."""
        return statistics.ss_model(self._estimate)

    @property
    def ss_resid(self) -> float:
        """The weighted sum of squared residuals."""
        return self._estimate.ss_resid

    @property
    def r2(self) -> float:
        """The share of `ss_total` that the model explains, absorbed effects included."""
        return statistics.share(self.ss_model, self.ss_total)

    @property
    def adj_r2(self) -> float:
        """R-squared adjusted for the number of parameters, absorbed effects included."""
        return statistics.adj_r2(self._estimate)

    @property
    def within_r2(self) -> float:
        """The share that the regressors explain of what the absorbed effects leave."""
        return statistics.within_r2(self._estimate)

    def fixef(self) -> effects.FixedEffects:
        """The absorbed effects' values: a dict with a Series by level for each effect and slope.

        Its `normalisation`, `components` and `unique` say which values can be compared.
        """
        return effects.fixef(self._estimate)

    def wild_bootstrap(
        self,
        hypothesis: str | Sequence[str],
        cluster: str | None = None,
        reps: int = 9999,
        seed: int | None = None,
        weights: str = "rademacher",
    ) -> wild.WildBootstrap:
        """The restricted wild cluster bootstrap of a linear hypothesis, such as `"treated = 0"`.

        The result has `pvalue` and `confint()`. `cluster` defaults to the fit's own cluster column;
        with neither, each row is its own cluster. `weights="webb"` suits fewer than 12 clusters.
        """
        return wild.bootstrap(self._live, self._option, hypothesis, cluster, reps, seed, weights)
