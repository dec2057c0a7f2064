"""Dropping rows with the fewest passes: the survey, the singletons, and the weights of the rest."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from betahat.absorb import find_singletons
from betahat.design.request import Opened
from betahat.design.survey import Survey, weight_values
from betahat.numerics.arrays import Floats, Mask
from betahat.sources.base import Labels, Rows, Source
from betahat.sources.columns import missing


def weight_totals(weights: str | None, freq: str | None, rows: Rows) -> Floats:
    """The observations, the sum of their weights, and the sum of the logs of the analytic ones."""
    counts = None if freq is None else weight_values(freq, rows)
    nobs = rows.count if counts is None else counts.sum()
    if weights is None:
        return np.array([nobs, nobs, 0.0])
    values = weight_values(weights, rows)
    if counts is None:
        return np.array([nobs, values.sum(), np.log(values).sum()])
    return np.array([nobs, counts @ values, counts @ np.log(values)])


@dataclass(frozen=True, eq=False)
class Weighed:
    """Chooses rows as `choose` does, and adds the `weight_totals` of those that it keeps."""

    choose: Callable[[Rows], tuple[Mask | None, Any]]
    weights: str | None
    freq: str | None

    def __call__(self, rows: Rows) -> tuple[Mask | None, tuple[Any, Floats]]:
        mask, summary = self.choose(rows)
        if self.weights is None and self.freq is None:
            count = rows.count if mask is None else np.count_nonzero(mask)
            return mask, (summary, np.array([count, count, 0.0]))
        kept = rows if mask is None else rows.marked(mask)
        return mask, (summary, weight_totals(self.weights, self.freq, kept))

    def again(self, found: tuple[Any, Floats]) -> Callable[[Rows], tuple[Mask | None, Any]]:
        """What chooses the same rows in later passes, reading only the columns that dropped any."""
        if not isinstance(self.choose, Survey):
            return self.choose
        reasons, absent = found[0]
        return _Gaps(self.choose, Counter(absent), bool(reasons["zero weight"]))


@dataclass(frozen=True, eq=False)
class _Gaps:
    """A survey's mask without its checks and counts."""

    survey: Survey
    absent: Counter[str]
    zeros: bool

    def __call__(self, rows: Rows) -> tuple[Mask | None, None]:
        dropped = np.zeros(rows.count, bool)
        for name in self.survey.names:
            if name.lstrip("\0") in self.absent and (found := missing(rows[name])) is not None:
                dropped |= found
        for name in filter(None, (self.survey.weights, self.survey.freq)) if self.zeros else ():
            dropped |= weight_values(name, rows) == 0
        return ~dropped if dropped.any() else None, None


def labelled(opened: Opened) -> dict[str, Labels]:
    """The identifiers that a sample is sure to need: of effects, clusters and plain factors."""
    formulas, kinds = opened.request.formulas, opened.source.kinds
    nodes = [node for effect in formulas[0].effects for node in effect.variables]
    nodes += [node for own in opened.identifiers.values() for node in own]
    terms = (term for f in formulas for term in (*f.exog, *f.instruments, *f.endog))
    for node in (node for term in terms for node in term):
        if node.calls("C", "i"):
            nodes.append(node.args[0])
        elif node.kind == "column" and kinds.get(node.name) in ("text", "category"):
            nodes.append(node)
    return {node.text: functools.partial(opened.scope.labels, node) for node in nodes}


def without_singletons(
    source: Source, keys: Sequence[str], weights: str | None, freq: str | None
) -> tuple[Source, Floats | None]:
    """`source` less the singletons of these identifiers, and its `weight_totals` if any went."""
    if source.streamed:
        if not any((source.tally(key) == 1).any() for key in keys):
            return source, None
        if len(keys) == 1:  # dropping one level's row leaves the others as they are
            crowded = _Crowded({keys[0]: source.tally(keys[0]) > 1}, freq)
            source, (_, totals) = source.where(Weighed(crowded, weights, freq))
            return source, totals
    codes, sizes = [source.codes(key) for key in keys], [len(source.levels[key]) for key in keys]
    counts = None if freq is None else source.collect(functools.partial(weight_values, freq))
    keep = find_singletons(codes, sizes, counts)
    if keep is None:
        return source, None
    if not source.streamed:
        source = source.keep(keep)
        if weights is None and freq is None:
            return source, np.array([source.count, source.count, 0.0])
        return source, source.reduce(functools.partial(weight_totals, weights, freq))
    # A singleton takes its level with it, so the levels that are left say which rows are.
    left = {
        key: source.tally(key) > np.bincount(own[~keep], minlength=size)
        for key, own, size in zip(keys, codes, sizes)
    }
    left = {key: marked for key, marked in left.items() if not marked.all()}
    del codes, counts, keep
    source, (_, totals) = source.where(Weighed(_Crowded(left, None), weights, freq))
    return source, totals


@dataclass(frozen=True, eq=False)
class _Crowded:
    """Keeps the rows whose levels are all marked, and those that stand for several by `freq`."""

    marked: Mapping[str, Mask]
    freq: str | None

    def __call__(self, rows: Rows) -> tuple[Mask | None, int]:
        keep = np.ones(rows.count, bool)
        for key, marked in self.marked.items():
            keep &= marked.take(rows.codes[key])
        if self.freq is not None:
            keep |= weight_values(self.freq, rows) > 1
        return None if keep.all() else keep, 0
