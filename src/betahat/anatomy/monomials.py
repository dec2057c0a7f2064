"""Each column of a model as a product of powers, which is the form that can be put into words."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from betahat.anatomy.precomputed import products_among
from betahat.anatomy.terms import several
from betahat.anatomy.variables import Spread, describe
from betahat.design import functions
from betahat.design.design import Ingredient
from betahat.design.expressions import Node
from betahat.design.factors import slope_of
from betahat.design.sample import Sample
from betahat.errors import OptionError, suggestion
from betahat.moments.estimate import Estimate

_LOGS = {"log": math.e, "log1p": math.e, "log2": 2.0, "log10": 10.0}


@dataclass(frozen=True, slots=True)
class Atom:
    """A variable that is not a product. Atoms are equal if their `name` and `level` are."""

    name: str
    level: Any = None
    kind: Literal["number", "binary", "log", "level", "basis"] = field(
        default="number", compare=False
    )
    subject: str = field(default="", compare=False)  # the x of log(x), the g of C(g)
    uses: tuple[str, ...] = field(default=(), compare=False)  # the data's columns
    node: Node | None = field(default=None, compare=False)
    base: float = field(default=math.e, compare=False)  # of a logarithm
    reference: tuple[Any, ...] = field(default=(), compare=False)  # a factor's omitted levels
    spread: Spread | None = field(default=None, compare=False)


@dataclass(frozen=True, slots=True)
class Monomial:
    """A column: `scale` times each atom to its power."""

    powers: Mapping[Atom, int]
    scale: float = 1.0

    def __mul__(self, other: Monomial) -> Monomial:
        powers = {
            a: self.powers.get(a, 0) + other.powers.get(a, 0) for a in (*self.powers, *other.powers)
        }
        return Monomial(powers, self.scale * other.scale)


@dataclass(frozen=True, slots=True)
class Parsed:
    """A model's outcome and regressors, those that were dropped too, by column."""

    outcome: Atom
    columns: Mapping[int, Monomial]
    variables: list[Atom]  # the outcome, and each atom of the formula, with its spread
    precomputed: Mapping[str, Monomial]  # what the data holds ready multiplied, as `expersq`


def parse(estimate: Estimate, logs: Collection[str] = ()) -> Parsed:
    """Read a model's columns, with a pass or two over the data. `logs` names columns of logs."""
    model, sample = estimate.model, estimate.problem.sample
    design = sample.design
    logs = [] if logs is None else several(logs)
    for name in logs:
        if name not in model.formula.columns:
            hint = suggestion(str(name), model.formula.columns)
            raise OptionError(f"`logs` names {name!r}, which the formula does not use. {hint}")
    fields = {
        name: at for p in design.products for v in p.variables for at, name in enumerate(v.names)
    }
    columns = {
        int(j): math.prod((_ingredient(part) for part in design.ingredients[j]), start=Monomial({}))
        for j in (*model.exog, *model.endog)
    }
    (part,) = design.ingredients[estimate.outcome]
    outcome = _atom(part.node, part.name)
    atoms = [outcome, *(atom for column in columns.values() for atom in column.powers)]
    absorbed = [_atom(node, node.text) for effect in sample.effects for node in effect.slopes]
    numeric = (a for a in (*atoms, *absorbed) if a.kind in ("number", "log"))
    spreads = describe(sample, [atom.node for atom in numeric if atom.node])

    def measured(atom: Atom) -> Atom:
        if atom.kind not in ("number", "log") or atom.node is None:
            return atom
        own = spreads[atom.node.text]
        spread = own[fields[atom.name] if len(own) > 1 else 0]
        if atom.name in logs:
            return replace(atom, kind="log", subject=f"exp({atom.name})", spread=spread)
        binary = spread.binary and atom.kind == "number"
        return replace(atom, kind="binary" if binary else atom.kind, spread=spread)

    known = {atom: measured(atom) for atom in atoms}
    meanings = {atom: Monomial({found: 1}) for atom, found in known.items()}
    meanings |= {
        atom: Monomial({}, found.spread.low)
        for atom, found in known.items()
        if found.spread and found.spread.low == found.spread.high
    }
    regressors = {atom: measured(atom) for atom in absorbed} | known
    precomputed = _precomputed(sample, [a for a in regressors.values() if a != outcome], fields)
    meanings |= precomputed
    for j, column in columns.items():
        # A factor's atoms keep their own reference, which may differ from term to term.
        factors = (
            Monomial({atom: 1}) if atom.kind == "level" else meanings[atom]
            for atom, power in column.powers.items()
            for _ in range(power)
        )
        columns[j] = _reduced(math.prod(factors, start=Monomial({}, column.scale)))
    named = {atom.name: product for atom, product in precomputed.items()}
    return Parsed(known[outcome], columns, list(known.values()), named)


