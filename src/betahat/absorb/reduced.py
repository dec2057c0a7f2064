"""The reduced system of a large design, and the choice of a method for it.

Methods are tried from the cheapest up, and each gets about the time that the next would take to
set up, so no graph costs much more than it would with the best method known beforehand.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from functools import cached_property, partial

import numpy as np

from betahat.absorb import graph_kernels
from betahat.absorb.effects import Part, reciprocal
from betahat.absorb.factors import Approximate, Envelope, Forest
from betahat.absorb.gradients import Attempt, System, iterate
from betahat.absorb.grouped import Grouped, from_lanes, to_lanes
from betahat.absorb.layout import Layout
from betahat.absorb.leverage import reduced_leverage
from betahat.absorb.sparse import Entries, Sparse
from betahat.absorb.tabulated import unexplained, whitener
from betahat.numerics.arrays import Floats
from betahat.numerics.threads import map_ordered, single_blas

Method = Callable[[Floats], Attempt]  # solves for four columns of norm 1

MOST_STEPS = 20_000
_MOST_ENTRIES, _MOST_FLOPS = 1.5e8, 3e11  # of an exact factor that is the last resort


class Reduced:
    """Solves for the parts `layout.rest` net of the eliminated effect."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.rows = layout.grouped(layout.wide_count())
        self.reduce, self.substitute = self.rows.reduce, self.rows.substitute
        self.size = self.rows.wide_size
        self.metric, self.pinned = reciprocal(self.rows.squares), layout.pinned()
        self.border, self.corner, self.diagonal = self.rows.dense_blocks()
        # Worth having at once if a product with it costs far less than a pass over the rows.
        self.matrix = self.rows.assemble(12, 0.2, 16 * self.rows.nobs) if self.size else None
        self.rank: int | None = None  # known once an exact factor has been made
        self._method: Method | None = None
        self._untried: list[Callable[[], Method | None]] = [
            partial(self._exact, 1),
            self._diagonal,
            partial(self._exact, 4),
            partial(self._approximate, 400),
            partial(self._exact, np.inf),
            partial(self._approximate, MOST_STEPS, patient=True),
        ]
        self._stage = -1

    def solve(self, right: Floats, norms: Floats) -> tuple[Floats, Floats]:
        """The coefficients of `rest`, and the error beyond rounding: infinite if all else fails."""
        sets = to_lanes(self.layout.consistent(right) * reciprocal(norms))
        x, error = np.zeros_like(sets), np.full((len(sets), 4), np.inf)
        stage, method = self._stage, self._method
        with single_blas():
            while True:
                if method is not None:
                    left = np.flatnonzero(np.isinf(error).any(axis=1))
                    # Without the matrix, it is each pass over the rows that uses the threads.
                    each = map if self.matrix is None else map_ordered
                    for s, attempt in zip(left, each(method, [sets[s] for s in left])):
                        x[s], error[s] = attempt.x, attempt.error
                        if self.matrix is None and np.isinf(attempt.error).any():
                            break
                if np.isfinite(error).all() or stage + 1 == len(self._untried):
                    break
                stage += 1
                method = self._untried[stage]()
        self._stage, self._method = stage, method
        m = len(norms)
        return from_lanes(x, m) * norms, error.ravel()[:m] * np.where(norms > 0, norms, 1.0)

    def leverage(self) -> Floats:
        """What `rest` adds to each row's leverage, per unit of weight."""
        return reduced_leverage(self.layout, self.rows, self.border, self.corner, self.matrix)

    def _apply(self, x: Floats) -> Floats:
        wide, narrow = x[: self.size], x[self.size :]
        if not self.size:
            return self.corner @ narrow
        inner = self.rows.apply(wide) if self.matrix is None else self.matrix.apply(wide)
        if not len(narrow):
            return inner
        out = np.empty_like(x)
        out[self.size :] = self.corner @ narrow
        graph_kernels.add_border(self.border, narrow, wide, inner, out, out[self.size :])
        return out

    def _exact(self, effort: float) -> Method | None:
        """Cholesky, if it costs no more than `effort` times a typical iterative solve."""
        if not self.size:
            root = whitener(self.corner, self.pinned)
            self.rank = root.shape[1]
            return lambda right: self._checked(right, root @ (root.T @ right))
        nobs = self.rows.nobs
        if self.matrix is None and effort > 1:
            self.matrix = self.rows.assemble(
                min(50 * effort, 2000), 0.3, min(effort, 25) * 40 * nobs
            )
        if self.matrix is None:
            return None
        flops = min(effort * (1000 * len(self.matrix.values) + 1e7), _MOST_FLOPS)
        if float(np.diff(self.matrix.starts).max()) ** 3 / 1e3 > flops:
            return None  # a hub makes the envelope wide
        envelope = self._envelope
        if envelope.flops > flops or envelope.entries > min(effort * (nobs + 1e6), _MOST_ENTRIES):
            return None
        rank = envelope.factorise(self.pinned[: self.size])
        passed = np.empty(self.border.shape)  # L^-1 B
        if passed.size:
            lanes = list(map_ordered(envelope.forward, list(to_lanes(self.border))))
            passed = from_lanes(lanes, passed.shape[1])
        root = whitener(self.corner - passed.T @ passed, self.pinned[self.size :])
        self.rank = rank + root.shape[1]

        def method(right: Floats) -> Attempt:
            y = envelope.forward(right[: self.size])
            narrow = root @ (root.T @ (right[self.size :] - passed.T @ y))
            y -= passed @ narrow
            return self._checked(right, np.concatenate([envelope.backward(y), narrow]))

        return method

    @cached_property
    def _envelope(self) -> Envelope:
        assert self.matrix is not None
        return Envelope(self.matrix)

    def _checked(self, right: Floats, x: Floats) -> Attempt:
        return Attempt(x, unexplained(right - self._apply(x), self.metric, np.ones(4)))

    def _diagonal(self) -> Method:
        """Enough where groups mix well."""
        return self._iterative([], self._inverse_diagonal(), 80 if self.matrix is None else 120)

    def _approximate(self, budget: int, patient: bool = False) -> Method | None:
        """For any pattern of links: the sum of approximate inverses for each pair of effects."""
        if not self.size:
            return None
        inverse = self._inverse_diagonal()
        for p in self._wide_dummies:
            inverse[self.layout.span(p)] = 0.0
        return self._iterative(self._pair_factors, inverse, budget, patient)

    def _inverse_diagonal(self) -> Floats:
        diagonal = self.diagonal if self.matrix is None else self.matrix.diagonal
        return reciprocal(np.where(diagonal * self.metric[: self.size] > 1e-13, diagonal, 0.0))

    def _iterative(
        self, factors: Sequence[Approximate], inverse: Floats, budget: int, patient: bool = False
    ) -> Method:
        # A generous threshold: a pivot that is only rounding would wreck the iteration.
        root = whitener(self.corner, self.pinned[self.size :], 1e-10)

        def precondition(residual: Floats) -> Floats:
            out = np.empty_like(residual)
            graph_kernels.scale_rows(residual, inverse, out)
            out[self.size :] = root @ (root.T @ residual[self.size :])
            for factor in factors:
                factor.add_solution(residual, out)
            return out

        system = self._system
        return lambda right: iterate(system, precondition, right, budget, patient)

    @cached_property
    def _wide_dummies(self) -> list[int]:
        return [p for p, slot in enumerate(self.rows.wide.slots) if slot < 0]

    @cached_property
    def _system(self) -> System:
        layout, rows = self.layout, self.rows
        forests = {
            p: Forest(rows.groups, rows.wide.codes[p], layout.rest[p].size, layout.islands[p].count)
            for p in self._wide_dummies
        }

        def bound(residual: Floats) -> Floats:
            energies = [forest.energy(residual[layout.span(p)]) for p, forest in forests.items()]
            return np.sqrt(sum(energies, np.zeros(4)))

        return System(self._apply, self.metric, bound, proven=layout.two_way)

    @cached_property
    def _pair_factors(self) -> list[Approximate]:
        layout, unknowns = self.layout, np.arange(self.size)
        factors = []
        for p in self._wide_dummies:
            matrix = self.matrix
            if matrix is None or len(self.rows.wide.slots) > 1 or len(layout.first) > 1:
                pair = Grouped(layout.first[:1], [layout.rest[p]], layout.weights, layout.tally, 1)
                matrix = pair.assemble(30, 0.3, 16 * pair.nobs) if self.matrix else None
                matrix = matrix or pair.assemble(np.inf, 0, np.inf, sampled=True)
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
