"""The fitted curve along one variable, with the other terms at their means."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from betahat.anatomy.clouds import Cloud, clouds
from betahat.anatomy.monomials import parse
from betahat.anatomy.variables import Spread, describe
from betahat.design import functions
from betahat.design.design import Ingredient
from betahat.design.expressions import Node, column
from betahat.design.factors import slope_of
from betahat.design.sample import pieces_of
from betahat.design.values import needs_whole_columns
from betahat.errors import IdentificationError, OptionError, suggestion
from betahat.moments.estimate import Estimate
from betahat.numerics import products
from betahat.numerics.arrays import Floats
from betahat.numerics.block import Block, Coded
from betahat.sources.base import Rows, total
from betahat.variance import Covariance

_GRID = 200

Terms = list[tuple[Ingredient, ...]]


@dataclass(frozen=True, slots=True, eq=False)
class Curve:
    """The fit on a grid. The cloud's y is each row's residual plus the curve at its x."""

    name: str
    grid: Floats
    fitted: Floats
    se: Floats
    cloud: Cloud
    adjusted: (
        bool  # whether the model has other variables, so that the cloud's y is not the outcome
    )


@dataclass(frozen=True, slots=True, eq=False)
class _Axis:
    name: str
    node: Node
    field: int = 0  # which of the node's columns


def curve(estimate: Estimate, covariance: Covariance, name: str | None, bins: int | None) -> Curve:
    """The curve along a term or a data column; by default the first that is not a dummy."""
    problem, sample = estimate.problem, estimate.problem.sample
    design, scope = sample.design, sample.design.scope
    every = _ingredients(estimate, name if isinstance(name, str) else None)
    terms = [every[j] for j in estimate.columns]
    axis, spread = _choose(estimate, every, name)
    means = _column_means(estimate)
    moving = {
        at: _along(estimate, axis, parts)
        for at, parts in enumerate(terms)
        if any(_moves(part, axis) for part in parts)
    }
    level, coef = means[estimate.columns], estimate.coef
    # With effects, the curve is placed to pass through the means.
    start = level @ coef if problem.effects is None else means[estimate.outcome]

    def fitted(x: Floats) -> Floats:
        return start + sum(coef[at] * (value(x) - level[at]) for at, value in moving.items())

    grid = np.linspace(spread.low, spread.high, _GRID)
    gradients = np.tile(level, (_GRID, 1))
    for at, value in moving.items():
        gradients[:, at] = value(grid)
    if problem.effects is not None:
        gradients -= level
    encoder, netting, residual = sample.encoder, problem.netting, estimate.residual

    def placed(rows: Rows) -> Block:
        block = netting(encoder.block(rows))
        x = np.atleast_2d(scope.variable(axis.node, rows))[axis.field].astype(float)
        return block.holding([x, fitted(x) + products.combine(block, residual)])

    def reduce(summarise: Callable[[Block], Any]) -> Any:
        return sample.source.reduce(
            lambda rows: total(summarise(placed(part)) for part in pieces_of(rows, design))
        )

    (cloud,) = clouds(reduce, sample.rows, lambda block: np.stack(block.pieces), bins)  # type: ignore[arg-type]
    parts = [part for parts in terms for part in parts]
    alone = all(_moves(p, axis) and not p.categorical and len(p.node.columns) == 1 for p in parts)
    se = np.sqrt(covariance.variances(gradients @ estimate.lift))
    return Curve(axis.name, grid, fitted(grid), se, cloud, not alone or problem.effects is not None)


def through_term(estimate: Estimate, covariance: Covariance) -> Curve:
    """The line of a model with a constant and one term, along that term, whatever it is made of."""
    picks = np.eye(len(estimate.residual))[:, [estimate.columns[1], estimate.outcome]]
    sample = estimate.problem.sample
    (cloud,) = clouds(sample.reduce, sample.rows, lambda block: products.combine(block, picks))
    seen = cloud.x if cloud.means is None else np.append(cloud.x, cloud.means[0])
    rows = np.column_stack([np.ones(_GRID), np.linspace(seen.min(), seen.max(), _GRID)])
    se = np.sqrt(covariance.variances(rows @ estimate.lift))
    return Curve(estimate.terms[1], rows[:, 1], rows @ estimate.coef, se, cloud, False)


def _ingredients(estimate: Estimate, along: str | None) -> Terms:
    """Each column's ingredients, with one such as `expersq` made to follow its factors."""
    precomputed = parse(estimate).precomputed

    def linked(part: Ingredient) -> Ingredient:
        product = precomputed.get(part.name)
        if product is None or part.name != part.node.text or part.name == along:
            return part
        node = Node("literal", product.scale)
        for atom, power in product.powers.items():
            if atom.node is None or atom.node.text != atom.name:
                return part
            for _ in range(power):
                node = Node("call", "*", (node, atom.node), text=part.name)
        return replace(part, node=node)

    return [tuple(map(linked, parts)) for parts in estimate.problem.sample.design.ingredients]


def _lost_term(estimate: Estimate, every: Terms, axis: _Axis) -> str | None:
    """What moves along an axis but has no coefficient, so that the curve's tilt is not known."""
    sample, names = estimate.problem.sample, estimate.problem.names
    for effect in sample.effects:
        if axis.name in (node.text for node in (*effect.variables, *effect.slopes)):
            return f"{axis.name} is absorbed by the {effect} effects"
    moving = {n for n, parts in zip(names, every) if any(_moves(part, axis) for part in parts)}
    for why in estimate.dependencies:
        j = names.index(why.term)
        plain = len(every[j]) == 1 and not every[j][0].categorical
        elsewhere = why.absorbed or {*why.weights} - moving - {"Intercept"}
        if why.term in moving and plain and elsewhere and j not in estimate.model.instruments:
            return str(why)
    return None


