"""Identifiers of effects and clusters: one variable, or the combinations of several."""

from __future__ import annotations

import functools
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from betahat.design.expressions import Node
from betahat.design.factors import refuse_twins
from betahat.design.values import Scope
from betahat.numerics.arrays import Codes
from betahat.sources.base import Rows, Source
from betahat.sources.matching import look_up


@dataclass(frozen=True, eq=False)
class Group:
    """How the codes under `key` were made. A combination is coded a pair at a time, from codes."""

    key: str
    variables: tuple[Node, ...]
    pairs: tuple[tuple[pd.Index, pd.Index], ...] = ()  # the levels of both sides of each pairing

    def labels(self, levels: pd.Index) -> pd.Index:
        """`levels`, the source's for this key, as the user knows them."""
        if not self.pairs:
            return levels.rename(self.variables[0].text)
        columns = []
        for left, right in reversed(self.pairs):
            first, second = np.divmod(levels.to_numpy(), len(right))
            columns.append(right[second])
            levels = left[first]
        names = [variable.text for variable in self.variables]
        return pd.MultiIndex.from_arrays([levels, *reversed(columns)], names=names)

    def look_up(self, levels: pd.Index, scope: Scope, rows: Rows) -> Codes:
        """The codes of new rows; -1 for a level that the sample does not have."""
        name, values = self.variables[0].text, scope.labels(self.variables[0], rows)
        for variable, (left, right) in zip(self.variables[1:], self.pairs):
            first = look_up(values, left, name)
            second = look_up(scope.labels(variable, rows), right, variable.text)
            values = np.where(first | second < 0, -1, _paired(first, second, len(right)))
        return look_up(values, levels, name)


def identify(variables: tuple[Node, ...], scope: Scope, source: Source) -> tuple[Group, Source]:
    """Code the combinations of `variables` in the rows in use."""
    for variable in variables:
        if variable.text not in source.levels:
            source = source.identify(variable.text, functools.partial(scope.labels, variable))
            refuse_twins(variable.text, source.levels[variable.text])
    key, pairs = variables[0].text, []
    for variable in variables[1:]:
        pairs.append((source.levels[key], source.levels[variable.text]))
        pair = functools.partial(_pair, key, variable.text, len(pairs[-1][1]))
        key = f"{key}\0{variable.text}"
        source = source.identify(key, pair)
    return Group(key, variables, tuple(pairs)), source


def _pair(left: str, right: str, size: int, rows: Rows) -> NDArray[np.int64]:
    return _paired(rows.codes[left], rows.codes[right], size)


def _paired(first: Codes, second: Codes, size: int) -> NDArray[np.int64]:
    return first.astype(np.int64) * size + second
