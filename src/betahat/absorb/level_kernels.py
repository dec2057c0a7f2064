# mypy: allow-untyped-defs
"""Kernels on the codes of one or two effects, with the rows in any order.

Codes come as read-only uint32, so that each kernel compiles once and indexes without a sign check.
An empty factor stands for ones. Results go into arrays that the caller made.
"""

import numpy as np

from betahat.numerics.lanes import bare


@bare
def count(codes, counts):
    """Count each level's rows into zeros, and tell whether the codes never fall."""
    n, falls = len(codes), 0
    for start in range(0, n, 4096):
        piece = codes[start : start + 4097]
        for i in range(len(piece) - 1):
            falls += piece[i + 1] < piece[i]
        if falls:
            for i in range(n):
                counts[codes[i]] += 1
            return False
    # Adding to one count row after row waits on memory. Noting where each run ends does not.
    for i in range(n):
        counts[codes[i]] = i + 1
    before = 0
    for level in range(len(counts)):
        end = counts[level]
        if end:
            counts[level] = end - before
            before = end
    return True


@bare
def has_lone_run(codes):
    """For codes that never fall, 1 if one occurs only once, else 0. For other codes, -1."""
    n = len(codes)
    lone = codes[0] != codes[1] or codes[n - 1] != codes[n - 2]
    if codes[1] < codes[0]:
        return -1
    for start in range(0, n, 4096):
        piece, falls = codes[start : start + 4098], False
        for i in range(len(piece) - 2):
            falls |= piece[i + 2] < piece[i + 1]
            lone |= (piece[i] != piece[i + 1]) & (piece[i + 1] != piece[i + 2])
        if falls:
            return -1
    return 1 if lone else 0


@bare
def add_products(codes, a, b, c, totals):
    """Add a * b * c to each row's level. `a` is never empty."""
    for i in range(len(codes)):
        totals[codes[i]] += a[i] * (b[i] if len(b) else 1.0) * (c[i] if len(c) else 1.0)


@bare
def subtract(codes, table, factor, values):
    """Take table[codes] * factor from `values`."""
    for i in range(len(codes)):
        values[i] -= table[codes[i]] * (factor[i] if len(factor) else 1.0)


@bare
def regroup(codes, cursor, source, target):
    """A stable counting sort of `source` by code; `cursor` holds where each level starts."""
    for i in range(len(codes)):
        place = cursor[codes[i]]
        cursor[codes[i]] = place + 1
        target[place] = source[i]


@bare
def is_nested(codes, outer, partner):
    """Whether each level meets one level of `outer` only. `partner` starts at -1."""
    for i in range(len(codes)):
        seen = partner[codes[i]]
        if seen != outer[i]:
            if seen >= 0:
                return False
            partner[codes[i]] = outer[i]
    return True


@bare(inline=True)
def unite(root, a, b):
    """Join the sets of a and b under the least member of either; false if they were one."""
    while root[a] != a:
        root[a] = root[root[a]]
        a = root[a]
    while root[b] != b:
        root[b] = root[root[b]]
        b = root[b]
    root[max(a, b)] = min(a, b)
    return a != b


@bare
def join(large, small, partner, root):
    """Union-find on the levels of `small`, which are joined when they share a level of `large`.

    `partner` starts at -1 and gets a level of `small` for each of `large`, unless all turn out to
    be joined. `root` starts as 0, 1, ... and ends as the least level of each one's component.
    """
    apart = len(root)
    for i in range(len(large)):
        a, b = np.int64(partner[large[i]]), np.int64(small[i])
        if a < 0:
            partner[large[i]] = b
        elif a != b:
            partner[large[i]] = b
            if unite(root, a, b):
                apart -= 1
                if apart == 1:
                    break
    for level in range(len(root)):
        root[level] = root[root[level]]


@bare
def drop_singletons(codes, offsets, freq, counts, rows, waiting, keep):
    """Clear `keep` for singletons, in time linear in the rows however long their chains are.

    Levels of all effects are numbered together, from `offsets`. `rows` starts at zero and holds the
    XOR of each level's remaining row numbers, which is the row itself once one is left.
    """
    effects = len(offsets) - 1
    for e in range(effects):
        column, own = codes[e], rows[offsets[e] :]
        for i in range(len(column)):
            own[column[i]] ^= i
    top = 0
    for level in range(len(counts)):
        if counts[level] == 1:
            waiting[top] = level
            top += 1
    while top:
        top -= 1
        level = waiting[top]
        row = rows[level]
        if counts[level] != 1 or (len(freq) and freq[row] > 1):
            continue
        keep[row] = False
        for e in range(effects):
            level = offsets[e] + codes[e][row]
            counts[level] -= 1
            rows[level] ^= row
            if counts[level] == 1:
                waiting[top] = level
                top += 1