def _numeric(part: Ingredient) -> Node | None:
    return slope_of(part.node) if part.categorical else part.node


def _stands_alone(node: Node) -> bool:
    """Whether a variable is one that cannot be recomputed from other values of its columns."""
    return any(needs_whole_columns(inner) or inner.calls("[]") for inner in node.walk())


def _moves(part: Ingredient, axis: _Axis) -> bool:
    node = _numeric(part)
    if node is None:
        return False
    if axis.node.kind == "column" and axis.name == axis.node.text:
        return axis.node.name in node.columns and not _stands_alone(node)
    return axis.name in (part.name, node.text)


def _choose(estimate: Estimate, every: Terms, name: str | None) -> tuple[_Axis, Spread]:
    sample, model = estimate.problem.sample, estimate.model
    design, head = sample.design, sample.source.head(1)
    order = sorted(estimate.columns, key=lambda j: j not in model.endog)
    parts = {p.name: p for j in order for p in every[j] if _numeric(p)}
    uses = Counter(n for part in parts.values() for n in part.node.columns)
    axes: dict[str, _Axis] = {}
    for part in parts.values():
        node = _numeric(part)
        assert node is not None
        raw = [n for n in design.scope.inputs([node]) if sample.source.kinds[n] == "number"]
        if part.name != node.text and node.kind == "column" and not part.categorical:
            axes[part.name] = _Axis(part.name, node, _field(estimate, part))
        elif _stands_alone(node) or any(head[n].ndim > 1 for n in raw):
            if part.name == node.text:
                axes[part.name] = _Axis(part.name, node)
        else:
            shared = any(uses[n] > 1 for n in raw)
            curved = node.calls("poly", *functions.SPLINES)
            own = [] if shared or curved else [_Axis(node.text, node)]
            axes |= {axis.name: axis for axis in (*own, *(_Axis(n, column(n)) for n in raw))}
    if name is not None and not (isinstance(name, str) and name in axes):
        raise OptionError(f"The fit cannot be drawn along {name!r}. {suggestion(str(name), axes)}")
    if not axes:
        raise OptionError("The fit has no numeric regressor to draw. See plot.coefficients().")
    asked = [axes[name]] if name is not None else list(axes.values())[:20]
    candidates = [axis for axis in asked if not _lost_term(estimate, every, axis)]
    if not candidates:
        raise IdentificationError(
            f"The fit does not determine the curve along {asked[0].name!r}, since "
            f"{_lost_term(estimate, every, asked[0])}. See anatomy(term).plot() for one term."
        )
    spreads = describe(sample, [axis.node for axis in candidates])
    measured = [(axis, spreads[axis.node.text][axis.field]) for axis in candidates]
    return min(measured, key=lambda pair: pair[1].binary)


def _field(estimate: Estimate, part: Ingredient) -> int:
    every = (v for product in estimate.problem.sample.design.products for v in product.variables)
    return next(v.names.index(part.name) for v in every if part.name in v.names)


def _along(
    estimate: Estimate, axis: _Axis, parts: tuple[Ingredient, ...]
) -> Callable[[Floats], Any]:
    """A column as a function of the axis, with whatever else it is made of at its mean."""
    sample = estimate.problem.sample
    scope, constant = sample.design.scope, 1.0
    varying: list[tuple[Node, int, dict[str, float]]] = []
    for part in parts:
        if part.categorical:
            constant *= _share(estimate, part)
        if (node := _numeric(part)) is None:
            continue
        field = 0 if part.categorical else _field(estimate, part)
        if not _moves(part, axis):
            constant *= describe(sample, [node])[node.text][field].mean
            continue
        others = [] if node.text == axis.node.text else scope.inputs([node])
        others = [name for name in others if name != axis.name]
        if any(sample.source.kinds[name] != "number" for name in others):
            raise OptionError(f"{part.name!r} mixes {axis.name!r} with text, which has no mean.")
        held = describe(sample, map(column, others)) if others else {}
        varying.append((node, field, {name: own[0].mean for name, own in held.items()}))

    def value(x: Floats) -> Any:
        found: Any = constant
        for node, field, held in varying:
            if node.text == axis.node.text:
                found = found * x
            else:
                columns = {name: np.full(len(x), mean) for name, mean in held.items()}
                rows = Rows({**columns, axis.name: x}, slice(0, len(x)))
                found = found * np.atleast_2d(scope.variable(node, rows))[field]
        return found

    return value


def _share(estimate: Estimate, part: Ingredient) -> float:
    """The weighted mean of one of a factor's columns."""
    sample = estimate.problem.sample
    every = (v for product in sample.design.products for v in product.variables)
    coding = next(v.coding for v in every if part.name in v.names)
    assert coding is not None
    size = len(sample.design.levels[coding.key])
    shares = np.bincount(sample.source.codes(coding.key), sample.weights(), size)
    own = coding.dense(np.arange(size, dtype=np.int32))[coding.names.index(part.name)]
    return float(own @ shares / sample.weight_total)


def _column_means(estimate: Estimate) -> Floats:
    sample, width = estimate.problem.sample, len(estimate.residual)

    def add(block: Block) -> Floats:
        sums = np.zeros((1, width))
        everyone = Coded(np.zeros(block.rows, np.int32), 1)
        products.add_group_sums(block, [(everyone, sums)], block.weights)
        return sums[0]

    return sample.reduce(add) / sample.weight_total
