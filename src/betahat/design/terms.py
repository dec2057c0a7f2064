"""One part of a formula, such as `a * b + log(x)`, expanded into terms.

The grammar is formulaic's: it builds the tree of operators. The expansion is done here, a step at
a time, so that a formula which would grow past the limit is refused before it has.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable, Sequence
from typing import Any

from betahat.design.expressions import Node, column, parse_expression
from betahat.design.syntax import brief, quoted, tokens
from betahat.errors import FormulaError

MOST_COLUMNS = 5_000

Term = tuple[Node, ...]  # the variables that are multiplied; none for the intercept
_Terms = dict[frozenset[str], Term]  # an ordered set


def parse_terms(
    text: str, context: frozenset[str], others: Sequence[str] = (), intercept: bool = True
) -> tuple[Term, ...]:
    """The terms of `text`, lowest degree first. `others` are the columns that `.` stands for."""
    outline, variables = _outline(text, context)
    if not outline:
        raise FormulaError("A part of the formula is empty. Write 1 for a part with no variable.")
    if outline[::2] == list(variables) and outline[1::2] == ["+"] * (len(variables) - 1):
        plain = _ordered((node,) for node in variables.values())  # needs no grammar
        terms = _checked(_ordered([()]) | plain if intercept else plain)
    else:
        leaves = {name: _ordered([(node,)]) for name, node in variables.items()}
        leaves |= {"1": _ordered([()]), ".": _ordered((column(name),) for name in others)}
        terms = _checked(_expand(_tree(outline, text, intercept), leaves, text))
    return tuple(sorted(terms.values(), key=len))


def variables_of(text: str, context: frozenset[str]) -> tuple[list[Node], list[str]]:
    """The variables that `text` mentions, and the operators and numbers between them."""
    outline, variables = _outline(text, context)
    return list(variables.values()), [word for word in outline if word not in variables]


def _outline(text: str, context: frozenset[str]) -> tuple[list[str], dict[str, Node]]:
    """The words of `text` with each variable replaced by a stand-in, and the variables."""
    outline: list[str] = []
    variables: dict[str, Node] = {}
    words = list(tokens(text))
    at = 0
    while at < len(words):
        first, stop = words[at], at + 1
        if first.kind in ("name", "quoted") or first.text == "{":
            stop = at if first.text == "{" else stop
            while stop < len(words) and words[stop].kind == "open":
                stop += 1
                while words[stop].depth > first.depth:
                    stop += 1
                stop += 1
            inside = words[at + 1 : stop - 1] if first.text == "{" else words[at:stop]
            outline.append(f"v{len(variables)}")
            variables[outline[-1]] = parse_expression("".join(w.text for w in inside), context)
        elif first.kind != "space":
            outline.append(first.text)
        at = stop
    return outline, variables


def _tree(outline: list[str], text: str, intercept: bool) -> Any:
    from formulaic.errors import FormulaicError
    from formulaic.parser import DefaultFormulaParser

    operands = [word[0] == "v" or word[0].isdecimal() or word == "." for word in outline]
    for word, operand in zip(outline, operands):
        if not operand and word not in ("+", "-", "*", "/", ":", "**", "^", "%in%", "(", ")"):
            raise FormulaError(
                f"{word!r} has no meaning between the terms of {brief(text)}. Join terms with +, "
                "put arithmetic inside I(), and a column name that has signs in `backticks`."
            )
    if any(a and b for a, b in itertools.pairwise(operands)):
        raise FormulaError(
            f"Two terms in {brief(text)} have no operator between them. Join them with +, or put "
            "a column name that has spaces in `backticks`."
        )
    # formulaic joins `.` to a neighbouring operator, so it goes in as a name.
    source = " ".join("dot" if word == "." else word for word in outline)
    try:
        return DefaultFormulaParser(include_intercept=intercept).get_ast(source)
    except FormulaicError, ValueError, IndexError:
        raise FormulaError(
            f"Cannot read {brief(text)}: an operator lacks a term on one side. Add or remove one."
        ) from None


def _expand(tree: Any, leaves: dict[str, _Terms], text: str) -> _Terms:
    """The terms of formulaic's tree, inner nodes first. A long sum is too deep for recursion."""
    pending, done = [(tree, False)], []
    while pending:
        node, ready = pending.pop()
        if not hasattr(node, "operator"):
            word = "." if node is not None and node.token == "dot" else str(node)
            if word not in leaves:
                raise FormulaError(
                    f"The number {word} is not a term in {brief(text)}. Put arithmetic inside I(), "
                    "as in I(2 * x); 0 and 1 only remove and add the intercept."
                )
            done.append(dict(leaves[word]))
        elif not ready:
            operands = node.args[:1] if node.operator.symbol in ("**", "^") else node.args
            pending += [(node, True), *((operand, False) for operand in reversed(operands))]
        elif node.operator.symbol in ("**", "^"):
            done.append(_power(done.pop(), str(node.args[1]), text))
        elif len(node.args) == 1:
            done.append({} if (terms := done.pop()) and node.operator.symbol == "-" else terms)
        else:
            right = done.pop()
            done.append(_checked(_apply(node.operator.symbol, done.pop(), right)))
    return done.pop()


