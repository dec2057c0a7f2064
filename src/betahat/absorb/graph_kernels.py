# mypy: allow-untyped-defs
"""Kernels on the reduced system: sparse products, orderings and two kinds of Cholesky factor.

Vectors are (size, 4), four columns side by side. A sparse matrix is `starts`, `columns` and
`values` by rows, without its diagonal. Results go into arrays that the caller made.
"""

import numpy as np

from betahat.absorb.lanes import add, load, spread, store
from betahat.numerics.lanes import bare


@bare
def dots(a, b, scale, out):
    """out = sum of a * b * scale over the rows; an empty `scale` stands for ones."""
    total = spread(0.0)
    for i in range(len(a)):
        total = total + load(a, i) * load(b, i) * (scale[i] if len(scale) else 1.0)
    store(out, 0, total)


@bare
def update(y, keep, x, step):
    """y = y * keep + x * step, with a factor for each column."""
    for i in range(len(y)):
        store(y, i, load(y, i) * load(keep, 0) + load(x, i) * load(step, 0))


@bare
def scale_rows(x, scale, out):
    for i in range(len(scale)):
        store(out, i, load(x, i) * scale[i])


@bare
def less(x, scale, some, out):
    """out = x * scale - some, where `some` may lack the last columns."""
    for i in range(len(x)):
        store(out, i, load(x, i) * scale[i])
        for j in range(some.shape[1]):
            out[i, j] -= some[i, j]


@bare
def balance(labels, share, totals, x):
    """Make x sum to zero on each label, taking each row's `share` of the excess from it."""
    for i in range(len(labels)):
        add(totals, labels[i], load(x, i))
    for i in range(len(labels)):
        store(x, i, load(x, i) - load(totals, labels[i]) * share[i])


@bare
def fill_rows(keys, totals, starts, columns, values):
    """Turn a hash table of entries into rows. `starts` is zeros, two longer than the rows."""
    for key in keys:
        if key:
            starts[(key >> 32) + 2] += 1
            starts[(key & 0xFFFFFFFF) + 2] += 1
    for j in range(2, len(starts)):
        starts[j] += starts[j - 1]
    for i in range(len(keys)):
        if keys[i]:
            j, k = keys[i] >> 32, keys[i] & 0xFFFFFFFF
            for _ in range(2):
                columns[starts[j + 1]], values[starts[j + 1]] = k, totals[i]
                starts[j + 1] += 1
                j, k = k, j


@bare
def multiply(starts, columns, values, diagonal, x, out):
    for j in range(len(diagonal)):
        total = load(x, j) * diagonal[j]
        for i in range(starts[j], starts[j + 1]):
            total = total + load(x, columns[i]) * values[i]
        store(out, j, total)


@bare
def add_border(border, narrow, x, inner, out, total):
    """out = inner + B narrow, and total += B' x, in one reading of B."""
    for j in range(len(border)):
        own, row = load(x, j), load(inner, j)
        for t in range(border.shape[1]):
            row = row + load(narrow, t) * border[j, t]
            add(total, t, own * border[j, t])
        store(out, j, row)


@bare
def breadth_first(starts, columns, order, depth):
    """Order each component outwards from a far end of it (Cuthill and McKee 1969).

    `depth` starts at -1 and gets each node's layer; layers are numbered on through components.
    """
    done, layer = 0, 0
    for seed in range(len(order)):
        if depth[seed] >= 0:
            continue
        end = done + 1
        order[done] = seed
        for _ in range(2):  # the second search starts where the first one ended
            for i in range(done, end):
                depth[order[i]] = -1
            order[done] = order[end - 1]
            depth[order[done]] = layer
            head, end = done, done + 1
            while head < end:
                node = order[head]
                head += 1
                for i in range(starts[node], starts[node + 1]):
                    if depth[columns[i]] < 0:
                        depth[columns[i]] = depth[node] + 1
                        order[end] = columns[i]
                        end += 1
        done, layer = end, depth[order[end - 1]] + 1


@bare
def profile(starts, columns, position, first):
    """The first column of each reordered row."""
    for j in range(len(position)):
        least = position[j]
        for i in range(starts[j], starts[j + 1]):
            least = min(least, position[columns[i]])
        first[position[j]] = least


