"""Diagnostics of a least-squares fit.

With analytic weights they look at r_i = sqrt(w_i) e_i, the residual of the weighted model. A row
with a frequency weight counts as that many copies. `panels` has the forms for absorbed effects.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from betahat.errors import DataError, OptionError
from betahat.inference import panels
from betahat.inference.auxiliary import added, factor_of
from betahat.inference.results import Test, chi2_test, f_test
from betahat.moments.estimate import Estimate
from betahat.numerics import products
from betahat.numerics.arrays import Floats
from betahat.numerics.block import Block, ones
from betahat.variance.base import check_whole
from betahat.variance.robust import FITTED_EXACTLY

MOST_WHITE_REGRESSORS = 60
MOST_LAGS = 1_000
_CELLS = 2**20  # of White's products that are made at one time


def _root_weights(block: Block) -> Floats | float:
    if block.weights is None:
        return 1.0
    return np.sqrt(block.weights if block.freq is None else block.weights / block.freq)


def _scaled(block: Block, residual: Floats) -> Floats:
    """r_i for each row."""
    return products.combine(block, residual) * _root_weights(block)


def _standardising(estimate: Estimate, name: str) -> Floats:
    """The combination that gives residuals with a mean square of one, so that powers stay small."""
    if not estimate.df_resid or not estimate.ss_resid:
        raise DataError(f"{name} looks at the residuals, but this model fits every row exactly.")
    return estimate.residual / np.sqrt(estimate.ss_resid / estimate.nobs)


def influence(estimate: Estimate) -> pd.DataFrame:
    """Each row's leverage, studentized residual, Cook's distance and DFFITS."""
    leverage, residual = estimate.leverage_of(), estimate.residual
    ssr, df, sigma2 = estimate.ss_resid, estimate.df_resid, estimate.sigma2
    parameters = estimate.nobs - df

    def measures(block: Block) -> Floats:
        h, r = leverage(block), _scaled(block, residual)
        room = np.where(1 - h < FITTED_EXACTLY, np.nan, 1 - h)
        with np.errstate(all="ignore"):
            without = np.maximum(ssr - r**2 / room, 0.0) / (df - 1 if df > 1 else np.nan)
            studentized = r / np.sqrt(without * room)
            cooks = (r / room) ** 2 * h / (parameters * sigma2)
            return np.array([h, studentized, cooks, studentized * np.sqrt(h / room)])

    names = ["leverage", "studentized", "cooks", "dffits"]
    problem = estimate.problem
    return pd.DataFrame(problem.collect(measures).T, problem.sample.source.index, names, copy=False)


def vif(estimate: Estimate) -> pd.Series:
    """1 / (1 - R^2) of each regressor on a constant, the other regressors and the effects."""
    problem, slopes = estimate.problem, estimate.slopes
    names = pd.Index([estimate.terms[at] for at in slopes], name="term")
    precision = np.square(estimate.lift[slopes]).sum(axis=1)  # 1 / what the others leave of each
    if estimate.model.formula.intercept:
        totals = [problem.total_squares(j, centred=True) for j in estimate.columns[slopes]]
        return pd.Series(precision * totals, names, name="vif")
    # Take a constant out as well: it is `along` in the regressors' basis, and `beyond` is left.
    directions, width = estimate.directions, len(estimate.coef) + 1

    def with_constant(block: Block) -> list[Block]:
        return [block.holding([*products.combine(block, directions), ones(block.rows)])]

    factor = factor_of(problem, with_constant, width)
    along, beyond = factor.triangle[: width - 1, -1], factor.pivots[-1]
    coordinates = np.linalg.inv(estimate.lift)  # of each regressor, in that basis
    totals = (
        np.square(coordinates).sum(axis=0)
        - (along @ coordinates) ** 2 / problem.sample.weight_total
    )
    if beyond:  # otherwise the regressors hold a constant already, as a full set of dummies does
        precision = precision + (estimate.lift @ along) ** 2 / beyond
    return pd.Series(precision * totals, names, name="vif")


def heteroskedasticity(estimate: Estimate, squares: bool) -> Test:
    """n R^2 of r^2 on a constant and the regressors, and if `squares` on all their products too.

    This is Koenker's form of the Breusch-Pagan test, or White's test. The regressors enter as they
    are, not net of absorbed effects.
    """
    name = "White test" if squares else "Breusch-Pagan test"
    problem, residual = estimate.problem, _standardising(estimate, f"The {name}")
    # Any basis of the regressors gives the same test; the orthonormal one keeps the digits.
    basis = estimate.directions * np.sqrt(problem.sample.weight_total)
    if problem.sample.design.has_intercept and 0 in estimate.columns:
        basis = basis[:, 1:]
    count = basis.shape[1]
    if squares and count > MOST_WHITE_REGRESSORS:
        raise OptionError(
            f"White's test on {count:,} regressors needs {count * (count + 3) // 2:,} columns; "
            f"the limit is {MOST_WHITE_REGRESSORS} regressors. Use breusch_pagan()."
        )
    first, second = np.triu_indices(count if squares else 0)
    width = 1 + count + len(first)
    # The plain regressors of a model that is just its design can stay as they are, dummies coded.
    in_place = not squares and np.array_equal(estimate.columns, np.arange(len(problem.names) - 1))

    def make(block: Block) -> Iterator[Block]:
        gross = replace(block, effects=(), weights=block.freq)
        if in_place:
            yield _constant_and_regressors(gross, width)
            return
        values = products.combine(gross, basis)
        step = max(_CELLS // width, 256)
        for start in range(0, block.rows, step):
            rows = slice(start, start + step)
            x, freq = values[:, rows], None if block.freq is None else block.freq[rows]
            columns = (ones(x.shape[1]), *x, *(x[first] * x[second]))
            yield Block(columns, x.shape[1], block.compiled, weights=freq)

    explain = _explained if problem.effects is None else panels.heteroskedasticity
    stat, rank = explain(estimate, functools.partial(_scaled, residual=residual), make, width)
    if not rank:
        raise OptionError(f"The {name} needs a regressor that varies, and this model has none.")
    return chi2_test(name, "the errors have one variance", stat, rank)


def _explained(
    estimate: Estimate, scaled: panels.ByBlock, make: Callable[[Block], Iterable[Block]], width: int
) -> tuple[float, int]:
    """n R^2 of r^2 on the columns of `make`, and their rank beyond the first, a constant."""

    def with_outcome(block: Block) -> Iterator[Block]:
        outcome, start = scaled(block) ** 2 - 1, 0
        for part in make(block):
            yield part.appended([outcome[start : (start := start + part.rows)]])

    factor = factor_of(estimate.problem, with_outcome, width + 1)
    regressors = (factor.kept > 0) & (factor.kept < width)
    explained = np.square(factor.triangle[regressors, -1]).sum()
    total = explained + factor.pivots[-1]
    stat = estimate.nobs * explained / total if total > 1e-20 * estimate.nobs else np.nan
    return stat, int(regressors.sum())


def _constant_and_regressors(block: Block, width: int) -> Block:
    """A block of [regressors, y] as `width` columns, of which the first is a constant."""
    centre = np.zeros(block.width) if block.centre is None else block.centre
    added_constant = width + 1 - block.width
    pieces = (*[ones(block.rows)] * added_constant, *block.pieces[:-1])
    return replace(block, pieces=pieces, centre=np.append(np.zeros(added_constant), centre[:-1]))


def reset(estimate: Estimate) -> Test:
    """Ramsey's classical F test for the square and the cube of the fitted values."""
    problem, residual, outcome = estimate.problem, estimate.residual, estimate.outcome
    _standardising(estimate, "RESET")
    # With a constant in the model, powers of the centred fit span the same columns.
    centred = estimate.model.formula.intercept
    size = np.sqrt(problem.total_squares(outcome, centred) / problem.sample.weight_total)
    select = np.eye(1, len(residual), outcome)[0]

    def powers(block: Block) -> list[Floats]:
        gross = replace(block, effects=(), centre=block.centre if centred else None)
        fitted = (products.combine(gross, select) - products.combine(block, residual)) / size
        square = fitted * fitted
        return [square, square * fitted]

    gain, left, count = added(estimate, powers, 2)
    if not count:
        raise OptionError(
            "RESET has nothing to test: powers of the fitted values repeat the regressors, as they "
            "do when the model has only dummies for its cells."
        )
    dof = estimate.df_resid - count
    stat = np.nan if dof < 1 else gain / count / (left / dof) if left else np.inf
    return f_test("RESET", "the mean is linear in the regressors", stat, count, dof)


