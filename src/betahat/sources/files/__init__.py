"""Data files: which reader takes which file, and the options that settle what is ambiguous."""

from __future__ import annotations

from collections.abc import Collection

from betahat.sources.files.base import Reader
from betahat.sources.files.options import File

__all__ = ["File", "Reader", "open_file"]


def open_file(file: File, wanted: Collection[str]) -> Reader:
    """Open `file` as far as its column names; `wanted`, the model's columns, find the header."""
    # Each format's library is imported only when a file of that format turns up.
    match file.kind:
        case "csv":
            from betahat.sources.files.delimited import DelimitedReader

            return DelimitedReader(file, wanted)
        case "excel":
            from betahat.sources.files.excel import ExcelReader

            return ExcelReader(file, wanted)
        case "parquet":
            from betahat.sources.files.columnar import ParquetReader

            return ParquetReader(file)
        case "arrow":
            from betahat.sources.files.columnar import ArrowReader

            return ArrowReader(file)
        case _:
            from betahat.sources.files.labelled import LabelledReader

            return LabelledReader(file, wanted)
