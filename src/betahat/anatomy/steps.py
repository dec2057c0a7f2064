"""A multiple regression as a tree of simple regressions."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from betahat.numerics.arrays import Floats


@dataclass(frozen=True, slots=True)
class Step:
    """One simple regression, of `outcome` on `regressor`.

    Both are already net of the terms in `given`, but for the outcome of the last Angrist-Pischke
    step. `inputs` numbers the two earlier steps whose residuals they are; None is a raw column.
    """

    number: int
    outcome: str
    regressor: str
    given: tuple[str, ...]
    slope: float
    inputs: tuple[int | None, int | None]


@dataclass(frozen=True, slots=True, eq=False)
class Tree:
    """Gram-Schmidt on the columns `names`: the controls, then the term, then the outcome.

    `slopes[j, c]` is the slope of column c on column j once the columns before j are out of both.
    """

    names: tuple[str, ...]
    slopes: Floats
    clears_outcome: bool  # the Frisch-Waugh-Lovell form

    @property
    def controls(self) -> int:
        return len(self.names) - 2

    @property
    def width(self) -> int:
        """How many of the columns have controls taken out of them."""
        return len(self.names) - (not self.clears_outcome)

    def number(self, stage: int, column: int) -> int:
        """The step that takes column `stage` out of `column`, counting from 1."""
        before = stage * (self.width - 1) - stage * (stage - 1) // 2
        return before + (1 if stage == self.controls else column - stage)

    def step(self, stage: int, column: int) -> Step:
        made = [
            self.number(stage - 1, c) if stage and c < self.width else None for c in (column, stage)
        ]
        return Step(
            self.number(stage, column),
            self.names[column],
            self.names[stage],
            self.names[:stage],
            float(self.slopes[stage, column]),
            (made[0], made[1]),
        )

    def places(self) -> Iterator[tuple[int, int]]:
        """The stage and column of every step, in the order that they are run."""
        for stage in range(self.controls):
            yield from ((stage, column) for column in range(stage + 1, self.width))
        yield self.controls, self.controls + 1


def grow(names: tuple[str, ...], columns: Floats, skip: int, clears_outcome: bool) -> Tree:
    """The tree for `columns`, which are any vectors with the inner products of the data's.

    The first `skip` are taken out of the others beforehand, and have no steps.
    """
    triangle = np.asarray(np.linalg.qr(columns, mode="r"))[skip : len(names) - 1, skip:]
    return Tree(names[skip:], triangle / np.diag(triangle)[:, None], clears_outcome)
