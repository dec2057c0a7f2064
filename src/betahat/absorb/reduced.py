"""The reduced system of a large design, and the choice of a method for it.

Methods are tried from the cheapest up, and each gets about the time that the next would take to
set up, so no graph costs much more than it would with the best method known beforehand.
"""

from __future__ import annotations

import itertools
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from betahat.absorb import assembly, graph_kernels
from betahat.absorb.effects import Part, reciprocal, unsigned
from betahat.absorb.factors import Approximate, Envelope, Forest
from betahat.absorb.gradients import Attempt, Effort, System, iterate
from betahat.absorb.grouped import Grouped, from_lanes, to_lanes
from betahat.absorb.layout import Layout, Solved
from betahat.absorb.leverage import reduced_leverage
from betahat.absorb.sparse import Entries, Sparse
from betahat.absorb.tabulated import Pivoted, unexplained, whitener
from betahat.numerics.arrays import Floats
from betahat.numerics.threads import map_ordered

_LAST_EFFORT = Effort(steps=10_000, grace=1000, tolerance=1e-7)
_SHIFT = 1e-12
_OVERHEAD = 150_000  # nanoseconds that a step of an iteration spends in Python
_MOST_ENTRIES, _MOST_FLOPS = 1.5e8, 3e11  # of an exact factor that is the last resort


@dataclass(frozen=True, slots=True, eq=False)
class Method:
    """One way to solve the reduced system."""

    solve: Callable[[Floats], Attempt]  # for four columns of norm 1
    amplification: float  # see `Layout.amplification`
    rank: int | None = None  # known only to an exact factor


class Reduced:
    """Solves for the parts `layout.rest` net of the eliminated effect."""

    def __init__(self, layout: Layout) -> None:
        self.blocks = Blocks(layout)
        self.reduce, self.substitute = self.blocks.rows.reduce, self.blocks.rows.substitute
        self._untried: Iterator[Method] | None = None
        self._method: Method | None = None
        self._choosing = threading.Lock()

    def solve(self, right: Floats, norms: Floats) -> Solved:
        """The coefficients of `rest`. Their error is infinite if every method fails."""
        sets, m = list(to_lanes(right * reciprocal(norms))), len(norms)
        method = self._method or self._after(None, len(sets))
        while method is not None:
            if attempts := self._attempt(method, sets):
                x = from_lanes([attempt.x for attempt in attempts], m)
                left = from_lanes([attempt.residual for attempt in attempts], m)
                error = np.concatenate([attempt.error for attempt in attempts])[:m]
                # Each step of an iteration adds its own rounding.
                growth = np.sqrt(1 + max(attempt.steps for attempt in attempts))
                amplification = method.amplification * growth
                return Solved(x * norms, left * norms, error * norms, amplification, method.rank)
            method = self._after(method, len(sets))
        return Solved(right, right, np.full(m, np.inf), np.inf, None)

    def leverage(self) -> Floats:
        """What `rest` adds to each row's leverage, per unit of weight."""
        own = self.blocks
        return reduced_leverage(own.layout, own.rows, own.border, own.corner, own.matrix)

    def _attempt(self, method: Method, sets: list[Floats]) -> list[Attempt]:
        """An attempt for each set of four columns, or none if any fails."""
        # Without the matrix, it is each pass over the rows that uses the threads.
        large = self.blocks.size > 2000 and self.blocks.matrix is not None
        attempts = []
        for attempt in (map_ordered if large else map)(method.solve, sets):
            if not np.isfinite(attempt.error).all():
                return []
            attempts.append(attempt)
        return attempts

    def _after(self, failed: Method | None, sets: int) -> Method | None:
        """The next method. Later solves start from it, unless it was the last."""
        with self._choosing:
            if self._method is failed:
                self._untried = self._untried or self.blocks.methods(sets)
                following = next(self._untried, None)
                if following is None:
                    return None
                self._method = following
            return self._method


