"""Write one HTML page that explains a fit.

The page has the model, the sample, the normal equations in numbers, each coefficient in words with
its anatomy, the origin of the standard errors, and the assumptions with their evidence.

examples:
  betahat explain "log(wage) ~ educ + exper" wage1.csv -o report.html
  betahat explain "lwage ~ union | nr + year" panel.dta --cluster nr --log lwage -o union.html
  betahat explain "lwage ~ exper | educ ~ nearc4" card.csv --vcov HC1 -o card.html
"""

from __future__ import annotations

import argparse
import sys

from betahat.cli.models import add_model_options, fit_from
from betahat.cli.reading import FILE_HELP, add_file_options, file_from
from betahat.errors import OptionError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """The arguments of `betahat explain`."""
    parser.usage = "%(prog)s FORMULA FILE [-o report.html] [options]"
    parser.add_argument("formula", metavar="FORMULA", help='in quotes, such as "y ~ x1 + x2"')
    parser.add_argument("file", metavar="FILE", help=FILE_HELP)
    parser.add_argument(
        "-o", "--output", metavar="PATH", help="the .html file to write (default: standard output)"
    )
    parser.add_argument(
        "--term",
        action="append",
        metavar="TERM",
        help="a coefficient to picture; the first is the worked example (repeatable)",
    )
    parser.add_argument(
        "--log",
        action="append",
        default=[],
        metavar="COLUMN",
        help="a column that holds natural logs, to be read in percent (repeatable)",
    )
    add_model_options(parser)
    add_file_options(parser)


def run(args: argparse.Namespace) -> None:
    """Fit the model and write its report."""
    from betahat.fits.work.reports import check_path

    to_file = args.output not in (None, "-")
    if to_file:
        check_path(args.output)
    elif args.output is None and sys.stdout.isatty():
        raise OptionError("Name the file to write, as in -o report.html.")
    report = fit_from(args, args.formula, file_from(args)).explain(args.term, logs=args.log)
    if to_file:
        report.save(args.output)
        print(f"betahat: wrote {args.output}", file=sys.stderr)
    else:
        sys.stdout.write(report.html.encode("ascii", "xmlcharrefreplace").decode())
