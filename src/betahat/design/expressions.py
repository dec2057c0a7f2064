"""One variable of a formula, such as `log(wage / 100)`, as a tree that is safe to evaluate.

Python's parser reads the text, but Python never runs it: the tree has room only for columns,
literals, operators, the documented functions and the caller's `context`.
"""

from __future__ import annotations

import ast
import keyword
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from betahat.design import functions
from betahat.design.syntax import brief, quoted, tokens
from betahat.errors import FormulaError, suggestion

MOST_DEPTH = 150  # operators and calls applied one to another

_WORDS = {"and", "or", "not", "in", "True", "False", "None"}
_SYMBOLS: dict[type, str] = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.Div: "/",
    ast.FloorDiv: "//",
    ast.Mod: "%",
    ast.Pow: "**",
    ast.USub: "negative",
    ast.UAdd: "I",
    ast.Eq: "==",
    ast.NotEq: "!=",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
    ast.In: "isin",
    **dict.fromkeys((ast.And, ast.BitAnd), "logical_and"),
    **dict.fromkeys((ast.Or, ast.BitOr), "logical_or"),
    **dict.fromkeys((ast.Not, ast.Invert), "logical_not"),
}


@dataclass(frozen=True, slots=True, eq=False)
class Node:
    """A column, a literal, a call of one of ours (operators too), or a call of the caller's."""

    kind: Literal["column", "literal", "call", "context"]
    name: Any  # the column's or the function's name, or the literal's value
    args: tuple[Node, ...] = ()
    options: Mapping[str, Node] = field(default_factory=dict)
    text: str = ""  # as it appears in a term's name

    def calls(self, *names: str) -> bool:
        """Whether this is a call of one of these functions of ours."""
        return self.kind == "call" and self.name in names

    def walk(self) -> list[Node]:
        """Every node, the inner ones first."""
        if not (self.args or self.options):
            return [self]
        children = (*self.args, *self.options.values())
        return [*(node for child in children for node in child.walk()), self]

    @property
    def columns(self) -> list[str]:
        """The names that this mentions, each once."""
        return list(dict.fromkeys(node.name for node in self.walk() if node.kind == "column"))


def column(name: str) -> Node:
    """The expression that is just this column."""
    return Node("column", name, text=name)


def parse_expression(text: str, context: frozenset[str] = frozenset()) -> Node:
    """Parse one variable. `context` names what the caller has made available."""
    words = [token for token in tokens(text) if token.kind != "space"]
    if len(words) == 1 and words[0].kind in ("name", "quoted"):
        return column(words[0].text.strip("`"))
    # Python sees only stand-ins for names, which may be keywords or hold any character.
    names: dict[str, str] = {}
    source = []
    for word, following in zip(words, [*words[1:], None]):
        if word.kind == "quoted" or (word.kind == "name" and word.text not in _WORDS):
            name = word.text.strip("`")
            if following and following.text == "(" and name not in context:
                _check_function(name)
            plain = word.kind == "name" or (name.isidentifier() and not keyword.iskeyword(name))
            source.append(f"_{len(names)}")
            names[source[-1]] = name if plain else word.text
        else:
            glue = "\0" if word.kind == "operator" and word.text in "<>=!/" else ""
            source.append(glue + {"^": "**", "%in%": "in"}.get(word.text, word.text) + glue)
    try:
        if "#" in source:
            raise SyntaxError
        with warnings.catch_warnings(action="ignore"):  # of escapes in strings
            code = " ".join(source).replace("\0 \0", "").replace("\0", "")
            tree = ast.parse(code, mode="eval").body
    except SyntaxError, ValueError:
        raise FormulaError(
            f"Cannot read {brief(text)}. Look for a missing operator or comma, and put a column "
            "name that has spaces or signs in `backticks`."
        ) from None
    except RecursionError, MemoryError:
        raise _too_deep(text) from None
    _restore(tree, names, text)
    return _convert(tree, context)


def _check_function(name: str) -> None:
    if functions.canonical(name) is None:
        known = [*functions.ELEMENTWISE, *functions.SIGNATURES]
        raise FormulaError(
            f"{name!r} is not a function that a formula can call. {suggestion(name, known)} "
            f"To use one of your own, pass context={{{name!r}: function}}."
        )


def _too_deep(text: str) -> FormulaError:
    return FormulaError(
        f"{brief(text)} applies more than {MOST_DEPTH} operations one to another. "
        "Compute it as a column first."
    )


def _restore(tree: ast.AST, names: Mapping[str, str], text: str) -> None:
    """Put the real names back, and check the depth, without recursion."""
    pending = [(tree, 0)]
    while pending:
        node, depth = pending.pop()
        if depth > MOST_DEPTH:
            raise _too_deep(text)
        if isinstance(node, ast.Name):
            node.id = names.get(node.id, node.id)
        elif isinstance(node, ast.keyword) and node.arg:
            node.arg = names.get(node.arg, node.arg)
        pending += [(child, depth + 1) for child in ast.iter_child_nodes(node)]


