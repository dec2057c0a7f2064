"""Predictions for new rows, with the levels and the transforms that the fit learned."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from betahat.absorb import EffectValues, effect_values
from betahat.design.design import Design, check_finite
from betahat.design.expressions import Node
from betahat.design.formula import Absorbed
from betahat.design.groups import Group
from betahat.design.request import complete, only_labels
from betahat.design.sample import COMPILED_CELLS, pieces_of
from betahat.errors import DataError, OptionError, listing, warn
from betahat.moments.estimate import Estimate
from betahat.numerics import distributions, products
from betahat.numerics.arrays import Floats, Positions
from betahat.numerics.block import Block
from betahat.sources.base import Rows, Source
from betahat.sources.matching import look_up
from betahat.sources.opening import open_table
from betahat.variance import Covariance


def fitted_effects(estimate: Estimate) -> EffectValues:
    """The values of an estimate's absorbed effects."""
    problem = estimate.problem
    if problem.effects is None:
        raise OptionError("This fit has no absorbed effects. Put them after a |: 'y ~ x | firm'.")
    constant = float(problem.centre @ estimate.residual)
    effects = problem.effects
    return effect_values(effects.by_level, effects.solution, estimate.residual, constant)


@dataclass(frozen=True, eq=False)
class Predictor:
    """Maps new rows to (3, rows): the prediction, its variance, and 1 where not identified."""

    design: Design
    needed: Positions  # the design's columns that new rows must supply
    coef: Floats  # (m,), zero outside the fit's columns
    root: Floats | None  # (m, k): the variance is |z @ root|^2
    relations: Floats  # (m, dropped): in the sample, z @ relations is far below 1 in size
    effects: tuple[tuple[Absorbed, Group, pd.Index], ...]
    values: EffectValues | None

    def variables(self) -> list[Node]:
        """What a new row must have."""
        absorbed = (v for effect, _, _ in self.effects for v in (*effect.variables, *effect.slopes))
        return [*self.design.variables(self.needed), *absorbed]

    def open(self, data: Any, kept: Sequence[str] = ()) -> Source:
        """The source of new rows, with the columns `kept` as well."""
        nodes, scope = self.variables(), self.design.scope
        every = [inner for node in nodes for inner in node.walk()]
        names = [n for node in nodes for n in node.columns if n not in scope.context]
        labelling = [variable for effect, _, _ in self.effects for variable in effect.variables]
        labels = only_labels(nodes, labelling) | set(kept).difference(names)
        source = open_table(data, [*names, *kept]).select([*dict.fromkeys([*names, *kept])], labels)
        return complete(every, scope, source)

    def __call__(self, rows: Rows) -> Floats:
        out = np.full((3, rows.count), np.nan)
        present = np.flatnonzero(~self.design.scope.absent(self.variables(), rows))
        if len(present) < rows.count:
            chosen = present if rows.chosen is None else rows.chosen[present]
            rows = Rows(rows.columns, rows.span, chosen)
        if len(present):
            parts = [self._complete(part) for part in pieces_of(rows, self.design)]
            out[:, present] = np.concatenate(parts, axis=1)
        return out

    def _complete(self, rows: Rows) -> Floats:
        design, scope = self.design, self.design.scope
        nodes = design.variables(self.needed)
        keys = {(node.args[0] if node.calls("C", "i") else node).text for node in nodes}
        rows.codes = {key: self._codes(key, rows) for key in design.levels if key in keys}
        compiled = rows.count * len(self.coef) > COMPILED_CELLS
        block = Block(design.encode(rows, self.needed), rows.count, compiled)
        out = np.zeros((3, rows.count))
        with np.errstate(all="ignore"):
            out[0] = products.combine(block, self.coef)
        if not np.isfinite(out[0]).all():
            design.check_finite(rows, self.needed)
        if self.root is not None:
            out[1] = products.squared_norms(block, self.root)
        if self.relations.size:
            out[2] = (np.abs(products.combine(block, self.relations)) > 1).any(axis=0)
        if self.values is not None:
            codes = [group.look_up(levels, scope, rows) for _, group, levels in self.effects]
            slopes = [
                [check_finite(slope, scope, rows).astype(float) for slope in effect.slopes]
                for effect, _, _ in self.effects
            ]
            out[0] += self.values.predict(codes, slopes)
        return out

    def _codes(self, key: str, rows: Rows) -> Any:
        labels = self.design.scope.labels(self.design.groupings[key], rows)
        codes = look_up(labels, self.design.levels[key], key)
        if (codes < 0).any():
            raise DataError(
                f"{key!r} has {listing(pd.Series(labels[codes < 0]).unique().tolist())} in the new "
                f"rows, which the fit never saw; it knows "
                f"{listing(self.design.levels[key].tolist())}. Leave those rows out, or give "
                "them a known level."
            )
        return codes


