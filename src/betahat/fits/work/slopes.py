"""`Fit.anatomy`, and what it returns."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from betahat.anatomy import clouds, partial, terms
from betahat.anatomy.steps import Step, Tree
from betahat.anatomy.wording import figure
from betahat.errors import OptionError
from betahat.numerics.distributions import t_critical
from betahat.report.diagrams.anatomy_tree import FORMS, anatomy_tree, outline
from betahat.report.diagrams.diagram import Diagram
from betahat.report.plots import scatter, style
from betahat.report.printed import Grid, Printed

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from betahat.fits.base import Fit

_FORMS = {"fwl": True, "frisch-waugh-lovell": True, "ap": False, "angrist-pischke": False}


@dataclass(frozen=True, eq=False, repr=False)
class Steps(Sequence[Step]):
    """The simple regressions that rebuild a coefficient, in order. It prints as a tree.

    Attributes:
        ss_resid: The last regression's residual sum of squares. Only in the Frisch-Waugh-Lovell
            form is it the full model's.
    """

    _tree: Tree
    _start: str
    ss_resid: float

    @property
    def form(self) -> str:
        """The form's name."""
        return FORMS[self._tree.clears_outcome]

    @property
    def slope(self) -> float:
        """The last regression's slope, which is the coefficient."""
        return float(self._tree.slopes[-1, -1])

    @cached_property
    def _places(self) -> list[tuple[int, int]]:
        return list(self._tree.places())

    def __len__(self) -> int:
        return self._tree.number(self._tree.controls, self._tree.controls + 1)

    def __iter__(self) -> Iterator[Step]:
        return (self._tree.step(*place) for place in self._tree.places())

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self._tree.step(*place) for place in self._places[index]]
        return self._tree.step(*self._places[index])

    def tidy(self) -> pd.DataFrame:
        """One row a step, with the fields of `Step`."""
        names = list(asdict(self[-1]))
        rows = ([getattr(step, name) for name in names] for step in self)
        return pd.DataFrame(rows, columns=names).set_index("number")

    def diagram(self) -> Diagram:
        """The tree as a picture. Of many controls, the last three are drawn."""
        return anatomy_tree(self._tree, self._start)

    def __repr__(self) -> str:
        return outline(self._tree, self._start)


@dataclass(frozen=True, eq=False, repr=False)
class Anatomy(Printed):
    """One coefficient as the slope of a simple regression: of `y_resid` on `x_resid`.

    In two-stage least squares it is the anatomy of the second stage, and in GLS that of the
    transformed rows.
    """

    _fit: Fit
    _at: int
    _partial: partial.Partial

    @property
    def term(self) -> str:
        """The coefficient's name."""
        return self._partial.term

    @property
    def slope(self) -> float:
        """The slope, which is the coefficient."""
        return self._partial.slope

    @property
    def se(self) -> float:
        """The full model's standard error, under its vcov and with its degrees of freedom."""
        return float(self._fit._se[self._at])

    @property
    def partial_r2(self) -> float:
        """The share of the sum of squares of `y_resid` that `x_resid` explains."""
        return self._partial.partial_r2

    @property
    def ss_x(self) -> float:
        """The weighted sum of squares of `x_resid`: one over the diagonal element of (X'WX)^-1."""
        return self._partial.ss_x

    @property
    def variation_left(self) -> float:
        """The share of the regressor's variation that is left in `x_resid`."""
        return self._partial.variation_left

    @cached_property
    def _rows(self) -> Any:
        return self._fit._live.problem.combine(np.column_stack([self._partial.x, self._partial.y]))

    @property
    def x_resid(self) -> pd.Series:
        """The regressor net of the other terms and the effects, on the caller's index."""
        return self._fit._by_row(self._rows[0], self.term)

    @property
    def y_resid(self) -> pd.Series:
        """The outcome net of the same."""
        return self._fit._by_row(self._rows[1], self._fit.outcome)

    def steps(self, form: str = "fwl") -> Steps:
        """The tree of simple regressions that rebuilds the coefficient.

        The form `"fwl"` (Frisch, Waugh and Lovell) takes the controls out of both the term and the
        outcome; `"ap"` (Angrist and Pischke) leaves the outcome as it is. Steps are shared, so with
        c controls there are c(c + 1)/2 + 1 of them, and c more in the first form.
        """
        clears = _FORMS.get(str(form).lower().replace("_", "-"))
        if clears is None:
            raise OptionError(f"form={form!r} is not known. Choose 'fwl' or 'ap'.")
        estimate, centred = self._fit._estimate, self._partial.centred
        start = partial.start(estimate, self._partial)
        total = estimate.problem.total_squares(estimate.outcome, centred)
        left = self._partial.ss_resid if clears else max(total - self.slope**2 * self.ss_x, 0.0)
        return Steps(partial.tree(estimate, self._at, clears), start, left)

    def diagram(self, form: str = "fwl") -> Diagram:
        """`steps(form)` as a picture, with this fit's numbers."""
        return self.steps(form).diagram()

    def plot(
        self, ax: Axes | None = None, *, bins: int | None = None, level: float = 0.95
    ) -> Figure:
        """The partial-regression plot, with the fan of slopes in the confidence interval.

        Past 2,000 rows it shows means in 30 bins of equal size, over a random choice of the rows.
        `bins` sets their number, and `bins=0` turns them off.
        """
        (cloud,) = clouds.combined(self._fit._live, [self._partial.x, self._partial.y], bins)
        margin = float(t_critical(level, self._fit.dof.iloc[self._at])) * self.se
        drawn, ax = style.panel(ax)
        scatter.anatomy_plot(ax, cloud, self._partial, self.se, margin)
        return drawn

    def _parts(self) -> list[str | Grid]:
        error = f"Its standard error, {figure(self.se)}, is the full model's."
        return [f"Anatomy of {self.term}", f"{self._partial.sentence()} {error}"]


def has_anatomy(fit: Fit) -> bool:
    """Whether a fit's coefficients are slopes of simple regressions."""
    return fit._family != "quantile" and getattr(fit, "method", "2sls") == "2sls"


def anatomy(fit: Fit, term: str) -> Anatomy:
    """The anatomy of one coefficient."""
    if not has_anatomy(fit):
        raise OptionError(
            f"The coefficients of this fit ({fit.estimator}) are not slopes of simple regressions. "
            "Anatomy holds for bh.ols, bh.gls and two-stage least squares."
        )
    at = terms.position(fit._estimate, term)
    return Anatomy(fit, at, partial.partials(fit._estimate, [at])[0])
