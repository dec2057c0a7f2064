"""The options that say which model to fit, shared by the subcommands."""

from __future__ import annotations

import argparse
from typing import Any

import betahat as bh
from betahat.cli.vcov import add_vcov_options, vcov_from
from betahat.design.formula import parse_formula
from betahat.errors import OptionError
from betahat.fits.base import Fit

__all__ = ["add_model_options", "errors_from", "estimator_of", "fit_from", "vcov_from"]

# The flags that belong to each estimator but least squares.
_FLAGS = {"iv": ("method", "fuller"), "quantile": ("tau",), "gls": ("ar1", "ar1_panel", "variance")}


def add_model_options(parser: argparse.ArgumentParser) -> None:
    """Add the options for the estimator, the weights and the standard errors."""
    add = parser.add_argument_group("the model").add_argument
    add("--weights", metavar="COLUMN", help="analytic weights")
    add("--freq", metavar="COLUMN", help="how many times each row occurred")
    add("--tau", type=float, help="fit this quantile, such as 0.5, and not the mean")
    add("--method", help="for a formula with instruments: 2sls (the default), liml, fuller or gmm")
    add("--fuller", type=float, metavar="ALPHA", help="Fuller's constant; by default 1")
    add("--ar1", metavar="TIME", help="GLS for errors that are AR(1) over this column")
    add("--ar1-panel", metavar="COLUMN", help="the units, for --ar1 in a panel")
    add("--variance", metavar="TERMS", help='GLS with the log variance linear in "z1 + z2"')
    add_vcov_options(parser)


def estimator_of(args: argparse.Namespace, formula: str) -> str:
    """The name of the function that the formula and the flags ask for, if they agree."""
    asked = {"iv": "a formula with instruments"} if parse_formula(formula).endog else {}
    for name, flags in _FLAGS.items():
        for flag in flags:
            if getattr(args, flag) is not None:
                if name == "iv" and not asked:
                    raise OptionError(f"--{flag} needs instruments: 'y ~ x | educ ~ nearc4'.")
                asked.setdefault(name, "--" + flag.replace("_", "-"))
    if len(asked) > 1:
        raise OptionError(
            f"{' does not go with '.join(list(asked.values())[::-1][:2])}. Choose one."
        )
    return next(iter(asked), "ols")


def fit_from(args: argparse.Namespace, formula: str, data: Any) -> Fit:
    """Fit the model that the formula and the options describe."""
    name = estimator_of(args, formula)
    options = {flag: getattr(args, flag) for flag in ("weights", "freq", *_FLAGS.get(name, ()))}
    if name == "gls":
        options["errors"] = errors_from(*map(options.pop, _FLAGS[name]))
    options["vcov"] = vcov_from(args)
    given = {key: value for key, value in options.items() if value is not None}
    return getattr(bh, name)(formula, data, **given)


def errors_from(time: str | None, panel: str | None, variance: str | None) -> Any:
    """The model of the errors that --ar1, --ar1-panel and --variance describe."""
    if time is not None and variance is None:
        return bh.AR1(time=time, panel=panel)
    if variance is None or time is not None or panel is not None:
        raise OptionError("GLS takes either --ar1, with --ar1-panel in a panel, or --variance.")
    return bh.Variance(variance)