@bare
def fill_lower(starts, columns, values, diagonal, position, origins, entries):
    """Write the reordered matrix's entry (j, k), k <= j, to entries[origins[j] + k]."""
    for node in range(len(position)):
        j = position[node]
        entries[origins[j] + j] = diagonal[node]
        for i in range(starts[node], starts[node + 1]):
            if position[columns[i]] < j:
                entries[origins[j] + position[columns[i]]] = values[i]


@bare
def forward(first, origins, entries, inverse, lo, hi, x):
    """Solve L y = x in place on rows lo..hi-1, x being zero before them; x[0] is row lo.

    L[j, k] is entries[origins[j] + k] from k = first[j]; `inverse` holds 1 / L[j, j], or 0.
    """
    for j in range(lo, hi):
        a, b, c, d = load(x, j - lo), spread(0.0), spread(0.0), spread(0.0)
        k, row = max(first[j], lo), origins[j]
        while k + 4 <= j:  # four sums, so that none waits for the one before
            a = a - load(x, k - lo) * entries[np.uint64(row + k)]
            b = b - load(x, k - lo + 1) * entries[np.uint64(row + k + 1)]
            c = c - load(x, k - lo + 2) * entries[np.uint64(row + k + 2)]
            d = d - load(x, k - lo + 3) * entries[np.uint64(row + k + 3)]
            k += 4
        a = (a + b) + (c + d)
        while k < j:
            a = a - load(x, k - lo) * entries[np.uint64(row + k)]
            k += 1
        # Entries far from the diagonal can decay into subnormal numbers, which are very slow.
        store(x, j - lo, (a * inverse[j] + 1e-120) - 1e-120)


@bare
def backward(first, origins, entries, inverse, x):
    """Solve L' y = x in place."""
    for j in range(len(first) - 1, -1, -1):
        solved = load(x, j) * inverse[j]
        store(x, j, solved)
        for k in range(first[j], j):
            store(x, k, load(x, k) - solved * entries[np.uint64(origins[j] + k)])


@bare
def factor_envelope(matrix, order, position, scale, shift, null, factor, rows):
    """Cholesky factor of the reordered matrix, scaled on both sides, four rows at a time.

    `shift` is added to the diagonal, and a level whose pivot is below `null` is left out.
    `rows` is room for the widest four rows.
    """
    starts, columns, values, diagonal = matrix
    first, origins, entries, inverse = factor
    for top in range(0, len(order), 4):
        count, lo = min(4, len(order) - top), top
        for lane in range(count):
            lo = min(lo, first[top + lane])
        for k in range(top + 4 - lo):
            store(rows, k, spread(0.0))
        for lane in range(count):
            node = order[top + lane]
            rows[top + lane - lo, lane] = diagonal[node] * scale[node] * scale[node] + shift
            for i in range(starts[node], starts[node + 1]):
                k = position[columns[i]]
                if k < top + lane:
                    rows[k - lo, lane] = values[i] * scale[node] * scale[columns[i]]
        forward(first, origins, entries, inverse, lo, top, rows)
        for lane in range(count):
            j = top + lane
            left = load(rows, j - lo)
            for k in range(first[j], j):
                entries[np.uint64(origins[j] + k)] = rows[np.uint64(k - lo), lane]
                left = left - load(rows, k - lo) * rows[np.uint64(k - lo), lane]
            store(rows, j - lo, left)
            pivot = rows[j - lo, lane]
            inverse[j] = 1.0 / np.sqrt(pivot) if pivot > null else 0.0
            store(rows, j - lo, left * inverse[j])


