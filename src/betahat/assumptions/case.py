"""The evidence and advice that all estimators share: on rank, on tails and on dependence."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from betahat.anatomy.wording import brief, chance, counted, figure, percent, series
from betahat.assumptions import dependence
from betahat.assumptions.dependence import ByRow
from betahat.assumptions.verdicts import Finding
from betahat.errors import DataError, OptionError
from betahat.inference.panels import nested, room_of
from betahat.inference.results import Test
from betahat.moments.estimate import Estimate
from betahat.numerics import products
from betahat.numerics.arrays import Floats
from betahat.numerics.block import Block
from betahat.variance import Conley, Covariance, DriscollKraay, NeweyWest, Vcov
from betahat.variance.cluster import FEW_CLUSTERS

# On large data a test finds dependence far too slight to matter, and the order of rows is often an
# accident of sorting. So a rejection also needs one of these.
_MATERIAL_RATIO = 1.1  # of a clustered error to a robust one
_MATERIAL_CORRELATION = 0.2
_MOST_GROUPINGS = 4


@dataclass(frozen=True, eq=False)
class Case:
    """A fit under review. `signs` stands in for the residuals of a quantile fit."""

    estimate: Estimate
    option: Vcov
    covariance: Covariance
    alpha: float
    signs: ByRow | None = None

    def errors(self, block: Block) -> Floats:
        """What multiplies the regressors in a row's score."""
        return self.signs(block) if self.signs else products.combine(block, self.estimate.residual)

    def rejects(self, test: Test | None) -> bool:
        return test is not None and test.pvalue < self.alpha

    def attempt(self, run: Callable[[Estimate], Test | None]) -> Test | None:
        """A test, or None if this fit leaves it nothing to test."""
        try:
            test = run(self.estimate) if self.has_residuals else None
        except DataError, OptionError:
            return None
        return test if test is not None and np.isfinite(test.pvalue) else None

    @property
    def has_residuals(self) -> bool:
        return bool(self.estimate.df_resid) and self.estimate.ss_resid != 0

    @property
    def clusters(self) -> list[str]:
        """The identifiers within which the fit's errors allow for dependence."""
        return list(self.option.needs.identifiers)

    @property
    def over_time(self) -> bool:
        return isinstance(self.option, NeweyWest | DriscollKraay)

    @property
    def allows_dependence(self) -> bool:
        return bool(self.option.needs.identifiers or self.option.needs.values)

    @cached_property
    def groupings(self) -> list[dependence.Grouped]:
        """The evidence for each cluster column and absorbed effect."""
        if not self.has_residuals:
            return []
        effects = (effect.name for effect in self.estimate.problem.sample.effects)
        names = list(dict.fromkeys([*self.clusters, *effects]))[:_MOST_GROUPINGS]
        room = room_of(self.estimate)
        found = (dependence.grouped(self.estimate, name, self.errors, room) for name in names)
        return [each for each in found if each is not None]

    @cached_property
    def serial(self) -> dependence.Serial | None:
        """The evidence from the order of the rows, where nothing better is known of them."""
        sample = self.estimate.problem.sample
        if not self.has_residuals or sample.effects or self.clusters or sample.rows < 10:
            return None
        return dependence.serial(self.estimate, self.errors)

    @property
    def dependent_groups(self) -> list[dependence.Grouped]:
        far = (g for g in self.groupings if not 1 / _MATERIAL_RATIO < g.ratio < _MATERIAL_RATIO)
        return [g for g in far if self.rejects(g.test)]

    @property
    def dependent_rows(self) -> bool:
        if self.serial is None or not self.rejects(self.serial.test):
            return False
        # Fitting k terms, such as a dummy for each unit, can itself give -k / (n - k).
        correlation, estimate = self.serial.correlation, self.estimate
        size = max(correlation, -correlation - len(estimate.coef) / estimate.df_resid)
        return size >= (0.0 if self.over_time else _MATERIAL_CORRELATION)

    def correlation(self) -> Finding:
        """Whether errors are correlated across rows, as far as the fit can tell."""
        said = [
            f"Clustering by {g.name} makes a standard error {figure(g.ratio)} times the robust one "
            f"({chance(g.test.pvalue)})."
            for g in self.groupings
        ]
        tests = [g.test for g in self.groupings]
        if (serial := self.serial) is not None:
            slight = self.rejects(serial.test) and not self.dependent_rows
            said.append(
                f"In the order given, each residual has a correlation of {serial.correlation:.2f} "
                f"with the one before ({chance(serial.test.pvalue)})"
                f"{', which sorting or fitting alone could give' * slight}."
            )
            tests.append(serial.test)
        if self.dependent_groups or self.dependent_rows:
            return Finding("rejected", " ".join(said), tuple(tests))
        return Finding("not rejected" if tests else "untestable", " ".join(said), tuple(tests))

    @cached_property
    def uncovered(self) -> list[dependence.Grouped]:
        """The dependent groups that the fit's errors do not allow for."""
        sample = self.estimate.problem.sample
        if isinstance(self.option, DriscollKraay):
            return []
        if isinstance(self.option, Conley):
            place = self.option.lat, self.option.lon
            return [g for g in self.dependent_groups if not dependence.fixed(sample, g.name, place)]
        # Dependence within workers is allowed for by clustering on the towns that hold them.
        return [
            g
            for g in self.dependent_groups
            if g.name not in self.clusters
            and not any(nested(sample, g.name, c) for c in self.clusters)
        ]

    @property
    def neglects_dependence(self) -> bool:
        """Whether the rows show a dependence that the fit's errors do not allow for."""
        return bool(self.uncovered) or (self.dependent_rows and not self.allows_dependence)

    def random_sample(self) -> Finding:
        found = self.correlation()
        if self.neglects_dependence:
            return found
        if self.allows_dependence:
            weaker = "dependence fades with distance"
            if self.clusters and not self.over_time:
                weaker = f"different levels of {series(self.clusters)} are independent"
            return Finding(
                "untestable",
                "With this fit's standard errors, the large-sample results need only "
                f"that {weaker}. The box stands for that, which depends on how the data "
                "were gathered.",
            )
        told = "It depends on how the data were gathered, which the fit cannot see."
        return Finding("untestable", f"{told} {found.evidence}".strip(), found.tests)

    def dependence_advice(self) -> list[str]:
        sample = self.estimate.problem.sample
        if self.uncovered:
            worst = max(self.uncovered, key=lambda g: g.ratio)
            names = ", ".join(map(repr, [*self.clusters, worst.name]))
            return [
                f"Use vcov=bh.Cluster({names}): errors are correlated within "
                f"{worst.name}, and this fit's standard errors do not allow for it."
            ]
        if self.neglects_dependence:
            timed = "bh.NeweyWest(time=...) if the rows are periods, or " * (self.signs is None)
            return [
                f"Use vcov={timed}bh.Cluster(...) if they come in groups: neighbouring rows have "
                "correlated errors, and this fit's standard errors do not allow for it."
            ]
        if sample.effects and not self.allows_dependence:
            finest = max((effect.name for effect in sample.effects), key=sample.size)
            if sample.size(finest) >= FEW_CLUSTERS:
                return [
                    f"Consider vcov=bh.Cluster({finest!r}): absorbing an effect removes a level's "
                    "mean, but not other correlation among its errors."
                ]
        return []

    def rank(self) -> Finding:
        estimate = self.estimate
        text = f"The {counted(len(estimate.coef), 'column')} kept have full rank."
        if len(estimate.coef) == 1:
            text = "The one column kept is not zero."
        if dropped := [found.term for found in estimate.dependencies]:
            text += f" As written the model did not: {series(dropped)} had to be dropped."
        return Finding("verified", text)

    def population_rank(self) -> Finding:
        return Finding(
            "not rejected",
            "An exact dependency in the population would show in every sample, and none does. "
            "That second moments are finite cannot be proved.",
        )

    @cached_property
    def tails(self) -> tuple[float, float]:
        """The residuals' kurtosis, and the largest share that one row has of its numerator."""
        estimate = self.estimate
        size = np.linalg.norm(estimate.problem.factor.triangle @ estimate.residual)

        def add(block: Block) -> tuple[Floats, list[float]]:
            squares = np.square(products.combine(block, estimate.residual / size))
            if block.weights is not None:
                squares *= block.weights if block.freq is None else block.weights / block.freq
            copies = squares if block.freq is None else squares * block.freq
            return np.array([copies.sum(), copies @ squares]), [float(squares.max()) ** 2]

        (second, fourth), largest = estimate.problem.reduce(add)
        return estimate.nobs * fourth / second**2, max(largest) / fourth

    def fourth_moments(self) -> Finding:
        text = "Every sample's moments are finite, so none can show that the population's are."
        if self.has_residuals and self.signs is None:
            kurtosis, largest = self.tails
            text += (
                f" The residuals' kurtosis is {brief(kurtosis, 3)} (normal errors have 3), and the "
                f"largest one makes up {percent(largest, 2)} of it."
            )
        return Finding("untestable", text)

    def tail_advice(self) -> list[str]:
        if not self.has_residuals or self.tails[0] < 10 or self.tails[1] < 0.3:
            return []
        return [
            "Look at the largest residuals with plot.residuals(): one row dominates the tails, so "
            "large-sample intervals may be off. If it is no mistake, see what the fit "
            "is without it."
        ]

    def size_advice(self) -> list[str]:
        """What to do when there is too little data for the errors that the fit uses."""
        if not self.has_residuals:
            return [
                "The model fits every row exactly, so nothing can be tested. Add rows, "
                "or drop terms."
            ]
        return list(self.covariance.notes)


def quoted(test: Test) -> str:
    """A test's name and outcome, for a sentence."""
    law = "F" if len(test.df) == 2 else "χ²"
    shown = f"{law}({', '.join(f'{df:.0f}' for df in test.df)}) = {figure(test.stat)}"
    return f"{test.name}: {shown}, {chance(test.pvalue)}."
