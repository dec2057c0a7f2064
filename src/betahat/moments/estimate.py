"""An estimate: the coefficients, and all that a variance needs to know about how they arose."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from betahat.design.design import Model
from betahat.design.request import Needs
from betahat.errors import CollinearityWarning, listing, warn
from betahat.moments.columns import Columns
from betahat.moments.problem import Problem
from betahat.numerics import products
from betahat.numerics.arrays import Floats, Positions
from betahat.numerics.block import Block
from betahat.numerics.factor import Factor

_STEADY = 2.0**17  # the most growth under which scores are summed in the columns as they are


@dataclass(frozen=True, slots=True, eq=False)
class Dependency:
    """Why a term was dropped: it is this combination of kept terms, plus any absorbed effects."""

    term: str
    weights: Mapping[str, float]  # only those that are not rounding
    absorbed: bool = False

    def __str__(self) -> str:
        parts = [
            f"{'-' if weight < 0 else '+'} {'' if size == '1' else size + ' × '}{name}"
            for name, weight in list(self.weights.items())[:8]
            for size in [f"{abs(weight):.6g}"]
        ]
        if len(self.weights) > 8:
            parts.append(f"+ {len(self.weights) - 8} more terms")
        if not parts:
            return f"{self.term} is {'absorbed by the effects' if self.absorbed else 'always 0'}"
        right = " ".join(parts).removeprefix("+ ") + (" + absorbed effects" * self.absorbed)
        return f"{self.term} = {'-' + right[2:] if right.startswith('- ') else right}"


@dataclass(frozen=True, slots=True, eq=False)
class Instruments:
    """How an IV estimate was made, for whatever has to make it again on other rows."""

    method: str  # "2sls", "liml", "fuller" or "gmm"
    excluded: Positions  # the columns of the excluded instruments that were kept
    fuller: float = 0.0  # Fuller's alpha


@dataclass(frozen=True, eq=False)
class Estimate:
    """k coefficients, in terms of the m columns z of `problem`.

    Row i has the residual e_i = z_i @ residual and the regressors q_i = z_i @ directions, which
    are orthonormal under the weights. Then coef - beta = lift @ sum_i w_i u_i q_i to first order,
    so every covariance is lift @ core @ lift.T for some (k, k) core. In IV the q_i span the
    projected regressors.
    """

    problem: Problem
    model: Model
    columns: Positions  # (k,): the column of each coefficient
    outcome: int  # the outcome's column
    coef: Floats  # (k,)
    residual: Floats  # (m,)
    directions: Floats  # (m, k)
    lift: Floats  # (k, k)
    ss_resid: float
    dependencies: tuple[Dependency, ...] = ()
    # The classical core over sigma^2, where it is not the identity, as in LIML.
    classical: Floats | None = field(default=None, kw_only=True)
    instruments: Instruments | None = field(default=None, kw_only=True)

    @cached_property
    def terms(self) -> list[str]:
        """The name of each coefficient."""
        names = self.problem.names
        return [names[j] for j in self.columns]

    @property
    def slopes(self) -> list[int]:
        """The positions of all coefficients but the intercept."""
        ingredients = self.problem.sample.design.ingredients
        return [at for at, j in enumerate(self.columns) if ingredients[j]]

    @property
    def nobs(self) -> int:
        """n."""
        return self.problem.sample.nobs

    @property
    def df_resid(self) -> int:
        """n - K, where K counts the coefficients and the absorbed effects."""
        return max(self.nobs - len(self.columns) - self.problem.absorbed, 0)

    @property
    def sigma2(self) -> float:
        """SSR / (n - K)."""
        return self.ss_resid / self.df_resid if self.df_resid else np.nan

    def extended(self, needs: Needs) -> Estimate:
        """The same estimate, on a sample that has what `needs` asks for."""
        problem = self.problem.extended(needs)
        return self if problem is self.problem else replace(self, problem=problem)

    def scores(self) -> Scores:
        """How to sum this estimate's scores with the least work that keeps their digits."""
        sizes = np.square(self.problem.factor.triangle).sum(axis=0)
        if (sizes @ np.square(self.directions) <= _STEADY).all():
            return Scores(self.residual, self.directions)
        k = len(self.columns)
        rotation = np.column_stack([self.directions, self.residual])
        return Scores(np.eye(k + 1)[k], np.eye(k + 1, k), rotation)

    def residual_of(self) -> tuple[Columns, Callable[[Block], Floats]]:
        """The columns in which the outcome is as it was given, and what gives a block's `resid`."""
        residual = self.residual
        return self.problem, lambda block: products.combine(block, residual)

    def resid(self) -> Floats:
        """Each row's residual, never scaled by its weight."""
        return self.problem.combine(self.residual)

    def fitted(self) -> Floats:
        """Each row's outcome less its residual."""
        outcome, residual = np.eye(1, len(self.residual), self.outcome)[0], self.residual

        if self.problem.effects is None:
            fitted = self.problem.combine(outcome - residual)
            fitted += self.problem.centre[self.outcome]
            return fitted

        def of_block(block: Block) -> Floats:
            raw = replace(block, centre=None, effects=())
            return products.combine(raw, outcome) - products.combine(block, residual)

        return self.problem.collect(of_block)

    def leverage_of(self) -> Callable[[Block], Floats]:
        """What gives a block's leverages: of one copy of each row, effects included."""
        directions, effects = self.directions, self.problem.effects
        absorbed = None if effects is None else effects.leverage_of()

        def leverage(block: Block) -> Floats:
            own = products.squared_norms(block, directions)
            if block.weights is not None:
                own *= block.weights
            if absorbed is not None:
                own += absorbed(block)
            return np.minimum(own if block.freq is None else own / block.freq, 1.0)

        return leverage


@dataclass(frozen=True, eq=False)
class Scores:
    """An estimate's scores on a block b = self(block): e = b @ residual and q = b @ directions.

    Usually b is the block itself, so that sums are made of its own columns and turned into sums of
    q afterwards. Where that would cancel many digits, b holds q and e themselves.
    """

    residual: Floats  # (width,)
    directions: Floats  # (width, k)
    rotation: Floats | None = None

    @property
    def width(self) -> int:
        """The number of columns of b."""
        return len(self.residual)

    def __call__(self, block: Block) -> Block:
        if self.rotation is None:
            return block
        return block.holding(products.combine(block, self.rotation))


def dependencies(
    factor: Factor, names: Sequence[str], dropped: Sequence[int] | Positions, absorbed: bool
) -> tuple[Dependency, ...]:
    """The dependency behind each of the `dropped` columns of a factor, which have `names`."""
    found = []
    weights, noise = -factor.uncentred, factor.noise
    sizes = np.sqrt(np.square(factor.triangle).sum(axis=0))
    for j in dropped:
        before = factor.kept[factor.kept < j]
        blur = np.sqrt(noise.of(factor.combinations[:, j : j + 1], np.array([j]))[0])
        shares = np.abs(weights[before, j]) * sizes[before]
        clear = before[shares > max(1e-8 * shares.max(initial=0.0), 4 * blur)]
        found.append(
            Dependency(names[j], {names[i]: float(weights[i, j]) for i in clear}, absorbed)
        )
    return tuple(found)


def warn_of_dropped(found: Sequence[Dependency]) -> None:
    """Give one warning that shows why each term was dropped."""
    if found:
        shown = "; ".join(map(str, found[:5])) + ("; ..." if len(found) > 5 else "")
        terms = listing(dependency.term for dependency in found)
        warn(f"Dropped {terms} as collinear: {shown}.", CollinearityWarning)
