"""Everything that estimators ask of a block: cross-products, group sums and combinations.

In all of them z_i is row i of the block, net of its centre and effects. `scale` is a number for
each row, usually the weights. `times` is an (m,) combination of the columns, usually the one that
gives the residual, and multiplies each row as well. Wide dummies stay codes throughout, so a
factor with hundreds of levels costs about as much as one column.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from betahat.numerics.arrays import Floats, Positions, product
from betahat.numerics.block import Block, Coded
from betahat.numerics.extended import Extended, extended_gram, two_product, two_sum
from betahat.numerics.reader import CompiledReader, Groups, Reader, reader
from betahat.numerics.wide import WideReader, add_pairs, bordered

_FEW_DUMMIES = 6  # up to this many are cheaper as ordinary columns
_FEW_NETTED = 64  # the same beside absorbed effects

Wide = list[tuple[slice, Coded]]


def _split(block: Block) -> tuple[Block, Positions, Wide]:
    """The block less its wide dummies, where its columns belong, and the wide dummies."""
    places: list[int] = []
    narrow, wide, j = [], [], 0
    for piece in block.pieces:
        size = piece.size if isinstance(piece, Coded) else 1
        # Net of effects a dummy is no longer sparse; see `_reader`.
        if isinstance(piece, Coded) and size > _FEW_DUMMIES and not block.effects:
            wide.append((slice(j, j + size), piece))
        else:
            narrow.append(piece)
            places += range(j, j + size)
        j += size
    index = np.array(places, np.intp)
    if wide:
        centre = None if block.centre is None else block.centre[index]
        block = replace(block, pieces=tuple(narrow), centre=centre)
    return block, index, wide


def _reader(block: Block, watch: bool = False) -> Reader:
    """The reader for sums and products of a block that `_split` has left."""
    if block.effects and block.compiled and not watch:
        dummies = sum(piece.size for piece in block.pieces if isinstance(piece, Coded))
        if dummies > max(_FEW_NETTED, 4 * len(block.pieces)):
            return WideReader(block)
    return reader(block, watch)


def dense(block: Block) -> Floats:
    """The block as a new (m, rows) array."""
    out = np.empty((block.width, block.rows))
    reader(block).fill(0, out)
    return out


def combine(block: Block, matrix: Floats) -> Floats:
    """z_i @ matrix for each row: (rows,) from an (m,) vector, (q, rows) from an (m, q) matrix."""
    narrow, index, wide = _split(block)
    out = _reader(narrow).combine(matrix[index])
    for span, coded in wide:
        looked_up = bordered(matrix[span]).T.take(coded.codes, axis=-1)
        out += looked_up if coded.values is None else looked_up * coded.values
    return out


def squared_norms(block: Block, matrix: Floats) -> Floats:
    """|z_i @ matrix|^2 for each row; with an orthonormalising matrix, the leverage over weight."""
    narrow, index, wide = _split(block)
    out = np.empty(block.rows)
    left = np.ascontiguousarray(matrix[index].T)
    if not wide:
        for rows, slab in reader(narrow).slabs():
            mapped = left @ slab
            out[rows] = np.einsum("ji,ji->i", mapped, mapped)
        return out
    # Rotate so that the narrow columns reach only the first few coordinates. The rest is then a
    # quadratic form in the dummies alone, which is a look-up.
    rotation, left = np.linalg.qr(left)
    near = [bordered(matrix[span] @ rotation) for span, _ in wide]
    for rows, slab in reader(narrow).slabs():
        mapped = left @ slab
        for (_, coded), table in zip(wide, near):
            looked_up = table.take(coded.codes[rows], axis=0).T
            mapped += looked_up if coded.values is None else looked_up * coded.values[rows]
        out[rows] = np.einsum("ji,ji->i", mapped, mapped)
    far = [bordered(matrix[span]) - table @ rotation.T for (span, _), table in zip(wide, near)]
    for a, (_, first) in enumerate(wide):
        own = np.einsum("ij,ij->i", far[a], far[a])[first.codes]
        out += product(own, first.values, first.values)
        for b, (_, second) in enumerate(wide[:a]):
            shared = (far[a] @ far[b].T)[first.codes, second.codes]
            out += 2 * product(shared, first.values, second.values)
    return out


def gram(block: Block, scale: Floats | None = None, times: Floats | None = None) -> Floats:
    """sum scale_i (z_i @ times)^2 z_i z_i', (m, m). `scale` is not negative."""
    total = np.zeros((block.width, block.width))
    add_gram(block, total, scale, times)
    return total


