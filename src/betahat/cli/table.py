"""Fit several models on one sample and put them side by side.

examples:
  betahat table wage1.csv "log(wage) ~ educ" "log(wage) ~ educ + exper"
  betahat table wage1.csv "log(wage) ~ educ" --by female --vcov HC1 -o table.docx
  betahat table panel.dta "lwage ~ union" "lwage ~ union | nr" --cluster nr \\
      --label "union=Union member" --drop Intercept -o table.tex
"""

from __future__ import annotations

import argparse
import os
import sys

from betahat.api.many import fit_many
from betahat.api.table import table
from betahat.cli.models import add_model_options, errors_from, estimator_of, vcov_from
from betahat.cli.reading import FILE_HELP, add_file_options, file_from
from betahat.errors import OptionError
from betahat.report.tables.layout import BELOW, STATISTICS, USUAL_STATISTICS
from betahat.report.tables.table import FORMATS, format_of

_PRINTED = ("text", "markdown", "html", "latex", "typst")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """The arguments of `betahat table`."""
    parser.usage = "%(prog)s FILE FORMULA... [options]"
    parser.add_argument("file", metavar="FILE", help=FILE_HELP)
    parser.add_argument("formulas", metavar="FORMULA", nargs="+", help="one for each column")
    target = parser.add_mutually_exclusive_group()
    target.add_argument("-o", "--output", metavar="PATH", help=f"a file: {' '.join(FORMATS)}")
    target.add_argument("--format", choices=_PRINTED, help="of standard output (default: text)")
    parser.add_argument("--by", action="append", metavar="COLUMN", help="fit within each group")
    parser.add_argument(
        "--own-samples", action="store_true", help="let each model use every row that it can"
    )
    look = parser.add_argument_group("the table", "An option that takes text may be repeated.")
    for name, metavar, purpose in (
        ("label", "NAME=TEXT", "what to call a term, a variable or an effect"),
        ("keep", "TERM", "show only such terms; * is a wildcard"),
        ("drop", "TERM", "leave out such terms"),
        ("order", "TERM", "put such terms first"),
        ("name", "TEXT", "the heading of the next column"),
        ("note", "TEXT", "a sentence under the table"),
        ("stat", "NAME", f"a row of statistics: {', '.join(STATISTICS)}"),
    ):
        look.add_argument(f"--{name}", action="append", metavar=metavar, help=purpose)
    look.add_argument("--title", metavar="TEXT", help="the caption")
    look.add_argument("--ref", metavar="KEY", help="the key for cross-references (LaTeX, Typst)")
    look.add_argument("--below", choices=(*BELOW, "none"), default="se", help="under an estimate")
    look.add_argument("--digits", type=int, metavar="N", help="decimals (default: as needed)")
    look.add_argument("--no-stars", action="store_true", help="do not mark significance")
    add_model_options(parser)
    add_file_options(parser)


def run(args: argparse.Namespace) -> None:
    """Fit the models, and write the table to a file or to standard output."""
    if (
        "~" in args.file
        and not os.path.exists(os.path.expanduser(args.file))
        and args.file[0] != "~"
    ):
        raise OptionError(f"{args.file!r} looks like a formula. Here the file comes first.")
    if args.output:
        format_of(args.output)
        if all(map(os.path.exists, (args.file, args.output))) and os.path.samefile(
            args.file, args.output
        ):
            raise OptionError(f"{args.output} is the data file. Write the table elsewhere.")
    labels = dict(map(_label, args.label or ()))
    options = {flag: getattr(args, flag) for flag in ("weights", "freq", "method", "fuller", "tau")}
    options["vcov"] = vcov_from(args)
    if any(flag is not None for flag in (args.ar1, args.ar1_panel, args.variance)):
        for formula in args.formulas:
            estimator_of(args, formula)  # refuses, by flag, what does not go with GLS
        options["errors"] = errors_from(args.ar1, args.ar1_panel, args.variance)
    fits = fit_many(
        args.formulas, file_from(args), args.by, common_sample=not args.own_samples, **options
    )
    made = table(
        fits,
        labels,
        keep=args.keep,
        drop=args.drop or (),
        order=args.order or (),
        names=args.name,
        below=None if args.below == "none" else args.below,
        digits=args.digits,
        stars=not args.no_stars,
        stats=args.stat or USUAL_STATISTICS,
        title=args.title,
        notes=args.note or (),
        label=args.ref,
    )
    for notice in list(dict.fromkeys(str(fit.sample) for fit in fits if fit.sample.dropped))[:5]:
        print(f"betahat: {notice}", file=sys.stderr)
    if args.output:
        made.save(args.output)
    else:
        print(getattr(made, f"to_{args.format or 'text'}")().rstrip("\n"))


def _label(pair: str) -> tuple[str, str]:
    """NAME=TEXT, split at the first = that is outside a term's brackets."""
    depth = 0
    for at, letter in enumerate(pair):
        depth += (letter in "([") - (letter in ")]")
        if letter == "=" and not depth:
            return pair[:at].strip(), pair[at + 1 :]
    raise OptionError(f"--label {pair!r} needs a name, an = and the text, as in educ=Schooling.")
