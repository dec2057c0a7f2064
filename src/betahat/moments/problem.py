"""A problem: a sample with its effects solved and its cross-products factored."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from betahat.design.design import Model
from betahat.design.request import Needs, Opened, Request, open_data
from betahat.design.sample import Sample, draw
from betahat.errors import DataError, listing
from betahat.moments import one_effect
from betahat.moments.absorbing import Effects, Measured, absorb
from betahat.moments.columns import Columns, Netting
from betahat.numerics import products
from betahat.numerics.arrays import Floats, Positions
from betahat.numerics.block import Block, Coded
from betahat.numerics.extended import Extended
from betahat.numerics.factor import Factor, Noise, Passes, factorise

_PROBE_ROWS = 1024
_AT_ONCE = 32  # dependent columns that are checked together
_FINE_WIDTH = 64  # columns up to which the last digits cost NumPy little; twice that in the kernel
_KERNEL_GROWTH = 2.0**10  # a regressor's, up to which one pass of the kernel leaves about 13 digits
# What is left of a column counts as rounding below these shares of the columns that cancel:
_ARITHMETIC = 2.0**-46  # of their centred size, for an outcome
_DEPENDENT = 2.0**-43  # the same for a regressor
_DOUBLE = 2.0**-48  # of their whole size; also covers numbers that were saved with 15 digits
_SINGLE = 2.0**-22  # the same for float32


@dataclass(frozen=True, eq=False)
class Problem(Columns):
    """What every estimator starts from. The columns are those of `sample.design`."""

    factor: Factor
    effects: Effects | None
    fingerprint: int

    @property
    def model(self) -> Model:
        """The first model, which is usually the only one."""
        return self.sample.design.models[0]

    @property
    def absorbed(self) -> int:
        """The number of parameters in the absorbed effects."""
        return 0 if self.effects is None else self.effects.by_level.rank

    @property
    def centre(self) -> Floats:
        """(m,): what is subtracted from each column in every block."""
        return np.zeros(len(self.names)) if self.netting.centre is None else self.netting.centre

    def total_squares(self, column: int, centred: bool) -> float:
        """A column's weighted sum of squares before effects, about its mean if `centred`."""
        if self.effects is not None:
            return max(float(self.effects.gross[column]), 0.0)
        return float(np.square(self.factor.triangle[int(centred) :, column]).sum())

    def extended(self, needs: Needs) -> Problem:
        """The same problem with what `needs` asks for; see `Sample.extended`."""
        sample = self.sample.extended(needs)
        return self if sample is self.sample else replace(self, sample=sample)

    def check_unchanged(self) -> None:
        """Refuse to go on if the caller has changed data that was too large to copy."""
        if self.sample.source.private:
            return
        centred = Columns(self.sample, Netting(self.netting.centre))
        if centred.reduce(products.fingerprint) != self.fingerprint:
            raise DataError(
                "The data has changed since this model was fitted, and was too large for the fit "
                "to keep a copy. Its coefficients and errors still stand; for anything that needs "
                "the rows, fit the model again."
            )


def prepare(asked: Request, data: Any) -> Problem:
    """Open the data, draw the sample, absorb the effects and factor the cross-products."""
    return prepare_opened(open_data(asked, data))


def prepare_opened(opened: Opened) -> Problem:
    """The same for data that is open already."""
    sample = draw(opened, trusting=True)
    measured, probe = _measure(sample)
    if sample.trusted and not np.isfinite(measured.squares).all():
        sample = draw(opened)
        measured, probe = _measure(sample)
    return _factored(sample, measured, probe)


def prepare_sample(sample: Sample, centred: bool = True) -> Problem:
    """The same for a sample that is drawn already, such as one with other weights."""
    return _factored(sample, *_measure(sample, centred))


def _measure(sample: Sample, centred: bool = True) -> tuple[Measured, Block]:
    probe = sample.head(_PROBE_ROWS)
    centre = _rough_centre(sample, probe) if centred else None
    if sample.effects:
        assert centre is not None
        by_level = one_effect.suits(sample)
        with sample.source.working(f"Absorbing {' + '.join(map(str, sample.effects))}"):
            return (one_effect.absorb_by_level if by_level else absorb)(sample, centre), probe
    netting = Netting(centre)
    columns, watch = Columns(sample, netting), not sample.source.private
    if len(columns.names) > _FINE_WIDTH * (1 + sample.encoder.compiled):
        fine, (gram, fingerprint) = None, columns.gram(watch)
    else:
        fine, fingerprint = columns.fine_gram(watch)
        gram = fine.high + fine.low
    return Measured(netting, gram, gram.diagonal(), fingerprint, fine=fine), probe


def _plain(probe: Block) -> tuple[Floats, Positions]:
    """The probe's columns that are not dummies, and where they belong."""
    places, j = [], 0
    for piece in probe.pieces:
        places += [] if isinstance(piece, Coded) else [j]
        j += piece.size if isinstance(piece, Coded) else 1
    plain = [piece for piece in probe.pieces if not isinstance(piece, Coded)]
    return np.array(plain, np.float64), np.array(places, np.intp)


