"""The options that say which model to fit, shared by the subcommands."""

from __future__ import annotations

import argparse
from typing import Any

from betahat.api.ols import ols
from betahat.errors import OptionError
from betahat.fits.base import Fit
from betahat.variance import Cluster, Vcov


def add_model_options(parser: argparse.ArgumentParser) -> None:
    """Add the options for weights and standard errors."""
    model = parser.add_argument_group("the model")
    model.add_argument("--weights", metavar="COLUMN", help="analytic weights")
    model.add_argument("--freq", metavar="COLUMN", help="how many times each row occurred")
    errors = parser.add_argument_group("standard errors")
    errors.add_argument("--vcov", metavar="KIND", help="iid (the default), HC0 to HC3, CR0, CR1")
    errors.add_argument("--cluster", metavar="COLUMN", help="cluster by this column")


def vcov_from(args: argparse.Namespace) -> str | Vcov | None:
    """The `vcov` that the options ask for; None leaves it to the estimator."""
    if args.cluster:
        return Cluster(args.cluster, kind=(args.vcov or "CR1").upper())
    if args.vcov and args.vcov.upper().startswith("CR"):
        raise OptionError(f"--vcov {args.vcov} needs --cluster.")
    return args.vcov


def fit_from(args: argparse.Namespace, formula: str, data: Any) -> Fit:
    """Fit the model that the formula and the options describe."""
    return ols(formula, data, vcov_from(args) or "iid", args.weights, args.freq)
