"""Predictions for new rows, with the levels and the transforms that the fit learned."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from betahat.absorb import Absorber, EffectValues, effect_values
from betahat.design.design import Design, check_finite
from betahat.design.expressions import Node, column
from betahat.design.formula import Absorbed
from betahat.design.groups import Group
from betahat.design.request import complete, only_labels
from betahat.design.sample import COMPILED_CELLS, pieces_of
from betahat.errors import DataError, OptionError, listing, warn
from betahat.estimators.gls import GlsEstimate
from betahat.moments.estimate import Estimate
from betahat.numerics import distributions, products
from betahat.numerics.arrays import Codes, Floats, Mask, Positions
from betahat.numerics.block import Block, Coded
from betahat.sources.base import Rows, Source
from betahat.sources.matching import look_up
from betahat.sources.opening import open_table
from betahat.variance import Classical, Covariance
from betahat.variance.base import check_column

_WEIGHTLESS = 2.0**-80  # of the lightest row's weight: a row that changes no sum


def fitted_effects(estimate: Estimate) -> EffectValues:
    """The values of an estimate's absorbed effects."""
    problem = estimate.problem
    if problem.effects is None:
        raise OptionError("This fit has no absorbed effects. Put them after a |: 'y ~ x | firm'.")
    constant = float(problem.centre @ estimate.residual)
    effects = problem.effects
    return effect_values(effects.by_level, effects.solution, estimate.residual, constant)


@dataclass(frozen=True, eq=False)
class _Spread:
    """Maps a block of new rows z to the variance of z @ coef."""

    root: Floats  # (m, k): it is |z @ root|^2
    lift: Floats  # (m, k): z @ lift is the gradient
    doubtful: Covariance | None  # the covariance, if some gradients have no variance in it

    def __call__(self, block: Block) -> Floats:
        if self.doubtful is not None:
            return self.doubtful.variances(products.combine(block, self.lift).T)
        return products.squared_norms(block, self.root) if self.root.size else np.zeros(block.rows)


def _spread(estimate: Estimate, covariance: Covariance) -> _Spread:
    lift = np.zeros((len(estimate.problem.names), len(estimate.coef)))
    lift[estimate.columns] = estimate.lift
    if np.isfinite(covariance.core).all() and covariance.unknown is None:
        values, axes = np.linalg.eigh(covariance.core)
        if not np.isnan(covariance.variances(axes.T)).any():
            return _Spread(lift @ (axes * np.sqrt(np.maximum(values, 0.0))), lift, None)
    return _Spread(lift, lift, replace(covariance, wishart_dof=None))


@dataclass(frozen=True, eq=False)
class Predictor:
    """Maps new rows to (3, rows): the prediction, its variance, and 1 where not identified.

    The last two are left out if there is neither a variance to give nor a dependency to check.
    With effects, that variance is the coefficients' part. For the rest there then follow each
    effect's codes and slope variables.
    """

    design: Design
    needed: Positions  # the design's columns that new rows must supply
    coef: Floats  # (m,), zero outside the fit's columns
    spread: _Spread | None
    relations: Floats  # (m, dropped): in the sample, z @ relations is far below 1 in size
    effects: tuple[tuple[Absorbed, Group, pd.Index], ...]
    values: EffectValues | None
    # What makes z net of the effects, as the sample's rows are: the centre, and a table a part.
    netting: tuple[Floats, tuple[Floats, ...]] | None
    unchecked: Predictor | None = None  # for rows that may lack a dropped term

    @cached_property
    def _regressors(self) -> list[Node]:
        return self.design.variables(self.needed)

    def variables(self) -> list[Node]:
        """What a new row must have."""
        absorbed = (v for effect, _, _ in self.effects for v in (*effect.variables, *effect.slopes))
        return [*self._regressors, *absorbed]

    def columns(self) -> list[str]:
        """The columns that those are made of."""
        context = self.design.scope.context
        return [name for node in self.variables() for name in node.columns if name not in context]

    def open(self, data: Any, kept: Sequence[str] = ()) -> Source:
        """The source of new rows, with the columns `kept` as well."""
        nodes, scope = self.variables(), self.design.scope
        every = [inner for node in nodes for inner in node.walk()]
        names = self.columns()
        labelling = [variable for effect, _, _ in self.effects for variable in effect.variables]
        labels = only_labels(nodes, labelling) | set(kept).difference(names)
        source = open_table(data, [*names, *kept]).select([*dict.fromkeys([*names, *kept])], labels)
        return complete(every, scope, source)

    def __call__(self, rows: Rows) -> Floats:
        absent = self.design.scope.absent(self.variables(), rows)
        if rows.count and not absent.any():
            return self._in_pieces(rows)
        placed = sum(1 + len(effect.slopes) for effect, _, _ in self.effects)
        out = np.full((self._height + placed * (self.spread is not None), rows.count), np.nan)
        if len(present := np.flatnonzero(~absent)):
            out[:, present] = self._in_pieces(_among(rows, present))
        if self.unchecked is not None and len(rest := np.flatnonzero(absent)):
            found = self.unchecked(_among(rows, rest))
            out[: len(found), rest] = found
        return out

    @property
    def _height(self) -> int:
        return 3 if self.spread is not None or self.relations.size else 1

    def _in_pieces(self, rows: Rows) -> Floats:
        parts = [self._complete(part) for part in pieces_of(rows, self.design)]
        return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)

    def _complete(self, rows: Rows) -> Floats:
        design, scope = self.design, self.design.scope
        nodes = self._regressors
        keys = {(node.args[0] if node.calls("C", "i") else node).text for node in nodes}
        rows.codes = {key: self._codes(key, rows) for key in design.levels if key in keys}
        compiled = rows.count * len(self.coef) > COMPILED_CELLS
        block = Block(design.encode(rows, self.needed), rows.count, compiled)
        with np.errstate(all="ignore"):
            out = products.combine(block, self.coef)[None]
        if self._height > 1:
            out = np.vstack([out, np.zeros((2, rows.count))])
        if not np.isfinite(out[0]).all():
            design.check_finite(rows, self.needed)
        if self.values is not None:
            codes = [group.look_up(levels, scope, rows) for _, group, levels in self.effects]
            slopes = [
                [check_finite(slope, scope, rows).astype(float) for slope in effect.slopes]
                for effect, _, _ in self.effects
            ]
            out[0] += self.values.predict(codes, slopes)
            if self.netting is not None:
                block = self._netted(block, codes, slopes)
            if self.spread is not None:
                out = np.vstack([out, *(row for c, own in zip(codes, slopes) for row in (c, *own))])
        if self.spread is not None:
            out[1] = self.spread(block)
        if self.relations.size:
            broken = (np.abs(products.combine(block, self.relations)) > 1).any(axis=0)
            out[2] = broken & ~np.isnan(out[0])
        return out

    def _netted(self, block: Block, codes: list[Codes], slopes: list[list[Floats]]) -> Block:
        assert self.values is not None and self.netting is not None
        (centre, tables), columns = self.netting, self.values.columns(codes, slopes)[0]
        parts = zip(self.values.absorber.parts, tables, columns)
        # A level that was not seen predicts NaN already, so any other may stand in for it.
        effects = tuple(
            (Coded(np.maximum(codes[e], 0).astype(np.int32), len(table), values), table)
            for (e, _), table, values in parts
        )
        return replace(block, centre=centre, effects=effects)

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


