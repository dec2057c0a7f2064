"""GLS with a covariance that the caller knows up to scale: whitening by its Cholesky factor."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from betahat.design.sample import Encoder, Sample
from betahat.errors import DataError, OptionError, listing
from betahat.estimators import gls
from betahat.estimators.dummies import as_dummies
from betahat.moments.estimate import Estimate
from betahat.numerics import products
from betahat.numerics.arrays import Floats, Positions
from betahat.numerics.block import Block
from betahat.sources.base import Rows

MOST_BAND_CELLS = 2**28  # of the factor of a sparse covariance
_ASYMMETRY = 1e-6  # forgiven in a correlation: a computed matrix is symmetric only to rounding
_TILE = 256


@dataclass(frozen=True, slots=True, eq=False)
class Known:
    """What is kept of a known covariance."""

    diagonal: bool


@dataclass(frozen=True, eq=False)
class _Whitened(Encoder):
    columns: Floats  # (m, n)

    def block(self, rows: Rows) -> Block:
        plain = super().block(rows)
        return plain.holding(self.columns[:, plain.span])


def as_covariance(errors: Any) -> Any:
    """`errors` as an array or a sparse matrix of numbers; pandas objects keep their labels."""
    array = errors if hasattr(errors, "tocsr") else None
    if array is None and not isinstance(errors, str | type):
        with contextlib.suppress(ValueError):  # rows of unequal length
            array = np.asarray(errors)
    if array is None or array.ndim not in (1, 2) or array.dtype.kind not in "fiub":
        shown = repr(errors) if isinstance(errors, str | None) else f"this {type(errors).__name__}"
        raise OptionError(
            "`errors` takes bh.AR1(time=...), bh.Variance('terms'), an n x n covariance or n "
            f"variances, not {shown}. For a column of weights, use ols(weights=...)."
        )
    if np.ma.isMaskedArray(errors):  # a masked entry is missing, whatever lies under the mask
        return np.ma.filled(errors.astype(float), np.nan)
    return errors if isinstance(errors, pd.DataFrame | pd.Series) else array


def fit(first: Estimate, covariance: Any) -> tuple[gls.GlsEstimate, Known]:
    """GLS, from the OLS fit `first`. A covariance with a narrow band is factored as a band."""
    sample = first.problem.sample
    matrix, places = _rows_in_use(sample, covariance)
    variances = np.asarray(matrix if matrix.ndim == 1 else matrix.diagonal(), float)
    if not (valid := np.isfinite(variances) & (variances > 0)).all():
        row = int(valid.argmin())
        raise DataError(
            f"`errors` gives row {places[row]} (counting from 0) the variance {variances[row]}. "
            "Every variance must be positive and finite."
        )
    order, width = _band(matrix)
    if not width:
        given = gls.analytic_weights(sample)
        name = f"{sample.encoder.weights or 1} / known variance"
        weights = (1.0 if given is None else given) / variances
        return gls.weighted_fit(first, gls.reweighted(sample, name, weights)), Known(True)
    _check_options(sample)
    columns = first.problem.collect(products.dense)
    if order is None and width > len(variances) // 4:
        pivots, columns = _whiten_dense(matrix, variances, places, columns)
    else:
        order = np.arange(len(variances)) if order is None else order
        pivots, columns[:, order] = _whiten_band(
            _bands(matrix, order, width), places[order], columns[:, order]
        )
    encoder = _Whitened(**gls.parts_of(sample.encoder, Encoder), columns=columns)
    return gls.whitened_fit(first, encoder, 2 * float(np.log(pivots).sum())), Known(False)


def _rows_in_use(sample: Sample, covariance: Any) -> tuple[Any, Positions]:
    """The covariance of the rows that the fit uses, and where in the caller's matrix they are."""
    read, used, size = sample.counts.read, sample.rows, covariance.shape[0]
    if set(covariance.shape) not in ({read}, {used}):
        raise DataError(
            f"`errors` has the shape {covariance.shape}, but the data has {read:,} rows. Give it "
            "a row and a column for each, in the data's order."
        )
    if isinstance(covariance, pd.DataFrame | pd.Series):
        index = (sample.source.unfiltered() if size == read else sample.source).index
        if not all(axis.equals(index) for axis in covariance.axes):
            raise DataError(
                "The labels of `errors` are not the data's index, in its order. Reindex it, or "
                "pass errors.to_numpy() to match rows by position."
            )
        covariance = covariance.to_numpy()
    if hasattr(covariance, "tocsr"):
        covariance = covariance.tocsr() if covariance.ndim == 2 else covariance.toarray()
    if size == used:
        return covariance, np.arange(used)
    places = sample.source.narrow(np.arange(read))
    return covariance[np.ix_(*[places] * covariance.ndim)], places


def _check_options(sample: Sample) -> None:
    if sample.effects:
        raise OptionError(
            f"{listing(map(str, sample.effects))} cannot be absorbed when `errors` correlates the "
            f"rows: the transform would mix the levels. Write {as_dummies(sample.effects)} before "
            "the |, which gives the exact fit."
        )
    if sample.encoder.weights is not None:
        raise OptionError(
            "`weights` cannot be combined with a covariance matrix, which already gives each "
            "row's variance. Put the variances on its diagonal."
        )
    if sample.encoder.freq is not None:
        raise OptionError(
            "`freq` cannot be combined with a covariance matrix, which does not say how a row's "
            "copies are correlated. Repeat the rows."
        )


