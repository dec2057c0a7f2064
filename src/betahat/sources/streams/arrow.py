"""Arrow columns that come in parts, whose types may differ a little from part to part."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import pyarrow as pa

from betahat.errors import DataError
from betahat.sources.columns import Column, Kind, from_arrow, kind_of


def column_of(values: pa.Array | pa.ChunkedArray) -> Column:
    """`from_arrow`, but with plain numbers as NumPy's, which are quicker to cut."""
    kind = values.type
    if pa.types.is_floating(kind) or (pa.types.is_integer(kind) and not values.null_count):
        if isinstance(values, pa.ChunkedArray) and values.num_chunks == 1:
            values = values.chunk(0)
        return values.to_numpy(zero_copy_only=False)
    return from_arrow(values)


def kind_of_type(kind: pa.DataType) -> Kind:
    """What a column of this type holds."""
    return kind_of(from_arrow(pa.nulls(0, kind)))


def common_type(name: str, found: Mapping[pa.DataType, str]) -> pa.DataType:
    """The type that holds all of those `found`, each of which maps to a file that has it."""
    kinds = [kind for kind in found if not pa.types.is_null(kind)] or [pa.float64()]
    coded = all(map(pa.types.is_dictionary, kinds))
    common = None
    for kind in kinds:
        own = kind.value_type if pa.types.is_dictionary(kind) else kind
        own = pa.large_string() if pa.types.is_string_view(own) else own
        try:
            schemas = [pa.schema({"": each}) for each in (common or own, own)]
            common = pa.unify_schemas(schemas, promote_options="permissive")[0].type
        except pa.ArrowException:
            raise DataError(
                f"Column {name!r} is {_words(kinds[0])} in {found[kinds[0]]}, but {_words(kind)} "
                f"in {found[kind]}. Give it one type in all the parts."
            ) from None
    if pa.types.is_floating(common) and any(map(pa.types.is_integer, kinds)):
        common = pa.float64()
    return pa.dictionary(pa.int32(), common) if coded else common


def _words(kind: pa.DataType) -> str:
    return "text" if kind_of_type(kind) == "text" else str(kind)


def as_type(values: pa.ChunkedArray, kind: pa.DataType, identifier: bool, what: str) -> Column:
    """A part's column in the common type. An identifier may lose no digit on the way."""
    if values.type == kind:
        return column_of(values)
    if values.null_count == len(values):
        return column_of(pa.nulls(len(values), kind))
    try:
        return column_of(values.cast(kind, safe=identifier or not pa.types.is_floating(kind)))
    except pa.ArrowInvalid:
        raise DataError(
            f"{what} is {values.type}, but other parts need {kind}, which cannot hold its values. "
            "Give it one type in all the parts."
        ) from None


def rebatched(pieces: Iterable[Any], rows: int) -> Iterator[Any]:
    """Arrays, or tables, cut or joined without a copy to have `rows` each, but for the last."""
    held: list[Any] = []
    count = 0
    for piece in pieces:
        if not count and len(piece) == rows:
            yield piece
            continue
        held.append(piece)
        count += len(piece)
        while count >= rows:
            whole = _joined(held)
            rest = whole.slice(rows)
            held, count = getattr(rest, "chunks", [rest]), count - rows
            yield whole.slice(0, rows)
    if count:
        yield _joined(held)


def _joined(pieces: list[Any]) -> Any:
    pieces = [piece for piece in pieces if len(piece)]
    return pa.chunked_array(pieces) if isinstance(pieces[0], pa.Array) else pa.concat_tables(pieces)