def breusch_godfrey(estimate: Estimate, lags: int) -> Test:
    """n R^2 of the residuals on the regressors and on their own lags, zero before the first row."""
    problem = estimate.problem
    most = min(estimate.df_resid - 1, MOST_LAGS)
    residual = _standardising(estimate, "The Breusch-Godfrey test")
    check_whole("lags", lags, 1, most)
    if problem.sample.encoder.freq is not None:
        raise OptionError(
            "The Breusch-Godfrey test needs rows in time order, and rows with frequency weights "
            "have none. Fit the model on one row for each period."
        )
    name, null = "Breusch-Godfrey test", f"no serial correlation up to lag {lags}"
    r = problem.collect(lambda block: _scaled(block, residual))
    if units := panels.runs(estimate, f"The {name}"):
        stat = panels.serial_correlation(units, r, lags)
        return chi2_test(name, f"{null} within {units.name}", stat, lags)
    padded = np.concatenate([np.zeros(lags), r])

    def lagged(block: Block) -> list[Floats]:
        columns = [padded[block.start + shift :][: block.rows] for shift in range(lags)]
        return columns if block.weights is None else list(columns / np.sqrt(block.weights))

    gain, left, _ = added(estimate, lagged, lags)
    return chi2_test(name, null, estimate.nobs * gain / (gain + left), lags)