def add_gram(
    block: Block,
    total: Floats,
    scale: Floats | None = None,
    times: Floats | None = None,
    watch: bool = False,
) -> int:
    """Add `gram` to `total` in place. With `watch`, returns what `fingerprint` needs."""
    narrow, index, wide = _split(block)
    read = _reader(narrow, watch)
    if not wide:
        total += read.gram(scale, times)
        return read.digest
    if times is not None:
        scale = product(combine(block, times) ** 2, scale)
    total[np.ix_(index, index)] += read.gram(scale, None)
    read.watch = False
    groups = [(coded, np.zeros((coded.size, len(index)))) for _, coded in wide]
    read.add_group_sums(groups, scale, None)
    for a, (span, coded) in enumerate(wide):
        total[span, index] += groups[a][1]
        total[index, span] += groups[a][1].T
        own = product(scale, coded.values, coded.values)
        diagonal = np.arange(span.start, span.stop)
        total[diagonal, diagonal] += np.bincount(coded.codes + 1, own, coded.size + 1)[1:]
        for other_span, other in wide[:a]:
            shared = np.zeros((coded.size, other.size))
            add_pairs(shared, 0, coded, other, scale)
            total[span, other_span] += shared
            total[other_span, span] += shared.T
    return read.digest


def fine_gram(block: Block, watch: bool) -> tuple[Extended, int]:
    """The weighted `gram` with some further digits, and with `watch` what `fingerprint` needs."""
    if block.compiled and _split(block)[2]:
        total = Extended.zeros(block.width)
        return total, add_gram(block, total.high, block.weights, watch=watch)
    read = reader(block, watch)
    return read.fine_gram(block.weights), read.digest


def finest_gram(block: Block) -> Extended:
    """The weighted `gram` to about 95 bits. Centring and weighting lose nothing either."""
    total, centre = Extended.zeros(block.width), np.zeros((block.width, 1))
    if block.centre is not None and not block.effects:
        centre, block = block.centre[:, None], replace(block, centre=None)
    for rows, slab in reader(block).slabs():
        high, low = two_sum(slab, -centre)
        if block.weights is not None:
            root = np.sqrt(block.weights[rows])
            high, error = two_product(high, root)
            low = low * root + error
        total += extended_gram(high, low)
    return total


def add_group_sums(
    block: Block,
    groups: Groups,
    scale: Floats | None = None,
    times: Floats | None = None,
    watch: bool = False,
) -> int:
    """For each (coded, table), add scale_i (z_i @ times) value_i z_i to the table's row code_i.

    A table is (coded.size, m), C-contiguous. With `watch`, returns what `fingerprint` needs.
    """
    narrow, index, wide = _split(block)
    read = _reader(narrow, watch)
    if not wide:
        read.add_group_sums(groups, scale, times)
        return read.digest
    if times is not None:
        scale = product(combine(block, times), scale)
    parts = [(coded, np.zeros((coded.size, len(index)))) for coded, _ in groups]
    read.add_group_sums(parts, scale, None)
    for (coded, table), (_, part) in zip(groups, parts):
        table[:, index] += part
        for span, other in wide:
            add_pairs(table, span.start, coded, other, scale)
    return read.digest


def add_sums_and_gram(
    block: Block, groups: Groups, total: Floats, scale: Floats | None, watch: bool
) -> int:
    """`add_group_sums` and `add_gram`, in one reading of the block where that can be."""
    if _split(block)[2]:
        add_group_sums(block, groups, scale)
        return add_gram(block, total, scale, watch=watch)
    read = reader(block, watch)
    total += read.sums_and_gram(groups, scale)
    return read.digest


def fingerprint(block: Block, seen: int | None = None) -> int:
    """A hash of the numbers in a block, to tell later whether the caller has changed them.

    `seen` is what a watching pass over this block returned, and saves reading it again.
    """
    if not block.compiled:
        return 0
    others = [piece.values for piece in block.pieces if isinstance(piece, Coded)]
    extra = [column for column in (*others, block.weights, block.freq) if column is not None]
    total = _digest(_split(block)[0]) if seen is None else seen
    if extra:
        total += 3 * _digest(block.holding(extra))
    return total * (2 * block.start + 1) % 2**64


def _digest(block: Block) -> int:
    read = CompiledReader(replace(block, effects=()), watch=True)
    read.sweep()
    return read.digest
