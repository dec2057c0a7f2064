"""The options for reading a data file, which every subcommand that takes one shares."""

from __future__ import annotations

import argparse
from dataclasses import fields

from betahat.sources.files.options import CHOICES, File

FILE_HELP = "a CSV, TSV, Excel, Stata, SPSS, SAS, Parquet or Arrow file, or - for standard input"

_ONCE = {
    "sep": ("CHAR", "the separator, such as ';' or tab"),
    "encoding": ("NAME", "the encoding, if not UTF-8, UTF-16 or Windows-1252"),
    "sheet": ("NAME", "a workbook's sheet, by name or by position from 1"),
}
_CHOSEN = {
    "decimal": "the decimal mark",
    "percent": "whether 12%% is 12 or 0.12",
    "dates": "whether 01/02/2024 has the day or the month first",
    "totals": "what to do with rows labelled as totals",
    "duplicates": "which to use of the columns that share a name",
    "case": "what to do with levels that differ only by case",
}
_REPEATED = {
    "missing": ("VALUE", "one more spelling of a missing value, such as -99"),
    "not-missing": ("VALUE", "a usual spelling of a missing value that is data here, such as NA"),
    "text": ("COLUMN", "a column to keep as text"),
}


def add_file_options(parser: argparse.ArgumentParser) -> None:
    """Add the options of `File`. The subcommand adds the path itself, as `file`."""
    group = parser.add_argument_group(
        "reading the file", "Rarely needed: an error names the option when a file is ambiguous."
    )
    group.add_argument(
        "--file-format",
        choices=CHOICES["format"],
        metavar="FORMAT",
        help=f"{', '.join(CHOICES['format'])} (default: by the extension, else csv)",
    )
    for name, (metavar, purpose) in _ONCE.items():
        group.add_argument(f"--{name}", metavar=metavar, help=purpose)
    group.add_argument("--header", type=int, metavar="LINE", help="the line of column names")
    group.add_argument(
        "--skip", type=int, action="append", metavar="LINE", help="a line to leave out (repeatable)"
    )
    for name, (metavar, purpose) in _REPEATED.items():
        group.add_argument(
            f"--{name}", action="append", metavar=metavar, help=f"{purpose} (repeatable)"
        )
    for name, purpose in _CHOSEN.items():
        group.add_argument(
            f"--{name}", choices=CHOICES[name], metavar="|".join(CHOICES[name]), help=purpose
        )


def file_from(args: argparse.Namespace) -> File:
    """The file that `args.file` and the options of `add_file_options` describe."""
    given = {**vars(args), "path": args.file, "format": args.file_format}
    return File(**{field.name: given[field.name] for field in fields(File)})