def durbin_watson(estimate: Estimate) -> float:
    """The sum of squared changes between neighbours' residuals, over their sum of squares."""
    residual = _standardising(estimate, "The Durbin-Watson statistic")
    if units := panels.runs(estimate, "The Durbin-Watson statistic"):
        r = estimate.problem.collect(lambda block: _scaled(block, residual))
        return panels.durbin_watson(units, r, estimate.nobs)

    def summarise(block: Block) -> tuple[float, list[float]]:
        r = _scaled(block, residual)
        return float(np.square(np.diff(r)).sum()), [r[0], r[-1]]

    within, ends = estimate.problem.reduce(summarise)
    return (within + float(np.square(np.diff(ends)[1::2]).sum())) / estimate.nobs


def jarque_bera(estimate: Estimate) -> Test:
    """The test of normal errors from the residuals' skewness and kurtosis."""
    residual, n = _standardising(estimate, "The Jarque-Bera test"), estimate.nobs
    name, null = "Jarque-Bera test", "the errors are normal"
    if estimate.problem.effects is not None:
        scaled = functools.partial(_scaled, residual=residual)
        return chi2_test(name, null, *panels.normality(estimate, scaled))

    def powers(block: Block) -> Floats:
        r = _scaled(block, residual)
        counted, square = r if block.freq is None else r * block.freq, r * r
        return np.array([counted.sum(), counted @ r, counted @ square, (counted * r) @ square])

    mean, second, third, fourth = estimate.problem.reduce(powers) / n
    variance = second - mean**2
    with np.errstate(all="ignore"):
        skewness = (third - 3 * mean * second + 2 * mean**3) / variance**1.5
        kurtosis = (fourth - 4 * mean * third + 6 * mean**2 * second - 3 * mean**4) / variance**2
    stat = n * (skewness**2 / 6 + (kurtosis - 3) ** 2 / 24)
    return chi2_test(name, null, stat, 2)
