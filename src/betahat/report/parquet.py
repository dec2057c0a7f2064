"""Writing batches of rows to one Parquet file, whole or not at all."""

from __future__ import annotations

import os
from collections.abc import Iterable
from contextlib import ExitStack

import pandas as pd
import pyarrow as pa

from betahat.errors import DataError
from betahat.report.files import ending_of, replacing

_ENDINGS = (".parquet", ".pq", ".parq")


def write_parquet(path: str | os.PathLike[str], frames: Iterable[pd.DataFrame]) -> None:
    """Write frames with the same columns. An index without a name becomes the column `row`."""
    import pyarrow.parquet as pq

    ending_of(path, _ENDINGS, "A Parquet file")
    with replacing(path) as draft, ExitStack() as stack:
        writer = None
        for frame in frames:
            if frame.index.names == [None] and "row" not in frame:
                frame = frame.rename_axis("row")
            try:
                table = pa.Table.from_pandas(frame, preserve_index=True, nthreads=1)
                if writer is None:
                    # Floats seldom repeat, so trying a dictionary on them only costs time.
                    coded = [f.name for f in table.schema if not pa.types.is_floating(f.type)]
                    writer = pq.ParquetWriter(draft, _roomy(table.schema), use_dictionary=coded)
                    stack.enter_context(writer)
                table = table.cast(writer.schema)
            except pa.ArrowException as error:
                raise DataError(
                    f"A kept column, or the index, has no one type for Parquet ({error}). "
                    "Convert it."
                ) from None
            writer.write_table(table)


def _roomy(schema: pa.Schema) -> pa.Schema:
    """The schema, with room in each dictionary for the levels of later batches."""
    for at, field in enumerate(schema):
        if pa.types.is_dictionary(field.type):
            wide = pa.dictionary(pa.int32(), field.type.value_type, field.type.ordered)
            schema = schema.set(at, field.with_type(wide))
    return schema
