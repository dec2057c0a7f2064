"""Run a Monte Carlo experiment, or list the experiments.

examples:
  betahat lab
  betahat lab gauss_markov -o gauss_markov.png
  betahat lab parabola --seed 7 --reps 5000 --format csv
"""

from __future__ import annotations

import argparse
import io
import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from betahat.errors import OptionError
from betahat.report.files import PICTURES, ending_of, write_atomically

if TYPE_CHECKING:
    import pandas as pd

    from betahat.lab import Result


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options of `betahat lab`."""
    parser.add_argument(
        "name", nargs="?", metavar="NAME", help="the experiment; omit it for a list"
    )
    parser.add_argument("--seed", type=int, default=0, help="fixes every sample (default: 0)")
    parser.add_argument("--reps", type=int, help="the number of samples for each case")
    parser.add_argument("-n", "--n", type=int, help="the sample size, or the smallest of several")
    parser.add_argument("--format", choices=("text", "json", "csv"), default="text")
    parser.add_argument(
        "-o", "--output", type=Path, metavar="FILE", help="save the picture as .png, .svg or .pdf"
    )


def run(args: argparse.Namespace) -> None:
    """Print the list, or one experiment's table, and save its picture if asked."""
    from betahat import lab

    if args.name is None:
        if (args.output, args.reps, args.n) != (None, None, None):
            raise OptionError("Name the experiment to run; `betahat lab` alone lists them.")
        _list(lab.experiments(), args.format)
        return
    if args.output:
        ending_of(args.output, PICTURES, "The picture")  # before the wait, not after it
    result = lab.run(args.name, seed=args.seed, reps=args.reps, n=args.n)
    if args.format == "json":
        about = ("name", "title", "n", "reps", "seed", "cases", "lesson")
        _print_json({key: getattr(result, key) for key in about} | {"table": _rows(result.table)})
    elif args.format == "csv":
        result.table.to_csv(sys.stdout, lineterminator="\n")
    else:
        print(result)
    if args.output:
        _save(result, args.output)
    elif args.format == "text":
        print(f"\nFor the picture, add: -o {result.name}.png", file=sys.stderr)


def _list(experiments: pd.DataFrame, form: str) -> None:
    if form == "json":
        _print_json(_rows(experiments))
    elif form == "csv":
        experiments.to_csv(sys.stdout, lineterminator="\n")
    else:
        width = max(map(len, experiments.index))
        for name, title in experiments["title"].items():
            print(f"{name:{width}}  {title}")
        print("\nRun one with: betahat lab NAME", file=sys.stderr)


def _rows(table: pd.DataFrame) -> list[dict[Any, Any]]:
    flat = table.reset_index()
    return list(flat.astype(object).where(flat.notna(), None).to_dict("records"))


def _print_json(value: object) -> None:
    print(json.dumps(value, indent=2))


def _save(result: Result, path: Path) -> None:
    from matplotlib import pyplot

    figure, content = result.plot(), io.BytesIO()
    figure.savefig(content, format=path.suffix[1:].lower(), dpi=150)
    pyplot.close(figure)
    write_atomically(path, content.getvalue())
    print(f"Saved the picture to {path}.", file=sys.stderr)
