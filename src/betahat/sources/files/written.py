"""What files that people write share: a header to find, rules to choose, levels to tidy."""

from __future__ import annotations

import unicodedata
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from decimal import Decimal
from itertools import accumulate, chain

import pyarrow as pa
import pyarrow.compute as pc

from betahat.errors import DataError, OptionError, listing, suggestion
from betahat.sources.files import dates, numbers
from betahat.sources.files.base import Reader
from betahat.sources.files.cells import (
    PLAIN_INTEGER,
    Rows,
    Rule,
    choose_rule,
    convert,
    mostly,
    plain_rule,
)
from betahat.sources.files.missing import blank_codes, present
from betahat.sources.files.numbers import first, matches
from betahat.sources.files.options import option
from betahat.sources.files.totals import refuse_unlabelled_total, without_totals

SAMPLE_ROWS = 1000
TEXT = pa.dictionary(pa.int32(), pa.string())  # in a piece, whose dictionary may repeat a value
_EVIDENCE_CELLS = 20_000


class WrittenReader(Reader):
    """A reader of cells that carry no reliable type: delimited text and workbooks."""

    header: list[str]
    sample: list[list[str]]  # the first rows, as wide as the header
    point_is_plain = False

    def _start(self, header: list[str], sample: Iterable[list[str]]) -> None:
        self.header = header
        self.sample = [
            row if len(row) >= len(header) else row + [""] * (len(header) - len(row))
            for row in sample
        ]
        self._name_columns(header)
        self._chosen: dict[tuple[int, bool], Rule] = {}
        for name in self.file.text:
            if name not in self.names:
                raise OptionError(
                    f"text= names {name!r}, which is not a column of {self.file.name}. "
                    + suggestion(name, self.names)
                )
        # Totals are labelled in the first column, or in the first column of words.
        held = [at for at in range(len(header)) if header[at] or any(r[at] for r in self.sample)]
        wordy = (
            at for at in held if any(row[at].strip()[:1].isalpha() for row in self.sample[:20])
        )
        self.watched = {*held[:1], next(wordy, held[0])} if held else {0}

    def _later_cells(self, position: int) -> Iterator[pa.Array]:
        """A column's cells in stretches, for what the first rows do not tell."""
        return iter(())

    def _written_as_text(self) -> Iterable[Sequence[str]]:
        """The first rows, less any cell whose spelling is ours and proves nothing."""
        return self.sample

    def _rules(self, columns: Sequence[str], identifiers: Collection[str]) -> dict[str, Rule]:
        rules = {}
        for name in columns:
            key = self._position(name), name in identifiers or name in self.file.text
            if key not in self._chosen:
                self._chosen[key] = self._rule(*key)
            rules[name] = self._chosen[key]
        return rules

    def _rule(self, position: int, as_text: bool) -> Rule:
        head = [row[position] for row in self.sample]
        rule = plain_rule(head, self.file, as_text)
        if rule is None:
            stretches = chain([pa.array(head, pa.string())], self._later_cells(position))
            choices = (choose_rule(cells, self.file, as_text) for cells in stretches)
            rule = next(filter(None, choices), Rule("text" if as_text else "number"))
        # What the first rows leave open, any later row may settle, for the whole column.
        later = (present(cells, self.file, text=False) for cells in self._later_cells(position))
        if rule.kind == "date" and not rule.order and any(map(dates.has_year_last, head)):
            return replace(rule, order=next(filter(None, map(dates.evident_order, later)), None))
        if rule.kind != "number" or rule.mark:
            return rule
        mark, written = self._file_mark(), "".join(head)
        if not mark and ("," in written or ("." in written and not self.point_is_plain)):
            mark = next(filter(None, map(numbers.evident_mark, later)), None)
        return replace(rule, mark=mark, point_is_plain=self.point_is_plain)

    def _file_mark(self) -> str | None:
        """The decimal mark that the other columns prove, used or not."""
        if not hasattr(self, "_mark"):
            cells = [c for row in self._written_as_text() for c in row if "." in c or "," in c]
            evidence = pc.utf8_trim_whitespace(pa.array(cells[:_EVIDENCE_CELLS], pa.string()))
            self._mark = self.file.decimal or numbers.evident_mark(evidence)
        return self._mark

    def _observations(self, rows: Rows, watched: Iterable[int], last: bool) -> Rows:
        """`rows` less totals, and less the headers that joining files has left among them."""
        labels = {at: cells for at, cells in rows.columns.items() if self.header[at]}
        if labels and all(pa.types.is_string(cells.type) for cells in labels.values()):
            again = pa.repeat(len(labels) > 1, len(rows))
            for at, cells in labels.items():
                if again.true_count:
                    name = self.header[at].lower()
                    same = pc.equal(pc.utf8_lower(pc.utf8_trim(cells, ' \ufeff"')), name)
                    again = pc.and_(again, same.fill_null(False))
            if again.true_count:
                rows = rows.where(~again.to_numpy(zero_copy_only=False))
        return without_totals(rows, watched, last, self.file)

    def _table(self, rows: Rows, rules: dict[str, Rule]) -> pa.Table:
        return pa.table(
            {n: convert(rows, self._position(n), rule, self.file) for n, rule in rules.items()}
        )

    def levels(self, name: str, distinct: pa.Array, identifier: bool) -> pa.Array:
        if name not in self.file.text:
            if identifier:
                self._refuse_rounded(name, distinct)
                if (values := _as_numbers(distinct)) is not None:
                    return blank_codes(values, self.file)
            else:
                self._refuse_numbers(name, distinct)
        return self._one_spelling(name, distinct)

    def _refuse_rounded(self, name: str, distinct: pa.Array) -> None:
        at = first(matches(distinct, r"^\d[.,]\d{1,5}E\+(?:1[1-9]|[2-9]\d)$"))
        if at >= 0:
            raise DataError(
                f"{self.file.name}, column {name!r}: a spreadsheet has rounded identifiers, as in "
                f"{distinct[at].as_py()!r}, so different ones may look alike. Export the column "
                f"again as text, or accept it with {option('text', [name])}."
            )

    def _refuse_numbers(self, name: str, distinct: pa.Array) -> None:
        """Words filled the first rows, but the column as a whole is numbers."""
        values = present(distinct, self.file, text=False).drop_null()
        if len(values) and mostly(values, numbers.look_like_numbers):
            words = values.filter(pc.invert(numbers.look_like_numbers(values))).to_pylist()
            raise DataError(
                f"{self.file.name}, column {name!r}: most values are numbers, but not "
                f"{listing(words)}. Count those as missing with {option('missing', words[:1])}. "
                "If the column holds categories, put it in C()."
            )

    def _one_spelling(self, name: str, distinct: pa.Array) -> pa.Array:
        if pc.string_is_ascii(distinct).false_count:  # a Mac may write é as e and an accent
            distinct = pa.array([unicodedata.normalize("NFC", s) for s in distinct.to_pylist()])
        folded = _folded(distinct).dictionary_encode()
        if len(folded.dictionary) == len(distinct) or self.file.case == "keep":
            return distinct
        spelling: dict[int, str] = {}
        codes = folded.indices.to_pylist()
        for code, level in zip(codes, distinct.to_pylist()):
            if spelling.setdefault(code, level) != level and self.file.case is None:
                by_case = spelling[code].lower() == level.lower()
                raise DataError(
                    f"{self.file.name}, column {name!r}: the levels {spelling[code]!r} and "
                    f"{level!r} differ only by {'case' if by_case else 'the way they are typed'}. "
                    "Say whether they are one level or two with "
                    f"{option('case', 'merge', 'keep')}."
                )
        return pa.array([spelling[code] for code in codes])

    def read(self, columns: Sequence[str], identifiers: Collection[str]) -> pa.Table:
        parts = self._parts(columns, identifiers)
        whole = {}
        for name, rule in self._rules(columns, identifiers).items():
            chunks = [chunk for part in parts for chunk in part[name].chunks]
            kinds = {chunk.type for chunk in chunks}
            kind = pa.float64() if len(kinds) > 1 else chunks[0].type
            if rule.kind == "text" and (TEXT in kinds or name in self.file.text):
                whole[name] = self._coded(name, chunks, name in identifiers)
            else:
                whole[name] = pa.chunked_array(
                    [c if c.type == kind else c.cast(kind, safe=False) for c in chunks]
                )
        table = pa.table(whole)
        refuse_unlabelled_total(table, identifiers, self.file)
        return table

    def _coded(self, name: str, chunks: list[pa.Array], identifier: bool) -> pa.Array:
        """A whole column of text as its levels: numbers, or a dictionary in sorted order."""
        chunks = list(map(as_text, chunks))
        distinct = pa.concat_arrays([chunk.dictionary for chunk in chunks]).dictionary_encode()
        values = self.levels(name, distinct.dictionary, identifier)
        ordered = values.unique().sort() if pa.types.is_string(values.type) else None
        meant = (values if ordered is None else pc.index_in(values, ordered)).take(distinct.indices)
        starts = accumulate((len(chunk.dictionary) for chunk in chunks), initial=0)
        column = pa.concat_arrays([meant[at:].take(c.indices) for at, c in zip(starts, chunks)])
        if ordered is None:
            return column
        return pa.DictionaryArray.from_arrays(column, ordered, safe=False)