def _among(rows: Rows, some: Positions) -> Rows:
    return Rows(rows.columns, rows.span, some if rows.chosen is None else rows.chosen[some])


def predictor(estimate: Estimate, covariance: Covariance | None = None) -> Predictor:
    """What predicts from an estimate; with variances if a `covariance` is given."""
    problem = estimate.problem
    sample, width = problem.sample, len(problem.names)
    coef, spread = np.zeros(width), None if covariance is None else _spread(estimate, covariance)
    coef[estimate.columns] = estimate.coef
    groups = [(effect, sample.groups[effect.name]) for effect in sample.effects]
    effects = tuple((effect, group, sample.source.levels[group.key]) for effect, group in groups)
    values = fitted_effects(estimate).portable() if effects else None
    needed, relations = _relations(estimate, () if effects else None)
    netting = None
    if problem.effects is not None and (covariance is not None or estimate.dependencies):
        netting = problem.centre, problem.effects.solution.tables
    return Predictor(sample.design, needed, coef, spread, relations, effects, values, netting)


def _relations(estimate: Estimate, given: Collection[str] | None) -> tuple[Positions, Floats]:
    """`needed` and `relations`, for the dropped terms that the columns `given` make, or all."""
    problem, model = estimate.problem, estimate.model
    regressors = {problem.names[j]: j for j in (*model.exog, *model.endog)}
    checked = [d for d in estimate.dependencies if d.term in regressors]
    if given is not None and checked:
        design = problem.sample.design
        known = {*given, *design.scope.context}
        kept = {part.node.text for j in estimate.columns for part in design.ingredients[j]}
        # A factor that was absorbed whole is not read: a level that it never saw would be an error.
        checked = [
            d
            for d in checked
            if all(
                known.issuperset(part.node.columns)
                and (not (d.absorbed and part.categorical) or part.node.text in kept)
                for part in design.ingredients[regressors[d.term]]
            )
        ]
    relations = np.zeros((len(problem.names), len(checked)))
    if not checked:
        return np.sort(estimate.columns), relations
    typical = problem.factor.noise.size / np.sqrt(problem.sample.weight_total)
    for relation, dependency in zip(relations.T, checked):
        relation[[regressors[name] for name in dependency.weights]] = [*dependency.weights.values()]
        relation[regressors[dependency.term]] = -1.0
        relation /= 1e-5 * (np.abs(relation) @ typical) or 1e-100
    needed = np.union1d(estimate.columns, [regressors[d.term] for d in checked])
    return needed.astype(np.intp), relations


