"""What the residual panel draws, from any number of rows."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from betahat.anatomy.clouds import MOST_POINTS, Cloud, chosen_rows, clouds, within
from betahat.anatomy.partial import second_stage
from betahat.errors import DataError
from betahat.moments.estimate import Estimate
from betahat.numerics import products
from betahat.numerics.arrays import Floats, Positions
from betahat.numerics.block import Block
from betahat.numerics.distributions import normal_quantile

_EXTREMES = 100  # rows kept from each tail of data that is too large to draw
_BINS = 20


@dataclass(frozen=True, slots=True, eq=False)
class Influence:
    """Standardised residuals by leverage, for the rows drawn and the most extreme ones."""

    labels: pd.Index  # the caller's
    leverage: Floats
    standardised: Floats
    cooks: Floats
    parameters: int  # K


@dataclass(frozen=True, slots=True, eq=False)
class Residuals:
    """The four pictures. Residuals are multiplied by the root of their analytic weight."""

    by_fitted: Cloud
    spread: Cloud  # |residual| / sigma by fitted value
    normal: Floats  # (2, points): normal quantiles, and those of the residuals over sigma
    influence: Influence | None  # for least squares only


def survey(estimate: Estimate, with_leverage: bool) -> Residuals:
    """Summarise the residuals of an estimate in three passes."""
    problem, rows = estimate.problem, estimate.problem.sample.rows
    squares = np.square(problem.factor.triangle @ estimate.residual).sum()
    if not estimate.df_resid or estimate.ss_resid == 0 or not squares > 0:
        raise DataError("The model fits every row exactly, so there are no residuals to draw.")
    sigma = np.sqrt(squares / estimate.df_resid)
    outcome = np.eye(1, len(estimate.residual), estimate.outcome)[0]

    unexplained = second_stage(estimate)

    def scaled(block: Block, residuals: Floats) -> Floats:
        if block.weights is None:
            return residuals
        return residuals * np.sqrt(block.weights / (1 if block.freq is None else block.freq))

    def pairs(block: Block) -> Floats:
        residuals = products.combine(block, estimate.residual)
        # In IV the fit from the observed terms is correlated with the error; this one is not.
        left = (
            residuals if unexplained is estimate.residual else products.combine(block, unexplained)
        )
        fitted = products.combine(replace(block, centre=None, effects=()), outcome) - left
        residuals = scaled(block, residuals)
        return np.stack([fitted, residuals, fitted, np.abs(residuals) / sigma])

    def counted(summarise: Callable[[Block], Any]) -> Any:
        # The residuals carry their analytic weights already.
        return problem.reduce(lambda b: summarise(replace(b.holding(pairs(b)), weights=b.freq)))

    bins = min(_BINS, round(rows**0.37)) if rows >= 45 else 0
    by_fitted, spread = clouds(counted, rows, lambda block: np.stack(block.pieces), bins)  # type: ignore[arg-type]
    leverage_of = estimate.leverage_of() if with_leverage else None
    chosen = chosen_rows(rows)

    def notable(block: Block) -> list[Floats]:
        size = scaled(block, products.combine(block, estimate.residual)) / sigma
        leverage = np.zeros(block.rows) if leverage_of is None else leverage_of(block)
        kept = np.union1d(within(chosen, block), _extremes(size, leverage))
        copies = np.ones(len(kept)) if block.freq is None else block.freq[kept]
        return [np.stack([kept + block.start, size[kept], leverage[kept], copies])]

    table = np.hstack(problem.reduce(notable))
    drawn = np.isin(table[0], chosen)
    normal = _against_normal(table[1], table[3], drawn, estimate.nobs)
    if leverage_of is None:
        return Residuals(by_fitted, spread, normal, None)
    drawn[_extremes(table[1], table[2])] = True
    positions, size, leverage, _ = table[:, drawn & (table[2] < 1 - 1e-10)]
    parameters = estimate.nobs - estimate.df_resid
    cooks = _pull(size, leverage) / parameters
    source, places = problem.sample.source, positions.astype(np.intp)
    # A stream's labels would all have to be loaded, so its rows go by their place in the sample.
    labels = pd.Index([f"#{at}" for at in places]) if source.streamed else source.index[places]
    influence = Influence(labels, leverage, size / np.sqrt(1 - leverage), cooks, parameters)
    return Residuals(by_fitted, spread, normal, influence)


def _pull(size: Floats, leverage: Floats) -> Floats:
    """K times Cook's distance."""
    return np.square(size) * leverage / np.maximum(np.square(1 - leverage), 1e-20)


def _extremes(size: Floats, leverage: Floats) -> Positions:
    if len(size) <= _EXTREMES:
        return np.arange(len(size))
    keys = (size, -size, leverage, _pull(size, leverage)) if leverage.any() else (size, -size)
    return np.unique([np.argpartition(key, -_EXTREMES)[-_EXTREMES:] for key in keys])


def _against_normal(size: Floats, copies: Floats, drawn: np.ndarray, nobs: int) -> Floats:
    """The middle from the rows drawn, and the tails from their exact ranks among all rows."""
    order = np.argsort(size)
    size, copies, drawn = size[order], copies[order], drawn[order]
    middle = size[drawn]
    below = (np.cumsum(copies[drawn]) - copies[drawn] / 2) / copies[drawn].sum()
    if len(middle) < MOST_POINTS or drawn.all():
        return np.stack([normal_quantile(below), middle])
    ends = [(np.cumsum(c) - c / 2) / nobs for c in (copies[:_EXTREMES], copies[::-1][:_EXTREMES])]
    inside = (below > max(ends[0][-1], 0.005)) & (below < 1 - max(ends[1][-1], 0.005))
    chances = np.concatenate([ends[0], below[inside], 1 - ends[1]])
    values = np.concatenate([size[:_EXTREMES], middle[inside], size[::-1][:_EXTREMES]])
    return np.stack([normal_quantile(chances), values])
