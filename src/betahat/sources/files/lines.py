"""A text file as UTF-8 stretches of whole lines, which can be parsed apart from each other."""

from __future__ import annotations

import codecs
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import chardet
import numpy as np
import pyarrow as pa

from betahat.errors import DataError
from betahat.sources.files.base import Stored
from betahat.sources.files.options import option

STRETCH_BYTES = 1 << 22
TOP_BYTES = 1 << 15  # the size of a stretch where only the first lines are wanted
LONGEST_LINE = 1 << 26
# A table has too little prose to tell the other code pages apart; those take `encoding=`.
_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")
_ENCODING_BYTES = 1 << 22


@dataclass(frozen=True, slots=True)
class Stretch:
    """Some whole lines. Only the last stretch of a file may lack its final line end."""

    data: bytearray
    index: int
    last: bool


def encoding_of(stored: Stored) -> str:
    """The encoding that the caller gave, or that chardet finds."""
    if stored.file.encoding:
        return stored.file.encoding
    with stored.open() as stream:
        start = stream.read(_ENCODING_BYTES)
    found = chardet.detect(start, include_encodings=_ENCODINGS, max_bytes=_ENCODING_BYTES)
    if found["encoding"] is None:
        raise DataError(
            f"{stored.file.name} is not a text file (it looks like {found['mime_type']}). Save it "
            f"as CSV, or name its format as in {option('format', 'excel')}."
        )
    return found["encoding"]


def count(data: bytearray, byte: bytes) -> int:
    """`data.count(byte)`, several times quicker and without holding the interpreter's lock."""
    view, step = np.frombuffer(data, np.uint8), 1 << 19  # so that each comparison stays in cache
    parts = (view[at : at + step] for at in range(0, len(view), step))
    return sum(int(np.count_nonzero(part == byte[0])) for part in parts)


def has_padded_quote(data: bytearray, sep: str) -> bool:
    """`sep + ' "' in data`, which is slow to search for where separators are many."""
    view, step = np.frombuffer(data, np.uint8), 1 << 18
    for at in range(0, len(view), step):
        part = view[at : at + step + 2]
        if ((part[2:] == ord('"')) & (part[1:-1] == ord(" ")) & (part[:-2] == ord(sep))).any():
            return True
    return False


def stretches(
    stored: Stored, encoding: str, start: int = 0, size: int | None = None
) -> Iterator[Stretch]:
    """The text after its first `start` bytes, with the lines of `skip=` left empty."""
    with stored.guard(), stored.open() as stream:
        size = size or STRETCH_BYTES
        if codecs.lookup(encoding).name not in ("ascii", "utf-8", "utf-8-sig"):
            stream = pa.transcoding_input_stream(pa.PythonFile(stream, "r"), encoding, "utf-8")
        try:
            line = 1
            for index, (data, last) in enumerate(_cut(stream, size, stored.file.name)):
                if index == 0 and data.startswith(codecs.BOM_UTF8):
                    del data[: len(codecs.BOM_UTF8)]
                if line <= max(stored.file.skip, default=0):
                    lines = data.splitlines(keepends=True)
                    skipped = {number - line for number in stored.file.skip}
                    kept = (b"\r\n" if at in skipped else x for at, x in enumerate(lines))
                    data = bytearray().join(kept)
                    line += len(lines)
                passed = min(start, len(data))
                del data[:passed]
                start -= passed
                if data or last:
                    yield Stretch(data, index, last)
        except UnicodeError:
            raise wrong_encoding(stored.file.name, encoding) from None


def wrong_encoding(place: str, encoding: str) -> DataError:
    """The error for bytes that are not text in the encoding used."""
    other = "cp1250" if "1252" in encoding else "cp1252"
    return DataError(
        f"{place} is not valid {encoding} text: the file is cut off or has another encoding. "
        f"Name the encoding as in {option('encoding', other)}."
    )


def _cut(stream: Any, size: int, name: str) -> Iterator[tuple[bytearray, bool]]:
    """Stretches, and whether each is the last. They are read into place and never copied."""
    held = bytearray()
    block = bytearray(stream.read(min(size, TOP_BYTES)))  # a small file needs no large block
    while more := stream.read(1):
        rest = block + more  # while no line ends, the block doubles
        block = bytearray(max(len(rest) + size, min(2 * len(rest), LONGEST_LINE)))
        block[: len(rest)] = rest
        with memoryview(block) as view:
            filled = len(rest) + stream.readinto(view[len(rest) :])
        ended = filled < len(block)
        del block[filled:]
        end = 0 if ended else _last_row_end(block)
        if end:
            if held:
                yield held, False
            held, block = block, block[end:]
            del held[end:]
        elif len(block) - max(block.rfind(b"\n"), block.rfind(b"\r")) > LONGEST_LINE:
            raise DataError(f"{name} has a line of over {LONGEST_LINE >> 20} MB: it is no table.")
    if held and len(block) > size // 4:
        yield held, False
    elif held:  # so that a file's closing rows are all in one stretch
        held += block
        block = held
    yield block, True


def _last_row_end(block: bytearray) -> int:
    """The position after the last line end that is outside quotes, or 0 if there is no line end."""
    end = block.rfind(b"\n") + 1 or block.rfind(b"\r", 0, -1) + 1
    if not end or b'"' not in block:
        return end
    inside = (count(block, b'"') - block.count(b'"', end)) % 2
    at = end
    while inside and at and end - at < 1 << 18:
        before = block.rfind(block[end - 1 : end], 0, at - 1) + 1
        inside ^= block.count(b'"', before, at) % 2
        at = before
    # A count that never evens out comes from a lone mark, as in 5" pipe, which quotes nothing.
    return end if inside else at
