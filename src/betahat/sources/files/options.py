"""`File`: a path, and the options that settle what the file leaves open."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, fields
from datetime import date
from numbers import Integral, Number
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
_KINDS = {extension: kind for kind, known in EXTENSIONS.items() for extension in known}
_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}
_TYPED_BY_HAND = ("csv", "excel")
_TYPES: dict[str, tuple[Any, str]] = {  # of the options that do not take text alone
    "sheet": (str | Integral, "a name or a position"),
    "header": (Integral, "a line number, counting from 1"),
    "skip": (Integral, "line numbers, counting from 1"),
    "missing": (str | Number | date, "a list of words or numbers, which apply to every column"),
    "not_missing": (str, "a list of words"),
    "text": (str | Integral, "a list of column names"),
}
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
        path = os.fspath(self.path) if isinstance(self.path, os.PathLike) else self.path
        if not isinstance(path, str):
            raise OptionError(f"A File needs a path, not {type(path).__name__}.")
        object.__setattr__(self, "path", path)
        for field in fields(self)[1:]:
            if (value := getattr(self, field.name)) is not field.default:
                object.__setattr__(self, field.name, _tidied(field.name, value))
        _check(self)

    @property
    def name(self) -> str:
        """What messages call the file."""
        return "standard input" if self.path == "-" else str(self.path)

    @property
    def compression(self) -> str:
        """The last extension in lower case if it is that of a compression, or else ""."""
        last = os.path.splitext(self.path)[1].lower()
        return last if last in COMPRESSED else ""

    @property
    def extension(self) -> str:
        """The extension in lower case, less that of any compression."""
        return os.path.splitext(str(self.path).lower().removesuffix(self.compression))[1]

    @property
    def kind(self) -> str:
        """The format that the file is read as."""
        return self.format or _KINDS.get(self.extension, "csv")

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


def _tidied(name: str, value: Any) -> Any:
    """An option as plain text, an integer or a tuple of them. Other types are refused."""
    kinds, words = _TYPES.get(name, (str, "text"))
    listed = isinstance(getattr(File, name), tuple)
    if value is None:
        return () if listed else None
    several = isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping)
    items = list(value) if listed and several and getattr(value, "shape", None) != () else [value]
    for item in items:
        if not isinstance(item, kinds) or (isinstance(item, bool) and name != "missing"):
            words = f"one of {listing(CHOICES[name], 9)}" if name in CHOICES else words
            raise OptionError(f"{name}= takes {words}, not {type(item).__name__}.")
    if listed:
        return tuple(int(item) if name == "skip" else str(item).strip() for item in items)
    if name == "sep":
        return _SEPARATOR_NAMES.get(value, value)
    return str(value) if isinstance(value, str) else int(value)


def _check(file: File) -> None:
    for name, allowed in CHOICES.items():
        if getattr(file, name) not in (None, *allowed):
            known = listing(allowed, 9)
            raise OptionError(f"{name}={getattr(file, name)!r} is not one of the choices: {known}.")
    for name, kinds in _ONLY_FOR.items():
        if getattr(file, name) not in (None, ()) and file.kind not in kinds:
            raise OptionError(f"{name}= does not apply to {file.name}, read as {file.kind}.")
    sep = file.sep
    if sep is not None and (len(sep) != 1 or not sep.isascii() or sep in '"\r\n\0'):
        raise OptionError(f"sep={sep!r} must be one ASCII character, such as ';' or 'tab'.")
    for name, lines in (
        ("header", [] if file.header is None else [file.header]),
        ("skip", file.skip),
    ):
        if any(line < 1 for line in lines):
            raise OptionError(f"{name}= takes line numbers, counting from 1: not {listing(lines)}.")
    if file.encoding is not None:
        try:
            "".encode(file.encoding)
        except LookupError, ValueError:
            raise OptionError(
                f"encoding={file.encoding!r} is not known. Use a name such as 'utf-8' or 'cp1250'."
            ) from None
