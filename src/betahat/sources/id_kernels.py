# mypy: allow-untyped-defs
"""Kernels that turn long columns of identifiers into codes. The caller makes every array."""

import numpy as np

from betahat.numerics.lanes import bare, prefetch, read

BATCH = 64  # rows whose slots are on their way from memory together


@bare
def shift(values, base, codes):
    """codes = values - base, cut to 32 bits. Returns the least and greatest value."""
    low = high = values[0]
    for i in range(len(values)):
        low, high = min(low, values[i]), max(high, values[i])
        codes[i] = values[i] - base
    return low, high


@bare
def steps(codes):
    """How often the codes rise from one row to the next, and how often they fall."""
    rises = falls = np.int32(0)
    for i in range(len(codes) - 1):
        rises = np.int32(rises + (codes[i + 1] > codes[i]))
        falls = np.int32(falls + (codes[i + 1] < codes[i]))
    return rises, falls


@bare
def mark(codes, seen):
    for i in range(len(codes)):
        seen[np.uint32(codes[i])] = True


@bare
def renumber(codes, numbers):
    for i in range(len(codes)):
        codes[i] = numbers[np.uint32(codes[i])]


@bare
def pack(data, offsets, end, keys):
    """Each string as a row of `keys`: its bytes, zeros, and its length in the last byte.

    `data` is the address of the strings' bytes, and `end` how many may be read.
    """
    words = keys.shape[1]
    for i in range(len(keys)):
        start, length = offsets[i], offsets[i + 1] - offsets[i]
        for w in range(words):
            at, left, word = start + 8 * w, min(max(length - 8 * w, 0), 8), np.uint64(0)
            if at + 8 <= end:
                half = np.uint64(4 * left)  # a shift by all 64 bits is undefined
                word = read(np.uint64, data + at, 0) & ~(~word << half << half)
            else:
                for k in range(left):
                    word |= np.uint64(read(np.uint8, data + at, k)) << np.uint64(8 * k)
            keys[i, w] = word
        keys[i, words - 1] |= np.uint64(length) << np.uint64(56)


@bare
def encode(keys, table, count, slots, codes, firsts):
    """Number the rows of `keys` by first appearance, going on from `count`; return the new count.

    `table` has a power of two of rows, each a key and then its number plus 1, and room for all.
    `firsts` gets the rows that were new.
    """
    words, mask, before = keys.shape[1], np.uint64(len(table) - 1), count
    address = np.intp(table.ctypes.data)
    for start in range(0, len(keys), BATCH):
        size = min(BATCH, len(keys) - start)
        for i in range(size):
            mixed = np.uint64(0)
            for w in range(words):
                mixed = (mixed ^ keys[np.uint64(start + i), w]) * np.uint64(0x9E3779B97F4A7C15)
                mixed ^= mixed >> np.uint64(32)
            slots[i] = mixed * np.uint64(0xBF58476D1CE4E5B9) >> np.uint64(32) & mask
            at = address + 8 * (words + 1) * np.intp(slots[i])
            prefetch(at)
            prefetch(at + 16 * words + 8)
        for i in range(size):
            row, slot = np.uint64(start + i), slots[i]
            while table[slot, words]:
                differ = np.uint64(0)
                for w in range(words):
                    differ |= table[slot, w] ^ keys[row, w]
                if not differ:
                    break
                slot = (slot + np.uint64(1)) & mask
            if not table[slot, words]:
                for w in range(words):
                    table[slot, w] = keys[row, w]
                firsts[count - before] = row
                count += 1
                table[slot, words] = count
            codes[row] = table[slot, words] - np.uint64(1)
    return count