def opened(
    estimate: Estimate, covariance: Covariance | None, data: Any, kept: Sequence[str] = ()
) -> tuple[Predictor, Source]:
    """A `predictor` and the source of its new rows.

    Beside effects, new rows need not have a dropped term. If they do, it is checked.
    """
    compute = predictor(estimate, covariance)
    if compute.effects and estimate.dependencies:
        data = open_table(data, [*compute.columns(), *kept])
        needed, relations = _relations(estimate, data.names)
        compute = replace(compute, needed=needed, relations=relations, unchecked=compute)
    return compute, compute.open(data, kept)


def predict(
    estimate: Estimate,
    covariance: Covariance,
    data: Any,
    interval: str | None,
    level: float,
    weights: str | None = None,
    relative: Floats | float = 1.0,
) -> pd.Series | pd.DataFrame:
    """Predictions on the new rows' index: a Series, or with an interval a frame.

    A new row's error has the variance sigma^2 * `relative`, over its value of `weights`.
    """
    check_interval(estimate, covariance, interval, level, weights)
    compute, source = opened(estimate, covariance if interval else None, data)
    found = source.collect(compute)
    if interval and compute.effects:
        found[1] += estimate.sigma2 * _effects_variance(estimate, found[3:], ~np.isnan(found[0]))
    if weights is not None:
        relative = relative / _weights(compute, data, weights)
    return finish(found, source.index, estimate, covariance, interval, level, relative)


def _weights(compute: Predictor, data: Any, name: str) -> Floats:
    """The new rows' weights; NaN where one is missing or zero."""
    scope, node = compute.design.scope, column(name)
    source = open_table(data, [*compute.columns(), name]).select([name])
    found = source.collect(lambda rows: np.array(scope.variable(node, rows), float))
    if (bad := (found < 0) | np.isinf(found)).any():
        raise DataError(
            f"Weights column {name!r} is {found[bad][0]:g} at row {bad.argmax()} of the new rows, "
            "counting from 0. A weight must be finite and not negative."
        )
    return np.where(found > 0, found, np.nan)


def _effects_variance(estimate: Estimate, placed: Floats, known: Mask) -> Floats:
    """d'(D'WD)^+ d, for each `known` new row's dummies d; `placed` is as `Predictor` gives it.

    That is the leverage, over its weight, that the row would have if it weighed next to nothing.
    """
    assert estimate.problem.effects is not None
    old, new = estimate.problem.effects.absorber, iter(placed[:, known])
    effects = [
        replace(
            effect,
            codes=np.concatenate([effect.codes, next(new).astype(effect.codes.dtype)]),
            slopes=tuple(np.concatenate([slope, next(new)]) for slope in effect.slopes),
        )
        for effect in old.effects
    ]
    weights = np.ones(old.nobs) if old.weights is None else old.weights
    tiny, found = _WEIGHTLESS * weights.min(), np.full(len(known), np.nan)
    joined = Absorber(effects, np.concatenate([weights, np.full(known.sum(), tiny)]))
    found[known] = joined.leverage()[old.nobs :] / tiny
    return found


def check_interval(
    estimate: Estimate,
    covariance: Covariance,
    interval: str | None,
    level: float,
    weights: str | None = None,
) -> None:
    """Refuse an interval that cannot be given."""
    distributions.check_level(level)
    if interval is not None and str(interval) not in ("confidence", "prediction"):
        raise OptionError(
            f"interval={interval!r} is not known. Choose 'confidence' or 'prediction'."
        )
    if interval and estimate.problem.effects is not None and covariance.label != Classical.LABEL:
        raise OptionError(
            "An interval needs the variance of the absorbed effects, which only classical errors "
            f"give, and this fit's are {covariance.label}. Use with_vcov('iid').predict(...), or "
            "predict without an interval."
        )
    if weights is not None:
        check_column("`weights`", weights)
        if interval != "prediction":
            raise OptionError("`weights` matter only with interval='prediction'. Leave them out.")
    problem = estimate.original if isinstance(estimate, GlsEstimate) else estimate.problem
    if interval == "prediction" and weights is None and (own := problem.sample.encoder.weights):
        warn(
            f"This prediction interval is for a row of weight 1, so it depends on the units of "
            f"{own!r}. For rows with weights of their own, use predict(..., weights={own!r})."
        )


def finish(
    found: Floats,
    index: pd.Index,
    estimate: Estimate,
    covariance: Covariance,
    interval: str | None,
    level: float,
    relative: Floats | float = 1.0,
) -> pd.Series | pd.DataFrame:
    """What a `Predictor` found, as the user gets it."""
    fit = found[0]
    if count := np.count_nonzero(found[2:3] == 1):
        warn(
            f"{count:,} new rows break a dependency that held in the sample "
            f"({'; '.join(map(str, estimate.dependencies[:3]))}), so their predictions depend on "
            "which term was dropped."
        )
    if interval is None:
        return pd.Series(fit, index, name="fit", copy=len(found) > 1)
    variance = found[1] + estimate.sigma2 * relative if interval == "prediction" else found[1]
    half = distributions.t_critical(level, np.min(covariance.dof)) * np.sqrt(variance)
    return pd.DataFrame(
        {"fit": fit.copy(), "lower": fit - half, "upper": fit + half}, index, copy=False
    )
