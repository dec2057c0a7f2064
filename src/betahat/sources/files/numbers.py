"""Numbers as people write them: either decimal mark, grouped digits, signs and currencies."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc

from betahat.errors import DataError
from betahat.sources.files.options import File, option

# The error for a fault in one of the cells, from the cell's position and what to say about it.
Fault = Callable[[int, str], DataError]

_SPACERS = " '’\u00a0\u202f\u2009"
_CURRENCY = r"(?:US|R|C|A)?\p{Sc}"
_OTHER = {".": ",", ",": "."}


def _pattern(mark: str, grouped: bool = True) -> str:
    whole, other = r"\d+", _OTHER[mark]
    if grouped:  # in threes, or in India's lakhs and crores
        whole += rf"|[1-9]\d{{0,2}}(?:[{other}{_SPACERS}]\d{{3}})+"
        whole += r"|[1-9]\d?(?:,\d\d)+,\d{3}" if mark == "." else ""
    digits = rf"(?:(?:{whole})(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][+-]?\d+)?"
    return rf"^[+-]?(?:{digits}|(?i:inf|infinity))$"


def matches(cells: pa.Array, pattern: str) -> pa.Array:
    """Which cells match; a null does not."""
    return pc.match_substring_regex(cells, pattern).fill_null(False)


def first(mask: pa.Array) -> int:
    """The position of the first true value, or -1."""
    return pc.index(mask, True).as_py()


def _undressed(cells: pa.Array) -> pa.Array:
    """Cells without currency and percent signs, and with any minus as a hyphen in front."""
    if not matches(cells, r"[^0-9.,eE+-]|-$").true_count:
        return cells
    for pattern, replacement in (
        ("[−–]", "-"),
        (r"^\((.*)\)$|^([^-]*[0-9])-$", r"-\1\2"),
        (rf"^([+-]?){_CURRENCY}\p{{Zs}}*", r"\1"),
        (rf"\p{{Zs}}*(?:{_CURRENCY}|%)$", ""),
    ):
        cells = pc.replace_substring_regex(cells, pattern, replacement)
    return cells


def look_like_numbers(cells: pa.Array) -> pa.Array:
    """Which cells are numbers under one decimal mark or the other."""
    return matches(_undressed(cells), f"{_pattern('.')}|{_pattern(',')}")


def evident_mark(cells: pa.Array) -> str | None:
    """The decimal mark that some cells prove (1,5 or 1,234.5), if they prove one and no other."""
    proofs = _proofs(_undressed(cells))
    proved = [mark for mark, count in proofs.items() if count]
    return proved[0] if len(proved) == 1 else None


def _proofs(cells: pa.Array) -> dict[str, int]:
    point, comma = matches(cells, _pattern(".")), matches(cells, _pattern(","))
    return {".": pc.and_not(point, comma).true_count, ",": pc.and_not(comma, point).true_count}


def parse_numbers(
    cells: pa.Array, mark: str | None, point_is_plain: bool, file: File, fault: Fault
) -> tuple[pa.Array, pa.Array]:
    """Trimmed cells as numbers, and which of them are no number at all (those become null).

    With `mark` unknown the cells must prove it, or not depend on it. `point_is_plain` says that
    1.234 needs no proof, as between commas.
    """
    odd = pc.and_not(cells.is_valid(), matches(cells, _pattern(mark or ".", grouped=False)))
    if mark and not odd.true_count:
        return _cast(cells, mark), odd
    bare = _undressed(cells)
    mark = mark or _settle_mark(bare, point_is_plain, fault)
    good = matches(bare, _pattern(mark))
    if (at := first(pc.and_not(matches(bare, _pattern(_OTHER[mark])), good))) >= 0:
        raise fault(
            at,
            f"does not fit the decimal mark {mark!r} of the other numbers. Correct the cell, or "
            f"give the mark with {option('decimal', _OTHER[mark])}.",
        )
    digits = pc.replace_substring_regex(bare, f"[{_OTHER[mark]}{_SPACERS}]|^[+]", "")
    values = _cast(pc.if_else(good, digits, None), mark)
    values = _in_one_unit(values, pc.if_else(good, cells, None), file, fault)
    return values, pc.and_not(cells.is_valid(), good)


def _settle_mark(cells: pa.Array, point_is_plain: bool, fault: Fault) -> str:
    proofs = _proofs(cells)
    if any(proofs.values()):
        return max(proofs, key=proofs.__getitem__)
    at = first(matches(cells, rf"^[+-]?\d+[{',' if point_is_plain else '.,'}]\d{{3}}$"))
    if at >= 0:
        written = cells[at].as_py()
        raise fault(
            at,
            f"is ambiguous: it may be {written[:-4]}{written[-3:]}, with a thousands separator, or "
            f"{written[:-4]}.{written[-3:]}. Give the decimal mark with "
            f"{option('decimal', '.', ',')}.",
        )
    return "."


def _cast(cells: pa.Array, mark: str) -> pa.Array:
    if mark == ",":
        cells = pc.replace_substring(cells, ",", ".")
    if matches(cells, r"^-?\d{1,19}$").true_count == len(cells) - cells.null_count:
        with suppress(pa.ArrowInvalid):  # not all numbers of 19 digits fit
            return cells.cast(pa.int64())
    return cells.cast(pa.float64())


def _in_one_unit(values: pa.Array, written: pa.Array, file: File, fault: Fault) -> pa.Array:
    """Refuse a mixture of currencies, and scale percentages as the caller says."""
    signs = pc.struct_field(pc.extract_regex(written, f"(?P<sign>{_CURRENCY})"), "sign")
    if len(distinct := signs.drop_null().unique()) > 1:
        raise fault(
            first(pc.equal(signs, distinct[1])),
            f"is in another currency than the {distinct[0].as_py()} above it. Convert to one.",
        )
    percent = matches(written, "%")
    if percent.true_count and file.percent is None:
        raise fault(
            first(percent),
            "is a percentage. Say whether 12% is 12 or 0.12 with "
            f"{option('percent', 'points', 'fraction')}.",
        )
    if percent.true_count and file.percent == "fraction":
        return pc.divide(values.cast(pa.float64(), safe=False), pc.if_else(percent, 100.0, 1.0))
    return values
