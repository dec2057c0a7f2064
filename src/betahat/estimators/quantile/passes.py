"""Several computations that share their passes, since a pass over files is a whole read of them."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable
from typing import Any

from betahat.moments.problem import Problem
from betahat.numerics.block import Block

# For each pass that it needs, a job yields what to make of a block, and is sent the sum over all.
type Job[R] = Generator[Callable[[Block], Any], Any, R]


class Passes[R]:
    """Passes over a problem, on each of which the unfinished jobs ride along."""

    def __init__(self, problem: Problem, jobs: Iterable[Job[R]] = ()) -> None:
        self.problem, self.jobs = problem, list(jobs)
        self.wanted = {j: next(job) for j, job in enumerate(self.jobs)}
        self.results: dict[int, R] = {}

    def reduce[S](self, summarise: Callable[[Block], S]) -> S:
        """`Problem.reduce`."""
        riders, self.wanted = self.wanted, {}
        each = (summarise, *riders.values())
        own, *sums = self.problem.reduce(lambda block: tuple(one(block) for one in each))
        for j, found in zip(riders, sums):
            try:
                self.wanted[j] = self.jobs[j].send(found)
            except StopIteration as finished:
                self.results[j] = finished.value
        return own

    def finish(self) -> list[R]:
        """Each job's result, after whatever passes it still needs."""
        while self.wanted:
            self.reduce(lambda block: 0)
        return [self.results[j] for j in range(len(self.jobs))]