def as_text(values: pa.Array) -> pa.DictionaryArray:
    """A piece of a column of text. Integers there stand for their own digits."""
    if values.type == TEXT:
        return values
    coded = values.dictionary_encode()
    return pa.DictionaryArray.from_arrays(coded.indices, coded.dictionary.cast(pa.string()))


def _folded(levels: pa.Array) -> pa.Array:
    """Levels less their case, spacing, style of quotes and dashes, and any closing full stop."""
    if not matches(levels, r"[^\w ,&/()-]|^ | $|  ").true_count:
        return pc.ascii_lower(levels)
    plain = pa.array([unicodedata.normalize("NFKC", s).casefold() for s in levels.to_pylist()])
    for pattern, replacement in (
        (r"[\p{Z}\p{Cc}\p{Cf}]+", " "),
        (r"^ | $|(\pL)\.$", r"\1"),
        ('[‘’“”"`]', "'"),
        (r"[\p{Pd}−]", "-"),
    ):
        plain = pc.replace_substring_regex(plain, pattern, replacement)
    return plain


def _as_numbers(distinct: pa.Array) -> pa.Array | None:
    """Identifiers as numbers, so that 2 sorts before 10, if no digit or distinction is lost."""
    if len(distinct) and distinct[0].as_py()[:1].isalpha():
        return None
    whole = pc.replace_substring_regex(distinct, r"^(-?\d+)[.,]0{1,2}$", r"\1")
    if not matches(whole, PLAIN_INTEGER).false_count:
        return whole.cast(pa.int64())
    number = r"^-?(?:0|[1-9]\d*)?(?:\.\d+)?(?:[eE][+-]\d\d)?$"
    if matches(distinct, r"^-?0,\d|^-?\d+,(?:\d\d?|\d{4,})$").true_count:
        distinct = pc.replace_substring(distinct, ",", ".")
    if pc.and_(matches(distinct, number), matches(distinct, r"^-?\.?\d")).false_count:
        return None
    written = [Decimal(level) for level in distinct.to_pylist()]
    values = [float(level) for level in written]
    if all(abs(value) < 2**53 and level == int(value) for level, value in zip(written, values)):
        return pa.array([int(value) for value in values], pa.int64())
    # 1.1 and 1.10 are different sections of a classification, not one number.
    exact = len(set(values)) == len(values) and all(abs(value) < 2**53 for value in values)
    return pa.array(values, pa.float64()) if exact else None