def _band(matrix: Any) -> tuple[Positions | None, int]:
    """For a sparse matrix, an order that puts its independent blocks together; and the half-width.

    Rows keep their order within a block, so the factor is the same as in the caller's order.
    """
    if matrix.ndim == 1:
        return None, 0
    if isinstance(matrix, np.ndarray):
        from scipy.linalg import bandwidth

        return None, int(max(bandwidth(np.asarray(matrix, float))))
    from scipy.sparse.csgraph import connected_components

    order = np.argsort(connected_components(matrix != 0, directed=False)[1], kind="stable")
    rank, (rows, columns) = np.argsort(order), matrix.nonzero()
    width = int(np.abs(rank[rows] - rank[columns]).max())
    if (width + 1) * len(order) > MOST_BAND_CELLS:
        raise DataError(
            f"`errors` correlates rows that are {width:,} apart, so its factor would hold more "
            f"than {MOST_BAND_CELLS:,} numbers, which is the limit. Sort the data so that "
            "correlated rows are close together."
        )
    return order, width


def _bands(matrix: Any, order: Positions, width: int) -> Floats:
    """(2, width + 1, n): the lower diagonals and the upper ones, as LAPACK stores a band."""
    n = len(order)
    store = np.zeros((2, n, width + 1))
    bands = store.transpose(0, 2, 1)
    if isinstance(matrix, np.ndarray):
        for d in range(width + 1):
            bands[:, d, : n - d] = matrix.diagonal(-d), matrix.diagonal(d)
        return bands
    cells, rank = matrix.tocoo(), np.argsort(order)
    filled = cells.data != 0
    rows, columns = rank[cells.row[filled]], rank[cells.col[filled]]
    places = np.where(rows < columns, n + rows, columns) * (width + 1) + np.abs(rows - columns)
    np.add.at(store.reshape(-1), places, cells.data[filled].astype(float))
    bands[1, 0] = bands[0, 0]
    return bands


def _whiten_band(bands: Floats, places: Positions, columns: Floats) -> tuple[Floats, Floats]:
    """The factor's diagonal, and the whitened columns."""
    from scipy.linalg.lapack import dpbtrf, dtbtrs

    variances = bands[0, 0].copy()
    roots = np.sqrt(variances)
    for d, (below, above) in enumerate(zip(*bands[:, 1:]), 1):
        with np.errstate(invalid="ignore"):
            fits = np.abs(below - above)[:-d] <= _ASYMMETRY * roots[d:] * roots[:-d]
        if not fits.all():
            at = int(fits.argmin())
            raise _asymmetric(places[at + d], places[at], below[at], above[at])
    factor, failed = dpbtrf(bands[0], lower=1, overwrite_ab=1)
    _check_definite(factor[0], variances, failed, places, len(factor))
    return factor[0], dtbtrs(factor, columns.T, uplo="L")[0].T


def _whiten_dense(
    matrix: Any, variances: Floats, places: Positions, columns: Floats
) -> tuple[Floats, Floats]:
    """The same for a full matrix."""
    from scipy.linalg.lapack import dpotrf, dtrtrs

    copy, roots, n = np.array(matrix, float, order="K"), np.sqrt(variances), len(variances)
    for top in range(0, n, _TILE):
        for left in range(0, top + 1, _TILE):
            rows, others = slice(top, top + _TILE), slice(left, left + _TILE)
            with np.errstate(invalid="ignore"):
                gap = copy[rows, others] - copy[others, rows].T
            if not gap.any():
                continue
            fits = np.abs(gap) <= _ASYMMETRY * np.outer(roots[rows], roots[others])
            if not fits.all():
                i, j = np.argwhere(~fits)[0] + (top, left)
                raise _asymmetric(places[i], places[j], copy[i, j], copy[j, i])
    factor, failed = dpotrf(copy if copy.flags.f_contiguous else copy.T, 1, 0, 1)
    _check_definite(factor.diagonal(), variances, failed, places, n)
    return factor.diagonal(), np.ascontiguousarray(dtrtrs(factor, columns.T, lower=1)[0].T)


def _asymmetric(row: int, other: int, one: float, two: float) -> DataError:
    return DataError(
        f"`errors` must be finite and symmetric, but it has {one} at [{row}, {other}] and {two} at "
        f"[{other}, {row}]. Pass the covariance itself, not a factor of it."
    )


def _check_definite(
    pivots: Floats, variances: Floats, failed: int, places: Positions, terms: int
) -> None:
    """Refuse a factor with a pivot that failed, or that is the rounding of `terms` terms."""
    lost = np.square(pivots) <= 2.0**-48 * terms * variances
    if failed or lost.any():
        row = places[failed - 1 if failed else lost.argmax()]
        raise DataError(
            f"`errors` is not positive definite: given the rows before it, row {row} (counting "
            "from 0) has no variance left. Check for a correlation of 1 or more, or a repeated row."
        )