def _rough_centre(sample: Sample, probe: Block) -> Floats | None:
    """The means of early rows. Any centre gives the same fit; one near the mean saves digits."""
    design = sample.design
    if not all(model.formula.intercept for model in design.models):
        return None
    values, places = _plain(probe)
    centre = np.zeros(len(design.names))
    with np.errstate(all="ignore"):
        # About the first value, so that a constant column becomes exactly zero.
        first = values[:, 0].copy()
        values -= first[:, None]
        offset = values.sum(axis=1) / probe.rows
        if probe.compiled:  # with few bits in it, whole numbers keep exact products
            fraction, exponent = np.frexp(offset)
            offset = np.ldexp(np.rint(64 * fraction), exponent - 6)
        centre[places] = first + offset
    if design.has_intercept:
        centre[0] = 0.0
    return centre


def _passes(columns: Columns) -> Passes:
    width = len(columns.names)

    def changed_products(change: Floats, changed: Positions) -> Floats:
        replaced, size = change[:, changed], width + len(changed)

        def add(block: Block, gram: Floats) -> None:
            products.add_gram(
                block.appended(products.combine(block, replaced)), gram, block.weights
            )

        index = np.arange(width)
        index[changed] = np.arange(width, size)
        return columns.accumulate((size, size), add)[np.ix_(index, index)]

    def squares(combinations: Floats) -> Floats:
        def add(block: Block, sums: Floats) -> None:
            for at in range(0, len(sums), _AT_ONCE):
                left = products.combine(block, combinations[:, at : at + _AT_ONCE])
                weighted = left if block.weights is None else left * block.weights
                sums[at : at + _AT_ONCE] += np.vecdot(left, weighted)

        return columns.accumulate(combinations.shape[1:], add)

    def extended(blind: bool) -> Extended | None:
        cheap = width <= 64 and columns.sample.rows * width**2 <= 2**24
        return columns.reduce(products.finest_gram) if cheap or (blind and width <= 200) else None

    return Passes(changed_products, squares, extended)


def _factored(sample: Sample, measured: Measured, probe: Block) -> Problem:
    _check_range(sample, measured, probe)
    width = len(sample.design.names)
    # The rounding of a QR decomposition is bounded by n units in the last place. Stay under that.
    allowed: Any = min(10.0 * sample.rows, 1e6)
    if sample.encoder.compiled and measured.fine is not None:
        # An outcome's growth blurs only the sum of squared residuals, and not the coefficients.
        allowed, loose = np.full(width, min(allowed, _KERNEL_GROWTH)), allowed
        for model in sample.design.models:
            allowed[model.outcomes] = loose
    centre = measured.netting.centre
    if centre is None or sample.effects:
        centre = np.zeros(width)
    noise = _noise(sample, measured, probe)
    again = _passes(Columns(sample, measured.netting))
    factor = factorise(measured.gram, noise, centre, allowed, again, measured.fine)
    return Problem(sample, measured.netting, factor, measured.effects, measured.fingerprint)


def _noise(sample: Sample, measured: Measured, probe: Block) -> Noise:
    design = sample.design
    norms = np.sqrt(measured.squares)
    size = norms
    if measured.netting.centre is not None:
        size = np.hypot(norms, measured.netting.centre * np.sqrt(sample.weight_total))
    unit, cap = np.empty((2, len(norms)))
    unit[:] = cap[:] = _DOUBLE
    j = 0
    for piece in probe.pieces:
        if not isinstance(piece, Coded) and piece.dtype.kind == "f" and piece.dtype.itemsize < 8:
            # Small whole numbers, such as years and dummies, lose nothing in float32.
            own = np.asarray(piece)
            exact = (own == np.rint(own)).all() and float(np.abs(own).max()) < 2**24
            unit[j] = _DOUBLE if exact else _SINGLE
        j += piece.size if isinstance(piece, Coded) else 1
    if _SINGLE in unit.tolist():
        # A column computed from a float32 one shares its rounding, which so explains nothing.
        cap = np.where(design.is_bare, np.maximum(unit, _SINGLE / 4), _DOUBLE)
    floor = _DEPENDENT * norms
    for model in design.models:
        for j in model.outcomes.tolist():
            cap[j], floor[j] = 0.0, _ARITHMETIC * norms[j]
    if measured.effects is not None:
        floor += 2 * measured.effects.solution.error
    return Noise(floor, size, unit, cap)


def _check_range(sample: Sample, measured: Measured, probe: Block) -> None:
    """Refuse what is not finite, and columns whose squares float64 cannot hold."""
    squares, design = measured.squares, sample.design
    if all(1e-280 < square < 1e280 for square in squares.tolist()):
        return
    broken = np.flatnonzero(~np.isfinite(squares))
    if len(broken):
        sample.source.reduce(lambda rows: design.check_finite(rows, broken))
    varies = squares > 0
    values, places = _plain(probe)
    about = 0.0 if measured.netting.centre is None else values[:, :1]
    varies[places] |= (values != about).any(axis=1)
    extreme = ~(squares < 1e280) | (varies & (squares <= 1e-280))
    if extreme.any():
        raise DataError(
            f"The values of {listing(design.names[j] for j in np.flatnonzero(extreme))}, or their "
            "weights, are too large or too small to square in float64. Change their units."
        )