def _ingredient(part: Ingredient) -> Monomial:
    node = part.node
    if part.categorical:
        group = node.args[0] if node.calls("C", "i") else node
        given = part.reference
        atom = Atom(
            part.name if part.level is None else group.text,
            part.level,
            "basis" if part.level is None else "level",
            group.text,
            tuple(group.columns),
            group,
            reference=() if given is None else given if isinstance(given, tuple) else (given,),
        )
        slope = slope_of(node)
        return Monomial({atom: 1}) * (Monomial({}) if slope is None else _product(slope))
    if part.name == node.text:
        return _product(node)
    raw, degree = node.options.get("raw"), part.name.removeprefix(node.text).strip("[]")
    if node.calls("poly") and raw is not None and raw.name is True:
        return math.prod([_product(node.args[0])] * (int(degree) + 1), start=Monomial({}))
    return Monomial({_atom(node, part.name): 1})


def _product(node: Node) -> Monomial:
    """Arithmetic that only multiplies, as in `I(x**2 / 100)`; anything else is one atom."""
    args = node.args
    constants = [
        a.name if a.kind == "literal" and isinstance(a.name, int | float) else 0 for a in args
    ]
    if node.calls("I"):
        return _product(args[0])
    if node.calls("square") or (node.calls("**", "power") and constants[1] in range(1, 21)):
        power = 2 if node.calls("square") else int(constants[1])
        return math.prod([_product(args[0])] * power, start=Monomial({}))
    if node.calls("*"):
        first, second = (Monomial({}, c) if c else _product(a) for a, c in zip(args, constants))
        return first * second
    if node.calls("/") and constants[1]:
        return _product(args[0]) * Monomial({}, 1 / constants[1])
    return Monomial({_atom(node, node.text): 1})


def _atom(node: Node, name: str) -> Atom:
    bare = node
    while bare.calls("I"):
        bare = bare.args[0]
    # Each column of a 2-D array, and each lag, can move while the others stay.
    apart = name != node.text and node.kind != "call"
    apart |= any(inner.calls(*functions.SHIFTS, "[]") for inner in node.walk())
    uses = (name,) if apart else tuple(node.columns)
    if node.calls("poly", *functions.SPLINES):
        return Atom(name, None, "basis", node.args[0].text, uses, node)
    if bare.calls(*_LOGS) and name == node.text:
        inside = bare.args[0].args[0] if bare.args[0].calls("I") else bare.args[0]
        subject = f"1 + {inside.text}" if bare.name == "log1p" else inside.text
        if bare.name == "log1p" or inside.calls(*functions.OPERATORS):
            subject = f"({subject})"
        return Atom(name, None, "log", subject, uses, node, _LOGS[bare.name])
    return Atom(name, None, "number", bare.text if name == node.text else name, uses, node)


def _precomputed(
    sample: Sample, atoms: list[Atom], fields: Mapping[str, int]
) -> dict[Atom, Monomial]:
    """Those of some measured atoms that are products of the others, multiplied out."""
    varying = [(a, a.node, a.spread) for a in atoms if a.node and a.spread and a.spread.variance]
    if len(varying) < 2:
        return {}
    variables = [(node, fields.get(atom.name, 0)) for atom, node, _ in varying]
    found = products_among(sample, variables, np.array([spread.some for *_, spread in varying]))
    found = {at: product for at, product in found.items() if varying[at][0].kind != "log"}

    def expanded(at: int) -> Monomial:
        if at not in found:
            return Monomial({varying[at][0]: 1})
        return math.prod(map(expanded, found[at].factors), start=Monomial({}, found[at].scale))

    return {varying[at][0]: _reduced(expanded(at)) for at in found}


def _reduced(monomial: Monomial) -> Monomial:
    """A dummy's square is itself."""
    dummies = {atom: 1 for atom in monomial.powers if atom.kind in ("binary", "level")}
    return Monomial({**monomial.powers, **dummies}, monomial.scale)
