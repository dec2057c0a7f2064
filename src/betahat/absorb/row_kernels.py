# mypy: allow-untyped-defs
"""Kernels on rows that are grouped by the eliminated effect. They read only codes and weights.

`groups` and each `side` are the tuples `Groups` and `Side` of grouped.py. A kernel works on the
groups from `g0` up to `g1`, and adds into arrays that the caller made.
"""

import numpy as np

from betahat.absorb.lanes import add, load, pack, spread, store
from betahat.absorb.level_kernels import unite
from betahat.numerics.lanes import add_first_lanes, bare, first_lanes

TILE = 512  # rows whose lanes stay in the first cache


@bare
def _gather(side, lo, hi, x, base, rows):
    """rows += D x, for the parts of one side."""
    for p in range(len(side.slots)):
        codes, first = side.codes[p, lo:hi], base + side.offsets[p]
        if side.slots[p] < 0:
            for i in range(len(codes)):
                add(rows, i, load(x, first + codes[i]))
        else:
            values = side.values[side.slots[p], lo:hi]
            for i in range(len(codes)):
                add(rows, i, load(x, first + codes[i]) * values[i])


@bare
def _scatter(side, lo, hi, rows, base, out):
    """out += D' rows, for the parts of one side."""
    for p in range(len(side.slots)):
        codes, first = side.codes[p, lo:hi], base + side.offsets[p]
        if side.slots[p] < 0:
            for i in range(len(codes)):
                add(out, first + codes[i], load(rows, i))
        else:
            values = side.values[side.slots[p], lo:hi]
            for i in range(len(codes)):
                add(out, first + codes[i], load(rows, i) * values[i])


@bare
def sweep(groups, wide, narrow, g0, g1, x, sums, fitted, out, squares, rows):
    """Fit the eliminated effect to what x leaves: c = (D1'W D1)^+ (sums - D1'W D2 x).

    With t = D1 c + D2 x, it stores c in `fitted`, adds D2'W t to `out`, and adds each row's sum of
    t^2 over the columns to `squares`. Any of these may be empty, and is then zero or not wanted.
    `x` and `out` are (sets, size, 4); `sums` and `fitted` are (parts, groups, m). `rows` is room
    for the lanes of TILE rows and one group, and one more.
    """
    starts, weights, basis, inverse = groups
    m, spare = max(sums.shape[2], fitted.shape[2]), len(rows) - 1
    weighted, wanted = len(weights) > 0, len(out) > 0 or len(squares) > 0
    while g0 < g1:
        end = g0 + 1
        while end < g1 and starts[end] - starts[g0] < TILE:
            end += 1
        lo, hi = np.int64(starts[g0]), np.int64(starts[end])
        for s in range(max(len(x), len(out))):
            for i in range(hi - lo):
                store(rows, i, spread(0.0))
            if len(x):
                _gather(wide, lo, hi, x, s * x.shape[1], rows)
                _gather(narrow, lo, hi, x, s * x.shape[1], rows)
            j = 4 * s
            for q in range(len(inverse)):
                for g in range(g0, end):
                    a, b, c = np.int64(starts[g]), np.int64(starts[g + 1]), spread(0.0)
                    if len(sums):
                        c = pack(
                            sums[q, g, j],
                            sums[q, g, min(j + 1, m - 1)],
                            sums[q, g, min(j + 2, m - 1)],
                            sums[q, g, min(j + 3, m - 1)],
                        )
                    if len(x):
                        if q or weighted:
                            for i in range(a, b):
                                w = weights[i] if weighted else 1.0
                                c = c - load(rows, i - lo) * (w * basis[q - 1, i] if q else w)
                        else:
                            for i in range(a, b):
                                c = c - load(rows, i - lo)
                    c = c * inverse[q, g]
                    if len(fitted):
                        store(rows, spare, c)
                        for lane in range(min(4, m - j)):
                            fitted[q, g, j + lane] = rows[spare, lane]
                    if wanted and q:
                        for i in range(a, b):
                            add(rows, i - lo, c * basis[q - 1, i])
                    elif wanted:
                        for i in range(a, b):
                            add(rows, i - lo, c)
            if len(squares):
                for i in range(hi - lo):
                    for lane in range(4):
                        squares[lo + i] += rows[i, lane] * rows[i, lane]
            if len(out):
                if weighted:
                    for i in range(hi - lo):
                        store(rows, i, load(rows, i) * weights[lo + i])
                _scatter(wide, lo, hi, rows, s * out.shape[1], out)
                _scatter(narrow, lo, hi, rows, s * out.shape[1], out)
        g0 = end


