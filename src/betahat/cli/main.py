"""Choosing a subcommand, and turning what goes wrong into a short message and an exit status."""

from __future__ import annotations

import argparse
import gc
import importlib
import io
import os
import sys
import warnings
from collections.abc import Sequence
from typing import Any, NoReturn

from betahat import __version__
from betahat.errors import BetahatError

# Modules of this package, each with `add_arguments(parser)`, `run(args)` and help in its docstring.
_COMMANDS = {
    "fit": "fit a regression and print its summary",
    "table": "fit several models on one sample and put them side by side",
    "explain": "write one HTML page that explains a fit",
    "lab": "run a Monte Carlo experiment, or list the experiments",
}


def _parser(chosen: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="betahat",
        description="Linear regression that is right, fast and shows its work.",
        epilog="Run `betahat COMMAND --help` for a command's options and examples.",
    )
    parser.add_argument("--version", action="version", version=f"betahat {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, purpose in _COMMANDS.items():
        command = commands.add_parser(
            name,
            help=purpose,
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        if name == chosen:  # only then, since a command's imports take most of a second
            module = importlib.import_module(f"betahat.cli.{name}")
            command.description, _, command.epilog = (module.__doc__ or "").partition("\n\n")
            module.add_arguments(command)
            command.set_defaults(run=module.run)
    return parser


def _notice(message: Warning | str, *where: Any, **more: Any) -> None:
    print(f"betahat: warning: {message}", file=sys.stderr)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command line. Results go to standard output; bad input gives the status 2."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    words = list(sys.argv[1:] if arguments is None else arguments)
    args = _parser(next((word for word in words if word in _COMMANDS), None)).parse_args(words)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _notice
            args.run(args)
        sys.stdout.flush()
    except BetahatError as error:
        print(f"betahat: error: {error}", file=sys.stderr)
        return 2
    except MemoryError:
        print("betahat: error: there is not enough memory for this model.", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # as with `| head`; Python would complain again when it exits
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    return 0


def run() -> NoReturn:
    """`main` as a whole process, which need not look for garbage among its imports or at exit."""
    gc.set_threshold(100_000)
    status = main()
    gc.freeze()
    sys.exit(status)
