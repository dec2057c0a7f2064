"""Residuals and predictions a batch at a time, for data of which they would not fit in memory."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from betahat.errors import OptionError, listing
from betahat.inference import predict
from betahat.moments.estimate import Estimate
from betahat.numerics import products
from betahat.numerics.arrays import Floats
from betahat.numerics.block import Block
from betahat.sources.base import Rows, Source
from betahat.sources.columns import Column
from betahat.variance import Covariance

Keep = str | Sequence[str]


def residuals(estimate: Estimate, keep: Keep) -> Iterator[pd.DataFrame]:
    """Frames of the columns `keep`, `fitted` and `resid`, for the rows used, in their order."""
    kept = _checked(keep, ("fitted", "resid"))
    columns, residual = estimate.residual_of()
    encoder, netting = columns.sample.encoder, columns.portable
    outcome = np.eye(1, len(columns.names), estimate.outcome)[0]

    def both(block: Block) -> Floats:
        resid = residual(netting(block))
        return np.stack([products.combine(replace(block, centre=None), outcome) - resid, resid])

    def compute(rows: Rows) -> Floats:
        return np.concatenate([both(block) for block in encoder.blocks([rows])], axis=1)

    source = columns.sample.source.widen(kept, kept)
    return _frames(source, kept, compute, lambda found, index: pd.DataFrame(
        {"fitted": found[0], "resid": found[1]}, index, copy=False
    ))  # fmt: skip


def predictions(
    estimate: Estimate,
    covariance: Covariance,
    data: Any,
    interval: str | None,
    level: float,
    keep: Keep,
) -> Iterator[pd.DataFrame]:
    """Frames of the columns `keep` and `fit`, and `lower` and `upper`, for each row of `data`."""
    predict.check_interval(estimate, covariance, interval, level)
    if interval and estimate.problem.effects is not None:
        raise OptionError(
            "With absorbed effects, each batch's intervals would read the whole sample again. "
            "Use predict, or leave the interval out."
        )
    if interval == "prediction" and type(estimate).resid is not Estimate.resid:
        raise OptionError(
            "In batches, only least squares and IV give a prediction interval: this fit's errors "
            "have no one variance. Use interval='confidence', or predict."
        )
    kept = _checked(keep, ("fit", "lower", "upper") if interval else ("fit",))
    compute, source = predict.opened(estimate, covariance if interval else None, data, kept)
    warned = False

    def finish(found: Floats, index: pd.Index) -> pd.DataFrame:
        nonlocal warned
        found[2:3] *= not warned  # one warning, not one for each batch
        warned |= bool((found[2:3] == 1).any())
        return pd.DataFrame(predict.finish(found, index, estimate, covariance, interval, level))

    return _frames(source, kept, compute, finish)


def _checked(keep: Keep, added: Sequence[str]) -> list[str]:
    names = [keep] if isinstance(keep, str) else keep
    if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
        raise OptionError("`keep` takes the names of columns, such as keep=['firm', 'year'].")
    if taken := [name for name in names if name in added]:
        raise OptionError(f"`keep` names {listing(taken)}, as the result does. Rename the column.")
    return list(dict.fromkeys(names))


def _frames(
    source: Source,
    kept: Sequence[str],
    compute: Callable[[Rows], Floats],
    finish: Callable[[Floats, pd.Index], pd.DataFrame],
) -> Iterator[pd.DataFrame]:
    def work(rows: Rows) -> tuple[Floats, list[Column]]:
        return compute(rows), [rows[name] for name in kept]

    for index, (found, columns) in source.each(work):
        frame = finish(found, index)
        for at, (name, column) in enumerate(zip(kept, columns)):
            if column.ndim > 1:
                raise OptionError(f"`keep` names {name!r}, a 2-D array. Keep single columns.")
            frame.insert(at, name, column.copy())
        yield frame