@bare(inline=True)
def _add_means(groups, codes, g0, x, sign, means, width):
    starts, weights, _, inverse = groups
    source, target = np.intp(x.ctypes.data), np.intp(means.ctypes.data)
    for g in range(g0, g0 + len(means)):
        total = spread(0.0)
        i, end = np.uint64(starts[g]), np.uint64(starts[g + 1])
        while i + np.uint64(1) < end and not len(weights):  # in pairs, to halve the wait for sums
            row = first_lanes(source + 8 * width * codes[i], width)
            total = total + (row + first_lanes(source + 8 * width * codes[i + np.uint64(1)], width))
            i += np.uint64(2)
        for k in range(i, end):
            row = first_lanes(source + 8 * width * codes[k], width)
            total = total + (row * weights[k] if len(weights) else row)
        add_first_lanes(target + 8 * width * (g - g0), total * (sign * inverse[0, g]), width)


@bare
def add_means(groups, codes, g0, x, sign, means):
    """means[g - g0] += sign * the weighted mean of x[codes] in group g, for 2 or 4 columns.

    With `spread_means` this is `sweep` for plain dummies, in halves, so that only one table at a
    time needs the cache.
    """
    if x.shape[1] == 2:
        _add_means(groups, codes, g0, x, sign, means, np.intp(2))
    else:
        _add_means(groups, codes, g0, x, sign, means, np.intp(4))


@bare(inline=True)
def _spread_means(groups, codes, g0, means, out, width):
    starts, weights, _, _ = groups
    source, target = np.intp(means.ctypes.data), np.intp(out.ctypes.data)
    for g in range(g0, g0 + len(means)):
        mean = first_lanes(source + 8 * width * (g - g0), width)
        for i in range(starts[g], starts[g + 1]):
            row = mean * weights[i] if len(weights) else mean
            add_first_lanes(target + 8 * width * codes[i], row, width)


@bare
def spread_means(groups, codes, g0, means, out):
    """out[codes] += weights * means[group - g0], for 2 or 4 columns."""
    if out.shape[1] == 2:
        _spread_means(groups, codes, g0, means, out, np.intp(2))
    else:
        _spread_means(groups, codes, g0, means, out, np.intp(4))


