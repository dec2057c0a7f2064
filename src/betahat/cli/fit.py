"""Fit a regression and print its summary.

formulas:
  y ~ x + log(z) + I(x**2)     transforms; arithmetic goes inside I()
  y ~ C(region) + female*educ  factors and interactions
  y ~ x | firm + year          absorbed fixed effects
  y ~ x | educ ~ nearc4        educ is instrumented by nearc4

examples:
  betahat fit "log(wage) ~ educ + exper" wage1.csv
  betahat fit "log(wage) ~ educ + exper" wage1.csv --vcov HC1 --format json
  betahat fit "lwage ~ union | nr + year" panel.dta --cluster nr --wild "union = 0"
  betahat fit "wage ~ educ" wage1.csv --tau 0.9
"""

from __future__ import annotations

import argparse
import json
import math
import sys
from contextlib import suppress
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from betahat.cli.models import add_model_options, fit_from
from betahat.cli.reading import FILE_HELP, add_file_options, file_from
from betahat.errors import OptionError
from betahat.fits.base import Fit

if TYPE_CHECKING:
    from betahat.inference.wild import WildBootstrap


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
    parser.add_argument(
        "--wild",
        metavar="NULL",
        action="append",
        default=[],
        help='a wild bootstrap test, such as "treated = 0"; follows --cluster, --reps and --seed',
    )
    parser.add_argument(
        "--webb", action="store_true", help="Webb's weights for --wild: few clusters"
    )
    add_model_options(parser)
    add_file_options(parser)


def run(args: argparse.Namespace) -> None:
    """Fit the model and write it to standard output."""
    draws = _wild_options(args)
    fit = fit_from(args, args.formula, file_from(args))
    tests = [fit.test(null) for null in args.test]
    wild = [fit.wild_bootstrap(null, **draws) for null in args.wild]
    if args.format == "text":
        print(fit, *tests, *wild, sep="\n\n")
    elif args.format == "json":
        document = _document(fit) | ({"tests": list(map(asdict, tests))} if tests else {})
        document |= {"wild": list(map(_wild_document, wild))} if wild else {}
        print(json.dumps(_plain(document), indent=2, allow_nan=False))
    else:
        table = fit.tidy()
        # A spreadsheet would run a name that begins like a formula.
        table["term"] = table["term"].astype(str).str.replace(r"^(?=[-=+@\t\r])", "'", regex=True)
        table.to_csv(sys.stdout, index=False, lineterminator="\n")
        for notice in (*fit.summary().notes, *tests, *wild):
            print(f"betahat: {notice}", file=sys.stderr)


def _wild_options(args: argparse.Namespace) -> dict[str, Any]:
    """The options of --wild. It takes --reps and --seed for itself, unless the errors draw too."""
    if not args.wild:
        if args.webb:
            raise OptionError('--webb goes with --wild, as in --wild "treated = 0" --webb.')
        return {}
    given = {flag: getattr(args, flag) for flag in ("reps", "seed")}
    if str(args.vcov).casefold() != "bootstrap":
        args.reps = args.seed = None
    given["weights"] = "webb" if args.webb else None
    return {name: value for name, value in given.items() if value is not None}


def _wild_document(test: WildBootstrap) -> dict[str, Any]:
    found = {name: value for name, value in vars(test).items() if not name.startswith("_")}
    with suppress(OptionError):  # several restrictions have no interval
        found["lower"], found["upper"] = test.confint()
    return found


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
