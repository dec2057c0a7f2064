"""The covariances of quantile estimates, within one quantile and between several."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from functools import partial

import numpy as np

from betahat.errors import OptionError, listing, warn
from betahat.estimators.quantile import density
from betahat.estimators.quantile.bootstrap import bootstrap
from betahat.estimators.quantile.estimate import QuantileEstimate, Residuals
from betahat.moments.estimate import Estimate, Scores
from betahat.numerics.arrays import Floats
from betahat.numerics.block import Block
from betahat.variance import Bootstrap, Cluster, Covariance, Vcov
from betahat.variance.cluster import FEW_CLUSTERS

_LABELS = {
    "nid": "nid (Hendricks and Koenker's local densities)",
    "iid": "iid (one density for all rows)",
    "ker": "ker (Powell's kernel densities)",
}
_NO_DENSITY = (
    "The outcome's density cannot be estimated in some or all of the data, as when the outcome is "
    "discrete or a dummy marks very few rows. The errors that depend on it are NaN; the "
    "coefficients stand. vcov=bh.Bootstrap() needs no density."
)


@dataclass(frozen=True)
class Density(Vcov):
    """The errors that treat rows as independent: "nid", "iid" or "ker"."""

    kind: str

    def compute(self, estimate: Estimate) -> Covariance:
        assert isinstance(estimate, QuantileEstimate)
        return errors([estimate], self).each[0]


def resolve(vcov: str | Vcov) -> Vcov:
    """The option that the caller's `vcov` stands for in a quantile fit."""
    if isinstance(vcov, str) and vcov.casefold() in _LABELS:
        return Density(vcov.casefold())
    if isinstance(vcov, Cluster) and vcov.kind not in ("CR0", "CR1"):
        raise OptionError(
            f"{vcov.kind} corrects least-squares residuals, and has no form for quantiles. Use "
            f"kind='CR1', or with few clusters bh.Bootstrap(cluster={vcov.names[0]!r})."
        )
    if isinstance(vcov, Density | Cluster | Bootstrap):
        return vcov
    raise OptionError(
        f"vcov={vcov!r} is not known for quantile regression. Choose from {listing(_LABELS)}, or "
        "pass bh.Cluster(...) or bh.Bootstrap(...). 'nid' and 'ker' allow for heteroskedasticity."
    )


@dataclass(frozen=True, eq=False)
class Errors:
    """The covariance of each of T estimates, and the way to that of all together."""

    each: list[Covariance]
    joint: Callable[[], Floats]  # the core of the stacked coefficients, (T k, T k)


def errors(estimates: Sequence[QuantileEstimate], option: Vcov) -> Errors:
    """The covariances of estimates that share one problem, whose sample has `option.needs`."""
    first, count = estimates[0], len(estimates)
    if not first.df_resid:
        k = len(first.coef)
        label = _LABELS[option.kind] if isinstance(option, Density) else "none"
        nothing = Covariance(np.full((k, k), np.nan), 0, label)
        return Errors([nothing] * count, partial(np.full, (count * k, count * k), np.nan))
    if isinstance(option, Density):
        found = _independent(estimates, option.kind)
    elif isinstance(option, Cluster):
        found = _clustered(estimates, option)
    else:
        assert isinstance(option, Bootstrap)
        each, root = bootstrap(estimates, option)
        found = Errors(each, partial(np.matmul, root.T, root))
    lacking = [e.tau for e, one in zip(estimates, found.each) if _NO_DENSITY in one.notes]
    if lacking:
        warn(f"{_NO_DENSITY} This concerns tau = {listing(round(t, 10) for t in lacking)}.")
    return replace(found, each=[_mind_clusters(one) for one in found.each])


def _mind_clusters(covariance: Covariance) -> Covariance:
    """Warn of few clusters, but without the remedies that only least squares has."""
    if min(covariance.counts.values(), default=FEW_CLUSTERS) >= FEW_CLUSTERS:
        return covariance
    name, count = min(covariance.counts.items(), key=lambda item: item[1])
    notes = [note for note in covariance.notes if "wild_bootstrap" not in note]
    ours = f"With only {count} clusters of {name}, intervals tend to be too narrow."
    return replace(covariance, notes=(ours, *notes))