def _apply(symbol: str, left: _Terms, right: _Terms) -> _Terms:
    if symbol == "+":
        left.update((key, term) for key, term in right.items() if key not in left)
        return left
    if symbol == "-":
        return {key: term for key, term in left.items() if key not in right}
    if symbol in ":*" and len(left) == 1 and left.keys() == right.keys() and all(left):
        raise _bare_power(next(iter(left.values())), "2")
    if symbol == ":":
        return _cross(left, right)
    if symbol == "*":
        return _ordered([*left.values(), *right.values(), *_cross(left, right).values()])
    parents, nested = (left, right) if symbol == "/" else (right, left)
    common = _ordered([functools.reduce(_times, parents.values(), ())])
    return _ordered([*parents.values(), *_cross(common, nested).values()])


def _power(base: _Terms, exponent: str, text: str) -> _Terms:
    """(a + b + c)**2: the terms and their products, up to that many at a time."""
    if len(variables := [term for term in base.values() if term]) == 1:
        raise _bare_power(variables[0], exponent if exponent[0].isdecimal() else "2")
    if not exponent.isdecimal() or len(exponent) > 100 or int(exponent) < 1:
        raise FormulaError(f"A power of a sum in {brief(text)} must be a whole number from 1.")
    terms = base
    for _ in range(int(exponent) - 1):
        terms, before = _cross(terms, base), terms
        if len(terms) == len(before):
            break
    return terms


def _bare_power(term: Term, power: str) -> FormulaError:
    name = "*".join(quoted(node.text) if node.kind == "column" else node.text for node in term)
    base = name if len(term) == 1 else f"({name})"
    return FormulaError(
        f"In a formula, *, ** and ^ cross terms, and {name} crossed with itself is {name} again. "
        f"For arithmetic write I({base}**{power})."
    )


def _cross(left: _Terms, right: _Terms) -> _Terms:
    terms: _Terms = {}
    for first_key, first in left.items():
        for second_key, second in right.items():
            if (key := first_key | second_key) not in terms:
                terms[key] = _times(first, second)
        _checked(terms)
    return terms


def _times(first: Term, second: Term) -> Term:
    return tuple({node.text: node for node in first + second}.values())


def _ordered(terms: Iterable[Term]) -> _Terms:
    ordered: _Terms = {}
    for term in terms:
        ordered.setdefault(frozenset(node.text for node in term), term)
    return ordered


def _checked(terms: _Terms) -> _Terms:
    if len(terms) > MOST_COLUMNS:
        raise FormulaError(
            f"The formula expands to more than {MOST_COLUMNS:,} terms, which is the limit. "
            "Lower the power, or cross fewer variables."
        )
    return terms
