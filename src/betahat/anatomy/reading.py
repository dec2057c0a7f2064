"""A coefficient in one plain sentence.

A column is a product of atoms, so its coefficient is a difference, or a difference of differences,
taken where the other atoms that it is multiplied with elsewhere in the model are zero.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from betahat.anatomy.monomials import Atom, Monomial, parse
from betahat.anatomy.wording import brief, figure, percent, series
from betahat.moments.estimate import Estimate


@dataclass(frozen=True, slots=True)
class _Column:
    name: str
    monomial: Monomial
    slope: float  # the coefficient, on the monomial without its scale


class Reader:
    """Reads the coefficients of one estimate; `tau` is its quantile, if it has one."""

    def __init__(self, estimate: Estimate, tau: float | None, logs: Collection[str] = ()) -> None:
        self.parsed = parsed = parse(estimate, logs)
        self.estimate, self.outcome, self.tau = estimate, parsed.outcome, tau
        monomials = [parsed.columns[j] for j in estimate.columns]
        self.columns = [
            _Column(name, monomial, float(coef) * monomial.scale)
            for name, monomial, coef in zip(estimate.terms, monomials, estimate.coef)
        ]
        kept = set(estimate.columns)
        named = estimate.problem.names
        self.dropped = {named[j]: own for j, own in parsed.columns.items() if j not in kept}
        # Indexes, so that reading all of a factor's dummies does not take their number squared.
        self.having: dict[Atom, list[_Column]] = defaultdict(list)
        self.beside: dict[Atom, set[str]] = defaultdict(set)
        self.shaped: dict[frozenset[tuple[Atom, int]], _Column] = {}
        self.using: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
        for at, column in enumerate(self.columns):
            self.shaped.setdefault(frozenset(column.monomial.powers.items()), column)
            for atom in column.monomial.powers:
                self.having[atom].append(column)
                self.beside[atom].update(other.name for other in column.monomial.powers)
                for name in atom.uses:
                    self.using[name][atom.name].append(at)
        self.bent = [
            c.monomial.powers for c in self.columns if max([1, *c.monomial.powers.values()]) > 1
        ]
        atoms = (atom for column in self.columns for atom in column.monomial.powers)
        self.subjects = {atom.subject: set(atom.uses) for atom in atoms}

    def sentence(self, at: int) -> str:
        """What the coefficient at a position says."""
        column = self.columns[at]
        atoms = list(column.monomial.powers)
        if basis := [atom for atom in atoms if atom.kind == "basis"]:
            return (
                f"The term {column.name} is one of the columns that together trace the association "
                f"of {self._subject()} with {basis[0].subject}, so it has no reading of its own."
            )
        # A dummy is a comparison if some level lacks one, and otherwise picks out its rows.
        among = [a for a in atoms if a.kind == "level" and not self._compares(a, column)]
        moving = [a for a in atoms if a not in among]
        where = [f"{atom.subject} is {_level(atom.level)}" for atom in among]
        if not moving:
            return self._baseline(column, where)
        related = min((self.having[atom] for atom in atoms), key=len)
        above = [c for c in related if c is not column and set(atoms) <= set(c.monomial.powers)]
        others = {a.name: (a, c) for c in above for a in c.monomial.powers if a not in atoms}
        for atom, source in others.values():
            base = self._base(atom, source) if atom.kind == "level" else ""
            where.append(f"{atom.subject} is {base}" if base else _at_zero(atom))
        curve = {
            c.monomial.powers[moving[0]]: c.slope
            for c in (column, *above)
            if len(c.monomial.powers) == len(atoms)
        }
        if len(moving) == 1 and max(curve) > 1:
            claim = self._curved(moving[0], column, curve)
        elif len(moving) == 1:
            claim = self._simple(column, moving[0])
        else:
            claim = self._interacted(column, moving)
        holding = self._holding(atoms, [atom for atom, _ in others.values()])
        opening = filter(None, [holding, f"where {series(where)}" * bool(where)])
        text = ", ".join([*opening, claim]) + self._caveat(at, atoms)
        # A capital would turn the name `d` into another name.
        named = any(text.startswith(f"{atom.subject} being ") for atom in moving)
        return f"{text[0] if named else text[0].upper()}{text[1:]}."

    def _subject(self) -> str:
        outcome = self.outcome
        name = outcome.subject if outcome.kind == "log" else outcome.name
        if self.tau is None:
            return f"the probability of {name} = 1" if outcome.kind == "binary" else name
        return f"the {'median' if self.tau == 0.5 else f'{self.tau:g} quantile'} of {name}"

    def _amount(self, change: float) -> str:
        """A change in the outcome's column, as a size and a direction."""
        direction = "lower" if change < 0 else "higher"
        if self.outcome.kind == "log":
            exponent = change * math.log(self.outcome.base)
            if exponent > math.log(11):
                return f"{figure(_exp(exponent))} times as high"
            return f"{percent(abs(math.expm1(exponent)))} {direction}"
        if self.outcome.kind == "binary" and self.tau is None:
            return f"{figure(100 * abs(change))} percentage points {direction}"
        return f"{figure(abs(change))} {direction}"

    def _holding(self, atoms: Sequence[Atom], zeroed: Collection[Atom]) -> str:
        own = {name for atom in (*atoms, *zeroed) for name in atom.uses}
        held = [subject for subject, uses in self.subjects.items() if own.isdisjoint(uses)]
        if len(held) > 4:
            held = [f"the {len(held):,} other variables"]
        if effects := [str(effect) for effect in self.estimate.problem.sample.effects]:
            held.append(f"the {series(effects)} effects")
        return f"holding {series(held)} fixed" if held else ""

    def _baseline(self, column: _Column, where: list[str]) -> str:
        own = {atom.name for atom in column.monomial.powers}
        rest = {a.name: a for c in self.columns for a in c.monomial.powers if a.name not in own}
        if where and any(not c.monomial.powers for c in self.columns):
            return (
                f"Beside the terms that they share with other rows, rows where {series(where)} are "
                f"associated with {self._subject()} being {self._amount(column.slope)}."
            )
        zero = [_at_zero(atom) for atom in rest.values()]
        where += ["every other term is 0"] if len(zero) > 3 else zero
        value = figure(column.slope)
        if self.outcome.kind == "log":
            value = figure(_exp(column.slope * math.log(self.outcome.base)))
            value += " (a geometric mean)" * (self.tau is None)
        if self.estimate.problem.effects is not None:
            value += ", before the absorbed effects"
        spreads = [(a.subject, a.spread) for a in rest.values() if a.spread]
        never = [name for name, spread in spreads if not spread.low <= 0 <= spread.high]
        caveat = (
            f", although the sample's range of {never[0]} does not reach that far" if never else ""
        )
        opening = f"Where {series(where)}, the" if where else "The"
        return f"{opening} fit puts {self._subject()} at {value}{caveat}."

    def _base(self, atom: Atom, column: _Column) -> str:
        """The levels that a dummy is compared with: the reference, and any that were dropped."""
        shape = set(column.monomial.powers) - {atom}
        lost = [
            other.level
            for monomial in self.dropped.values()
            for other in monomial.powers
            if other.name == atom.name and set(monomial.powers) - {other} == shape
        ]
        return series([_level(level) for level in (*atom.reference, *lost)], word="or")

    def _compares(self, atom: Atom, column: _Column) -> bool:
        rest = {other: power for other, power in column.monomial.powers.items() if other != atom}
        if atom.reference:
            return True
        # What the levels share is another term, or else is absorbed.
        shared = frozenset(rest.items()) in self.shaped or any(
            column.name in why.weights for why in self.estimate.dependencies if why.absorbed
        )
        return shared and bool(self._base(atom, column))

    def _sides(self, atom: Atom, column: _Column) -> tuple[str, str] | None:
        """The two groups that a dummy tells apart."""
        if atom.kind == "level":
            return f"{atom.subject} is {_level(atom.level)}", f"it is {self._base(atom, column)}"
        return (f"{atom.subject} is 1", "it is 0") if atom.kind == "binary" else None

    def _step(self, atom: Atom, column: _Column) -> tuple[str, float]:
        """A natural change in an atom, in words and as a number."""
        scale = abs(column.monomial.scale)
        if atom.kind == "log":
            return f"1% more {atom.subject}", math.log(1.01, atom.base)
        if atom.kind == "binary":
            return f"{atom.subject} being 1 rather than 0", 1.0
        if atom.kind == "level":
            base = self._base(atom, column)
            return f"{atom.subject} being {_level(atom.level)} rather than {base}", 1.0
        if (
            atom.node is not None
            and atom.node.calls("scale", "standardize")
            and not atom.node.options
        ):
            return f"one more standard deviation of {atom.node.args[0].text}", 1.0
        if scale != 1 and len(column.monomial.powers) == 1:
            return f"an increase of {brief(1 / scale)} in {atom.subject}", 1 / scale
        centred = atom.node is not None and atom.node.calls("center")
        return (
            f"one more unit of {atom.node.args[0].text if atom.node and centred else atom.subject}",
            1.0,
        )

    def _simple(self, column: _Column, atom: Atom) -> str:
        step, size = self._step(atom, column)
        claim = (
            f"{step} is associated with {self._subject()} being {self._amount(column.slope * size)}"
        )
        if atom.kind == "log" and self.outcome.kind == "log":
            elasticity = column.slope * math.log(self.outcome.base, atom.base)
            claim += f" (an elasticity of {figure(elasticity)})"
        return claim

    def _lacks_line(self, atom: Atom, column: _Column) -> bool:
        """Whether the straight part of a curve was absorbed or dropped, and so is not known."""
        line = {**column.monomial.powers, atom: 1}
        absorbed = (s.text for e in self.estimate.problem.sample.effects for s in e.slopes)
        return atom.name in absorbed or any(lost.powers == line for lost in self.dropped.values())

    def _curved(self, atom: Atom, column: _Column, curve: dict[int, float]) -> str:
        """A polynomial in one atom, which has no one slope."""
        assert atom.spread is not None
        mean, name, power = atom.spread.mean, atom.name, column.monomial.powers[atom]
        step, size = (f"one more unit of {name}", 1.0)
        if atom.kind == "log":
            step, size = f"1% more {atom.subject}", math.log(1.01, atom.base)
        elif atom.spread.high - atom.spread.low < 3:  # a whole unit would leave the data
            size = 10.0 ** (math.floor(math.log10(atom.spread.high - atom.spread.low)) - 1)
            step = f"an increase of {brief(size)} in {name}"

        def slope(at: float) -> float:
            return sum(p * b * at ** (p - 1) for p, b in curve.items())

        def change(start: float) -> str:
            ends = [sum(b * x**p for p, b in curve.items()) for x in (start, start + size)]
            return self._amount(ends[1] - ends[0])

        turn = ""
        if max(curve) == 2 and curve[2]:
            point = -curve.get(1, 0.0) / (2 * curve[2])
            shape = "peaks" if curve[2] < 0 else "bottoms out"
            turn = f"; the curve {shape} where {name} is {figure(point)}"
            turn += ", outside the data" * (not atom.spread.low <= point <= atom.spread.high)
        if power == 1:
            return (
                f"{step} is associated with {self._subject()} being {change(0)} when {name} starts "
                f"from 0 but {change(mean)} when it starts from its mean of {figure(mean)}{turn}"
            )
        bend = "changes with"
        if max(curve) == 2:
            way = "falls" if curve[2] < 0 else "rises"
            bend = f"{way} by {figure(abs(2 * curve[2]))} with each unit of"
        claim = f"the association of {self.outcome.name} with {name} is curved: the slope {bend}"
        if self._lacks_line(atom, column):
            return f"{claim} {name}, from a level that this fit does not estimate"
        return f"{claim} {name} and is {figure(slope(mean))} at its mean of {figure(mean)}{turn}"

    def _interacted(self, column: _Column, moving: list[Atom]) -> str:
        powers = column.monomial.powers
        if any(powers[atom] > 1 for atom in moving):
            curved = max(moving, key=lambda atom: powers[atom])
            rest = series([atom.subject for atom in moving if atom != curved])
            return (
                f"the curve that associates {self.outcome.name} with {curved.name} differs with "
                f"{rest}: its coefficient on {curved.name} to the power "
                f"{powers[curved]} changes by {figure(column.slope)} for each unit of the "
                "term's other factors"
            )
        # A slope that differs between groups reads better than a gap that grows along a line.
        first, *between, last = sorted(moving, key=lambda atom: atom.kind in ("binary", "level"))
        steps = [self._step(atom, column) for atom in (first, *between, last)]
        size, step = math.prod(size for _, size in steps), steps[0][0]
        gap = self._amount(column.slope * size)
        there, here = self._sides(last, column) or ("", "")
        along = f"where {there} than where {here}" if there else f"with {steps[-1][0]}"
        change = f"the change in {self._subject()} associated with {step}"
        if between:
            varies = series([text for text, _ in steps[1:-1]])
            return f"the amount by which {change} differs with {varies} is itself {gap} {along}"
        bent = [other for other in self.bent if other.get(first, 1) > 1]
        if any(last in other for other in bent):
            return f"{change} is {gap} {along}, starting from where {_at_zero(first)}"
        main = self.shaped.get(frozenset((atom, 1) for atom in powers if atom != last))
        # With a further interaction, the two slopes would hold only where its variable is 0.
        further = self.beside[first] - {atom.name for atom in powers}
        if not (main and there) or bent or further:
            return f"{change} is {gap} {along}"
        return (
            f"{step} is associated with {self._subject()} being "
            f"{self._amount((main.slope + column.slope) * size)} where {there}, against "
            f"{self._amount(main.slope * size)} where {here}; this term is the gap between the two "
            f"({gap})"
        )

    def _caveat(self, at: int, atoms: list[Atom]) -> str:
        names = {atom.name for atom in atoms}
        sharing = (self.using[use].items() for atom in atoms for use in atom.uses)
        places = {j for each in sharing for name, own in each if name not in names for j in own}
        tied = [self.columns[j].name for j in sorted(places)]
        text = ""
        if tied:
            text += f", leaving aside {series(tied, 3)}, which would change with it"
        carried = [
            why.term
            for why in self.estimate.dependencies
            if self.columns[at].name in why.weights
            and why.term in self.dropped
            # A dropped level of the same term is named already, as the reference.
            and {atom.name for atom in self.dropped[why.term].powers} != names
        ]
        if carried:
            text += (
                f"; the data cannot separate this from {series(carried, 3)}, dropped as collinear"
            )
        model = self.estimate.model
        if self.estimate.columns[at] in model.endog:
            moved = series([self.estimate.problem.names[j] for j in model.instruments], 3)
            text += (
                f"; this uses only the variation that goes with {moved}, and is an effect only if "
                "the instruments are valid"
            )
        return text


def _at_zero(atom: Atom) -> str:
    if atom.kind == "level":
        if not atom.reference:
            return f"the terms for {atom.subject} are left out"
        return f"{atom.subject} is {series([_level(level) for level in atom.reference], word='or')}"
    if (
        atom.node is not None
        and atom.node.calls("center", "scale", "standardize")
        and not atom.node.options
    ):
        return f"{atom.node.args[0].text} is at its mean"
    return f"{atom.subject} is 1" if atom.kind == "log" else f"{atom.name} is 0"


def _level(level: object) -> str:
    return (
        str(level).removesuffix(" 00:00:00").removesuffix(".0" if isinstance(level, float) else "")
    )


def _exp(value: float) -> float:
    return math.exp(value) if value < 700 else math.inf