@bare
def eliminate(edges, scratch, node, factor):
    """Approximate Cholesky factor of a graph Laplacian (Kyng and Sachdeva 2016).

    Nodes go in the order of their numbers, from `node`. The clique that each leaves among its
    neighbours is replaced by a random tree with the same expectation, so edges never multiply. An
    edge hangs in the list of its lower end. Returns the node at which the factor ran out of room.
    """
    heads, following, targets, weights = edges
    place, freed, near, weight, tail = scratch
    starts, columns, values, inverse = factor
    state = np.uint64(node + 1)
    while node < len(heads):
        if starts[node] + len(heads) - node > len(columns):
            break
        count, edge = 0, heads[node]
        while edge >= 0:
            cell = np.int64(place[targets[edge]])
            if cell < count and near[cell] == targets[edge]:
                weight[cell] += weights[edge]
            else:
                place[targets[edge]] = count
                near[count], weight[count], freed[count] = targets[edge], weights[edge], edge
                count += 1
            edge = following[edge]
        gap = count // 3 + 1
        while gap:  # Shell sort: joining light neighbours to heavier ones keeps the variance low
            for c in range(gap, count):
                other, w, d = near[c], weight[c], c
                while d >= gap and weight[d - gap] > w:
                    near[d], weight[d] = near[d - gap], weight[d - gap]
                    d -= gap
                near[d], weight[d] = other, w
            gap = 0 if gap == 1 else gap // 3 + (gap < 3)
        tail[count] = 0.0
        for c in range(count - 1, -1, -1):
            tail[c] = tail[c + 1] + weight[c]
        inverse[node] = 1.0 / tail[0] if tail[0] > 0 else 0.0
        starts[node + 1] = starts[node] + count
        for c in range(count):
            columns[starts[node] + c], values[starts[node] + c] = near[c], weight[c] * inverse[node]
        for c in range(count - 1):
            state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
            draw = (state >> np.uint64(11)) * 2.0**-53 * tail[c + 1]
            low, high = c + 1, count - 1
            while low < high:
                middle = (low + high + 1) // 2
                low, high = (middle, high) if tail[middle] > draw else (low, middle - 1)
            edge, lower = freed[c], min(near[c], near[low])
            targets[edge] = max(near[c], near[low])
            weights[edge] = weight[c] * inverse[node] * tail[c + 1]
            following[edge], heads[lower] = heads[lower], edge
        node += 1
    return node


@bare
def hang_edges(starts, columns, values, position, edges):
    """The lists that `eliminate` starts from."""
    heads, following, targets, weights = edges
    edge = 0
    for j in range(len(position)):
        for i in range(starts[j], starts[j + 1]):
            if position[columns[i]] > position[j]:
                targets[edge], weights[edge] = position[columns[i]], abs(values[i])
                following[edge], heads[position[j]] = heads[position[j]], edge
                edge += 1


@bare
def add_approximate(factor, nodes, signs, right, x, out):
    """out += the factor's solution for `right`, whose rows `nodes` it covers. `x` is room."""
    starts, columns, values, inverse = factor
    for j in range(len(nodes)):
        store(x, j, load(right, nodes[j]) * signs[j])
    for j in range(len(nodes)):
        passed = load(x, j)
        for i in range(starts[j], starts[j + 1]):
            add(x, columns[i], passed * values[i])
    for j in range(len(nodes) - 1, -1, -1):
        total = load(x, j) * inverse[j]
        for i in range(starts[j], starts[j + 1]):
            total = total + load(x, columns[i]) * values[i]
        store(x, j, total)
        add(out, nodes[j], total * signs[j])


@bare
def peel(ends, degree, incident, children, parents, edges):
    """List a forest's edges from the leaves inwards. `degree` and `incident` start at zero."""
    for edge in range(len(ends)):
        for side in range(2):
            degree[ends[edge, side]] += 1
            incident[ends[edge, side]] ^= edge
    count = 0
    for seed in range(len(degree)):
        node = seed
        while node <= seed and degree[node] == 1:
            edge = incident[node]
            parent = ends[edge, 0] + ends[edge, 1] - node
            children[count], parents[count], edges[count] = node, parent, edge
            count += 1
            degree[node] = 0
            degree[parent] -= 1
            incident[parent] ^= edge
            node = parent


@bare
def flow_energy(children, parents, resistance, demand, out):
    """The energy of the one flow along a forest that meets `demand`, which is used up."""
    total = spread(0.0)
    for edge in range(len(children)):
        flow = load(demand, children[edge])
        add(demand, parents[edge], flow)
        total = total + flow * flow * resistance[edge]
    store(out, 0, total)
