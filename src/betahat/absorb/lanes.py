"""The rows of (size, 4) arrays as `Lanes`, with arithmetic: the solver's columns, side by side.

The solver's loops follow codes, so they can be vectorised only across columns, which numba never
does. Only kernels import this module. numba's cache does not notice a change here, so delete the
package's `__pycache__` after editing it.
"""

from __future__ import annotations

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, type_callable

from betahat.numerics.lanes import Lanes

_VECTOR = ir.VectorType(ir.DoubleType(), 4)


_LANES = Lanes(4)


def _pack(builder: Any, numbers: Any) -> Any:
    vector = ir.Constant(_VECTOR, ir.Undefined)
    for lane, number in enumerate(numbers):
        vector = builder.insert_element(vector, number, ir.IntType(32)(lane))
    return vector


def _address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    first = builder.mul(args[1], args[1].type(4))
    return builder.bitcast(builder.gep(data, [first]), _VECTOR.as_pointer())


@intrinsic
def pack(typing: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
    """Four numbers as lanes."""
    return _LANES(*[types.float64] * 4), lambda context, builder, _, args: _pack(builder, args)


@intrinsic
def spread(typing: Any, number: Any) -> Any:
    """One number in every lane."""
    return _LANES(types.float64), lambda context, builder, _, args: _pack(builder, [args[0]] * 4)


@intrinsic
def load(typing: Any, array: Any, row: Any) -> Any:
    """Row `row` of a C-contiguous float64 array, read as if its shape were (-1, 4)."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, signature, args), align=8)

    return _LANES(array, types.intp), generate


@intrinsic
def store(typing: Any, array: Any, row: Any, lanes: Any) -> Any:
    """The reverse of `load`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _address(context, builder, signature, args), align=8)

    return types.void(array, types.intp, _LANES), generate


@intrinsic
def add(typing: Any, array: Any, row: Any, lanes: Any) -> Any:
    """Add `lanes` to the row that `load` would read."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = _address(context, builder, signature, args)
        builder.store(builder.fadd(builder.load(address, align=8), args[2]), address, align=8)

    return types.void(array, types.intp, _LANES), generate


def _define(operation: Any, instruction: str) -> None:
    """Give lanes an arithmetic operator, with lanes or a number on its right."""

    @type_callable(operation)
    def result(context: Any) -> Any:
        return lambda a, b: _LANES if a == _LANES and b in (_LANES, types.float64) else None

    @lower_builtin(operation, Lanes, Lanes)
    @lower_builtin(operation, Lanes, types.float64)
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        right = args[1] if signature.args[1] == _LANES else _pack(builder, [args[1]] * 4)
        return getattr(builder, instruction)(args[0], right, flags=["contract"])


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
