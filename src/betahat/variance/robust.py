"""Errors for independent rows: classical, and robust to heteroskedasticity."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from betahat.errors import listing
from betahat.moments.estimate import Estimate
from betahat.numerics import products
from betahat.numerics.arrays import Floats
from betahat.numerics.block import Block
from betahat.variance.base import Covariance, Vcov, ratio
from betahat.variance.sums import balanced

FITTED_EXACTLY = 1e-10  # a row is, if its leverage is this close to 1


@dataclass(frozen=True)
class Classical(Vcov):
    """sigma^2 (X'WX)^-1."""

    LABEL = "classical (iid)"

    def compute(self, estimate: Estimate) -> Covariance:
        shape = np.eye(len(estimate.coef)) if estimate.classical is None else estimate.classical
        return Covariance(estimate.sigma2 * shape, estimate.df_resid, self.LABEL)

    def meat(self, estimate: Estimate) -> Floats:
        return estimate.ss_resid / estimate.nobs * np.eye(len(estimate.coef))


@dataclass(frozen=True)
class Robust(Vcov):
    """White's sandwich, and the corrections of MacKinnon and White (1985)."""

    kind: str

    def meat(self, estimate: Estimate) -> Floats:
        return Robust("HC0").compute(estimate).core

    def compute(self, estimate: Estimate) -> Covariance:
        (scores, unit), dof = balanced(estimate), estimate.df_resid
        power = {"HC2": 1, "HC3": 2}.get(self.kind, 0)
        leverage = estimate.leverage_of() if power else None

        def add(block: Block, sums: Floats) -> None:
            # A row stands for `freq` copies, each with the score (weight / freq) e q.
            scale: Any = block.weights
            if scale is not None:
                scale = np.square(scale if unit == 1 else scale / unit)
            if scale is not None and block.freq is not None:
                scale /= block.freq
            summed = scores(block)
            if leverage is not None:
                room = 1 - leverage(block)
                exact = room < FITTED_EXACTLY
                inflation = np.where(exact, np.inf, room) ** -power
                scale = inflation if scale is None else scale * inflation
                if exact.any():
                    weights = np.where(exact, 1.0 if block.weights is None else block.weights, 0.0)
                    products.add_gram(summed, sums[1], weights)
            products.add_gram(summed, sums[0], scale, scores.residual)

        sums = estimate.problem.accumulate((1 + bool(power), scores.width, scores.width), add)
        core = scores.directions.T @ sums[0] @ scores.directions
        core *= ratio(estimate.nobs if self.kind == "HC1" else dof, dof)
        label = f"heteroskedasticity-robust ({self.kind})"
        if not (power and dof and sums[1].any()):
            return Covariance(core, dof, label)
        directions = estimate.scores().directions
        unknown = directions.T @ sums[1] @ directions
        lacking = Covariance(core, dof, label, unknown=unknown).lacks(estimate.lift)
        terms = [term for term, lacks in zip(estimate.terms, lacking) if lacks]
        note = (
            f"{self.kind} gives no standard error for {listing(terms)}: the estimate rests on a "
            "row that is fitted exactly, whose residual says nothing of its variance."
        )
        return Covariance(core, dof, label, (note,) if terms else (), unknown=unknown)
