"""Reading hypotheses and functions of coefficients as people type them, with any term name."""

from __future__ import annotations

import bisect
import itertools
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from betahat.design.syntax import MOST_BRACKETS, MOST_CHARACTERS, brief
from betahat.errors import FormulaError, suggestion
from betahat.numerics.arrays import Floats

_NUMBER = re.compile(r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")
_SIGN = re.compile(r"\*\*|==|[-+*/^(),;=&]|and\b")
_WORD = re.compile(r"[\w.]+(?:\([^()]*\)|\[[^\[\]]*\]|:[\w.]*)*|.", re.DOTALL)
_SAME_AS = {"^": "**", "==": "=", ";": ",", "&": ",", "and": ","}
# Name -> the function and its derivative.
_FUNCTIONS: dict[str, tuple[Callable[[float], float], Callable[[float], float]]] = {
    "exp": (np.exp, np.exp),
    "log": (np.log, np.reciprocal),
    "sqrt": (np.sqrt, lambda x: 0.5 / np.sqrt(x)),
    "abs": (np.abs, np.sign),
}
_CALL = re.compile(rf"(?:np\.)?({'|'.join(_FUNCTIONS)})\s*(?=\()")


@dataclass(frozen=True, slots=True, eq=False)
class Restrictions:
    """q functions of the coefficients, each of them zero under the null, at the estimate."""

    text: str
    values: Floats  # (q,)
    jacobian: Floats  # (q, k)
    linear: bool


@dataclass(frozen=True, slots=True)
class _Value:
    """A number and its gradient, by the position of each coefficient that it depends on."""

    value: np.float64
    slopes: dict[int, float]
    linear: bool = True

    def chain(
        self, value: float, own: float, other: _Value | None = None, its: float = 0
    ) -> _Value:
        """A function of this value and `other`, given its derivatives in the two."""
        slopes = {j: own * slope for j, slope in self.slopes.items()}
        for j, slope in other.slopes.items() if other else ():
            slopes[j] = slopes.get(j, 0.0) + its * slope
        return _Value(np.float64(value), slopes, self.linear and (other is None or other.linear))

    def curved(self, curved: bool) -> _Value:
        return _Value(self.value, self.slopes, self.linear and not curved)


def restrictions(
    hypothesis: str | Sequence[str], terms: Sequence[str], coef: Floats, dropped: Sequence[str] = ()
) -> Restrictions:
    """Read `a = b, c = 0`. A bare expression is set to zero, and so are all dummies of `C(g)`."""
    parts = [hypothesis] if isinstance(hypothesis, str) else hypothesis
    if not isinstance(parts, Sequence) or not all(isinstance(part, str) for part in parts):
        raise FormulaError("A hypothesis is text, such as 'educ = 0, exper = tenure'.")
    parser = _Parser(", ".join(parts), terms, coef, dropped)
    with np.errstate(all="ignore"):
        found = parser.restriction()
        while parser.accept(","):
            found += parser.restriction()
    return parser.finish(found)


def expression(
    text: str, terms: Sequence[str], coef: Floats, dropped: Sequence[str] = ()
) -> Restrictions:
    """Read one function of the coefficients, such as `-exper / (2 * expersq)`."""
    if not isinstance(text, str):
        raise FormulaError("A combination is text, such as 'educ + 2 * exper'.")
    parser = _Parser(text, terms, coef, dropped)
    with np.errstate(all="ignore"):
        return parser.finish([parser.sum(0)])


def _squeezed(text: str) -> str:
    return "".join(text.split()).replace("**", "^").replace('"', "'").replace("`", "")


def _spellings(terms: Sequence[str]) -> dict[str, list[int]]:
    """Ways to write each term with no spaces, and the name of each factor for all its dummies."""
    found: dict[str, list[int]] = {}
    families: dict[str, list[int]] = {}
    for j, term in enumerate(terms):
        outside = re.sub(r"\[[^\]]*\]|\(.*\)", "", term)
        if re.search(r"[-+*/^,;=&\s]", outside):  # such a name could be read as arithmetic
            continue
        parts = _squeezed(term).split(":")
        for order in itertools.permutations(parts) if len(parts) < 4 else [parts]:
            found.setdefault(":".join(order), []).append(j)
        if (family := re.sub(r"\[[^\]]*\](?=:|$)", "", ":".join(parts))) != ":".join(parts):
            families.setdefault(family, []).append(j)
    return families | found


class _Parser:
    """Recursive descent that computes each value and gradient as it reads."""

    def __init__(
        self, text: str, terms: Sequence[str], coef: Floats, dropped: Sequence[str]
    ) -> None:
        if len(text) > MOST_CHARACTERS:
            raise FormulaError(f"A hypothesis may have at most {MOST_CHARACTERS:,} characters.")
        self.text, self.names, self.coef = text, [*terms, *dropped], coef
        self.tokens = self._tokens()[::-1]

    def _tokens(self) -> list[str | float | list[int]]:
        """Signs and function names as text, numbers as floats, and terms as their positions."""
        text = self.text
        exact = {name: [j] for j, name in enumerate(self.names)}
        loose = _spellings(self.names)
        longest = 2 * max(map(len, self.names), default=0) + 20
        widest = max((len(_squeezed(name)) for name in self.names), default=0)
        edges = [m.end() for m in re.finditer(r"\w+(?![\w.])|\S", text)]
        found: list[str | float | list[int]] = []
        at = 0
        while at < len(text):
            if text[at].isspace():
                at += 1
                continue
            term = None
            for end in edges[bisect.bisect(edges, at) : bisect.bisect(edges, at + longest)]:
                piece = text[at:end]
                if len(tight := _squeezed(piece)) > widest:
                    break
                quoted = piece[1:-1] if piece[0] == piece[-1] == "`" else piece
                whole = not (
                    text[end - 1 : end + 1].replace("_", "a").isalnum() and end < len(text)
                )
                if whole and (columns := exact.get(quoted) or loose.get(tight)):
                    term = end, columns
            call, number = _CALL.match(text, at), _NUMBER.match(text, at)
            if (
                term
                and not (call and call.end() >= term[0])
                and not (number and number.end() >= term[0])
            ):
                at = term[0]
                found.append(term[1])
            elif match := call or number or _SIGN.match(text, at):
                at, word = match.end(), match.group(1 if call else 0)
                found.append(float(word) if match is number else _SAME_AS.get(word, word))
            else:
                word = next(_WORD.finditer(text, at)).group()
                if word in "<>!":
                    raise FormulaError(f"{brief(text)} has an inequality. Write the null with =.")
                raise FormulaError(
                    f"{word!r} in {brief(text)} is not a term of this fit. "
                    f"{suggestion(word, self.names[: len(self.coef)])}"
                )
        return found

    def accept(self, *signs: str) -> str | None:
        if self.tokens and isinstance(self.tokens[-1], str) and self.tokens[-1] in signs:
            return str(self.tokens.pop())
        return None

    def fail(self, wanted: str) -> FormulaError:
        return FormulaError(
            f"Cannot read {brief(self.text)}: {wanted}. Write equations like 'a = 2 * b, c = 0', "
            "and put an odd term name in `backticks`."
        )

    def finish(self, found: list[_Value]) -> Restrictions:
        if self.tokens:
            raise self.fail("an operator is missing, or a sign is out of place")
        jacobian = np.zeros((len(found), len(self.coef)))
        for row, value in zip(jacobian, found):
            row[list(value.slopes)] = list(value.slopes.values())
        values = np.array([value.value for value in found])
        if not ((np.abs(values) < 1e150).all() and (np.abs(jacobian) < 1e150).all()):
            raise FormulaError(
                f"{brief(self.text)} is not defined, or far too large, at the estimates."
            )
        if not jacobian.any(axis=1).all():
            raise self.fail("a part of it does not depend on any coefficient")
        return Restrictions(self.text, values, jacobian, all(value.linear for value in found))

    def restriction(self) -> list[_Value]:
        family, after = (self.tokens[-1], self.tokens[-2:-5:-1]) if self.tokens else (None, [])
        alone = after[:1] in ([], [","]) or after in (["=", 0.0], ["=", 0.0, ","])
        if isinstance(family, list) and len(family) > 1 and alone:
            del self.tokens[-(3 if after[:1] == ["="] else 1) :]
            kept = [j for j in family if j < len(self.coef)]
            return [self.term([j]) for j in kept or family]
        sides = [self.sum(0)]
        while self.accept("="):
            sides.append(self.sum(0))
        return [a.chain(a.value - b.value, 1, b, -1) for a, b in itertools.pairwise(sides)] or sides

    def sum(self, depth: int) -> _Value:
        left = self.product(depth)
        while sign := self.accept("+", "-"):
            right, way = self.product(depth), 1 if sign == "+" else -1
            left = left.chain(left.value + way * right.value, 1, right, way)
        return left

    def product(self, depth: int) -> _Value:
        left = self.power(depth)
        # A number before a term multiplies it: `2 educ`.
        while sign := self.accept("*", "/") or (
            "*" if not left.slopes and self.tokens and isinstance(self.tokens[-1], list) else None
        ):
            right = self.power(depth)
            a, b = left.value, right.value
            if sign == "*":
                left = left.chain(a * b, b, right, a).curved(bool(left.slopes and right.slopes))
            else:
                left = left.chain(a / b, 1 / b, right, -a / b**2).curved(bool(right.slopes))
        return left

    def power(self, depth: int) -> _Value:
        if depth > MOST_BRACKETS:
            raise self.fail(f"it is nested more than {MOST_BRACKETS} deep")
        if sign := self.accept("+", "-"):
            inner = self.power(depth + 1)
            return inner if sign == "+" else inner.chain(-inner.value, -1)
        base = self.atom(depth)
        if not self.accept("**"):
            return base
        exponent = self.power(depth + 1)
        a, b = base.value, exponent.value
        raised = base.chain(a**b, b * a ** (b - 1), exponent, a**b * np.log(a))
        return raised.curved(bool(raised.slopes))

    def atom(self, depth: int) -> _Value:
        token = self.tokens.pop() if self.tokens else None
        if isinstance(token, float):
            return _Value(np.float64(token), {})
        if isinstance(token, list):
            return self.term(token)
        if token in _FUNCTIONS:
            inner, (function, derivative) = self.atom(depth + 1), _FUNCTIONS[token]
            return inner.chain(function(inner.value), derivative(inner.value)).curved(
                bool(inner.slopes)
            )
        if token != "(":
            raise self.fail("a term or a number is missing")
        inner = self.sum(depth + 1)
        if not self.accept(")"):
            raise self.fail("a bracket is not closed")
        return inner

    def term(self, columns: list[int]) -> _Value:
        name = self.names[columns[0]]
        if len(columns) > 1:
            raise self.fail(f"a name in it stands for several terms, such as {name!r}")
        if columns[0] >= len(self.coef):
            raise FormulaError(
                f"{name!r} was dropped as collinear, so it has no coefficient. Leave it out of "
                f"{brief(self.text)}, or put it earlier in the formula."
            )
        return _Value(np.float64(self.coef[columns[0]]), {columns[0]: 1.0})