def predictor(estimate: Estimate, covariance: Covariance | None = None) -> Predictor:
    """What predicts from an estimate; with variances if a `covariance` is given."""
    problem, model = estimate.problem, estimate.model
    sample, width = problem.sample, len(problem.names)
    coef, root = np.zeros(width), None
    coef[estimate.columns] = estimate.coef
    if covariance is not None:
        root = np.full((width, len(estimate.coef)), np.nan)
        if np.isfinite(covariance.core).all():
            spread, axes = np.linalg.eigh(covariance.core)
            root[:] = 0.0
            root[estimate.columns] = estimate.lift @ (axes * np.sqrt(np.maximum(spread, 0.0)))
    regressors = {problem.names[j]: j for j in (*model.exog, *model.endog)}
    checked = [d for d in estimate.dependencies if not d.absorbed and d.term in regressors]
    relations = np.zeros((width, len(checked)))
    typical = problem.factor.noise.size / np.sqrt(sample.weight_total)
    for relation, dependency in zip(relations.T, checked):
        relation[[regressors[name] for name in dependency.weights]] = [*dependency.weights.values()]
        relation[regressors[dependency.term]] = -1.0
        relation /= 1e-5 * (np.abs(relation) @ typical) or 1e-100
    needed = np.union1d(estimate.columns, [regressors[d.term] for d in checked]).astype(np.intp)
    groups = [(effect, sample.groups[effect.name]) for effect in sample.effects]
    effects = tuple((effect, group, sample.source.levels[group.key]) for effect, group in groups)
    values = fitted_effects(estimate).portable() if effects else None
    return Predictor(sample.design, needed, coef, root, relations, effects, values)


def predict(
    estimate: Estimate, covariance: Covariance, data: Any, interval: str | None, level: float
) -> pd.Series | pd.DataFrame:
    """Predictions on the new rows' index: a Series, or with an interval a frame."""
    check_interval(estimate, interval, level)
    compute = predictor(estimate, covariance if interval else None)
    source = compute.open(data)
    return finish(source.collect(compute), source.index, estimate, covariance, interval, level)


def check_interval(estimate: Estimate, interval: str | None, level: float) -> None:
    """Refuse an interval that cannot be given."""
    distributions.check_level(level)
    if interval not in (None, "confidence", "prediction"):
        raise OptionError(
            f"interval={interval!r} is not known. Choose 'confidence' or 'prediction'."
        )
    if interval and estimate.problem.effects is not None:
        raise OptionError(
            "An interval needs the variance of the absorbed effects, which a fit does not "
            "estimate. Write them as regressors, as in C(firm), or predict without an interval."
        )


def finish(
    found: Floats,
    index: pd.Index,
    estimate: Estimate,
    covariance: Covariance,
    interval: str | None,
    level: float,
) -> pd.Series | pd.DataFrame:
    """What a `Predictor` found, as the user gets it."""
    fit, variance, unidentified = found
    if count := np.count_nonzero(unidentified == 1):
        warn(
            f"{count:,} new rows break a dependency that held in the sample "
            f"({'; '.join(map(str, estimate.dependencies[:3]))}), so their predictions depend on "
            "which term was dropped."
        )
    if interval is None:
        return pd.Series(fit, index, name="fit")
    if interval == "prediction":
        variance = variance + estimate.sigma2
    half = distributions.t_critical(level, np.min(covariance.dof)) * np.sqrt(variance)
    return pd.DataFrame({"fit": fit, "lower": fit - half, "upper": fit + half}, index)
