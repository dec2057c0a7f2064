"""Generalised least squares: ordinary least squares on rows that are transformed to be spherical.

A transform is either a weight for each row, or an `Encoder` that mixes rows. Either way the result
is a sample like any other, so every vcov and every test applies to it unchanged.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np

from betahat.design.sample import Encoder, Sample
from betahat.errors import DataError
from betahat.estimators.ols import least_squares
from betahat.moments.columns import Columns, Netting
from betahat.moments.estimate import Estimate
from betahat.moments.problem import Problem, prepare_sample
from betahat.numerics import products
from betahat.numerics.arrays import Floats
from betahat.numerics.block import Block
from betahat.sources.base import Source


@dataclass(frozen=True, eq=False)
class GlsEstimate(Estimate):
    """Least squares on the transformed rows, whose residuals are reported untransformed."""

    original: Problem = field(kw_only=True)
    netting: Netting = field(kw_only=True)  # what makes `residual` apply to the original's rows

    def resid(self) -> Floats:
        columns, compute = self.residual_of()
        return columns.collect(compute)

    def residual_of(self) -> tuple[Columns, Callable[[Block], Floats]]:
        self.original.check_unchanged()
        compute = functools.partial(products.combine, matrix=self.residual)
        return Columns(self.original.sample, self.netting), compute

    def fitted(self) -> Floats:
        outcome = np.eye(1, len(self.residual), self.outcome)[0]
        return Columns(self.original.sample, Netting(None)).combine(outcome) - self.resid()

    def transformed(self) -> Estimate:
        """The same as a plain estimate, whose residuals are those of the transformed rows."""
        return Estimate(**parts_of(self, Estimate))


def parts_of(value: object, kind: Any) -> dict[str, Any]:
    """The fields that `value` has as the dataclass `kind`, to build a related one from."""
    return {part.name: getattr(value, part.name) for part in fields(kind)}


def with_column(sample: Sample, source: Source, name: str, values: Floats) -> Source:
    """`source` with a further column, from its values in the rows of `sample`."""
    read = sample.counts.read
    if len(values) < read:
        values, given = np.ones(read), values
        values[source.narrow(np.arange(read))] = given
    return source.derive(name, values)


def analytic_weights(sample: Sample) -> Floats | None:
    """Each row's analytic weight, if there are any."""
    return None if sample.encoder.weights is None else sample.numbers(sample.encoder.weights)


def reweighted(sample: Sample, name: str, weights: Floats) -> Sample:
    """The same rows, with `weights` for their analytic weights."""
    if not (weights.min() > 1e-140 and weights.max() < 1e140):  # robust errors square them
        raise DataError(
            f"The weights that GLS needs ({name}) are too large or too small for float64. Change "
            "the outcome's units, or look for an outlier among the terms of the variance."
        )
    freq, logs = sample.encoder.freq, np.log(weights)
    copies = None if freq is None else sample.numbers(freq)
    return replace(
        sample,
        source=with_column(sample, sample.source, name, weights),
        encoder=replace(sample.encoder, weights=name),
        weight_total=float(weights.sum() if copies is None else copies @ weights),
        log_weights=float(logs.sum() if copies is None else copies @ logs),
    )


def weighted_fit(first: Estimate, sample: Sample) -> GlsEstimate:
    """The fit on a sample that keeps its constant and its effects. `first` is the OLS fit."""
    problem = prepare_sample(sample)
    return _refit(first, problem, problem.netting)


def whitened_fit(first: Estimate, encoder: Encoder, log_determinant: float) -> GlsEstimate:
    """The fit on the rows that `encoder` gives, for errors whose covariance has that determinant.

    The transformed intercept is not constant, so the columns are centred before the transform, as
    `first` centres them.
    """
    original = first.problem
    sample = replace(
        original.sample,
        encoder=replace(encoder, weights=None),
        weight_total=float(first.nobs),
        log_weights=-log_determinant,
    )
    problem, centre = prepare_sample(sample, centred=False), original.factor.centre
    constants = problem.factor.constants - centre @ problem.factor.combinations
    factor = replace(problem.factor, centre=centre, constants=constants)
    return _refit(first, replace(problem, factor=factor), original.netting)


def _refit(first: Estimate, problem: Problem, netting: Netting) -> GlsEstimate:
    """The transform is invertible, so what was collinear or exact in `first` still is."""
    found = least_squares(problem, first.columns)
    found = replace(
        found,
        dependencies=first.dependencies + found.dependencies,
        ss_resid=found.ss_resid if first.ss_resid else 0.0,
    )
    return GlsEstimate(**parts_of(found, Estimate), original=first.problem, netting=netting)


def require_residuals(first: Estimate, what: str) -> None:
    """Refuse to learn about the errors from a fit that leaves none."""
    if not (first.ss_resid and first.df_resid):
        raise DataError(
            f"The regressors fit {first.problem.names[first.outcome]!r} exactly, so there are no "
            f"residuals from which to estimate {what}. Use ols."
        )