class Blocks:
    """The blocks A, B and E of the reduced system, and the methods that can be built on them."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.rows = layout.grouped(layout.wide_count())
        self.size = self.rows.wide_size
        self.metric, self.pinned = reciprocal(self.rows.squares), layout.pinned()
        self.border, self.corner = assembly.dense_blocks(self.rows)
        self.whole = None if self.size else self.corner  # S, once it is held dense
        self._factored = False
        self._islands = []
        for p, islands in layout.islands.items():
            squares = layout.rest[p].squares
            share = squares / np.bincount(islands.labels, squares)[islands.labels]
            self._islands.append((layout.span(p), islands.count, unsigned(islands.labels), share))

    @cached_property
    def matrix(self) -> Sparse | None:
        """A, which is worth having at once if a product with it costs far less than a pass."""
        return assembly.assemble(self.rows, 12, 0.2, 16 * self.rows.nobs) if self.size else None

    def methods(self, sets: int) -> Iterator[Method]:
        """The methods in the order to try them for so many sets of four columns.

        Each is set up only when it is asked for.
        """
        step = sets * (1.5 * self.rows.nobs + _OVERHEAD)  # of an iteration, in nanoseconds
        yield from self._dense(8 * self.rows.nobs + 24 * _OVERHEAD)  # what a sparse factor costs
        yield from self._exact(1)
        yield from self._dense(9 * step + 10 * _OVERHEAD)
        yield from self._diagonal()
        yield from self._dense(60 * step)
        yield from self._exact(4)
        yield from self._approximate(Effort(500, grace=20))
        yield from self._exact(np.inf)
        yield from self._approximate(_LAST_EFFORT)

    def _apply(self, x: Floats) -> Floats:
        wide, narrow = x[: self.size], x[self.size :]
        if self.whole is not None:
            return self.whole @ x
        inner = self.rows.apply(wide) if self.matrix is None else self.matrix.apply(wide)
        if not len(narrow):
            return inner
        out = np.empty_like(x)
        out[self.size :] = self.corner @ narrow
        graph_kernels.add_border(self.border, narrow, wide, inner, out, out[self.size :])
        return out

    def _balance(self, right: Floats) -> None:
        """A right-hand side sums to zero on each island, but for rounding, which this removes."""
        for span, count, labels, share in self._islands:
            graph_kernels.balance(labels, share, np.zeros((count, 4)), right[span])

    def _dense(self, budget: float) -> Iterator[Method]:
        """A dense Cholesky factor, if it takes no more than about `budget` nanoseconds."""
        rows = self.rows
        cost = rows.size**2 * (16 + rows.size / 50)
        if not rows.laplacian or self._factored or cost > budget:
            return
        counts = np.diff(rows.starts).astype(np.float64)
        if cost + np.einsum("g,g", counts, counts) * (0.6 + rows.size / 800) <= budget:
            self.whole = assembly.whole(rows, self.border, self.corner)
            yield from self._exact(1)

    def _exact(self, effort: float) -> Iterator[Method]:
        """Cholesky, if it costs no more than `effort` times a typical iterative solve."""
        if self._factored or (self.whole is None and not self._affordable(effort)):
            return
        self._factored = True
        invert, rank = self._factorise(0.0)

        def solve(right: Floats) -> Attempt:
            self._balance(right)
            x = invert(right)
            residual = right - self._apply(x)
            return Attempt(x, residual, unexplained(residual, self.metric, np.ones(4)), 0)

        direct = Method(solve, self.layout.amplification(invert), rank)
        sound = self.layout.two_way or direct.amplification < 1e5
        if sound:
            yield direct
        # Pivots that are only rounding can spoil a factor. One of a slightly shifted system has
        # none, and the iteration takes the shift out again.
        yield self._iteration(self._factorise(_SHIFT)[0], Effort(100, 100, _LAST_EFFORT.tolerance))
        if not sound:
            yield direct

    def _affordable(self, effort: float) -> bool:
        nobs = self.rows.nobs
        if self.matrix is None and effort > 1:
            pairs = min(effort, 25) * 40 * nobs
            self.matrix = assembly.assemble(self.rows, min(50 * effort, 2000), 0.3, pairs)
        if self.matrix is None:
            return False
        flops = min(effort * (1000 * len(self.matrix.values) + 1e7), _MOST_FLOPS)
        if float(np.diff(self.matrix.starts).max()) ** 3 / 1e3 > flops:
            return False  # a hub makes the envelope wide
        entries = min(effort * (nobs + 1e6), _MOST_ENTRIES)
        return self._envelope.flops <= flops and self._envelope.entries <= entries

    def _factorise(self, shift: float) -> tuple[Callable[[Floats], Floats], int]:
        """A generalised inverse of S + shift * diag(D2'W D2), and its rank."""
        squares = self.rows.squares if shift else self.pinned
        if self.whole is not None:
            dense = Pivoted(self.whole + np.diag(shift * squares) if shift else self.whole, squares)
            return dense, dense.rank
        corner = self.corner + np.diag(shift * squares[self.size :])
        factor = self._envelope.factorise(squares[: self.size], shift)
        passed = np.empty(self.border.shape)  # L^-1 B
        if passed.size:
            lanes = list(map_ordered(factor.forward, list(to_lanes(self.border))))
            passed = from_lanes(lanes, self.border.shape[1])
        root = whitener(corner - passed.T @ passed, squares[self.size :])

        def invert(right: Floats) -> Floats:
            y = factor.forward(right[: self.size])
            narrow = root @ (root.T @ (right[self.size :] - passed.T @ y))
            y -= passed @ narrow
            return np.concatenate([factor.backward(y), narrow])

        return invert, factor.rank + root.shape[1]

    @cached_property
    def _envelope(self) -> Envelope:
        assert self.matrix is not None
        return Envelope(self.matrix)

    def _diagonal(self) -> Iterator[Method]:
        """Enough where groups mix well."""
        yield self._iterative(
            [], self._inverse_diagonal(), Effort(80 if self.matrix is None else 120)
        )

    def _approximate(self, effort: Effort) -> Iterator[Method]:
        """For any pattern of links: the sum of approximate inverses for each pair of effects."""
        if not self.size:
            return
        inverse = self._inverse_diagonal()
        for p in self._wide_dummies:
            inverse[self.layout.span(p)] = 0.0
        yield self._iterative(self._pair_factors, inverse, effort)

    def _inverse_diagonal(self) -> Floats:
        diagonal = assembly.diagonal(self.rows) if self.matrix is None else self.matrix.diagonal
        return reciprocal(np.where(diagonal * self.metric[: self.size] > 1e-13, diagonal, 0.0))

    def _iterative(self, factors: Sequence[Approximate], inverse: Floats, effort: Effort) -> Method:
        # A generous threshold: a pivot that is only rounding would wreck the iteration.
        root = whitener(self.corner, self.pinned[self.size :], 1e-10)

        def precondition(residual: Floats) -> Floats:
            out = np.empty_like(residual)
            graph_kernels.scale_rows(residual, inverse, out)
            out[self.size :] = root @ (root.T @ residual[self.size :])
            for factor in factors:
                factor.add_solution(residual, out)
            return out

        return self._iteration(precondition, effort)

    def _iteration(self, precondition: Callable[[Floats], Floats], effort: Effort) -> Method:
        forests = [(forest, self.layout.span(p)) for p, forest in self._forests.items()]

        def bound(residual: Floats) -> Floats:
            energies = [forest.energy(residual[span]) for forest, span in forests]
            return np.sqrt(sum(energies, np.zeros(4)))

        proven = self.layout.two_way and self.size > 0
        system = System(self._apply, self.metric, self._balance, bound, proven)
        solve = partial(iterate, system, precondition, effort=effort)
        return Method(solve, self.layout.amplification(precondition))

    @cached_property
    def _wide_dummies(self) -> list[int]:
        return [p for p, slot in enumerate(self.rows.wide.slots) if slot < 0]

    @cached_property
    def _forests(self) -> dict[int, Forest]:
        layout, rows = self.layout, self.rows
        return {
            p: Forest(rows.groups, rows.wide.codes[p], layout.rest[p].size, layout.islands[p].count)
            for p in self._wide_dummies
        }

    @cached_property
    def _pair_factors(self) -> list[Approximate]:
        layout, unknowns = self.layout, np.arange(self.size)
        factors = []
        for p in self._wide_dummies:
            matrix = self.matrix
            if matrix is None or len(self.rows.wide.slots) > 1 or len(layout.first) > 1:
                pair = Grouped(layout.first[:1], [layout.rest[p]], layout.weights, layout.tally, 1)
                matrix = assembly.assemble(pair, 30, 0.3, 16 * pair.nobs) if self.matrix else None
                matrix = matrix or assembly.assemble(pair, np.inf, 0, np.inf, sampled=True)
            assert matrix is not None
            own = unknowns[layout.span(p)]
            factors.append(Approximate(matrix, own, np.ones(len(own))))
        for p, q in itertools.combinations(self._wide_dummies, 2):
            a, b = layout.rest[p], layout.rest[q]
            both = np.concatenate([unknowns[layout.span(p)], unknowns[layout.span(q)]])
            # With one effect's sign flipped, the two effects' cross-products are a Laplacian.
            signs = np.repeat([1.0, -1.0], [a.size, b.size])
            factors.append(Approximate(_bipartite(a, b, layout.weights), both, signs))
        return factors


def _bipartite(a: Part, b: Part, weights: Floats | None) -> Sparse:
    """The graph whose nodes are the levels of `a` and then of `b`, and whose edges are the rows."""
    entries = Entries()
    for start in range(0, len(a.codes), 1 << 16):
        rows = slice(start, start + (1 << 16))
        keys = a.codes[rows].astype(np.int64) << 32 | b.codes[rows] + a.size
        entries.add(
            keys, np.ones(len(keys)) if weights is None else weights[rows].copy(), len(keys)
        )
    return entries.by_rows(np.concatenate([a.squares, b.squares]))
