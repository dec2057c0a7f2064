"""Stata, SPSS and SAS files, with their labels and missing-value codes."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyreadstat

from betahat.errors import DataError, listing, warn
from betahat.sources.files.base import Piece, Reader
from betahat.sources.files.header import column_names
from betahat.sources.files.missing import blank_codes
from betahat.sources.files.options import File

_BY_EXTENSION = {".por": "read_por", ".xpt": "read_xport"}
_BY_FORMAT = {"stata": "read_dta", "spss": "read_sav", "sas": "read_sas7bdat"}
_NUMBER_FORMAT = re.compile(r"%-?[0-9.,]+[efg]c?")
_CHUNK_CELLS = 1 << 18
_MANY_ROWS = 5000  # from here on, pandas repays the time that it takes to open a Stata file
_WIDEST = 12  # times the columns in use: pandas copies all the columns, and ReadStat skips them


class LabelledReader(Reader):
    """A statistics package's own file.

    As in those packages, a labelled number is a number until the model uses it as a factor. Its
    levels then take the labels, in the order of the codes.
    """

    def __init__(self, file: File, wanted: Collection[str]) -> None:
        super().__init__(file)
        with self.stored.guard():
            _, meta = self._load(metadataonly=True)
            if file.extension == ".xpt":
                self._check_transport_length(sum(meta.variable_storage_width.values()))
        self.stored_names: list[str] = meta.column_names
        # SPSS and SAS ignore the case of names; Stata does not.
        header = column_names(meta.column_names, () if file.kind == "stata" else wanted)
        self._name_columns(header)
        self.labels = {name: label for name, label in zip(header, meta.column_labels) if label}
        self.value_labels: dict[str, dict[Any, str]] = meta.variable_value_labels
        self.storage: dict[str, str] = meta.readstat_variable_types
        self.formats: dict[str, str] = meta.original_variable_types
        self.row_count: int | None = meta.number_rows

    def _load(self, **options: Any) -> tuple[dict[str, Any], Any]:
        function = _BY_EXTENSION.get(self.file.extension) or _BY_FORMAT[self.file.kind]
        if self.file.encoding:
            options["encoding"] = self.file.encoding
        read = getattr(pyreadstat, function)
        return read(self.stored.seekable(), output_format="dict", **options)

    def _check_transport_length(self, row_bytes: int) -> None:
        """A SAS transport file has no row count, but ends in whole rows and then blanks."""
        with self.stored.open() as stream:
            size, start, last = 0, None, b""
            while block := stream.read(80 << 14):  # whole records, so that no marker is split
                if start is None and (at := block.find(b"HEADER RECORD*******OBS")) >= 0:
                    start = size + at + 80
                size, last = size + len(block), last[-row_bytes:] + block
        spare = (size - (start or size)) % row_bytes
        if size % 80 or last[len(last) - spare :].strip(b" \0"):
            raise DataError(f"{self.file.name} is cut off inside a row. Copy or save it again.")

    def pieces(self, columns: Sequence[str], identifiers: Collection[str]) -> Iterator[Piece]:
        for name in columns:
            labels = self.value_labels.get(self.stored_names[self._position(name)], {})
            codes = [code for code in labels if not isinstance(code, str)]
            if name not in identifiers and len(codes) > 2:
                warn(
                    f"{name!r} has value labels ({listing((labels[c] for c in codes), 3)}) but "
                    f"enters as a number. Write C({name}) for one term per label."
                )
        yield partial(self._piece, columns, identifiers)

    def _piece(self, columns: Sequence[str], identifiers: Collection[str]) -> pa.Table:
        stored = {name: self.stored_names[self._position(name)] for name in columns}
        with self.stored.guard():
            data = self._stata_numbers(list(dict.fromkeys(stored.values())))
            if rest := [own for own in stored.values() if own not in data]:
                data |= self._load(usecols=rest)[0]
            table = pa.table(
                {
                    name: self._column(own, data[own], name in identifiers)
                    for name, own in stored.items()
                }
            )
        if self.row_count and table.num_rows != self.row_count:
            raise DataError(
                f"{self.file.name} is cut off: it holds {table.num_rows:,} of its "
                f"{self.row_count:,} rows. Copy or save it again."
            )
        return table

    def _stata_numbers(self, names: list[str]) -> dict[str, Any]:
        """Those of the columns that pandas reads as ReadStat does, and five times as fast.

        ReadStat makes an object of each value. Text and dates are left to it all the same, since
        pandas takes no encoding and has other dates.
        """
        plain = [
            name
            for name in names
            if self.storage[name] != "string" and _NUMBER_FORMAT.fullmatch(self.formats[name] or "")
        ]
        if (
            self.file.kind != "stata"
            or self.file.encoding
            or not "".join(plain).isascii()
            or (self.row_count or 0) < _MANY_ROWS
            or len(self.stored_names) > _WIDEST * len(plain)
        ):
            return {}
        with pd.read_stata(
            self.stored.seekable(),
            columns=plain,
            convert_dates=False,
            convert_categoricals=False,
            compression=None,
            chunksize=max(_CHUNK_CELLS // len(self.stored_names), _MANY_ROWS),
        ) as reader:
            chunks = list(reader)
        return {name: np.concatenate([c[name] for c in chunks], dtype=float) for name in plain}

    def _column(self, name: str, cells: Any, identifier: bool) -> pa.Array:
        values = pa.array(cells, from_pandas=True)
        if pa.types.is_null(values.type):
            return values.cast(pa.float64())
        if pa.types.is_string(values.type):  # these packages have no missing text but the empty
            values = pc.utf8_trim_whitespace(values)
            values = pc.if_else(pc.equal(values, ""), None, values)
        elif pa.types.is_floating(values.type):
            if self.storage[name] == "float":  # rank is judged at the precision of the data
                values = values.cast(pa.float32())
            whole = pc.and_(pc.equal(pc.floor(values), values), pc.less(pc.abs(values), 2.0**62))
            if not whole.false_count and (identifier or self.storage[name] != "float"):
                values = values.cast(pa.int64(), safe=False)
        values = blank_codes(values, self.file)
        labels = self.value_labels.get(name)
        return _with_labels(values, labels) if identifier and labels else values


def _with_labels(values: pa.Array, labels: Mapping[Any, str]) -> pa.Array:
    """Codes as their labels, in the codes' order. Codes that share a label stay apart."""
    codes = values.drop_null().unique().sort()
    plain = codes.to_pylist()
    if not any(code in labels for code in plain):
        return values
    words = [labels.get(code, "").strip() or str(code) for code in plain]
    uses = Counter(words)
    levels = [f"{word} ({code})" if uses[word] > 1 else word for word, code in zip(words, plain)]
    return pa.DictionaryArray.from_arrays(pc.index_in(values, codes), levels, ordered=True)
