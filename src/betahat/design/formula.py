"""A whole formula: `outcome ~ regressors | effects | endogenous ~ instruments`."""

from __future__ import annotations

import functools
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from betahat.design.expressions import Node, parse_expression
from betahat.design.syntax import brief, quoted, split, tokens
from betahat.design.terms import Term, parse_terms, variables_of
from betahat.errors import FormulaError

MOST_EFFECTS = 50


@dataclass(frozen=True, slots=True, eq=False)
class Absorbed:
    """An absorbed effect: one variable or `a^b`, and the variables that get a slope per level."""

    variables: tuple[Node, ...]
    slopes: tuple[Node, ...] = ()

    @property
    def name(self) -> str:
        """`a` or `a^b`, without the slopes."""
        if len(self.variables) == 1:
            return self.variables[0].text
        return "^".join(quoted(v.text) if v.kind == "column" else v.text for v in self.variables)

    def __str__(self) -> str:
        return self.name + (f"[{', '.join(s.text for s in self.slopes)}]" if self.slopes else "")


@dataclass(frozen=True, eq=False)
class Formula:
    """A parsed formula. With effects, `exog` holds the intercept, which they absorb."""

    text: str
    outcomes: tuple[Node, ...]
    exog: tuple[Term, ...]
    effects: tuple[Absorbed, ...] = ()
    endog: tuple[Term, ...] = ()
    instruments: tuple[Term, ...] = ()
    has_dot: bool = False  # whether it has a `.` that `with_columns` has yet to fill in
    context: frozenset[str] = frozenset()

    @property
    def intercept(self) -> bool:
        """Whether the model has a constant, its own or the effects'."""
        return () in self.exog

    def variables(self) -> Iterator[Node]:
        """Every variable of every part."""
        yield from self.outcomes
        for term in (*self.exog, *self.endog, *self.instruments):
            yield from term
        for effect in self.effects:
            yield from (*effect.variables, *effect.slopes)

    @functools.cached_property
    def columns(self) -> tuple[str, ...]:
        """The names that it mentions, each once."""
        return tuple(dict.fromkeys(name for node in self.variables() for name in node.columns))

    def with_columns(self, names: Sequence[str], reserved: Collection[str]) -> Formula:
        """Fill in `.`: all of `names` but `reserved` and those that another part uses."""
        if not self.has_dot:
            return self
        taken = {*reserved, *replace(self, exog=()).columns}
        return _parse(self.text, self.context, tuple(n for n in names if n not in taken))


def parse_formula(text: str, context: Collection[str] = ()) -> Formula:
    """Parse a formula. `context` names what the caller has made available to it."""
    if not isinstance(text, str):
        raise FormulaError(
            f"The formula must be text, such as 'y ~ x', but it is a {type(text).__name__}. "
            "It comes first, and the data second."
        )
    return _parse(text, frozenset(context), None)


@functools.lru_cache(maxsize=128)
def _parse(text: str, context: frozenset[str], others: tuple[str, ...] | None) -> Formula:
    first, *rest = split(text, "|")
    sides = split(first, "~")
    if len(sides) != 2 or not all(sides):
        raise FormulaError(
            f"{brief(text)} must begin with an outcome, one ~ and the regressors, as in "
            "'y ~ x1 + x2'. Write 'y ~ 1' for no regressor."
        )
    regressors, stages = _lift_stages(sides[1])
    if rest and len(split(rest[-1], "~")) > 1:
        stages.append(rest.pop())
    if len(rest) > 1 or len(stages) > 1 or any(len(split(part, "~")) > 1 for part in rest):
        raise FormulaError(
            f"{brief(text)} has too many parts. The order is 'y ~ x | effects | endogenous ~ "
            "instruments', with + between the members of a part."
        )
    effects = parse_effects(rest[0], context) if rest else ()
    exog = parse_terms(regressors, context, others or ())
    if effects and () not in exog:
        exog = ((), *exog)
    has_dot = others is None and "." in variables_of(regressors, context)[1]
    formula = Formula(text, _outcomes(sides[0], context), exog, effects, (), (), has_dot, context)
    if twice := {y.text for y in formula.outcomes} & {t[0].text for t in exog if len(t) == 1}:
        raise FormulaError(f"{min(twice)!r} is both the outcome and a regressor. Remove one.")
    if stages:
        endog, instruments = _stage(stages[0], context)
        formula = replace(formula, endog=endog, instruments=instruments)
    return formula


def _outcomes(text: str, context: frozenset[str]) -> tuple[Node, ...]:
    variables, between = variables_of(text, context)
    if between != ["+"] * (len(variables) - 1) or not variables:
        raise FormulaError(
            f"The outcome {brief(text)} is not one variable. Put arithmetic inside I(), as in "
            "I(y - x), and a column name that has spaces or signs in `backticks`."
        )
    return tuple(variables)


def _lift_stages(text: str) -> tuple[str, list[str]]:
    """`x + [d ~ z]` as `x` and its first stages."""
    if "~" not in text:
        return text, []
    kept, stages = [], []
    for part in split(text, "+"):
        if part.startswith("["):
            words = list(tokens(part))
            end = next(at for at, word in enumerate(words) if at and word.depth == 0)
            stages.append("".join(word.text for word in words[1:end]))
            part = "".join(word.text for word in words[end + 1 :]).strip()
            if not part:
                continue
        kept.append(part)
    return " + ".join(kept) or "1", stages


def _stage(text: str, context: frozenset[str]) -> tuple[tuple[Term, ...], tuple[Term, ...]]:
    sides = split(text, "~")
    if len(sides) == 2 and all(sides) and "." not in variables_of(text, context)[1]:
        endog, instruments = (tuple(filter(None, parse_terms(side, context))) for side in sides)
        if endog:
            return endog, instruments
    raise FormulaError(
        f"{brief(text)} must name the endogenous regressors, then one ~, then the instruments, "
        "as in 'educ ~ nearc4'."
    )


def parse_effects(text: str, context: frozenset[str] = frozenset()) -> tuple[Absorbed, ...]:
    """`firm[x] + industry^year`. Repeats of one effect are merged."""
    if text in ("0", "1"):
        return ()
    effects: dict[frozenset[str], Absorbed] = {}
    for part in split(text, "+"):
        words = list(tokens(part))
        slopes: list[str] = []
        if part.endswith("]"):
            start = max(at for at, word in enumerate(words) if word.text == "[" and not word.depth)
            slopes = split("".join(word.text for word in words[start + 1 : -1]), ",")
            words = words[:start]
        variables, between = variables_of("".join(word.text for word in words), context)
        readable = variables and between == ["^"] * (len(variables) - 1)
        if not readable or not all(slope and not slope.startswith("[") for slope in slopes):
            raise FormulaError(
                f"Cannot read the absorbed effect {brief(part)}. After | write effects as `firm`, "
                "`firm^year` (each combination) or `firm[x]` (with a slope per firm), joined by +."
            )
        plain = {(n := v.args[0] if v.calls("C") else v).text: n for v in variables}
        before = effects.get(frozenset(plain), Absorbed(tuple(plain.values())))
        nodes = (*before.slopes, *(parse_expression(slope, context) for slope in slopes))
        effects[frozenset(plain)] = replace(
            before, slopes=tuple({n.text: n for n in nodes}.values())
        )
    if sum(len(e.variables) + len(e.slopes) for e in effects.values()) > MOST_EFFECTS:
        raise FormulaError(
            f"The absorbed effects name more than {MOST_EFFECTS} variables, which is the limit. "
            "Put ordinary regressors before the |."
        )
    return tuple(effects.values())