@bare
def spread_own_means(groups, codes, g0, g1, x, room, out):
    """`add_means` and then `spread_means`, for as many groups at a time as `room` has rows."""
    for start in range(g0, g1, len(room)):
        means = room[: min(len(room), g1 - start)]
        for row in range((means.size + 3) // 4):
            store(means, row, spread(0.0))
        add_means(groups, codes, start, x, 1.0, means)
        spread_means(groups, codes, start, means, out)


@bare
def scale_means(sums, inverse, means):
    """means = sums * inverse, by rows, for 2 or 4 columns."""
    for j in range(0, means.shape[1], 2):
        for g in range(len(means)):
            means[g, j], means[g, j + 1] = sums[g, j] * inverse[g], sums[g, j + 1] * inverse[g]


@bare
def shift_sums(g0, g1, sums, scale, shift, out):
    """out = sums * scale - shift, on rows g0..g1-1."""
    for g in range(g0, g1):
        for j in range(len(shift)):
            out[np.uint64(g), j] = sums[np.uint64(g), j] * scale - shift[j]


@bare
def add_diagonal(starts, weights, codes, inverse, g0, g1, out):
    """Add what each group explains of a level's weight, as if it never came back to a level."""
    for g in range(g0, g1):
        a, b, run = starts[g], starts[g + 1], 0.0
        for i in range(a, b):
            weight = weights[i] if len(weights) else 1.0
            run = run if i > a and codes[i] == codes[np.uint64(i - 1)] else 0.0
            out[codes[i]] += weight * (2.0 * run + weight) * inverse[g]
            run += weight


@bare
def count_pairs(codes, others, first, counts):
    for i in range(len(codes)):
        counts[codes[i], first + others[i]] += 1


@bare
def tabulate(groups, narrow, g0, g1, table, gram):
    """Add each group's sums of the narrow parts to `table` (parts, groups from g0, width).

    `gram` gets the products of different narrow parts, above the diagonal.
    """
    starts, weights, basis, _ = groups
    codes, values, slots, offsets = narrow
    weighted = len(weights) > 0
    for p in range(len(slots)):
        slot, first = slots[p], offsets[p] - offsets[0]
        for q in range(len(table)):
            for g in range(g0, g1):
                if weighted or q or slot >= 0:
                    for i in range(starts[g], starts[g + 1]):
                        w = (weights[i] if weighted else 1.0) * (basis[q - 1, i] if q else 1.0)
                        w *= values[slot, i] if slot >= 0 else 1.0
                        table[q, g - g0, first + codes[p, i]] += w
                else:
                    for i in range(starts[g], starts[g + 1]):
                        table[q, g - g0, first + codes[p, i]] += 1.0
        for r in range(p + 1, len(slots)):
            for i in range(starts[g0], starts[g1]):
                w = (weights[i] if weighted else 1.0) * (values[slot, i] if slot >= 0 else 1.0)
                w *= values[slots[r], i] if slots[r] >= 0 else 1.0
                gram[first + codes[p, i], offsets[r] - offsets[0] + codes[r, i]] += w


@bare
def scale_table(table, inverse, g0):
    """Scale the rows of `tabulate`'s table so that their products are what the groups explain."""
    sets = table.shape[2] // 4
    for q in range(len(table)):
        for g in range(table.shape[1]):
            first, root = (q * table.shape[1] + g) * sets, np.sqrt(inverse[q, g0 + g])
            for s in range(first, first + sets):
                store(table, s, load(table, s) * root)


@bare
def _moves(codes, a, b):
    """Whether rows a..b-1 have more than one level. If not, their group's dummy fits its dummy."""
    differ = codes[np.uint64(b - 1)] != codes[a]
    for i in range(b if differ else a, b):
        differ |= codes[i] != codes[a]
    return differ


@bare(inline=True)
def _subtract_runs(codes, weights, values, basis, a, b, table, row, scale, out):
    """out[level] -= scale * table[row] * the sum of weights * values * basis, run by run."""
    sets, total = out.shape[1] // 4, 0.0
    for i in range(a, b):
        term = (weights[i] if len(weights) else 1.0) * (values[i] if len(values) else 1.0)
        total += term * basis[i] if len(basis) else term
        if i + 1 == b or codes[i + 1] != codes[i]:
            for s in range(sets):
                add(out, codes[i] * sets + s, load(table, row * sets + s) * (-total * scale))
            total = 0.0


@bare
def border(groups, codes, values, narrow, g0, g1, table, out):
    """Add one wide part's rows of B to `out` (size, width); `values` is empty for dummies.

    `table` comes from `tabulate`, and the width is a multiple of 4.
    """
    starts, weights, basis, inverse = groups
    others, other_values, slots, offsets = narrow
    dummies, none = len(values) == 0, values[:0]
    for g in range(g0, g1):
        a, b = starts[g], starts[g + 1]
        if dummies and not _moves(codes, a, b):
            continue
        _subtract_runs(codes, weights, values, none, a, b, table, g - g0, inverse[0, g], out)
        for q in range(1, len(inverse)):
            row, scale = q * table.shape[1] + g - g0, inverse[q, g]
            _subtract_runs(codes, weights, values, basis[q - 1], a, b, table, row, scale, out)
        for r in range(len(slots)):
            first, other = np.uint32(offsets[r] - offsets[0]), others[r]
            if dummies and not len(weights) and slots[r] < 0:
                for i in range(a, b):
                    out[codes[i], first + other[i]] += 1.0
                continue
            for i in range(a, b):
                term = (weights[i] if len(weights) else 1.0) * (1.0 if dummies else values[i])
                term *= other_values[slots[r], i] if slots[r] >= 0 else 1.0
                out[codes[i], first + other[i]] += term


@bare
def add_pairs(groups, codes, g0, g1, out):
    """Add w_i w_j / (the group's weight) to out[codes[i], codes[j]], for rows j < i of a group."""
    starts, weights, _, inverse = groups
    for g in range(g0, g1):
        a, b = np.uint64(starts[g]), np.uint64(starts[g + 1])
        for i in range(a if _moves(codes, starts[g], starts[g + 1]) else b, b):
            row, share = out[codes[i]], inverse[0, g]
            if len(weights):
                share *= weights[i]
                for j in range(a, i):
                    row[codes[j]] += share * weights[j]
            else:
                for j in range(a, i):
                    row[codes[j]] += share


@bare
def least_levels(starts, wide, g0, g1, least):
    """Each group's least level of the first wide part, plus 1; 0 if it adds nothing to A."""
    codes, every = wide.codes[0], len(wide.slots) > 1 or wide.slots[0] >= 0
    for g in range(g0, g1):
        low = high = codes[starts[g]]
        for i in range(starts[g], starts[g + 1]):
            low, high = min(low, codes[i]), max(high, codes[i])
        least[g] = low + 1 if every or low < high else 0


@bare
def _cells(groups, wide, g, place, levels, sums, moves):
    """List the levels that group g meets, and return how many there are.

    `sums[c]` holds cell c's products with each eliminated part, then with itself, and `place` maps
    a level to its cell. `moves[p]` is false for dummies that the group's own dummy fits.
    """
    starts, weights, basis, inverse = groups
    codes, values, slots, offsets = wide
    a, b, parts, count = starts[g], starts[g + 1], len(inverse), 0
    for p in range(len(slots)):
        moves[p] = slots[p] >= 0 or _moves(codes[p], a, b)
        for i in range(a if moves[p] else b, b):
            level = offsets[p] + codes[p, i]
            cell = np.int64(place[level])
            if cell >= count or levels[cell] != level:
                cell, place[level], levels[count] = count, count, level
                count += 1
                for q in range(parts + 1):
                    sums[cell, q] = 0.0
            v = values[slots[p], i] if slots[p] >= 0 else 1.0
            wv = weights[i] * v if len(weights) else v
            sums[cell, 0] += wv
            for q in range(1, parts):
                sums[cell, q] += wv * basis[q - 1, i]
            sums[cell, parts] += wv * v
    return count


@bare(inline=True)
def _add_entry(keys, totals, j, k, value):
    """Add to entry (j, k), j != k, of a symmetric matrix in a hash table; 1 if the entry is new."""
    key = min(j, k) << 32 | max(j, k)
    mask = np.uint64(len(keys) - 1)
    slot = np.uint64(key) * np.uint64(0x9E3779B97F4A7C15)
    slot = (slot ^ slot >> np.uint64(29)) * np.uint64(0xBF58476D1CE4E5B9) >> np.uint64(32) & mask
    while keys[slot] != key and keys[slot] != 0:
        slot = (slot + np.uint64(1)) & mask
    new = keys[slot] == 0
    keys[slot] = key
    totals[slot] += value
    return new


@bare
def add_entries(new_keys, new_totals, keys, totals):
    """Add entries to a hash table that has room for them, and return how many were new."""
    added = 0
    for i in range(len(new_keys)):
        key = new_keys[i]
        if key:
            added += _add_entry(keys, totals, key >> 32, key & 0xFFFFFFFF, new_totals[i])
    return added


@bare
def assemble(groups, wide, chosen, scratch, keys, totals, diagonal, room, sampled):
    """Add the shares of A of the groups `chosen`, while `room` new entries last.

    Returns the groups done, the entries added, the pairs visited, and the room that the next group
    asks for. With `sampled`, one set of dummies only, a group's pairs are replaced by a random tree
    with the same expectation (Kyng and Sachdeva 2016).
    """
    starts, weights, _, inverse = groups
    codes, values, slots, offsets = wide
    place, levels, sums, moves = scratch
    parts, sides, added, work = len(inverse), len(slots), 0, 0
    for done in range(len(chosen)):
        g = chosen[done]
        a, b = starts[g], starts[g + 1]
        count = _cells(groups, wide, g, place, levels, sums, moves)
        pairs = count if sampled else count * (count - 1) // 2
        if added + pairs > room:
            return done, added, work, pairs
        work += pairs
        if sampled:
            for c in range(count - 2, -1, -1):
                sums[c, 1] += sums[c + 1, 1]  # the weight of the cells from c on
            for c in range(count - 1):
                draw = ((g * 0.7548776662466927 + c * 0.6180339887498949) % 1.0) * sums[c + 1, 1]
                low, high = c + 1, count - 1
                while low < high:
                    middle = (low + high + 1) // 2
                    low, high = (middle, high) if sums[middle, 1] > draw else (low, middle - 1)
                value = -sums[c, 0] * sums[c + 1, 1] * inverse[0, g]
                added += _add_entry(keys, totals, levels[c], levels[low], value)
            continue
        for c in range(count):
            own, share = sums[c, parts], -sums[c, 0] * inverse[0, g]
            for q in range(parts):
                own -= sums[c, q] * sums[c, q] * inverse[q, g]
            diagonal[levels[c]] += own
            for d in range(c):
                value = share * sums[d, 0]
                for q in range(1, parts):
                    value -= sums[c, q] * sums[d, q] * inverse[q, g]
                added += _add_entry(keys, totals, levels[c], levels[d], value)
        for p in range(sides):
            for r in range(p):
                for i in range(a if moves[p] and moves[r] else b, b):
                    value = weights[i] if len(weights) else 1.0
                    value *= values[slots[p], i] if slots[p] >= 0 else 1.0
                    value *= values[slots[r], i] if slots[r] >= 0 else 1.0
                    j, k = offsets[p] + codes[p, i], offsets[r] + codes[r, i]
                    _add_entry(keys, totals, j, k, value)
    return len(chosen), added, work, 0


@bare
def add_leverage(groups, wide, g0, g1, scratch, position, origins, entries, mixed, out):
    """Add d' Z d to each row, d being its wide columns net of the eliminated effect.

    Z[j, k] is entries[origins[J] + K], for J >= K the positions of j and k. `mixed` is room for
    Z m_q by cell, m_q being the group's coefficients on part q, and after that for m_q' Z m_r.
    """
    starts, _, basis, inverse = groups
    codes, values, slots, offsets = wide
    place, levels, sums, moves = scratch
    parts = len(inverse)
    for g in range(g0, g1):
        count = _cells(groups, wide, g, place, levels, sums, moves)
        for q in range(parts):
            for c in range(count):
                total, j = 0.0, position[levels[c]]
                for d in range(count):
                    k = position[levels[d]]
                    total += entries[origins[max(j, k)] + min(j, k)] * sums[d, q]
                mixed[c, q] = total * inverse[q, g]
            for r in range(parts):
                total = 0.0
                for c in range(count):
                    total += mixed[c, q] * sums[c, r]
                mixed[count + r, q] = total * inverse[r, g]
        for i in range(starts[g], starts[g + 1]):
            total = 0.0
            for q in range(parts):
                for r in range(parts):
                    both = (basis[q - 1, i] if q else 1.0) * (basis[r - 1, i] if r else 1.0)
                    total += both * mixed[count + r, q]
            for p in range(len(slots)):
                if not moves[p]:
                    continue
                level = offsets[p] + codes[p, i]
                inner, j = 0.0, position[level]
                for q in range(parts):
                    inner -= 2.0 * mixed[place[level], q] * (basis[q - 1, i] if q else 1.0)
                for r in range(len(slots)):
                    if moves[r]:
                        k = position[offsets[r] + codes[r, i]]
                        v = values[slots[r], i] if slots[r] >= 0 else 1.0
                        inner += entries[origins[max(j, k)] + min(j, k)] * v
                total += inner * (values[slots[p], i] if slots[p] >= 0 else 1.0)
            out[i] += total


@bare
def grow_forest(starts, weights, codes, least, root, ends, resistance, count):
    """Add edges to a spanning forest of one effect's levels until `resistance` is full.

    An edge is two successive rows of a group among those of weight `least` or more. Returns the
    count of edges so far.
    """
    for g in range(len(starts) - 1):
        if count == len(resistance):
            break
        before, before_weight = -1, 1.0
        for i in range(starts[g], starts[g + 1]):
            level, weight = np.int64(codes[i]), weights[i] if len(weights) else 1.0
            if weight < least:
                continue
            if before >= 0 and before != level and unite(root, before, level):
                ends[count, 0], ends[count, 1] = before, level
                resistance[count] = 1.0 / weight + 1.0 / before_weight
                count += 1
            before, before_weight = level, weight
    return count