def _independent(estimates: Sequence[QuantileEstimate], kind: str) -> Errors:
    meat = density.meat(estimates[0])
    if kind == "iid":
        jacobians = density.by_sparsity(estimates, meat)
    else:
        jacobians = (density.by_differences if kind == "nid" else density.by_kernel)(estimates)
    each, breads = [], []
    for estimate, jacobian in zip(estimates, jacobians):
        bread, unknown = _invert(jacobian)
        core = estimate.tau * (1 - estimate.tau) * bread @ meat @ bread
        each.append(_lacking(Covariance(core, estimate.df_resid, _LABELS[kind]), unknown))
        breads.append(bread)
    return Errors(each, partial(_bridge, np.array([e.tau for e in estimates]), breads, meat))


def _bridge(taus: Floats, breads: list[Floats], meat: Floats) -> Floats:
    """Across quantiles the scores covary as a Brownian bridge (Koenker 2005, section 3.2)."""
    stacked = np.concatenate(breads)
    shares = np.minimum.outer(taus, taus) - np.outer(taus, taus)
    return np.kron(shares, np.ones_like(meat)) * (stacked @ meat @ stacked.T)


def _invert(jacobian: Floats) -> tuple[Floats, Floats | None]:
    """The inverse on the directions that have any density; and the projector on the others."""
    spread, axes = np.linalg.eigh(jacobian)
    known = spread > 1e-13 * len(spread) * max(spread[-1], 0.0)
    if known.all():
        return (axes / spread) @ axes.T, None
    kept, lost = axes[:, known], axes[:, ~known]
    return (kept / spread[known]) @ kept.T, lost @ lost.T


def _lacking(covariance: Covariance, unknown: Floats | None) -> Covariance:
    if unknown is None:
        return covariance
    return replace(covariance, unknown=unknown, notes=(*covariance.notes, _NO_DENSITY))


@dataclass(frozen=True, eq=False, kw_only=True)
class _SignScores(Scores):
    """Scores whose residual is tau - [u <= 0], and whose regressors carry the bread."""

    regressors: Scores
    residuals: Residuals
    tau: float

    def __call__(self, block: Block) -> Block:
        return self.regressors(block).appended([self.tau - (self.residuals(block) <= 0)])


@dataclass(frozen=True, eq=False, kw_only=True)
class _Linearised(Estimate):
    """A quantile estimate as a sum of scores, to first order, which is what clusters need."""

    signs: _SignScores

    def scores(self) -> Scores:
        return self.signs


def _linearised(estimate: QuantileEstimate, bread: Floats) -> _Linearised:
    plain = estimate.scores()
    signs = _SignScores(
        np.eye(1, plain.width + 1, plain.width)[0],
        np.vstack([plain.directions @ bread, np.zeros(len(bread))]),
        regressors=plain,
        residuals=estimate.residuals,
        tau=estimate.tau,
    )
    shared = {field.name: getattr(estimate, field.name) for field in fields(Estimate)}
    return _Linearised(**shared, signs=signs)


def _clustered(estimates: Sequence[QuantileEstimate], option: Cluster) -> Errors:
    """Parente and Santos Silva (2016), with the small-sample factor of the option's kind."""
    inverses = [_invert(jacobian) for jacobian in density.by_window(estimates)]
    linear = [_linearised(e, bread) for e, (bread, _) in zip(estimates, inverses)]
    each = [_lacking(option.compute(e), unknown) for e, (_, unknown) in zip(linear, inverses)]
    return Errors(each, partial(_joint_clustered, option, linear))


def _joint_clustered(option: Cluster, linear: Sequence[_Linearised]) -> Floats:
    linear[0].problem.check_unchanged()
    return option.joint(linear).core
