"""What tests and combinations return."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

from betahat.numerics import distributions


@dataclass(frozen=True, slots=True, repr=False)
class Test:
    """A test statistic and its p-value. `df` has two numbers for F, and one for chi-squared."""

    __test__: ClassVar[bool] = False  # pytest would collect it by its name

    name: str
    null: str  # the hypothesis, in words or as it was typed
    stat: float
    pvalue: float
    df: tuple[float, ...]

    def __repr__(self) -> str:
        df = ", ".join(f"{value:.6g}" if value % 1 else f"{value:.0f}" for value in self.df)
        law = "F" if len(self.df) == 2 else "chi2"
        return (
            f"{self.name} (null: {self.null}): {law}({df}) = {self.stat:.6g}, p = {self.pvalue:.4g}"
        )


def f_test(name: str, null: str, stat: float, numerator: float, denominator: float) -> Test:
    """A statistic that follows F under the null."""
    pvalue = float(distributions.f_pvalue(stat, numerator, denominator))
    return Test(name, null, float(stat), pvalue, (numerator, denominator))


def chi2_test(name: str, null: str, stat: float, dof: int) -> Test:
    """A statistic that follows chi-squared under the null."""
    return Test(name, null, float(stat), float(distributions.chi2_pvalue(stat, dof)), (dof,))


@dataclass(frozen=True, slots=True, repr=False)
class Combination:
    """A function of the coefficients, with its standard error by the delta method."""

    expression: str
    estimate: float
    se: float
    dof: float

    @property
    def stat(self) -> float:
        """The t statistic for the value zero."""
        return self.estimate / self.se if self.se else float("nan")

    @property
    def pvalue(self) -> float:
        """The two-sided p-value for the value zero."""
        return float(distributions.t_pvalue(self.stat, self.dof))

    def confint(self, level: float = 0.95) -> tuple[float, float]:
        """The lower and upper confidence limits."""
        half = float(distributions.t_critical(level, self.dof)) * self.se
        return self.estimate - half, self.estimate + half

    def __repr__(self) -> str:
        lower, upper = self.confint()
        return (
            f"{self.expression} = {self.estimate:.6g} (se {self.se:.6g}), "
            f"95% interval [{lower:.6g}, {upper:.6g}], p = {self.pvalue:.4g}"
        )
