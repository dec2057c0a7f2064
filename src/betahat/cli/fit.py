"""Fit a regression and print its summary.

formulas:
  y ~ x + log(z) + I(x**2)     transforms; arithmetic goes inside I()
  y ~ C(region) + female*educ  factors and interactions
  y ~ x | firm + year          absorbed fixed effects
  y ~ x | educ ~ nearc4        educ is instrumented by nearc4

examples:
  betahat fit "log(wage) ~ educ + exper" wage1.csv
  betahat fit "log(wage) ~ educ + exper" wage1.csv --vcov HC1 --format json
  betahat fit "lwage ~ union | nr + year" panel.dta --cluster nr
  betahat fit "wage ~ educ" wage1.csv --tau 0.9
"""

from __future__ import annotations

import argparse
import json
import math
import sys
from dataclasses import asdict
from typing import Any

from betahat.cli.models import add_model_options, fit_from
from betahat.cli.reading import FILE_HELP, add_file_options, file_from
from betahat.fits.base import Fit


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """The arguments of `betahat fit`."""
    parser.usage = "%(prog)s FORMULA FILE [options]"
    parser.add_argument("formula", metavar="FORMULA", help='in quotes, such as "y ~ x1 + x2"')
    parser.add_argument("file", metavar="FILE", help=FILE_HELP)
    parser.add_argument(
        "--format",
        choices=("text", "json", "csv"),
        default="text",
        help="text for reading; json and csv have every digit",
    )
    parser.add_argument(
        "--test", metavar="NULL", action="append", default=[], help='a Wald test: "a = b, c = 0"'
    )
    add_model_options(parser)
    add_file_options(parser)


def run(args: argparse.Namespace) -> None:
    """Fit the model and write it to standard output."""
    fit = fit_from(args, args.formula, file_from(args))
    tests = [fit.test(null) for null in args.test]
    if args.format == "text":
        print(fit, *tests, sep="\n\n")
    elif args.format == "json":
        document = _document(fit) | ({"tests": list(map(asdict, tests))} if tests else {})
        print(json.dumps(_plain(document), indent=2, allow_nan=False))
    else:
        table = fit.tidy()
        # A spreadsheet would run a name that begins like a formula.
        table["term"] = table["term"].astype(str).str.replace(r"^(?=[-=+@\t\r])", "'", regex=True)
        table.to_csv(sys.stdout, index=False, lineterminator="\n")
        for notice in (*fit.summary().notes, *tests):
            print(f"betahat: {notice}", file=sys.stderr)


def _document(fit: Fit) -> dict[str, Any]:
    sample = fit.sample
    return {
        "estimator": fit.estimator,
        "formula": fit.formula,
        "vcov": fit.vcov_type,
        **fit.statistics(),
        "terms": fit.tidy().to_dict("records"),
        "dof": fit.dof.to_dict(),
        "dropped": fit.dropped,
        "sample": {name: getattr(sample, name) for name in ("read", "used", "dropped", "missing")},
        "notes": list(fit.summary().notes),
    }


def _plain(value: Any) -> Any:
    """`value` with null for what JSON has no number for."""
    if isinstance(value, dict):
        return {key: _plain(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [_plain(inner) for inner in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
