"""`File`: a path, and the options that settle what the file leaves open."""

from __future__ import annotations

import codecs
import os
from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, fields
from pathlib import PurePath
from typing import Any

from betahat.errors import OptionError, listing

EXTENSIONS = {
    "csv": (".csv", ".tsv", ".tab", ".txt", ".dat"),
    "excel": (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"),
    "stata": (".dta",),
    "spss": (".sav", ".zsav", ".por"),
    "sas": (".sas7bdat", ".xpt"),
    "parquet": (".parquet", ".pq", ".parq"),
    "arrow": (".arrow", ".arrows", ".feather", ".ipc"),
}
COMPRESSED = (".gz", ".bz2", ".xz", ".zst", ".lz4", ".zip")
CHOICES = {
    "format": tuple(EXTENSIONS),
    "decimal": (".", ","),
    "percent": ("points", "fraction"),
    "dates": ("dmy", "mdy"),
    "totals": ("drop", "keep"),
    "duplicates": ("first", "last"),
    "case": ("merge", "keep"),
}
_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}
_TYPED_BY_HAND = ("csv", "excel")
_ONLY_FOR = {
    "sep": ("csv",),
    "sheet": ("excel",),
    "encoding": ("csv", "stata", "spss", "sas"),
    **dict.fromkeys(
        ("header", "skip", "decimal", "percent", "dates", "not_missing", "text", "totals", "case"),
        _TYPED_BY_HAND,
    ),
}


@dataclass(frozen=True, repr=False)
class File:
    """A data file, with options for what it leaves ambiguous. Give it wherever a path goes.

    Most files need no option. When one is needed, the error names it.

    Args:
        path: The file, or "-" for standard input.
        format: "csv" (any delimited text), "excel", "stata", "spss", "sas", "parquet" or
            "arrow". By default the extension says, and an unknown extension means "csv".
        sep: The character between cells. "tab" and "space" may be spelt out.
        encoding: The text encoding, where it is not UTF-8, UTF-16 or Windows-1252.
        sheet: A workbook's sheet, by name or by position from 1.
        header: The line or row that holds the column names, counting from 1.
        skip: Lines or rows to leave out, counting from 1 at the top of the file.
        decimal: The decimal mark, "." or ",". The other is then the thousands separator.
        percent: Whether 12% is 12 ("points") or 0.12 ("fraction").
        dates: Whether 01/02/2024 has the day first ("dmy") or the month ("mdy").
        missing: Values that mean "missing" besides the usual ones, such as `[-99, "refused"]`.
        not_missing: Usual spellings of "missing" that are values here, such as "NA" for Namibia.
        text: Columns to keep as text although they look like numbers or dates.
        totals: "drop" or "keep" the rows that are labelled as totals.
        duplicates: Use the "first" or the "last" of the columns that share a name.
        case: "merge" or "keep" apart the levels that differ only by case, spacing or the style
            of their punctuation.
    """

    path: str | os.PathLike[str]
    _: KW_ONLY
    format: str | None = None
    sep: str | None = None
    encoding: str | None = None
    sheet: str | int | None = None
    header: int | None = None
    skip: Sequence[int] = ()
    decimal: str | None = None
    percent: str | None = None
    dates: str | None = None
    missing: Sequence[str | float] = ()
    not_missing: Sequence[str] = ()
    text: Sequence[str] = ()
    totals: str | None = None
    duplicates: str | None = None
    case: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.path, str | os.PathLike):
            raise OptionError(f"A File needs a path, not {type(self.path).__name__}.")
        tidy: dict[str, Any] = {"path": os.fspath(self.path)}
        tidy["sep"] = _SEPARATOR_NAMES.get(str(self.sep), self.sep)
        tidy["skip"] = _several(self.skip)
        for name in ("missing", "not_missing", "text"):
            tidy[name] = tuple(str(item).strip() for item in _several(getattr(self, name)))
        for name, value in tidy.items():
            object.__setattr__(self, name, value)
        _check(self)

    @property
    def name(self) -> str:
        """What messages call the file."""
        return "standard input" if self.path == "-" else str(self.path)

    @property
    def extension(self) -> str:
        """The extension in lower case, less that of any compression."""
        path = PurePath(str(self.path).lower())
        return PurePath(path.stem).suffix if path.suffix in COMPRESSED else path.suffix

    @property
    def kind(self) -> str:
        """The format that the file is read as."""
        matching = (kind for kind, known in EXTENSIONS.items() if self.extension in known)
        return self.format or next(matching, "csv")

    def __repr__(self) -> str:
        given = [f for f in fields(self)[1:] if getattr(self, f.name) != f.default]
        options = "".join(f", {f.name}={getattr(self, f.name)!r}" for f in given)
        return f"File({self.path!r}{options})"


def option(name: str, *values: object) -> str:
    """An option as messages offer it, for both the library and the command line."""
    flag = "--file-format" if name == "format" else "--" + name.replace("_", "-")
    choices = " or ".join(repr(value) for value in values)
    word = values[0][0] if isinstance(values[0], list) else values[0]
    typed = f" {word}" if str(word).isalnum() else f"={str(word)!r}"
    return f"bh.File(..., {name}={choices}) or {flag}{typed}"


def _several(value: object) -> tuple[Any, ...]:
    if value is None:
        return ()
    return tuple(value) if isinstance(value, Iterable) and not isinstance(value, str) else (value,)


def _check(file: File) -> None:
    for name, allowed in CHOICES.items():
        if getattr(file, name) not in (None, *allowed):
            known = listing(allowed, 9)
            raise OptionError(f"{name}={getattr(file, name)!r} is not one of the choices: {known}.")
    for name, kinds in _ONLY_FOR.items():
        if getattr(file, name) not in (None, ()) and file.kind not in kinds:
            raise OptionError(f"{name}= does not apply to {file.name}, read as {file.kind}.")
    sep = file.sep
    if sep is not None and not (
        isinstance(sep, str) and len(sep) == 1 and sep.isascii() and sep not in '"\r\n\0'
    ):
        raise OptionError(f"sep={sep!r} must be one ASCII character, such as ';' or 'tab'.")
    for name, lines in (
        ("header", [] if file.header is None else [file.header]),
        ("skip", file.skip),
    ):
        if not all(hasattr(line, "__index__") and line >= 1 for line in lines):
            raise OptionError(f"{name}= takes line numbers, counting from 1: not {listing(lines)}.")
    if file.encoding is not None:
        try:
            codecs.lookup(file.encoding)
            "".encode(file.encoding)
        except (LookupError, TypeError):
            raise OptionError(
                f"encoding={file.encoding!r} is not known. Use a name such as 'utf-8' or 'cp1250'."
            ) from None