def _convert(tree: ast.AST, context: frozenset[str]) -> Node:
    text = ast.unparse(tree)

    def call(name: str, *children: ast.AST) -> Node:
        return _bind(name, [_convert(child, context) for child in children], {}, text)

    match tree:
        case ast.Name(id=name) if name in functions.CONSTANTS:
            return Node("literal", functions.CONSTANTS[name], text=text)
        case ast.Name(id=name) if name.startswith("contr.") and name in functions.CONTRASTS:
            return call(name)
        case ast.Name(id=name):
            return column(name.strip("`"))
        case ast.Constant(value=value) if value is None or isinstance(value, int | float | str):
            return Node("literal", value, text=text)
        case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int() | float() as value)):
            return Node("literal", -value, text=text)
        case ast.UnaryOp(op=op, operand=operand):
            return call(_SYMBOLS[type(op)], operand)
        case ast.BinOp(left=left, op=op, right=right) if type(op) in _SYMBOLS:
            return call(_SYMBOLS[type(op)], left, right)
        case ast.BoolOp(op=op, values=values):
            return _chain(_SYMBOLS[type(op)], [_convert(value, context) for value in values], text)
        case ast.Compare(left=left, ops=[ast.NotIn()], comparators=[right]):
            return Node("call", "logical_not", (call("isin", left, right),), text=text)
        case ast.Compare(left=left, ops=ops, comparators=rest) if set(map(type, ops)) <= {
            *_SYMBOLS
        }:
            if any(map(_is_logical, (left, *rest))):
                raise FormulaError(
                    f"In {brief(text)}, &, | and ~ bind before comparisons do. Put each "
                    "comparison in brackets, or write `and`, `or` and `not`."
                )
            pairs = [call(_SYMBOLS[type(op)], a, b) for op, a, b in zip(ops, [left, *rest], rest)]
            return _chain("logical_and", pairs, text)
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return call("list", *items)
        case ast.Dict(keys=keys, values=values) if None not in keys:
            return call("dict", *(part for pair in zip(keys, values) for part in pair if part))
        case ast.Subscript(value=value, slice=ast.Constant(value=int()) as position):
            return call("[]", value, position)
        case ast.Call(func=ast.Name(id=name), args=args, keywords=keywords):
            converted = [_convert(argument, context) for argument in args]
            options = {str(word.arg): _convert(word.value, context) for word in keywords}
            if name in context:
                return Node("context", name, tuple(converted), options, text)
            return _bind(functions.canonical(name) or name, converted, options, text)
    raise FormulaError(
        f"{brief(text)} is not allowed in a formula, which may use only columns, numbers, strings, "
        "operators and the documented functions. Compute it as a column first."
    )


def _is_logical(tree: ast.AST) -> bool:
    return isinstance(getattr(tree, "op", None), ast.BitAnd | ast.BitOr | ast.Invert)


def _chain(name: str, nodes: list[Node], text: str) -> Node:
    """The nodes joined by an associative operator, as a tree of the least depth."""
    if len(nodes) == 1:
        return nodes[0]
    halves = nodes[: len(nodes) // 2], nodes[len(nodes) // 2 :]
    return Node("call", name, tuple(_chain(name, half, text) for half in halves), text=text)


def _bind(name: str, args: list[Node], options: dict[str, Node], text: str) -> Node:
    """A call with its arguments checked: the required ones in `args`, the others by name."""
    if name in functions.ELEMENTWISE:
        _, fewest, most = functions.ELEMENTWISE[name]
        if options or not fewest <= len(args) <= most:
            count = f"{fewest} to {most} arguments" if most > fewest else f"{most} argument(s)"
            raise FormulaError(f"In {brief(text)}, {name}() takes {count}, without names.")
    elif name in functions.SIGNATURES:
        required, optional = (part.split() for part in functions.SIGNATURES[name].split("/"))
        named = dict(zip(optional, args[len(required) :]))
        fits = len(required) <= len(args) <= len(required) + len(optional)
        if not fits or set(options) - (set(optional) - set(named)):
            usage = ", ".join([*required, *(f"{word}=" for word in optional)])
            raise FormulaError(f"The arguments of {brief(text)} do not fit {name}({usage}).")
        args, options = args[: len(required)], named | options
    if name in functions.SHIFTS:  # `time="year"` can only mean the column
        for key in ("time", "by"):
            if key in options and options[key].kind == "literal" and options[key].name is None:
                del options[key]
            elif key in options and options[key].kind == "literal":
                options[key] = column(str(options[key].name))
    if name in functions.SHIFTS and "time" not in options:
        raise FormulaError(
            f"{brief(text)} needs to know the time, since rows may be unsorted or have gaps. Write "
            f"{name}({quoted(args[0].text) if args[0].kind == 'column' else args[0].text}, 1, "
            "time=year), and add by=unit in a panel."
        )
    if name == "Q":
        if args[0].kind != "literal" or not isinstance(args[0].name, str):
            raise FormulaError(f"In {brief(text)}, Q() takes a column's name in quotes.")
        return Node("column", args[0].name, text=text)
    return Node("call", name, tuple(args), options, text)
