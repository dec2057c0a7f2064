"""Raw memory and short vectors for kernels, as numba intrinsics. Only kernels import this.

numba vectorises plain loops, but never to 512 bits, and it cannot transpose. `Lanes` are values
that stand for one SIMD register; on a narrower CPU the compiler splits them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from llvmlite import binding, ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, register_model

from betahat.numerics.jit import kernel

intrinsic: Any = extending.intrinsic  # it drops the first argument, which a type checker cannot see

_DOUBLE, _WORD, _INDEX = ir.DoubleType(), ir.IntType(64), ir.IntType(32)


def bare(function: Any = None, *, inline: bool = False) -> Any:
    """A `kernel` that makes no arrays. One whose name starts with _ is for other kernels only.

    It needs no reference counts, which are atomic and so slow in short loops, and such a helper
    needs no wrapper for Python, which is about half of what there is to compile. `inline` is left
    to LLVM, which does it much faster than numba.
    """
    if function is None:
        return lambda function: bare(function, inline=inline)
    compiled = kernel(function)
    compiled.targetoptions.update(
        _nrt=False,
        forceinline=inline,
        no_cfunc_wrapper=True,
        no_cpython_wrapper=function.__name__.startswith("_"),
    )
    return compiled


def _widest() -> int:
    try:
        return 8 if binding.get_host_cpu_features().get("avx512f") else 4
    except RuntimeError:  # LLVM cannot tell on this system
        return 4


WIDEST = _widest()  # float64 in a register


class Lanes(types.Type):
    """`count` float64 side by side."""

    def __init__(self, count: int) -> None:
        self.count = count
        super().__init__(f"Lanes({count})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        super().__init__(manager, lanes, ir.VectorType(_DOUBLE, lanes.count))


def _code(body: Callable[..., Any]) -> Callable[..., Any]:
    """A code generator from a function of the builder and the arguments."""

    def generate(target: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        result = body(builder, *arguments)
        return target.get_dummy_value() if signature.return_type == types.void else result

    return generate


def _call(builder: Any, name: str, result: Any, *arguments: Any, **flags: Any) -> Any:
    shape = ir.FunctionType(result, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, shape, name)
    return builder.call(function, arguments, **flags)


def _load(builder: Any, address: Any, kind: Any) -> Any:
    return builder.load(builder.inttoptr(address, kind.as_pointer()), align=1)


def _shuffle(builder: Any, first: Any, second: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(
        first, second, ir.Constant(ir.VectorType(_INDEX, len(order)), order)
    )


@intrinsic
def read(context: Any, kind: Any, address: Any, index: Any) -> Any:
    """Element `index` of the array of NumPy type `kind` that starts at `address`."""
    element = kind.instance_type

    def generate(target: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = builder.inttoptr(arguments[1], target.get_data_type(element).as_pointer())
        return builder.load(builder.gep(pointer, [arguments[2]]), align=1)

    return element(kind, types.intp, types.intp), generate


@intrinsic
def write(context: Any, address: Any, value: Any) -> Any:
    """Store a number, or Lanes, at `address`."""

    def body(builder: Any, at: Any, what: Any) -> None:
        builder.store(what, builder.inttoptr(at, what.type.as_pointer()), align=1)

    return types.void(types.intp, value), _code(body)


@intrinsic
def prefetch(context: Any, address: Any) -> Any:
    """Ask for the cache line at `address`. This is a hint: it cannot fault."""

    def body(builder: Any, at: Any) -> None:
        pointer = builder.inttoptr(at, ir.IntType(8).as_pointer())
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, *map(_INDEX, (0, 2, 1)))

    return types.void(types.intp), _code(body)


@intrinsic(prefer_literal=True)
def lanes(context: Any, address: Any, count: Any) -> Any:
    """The `count` float64 at `address`. `count` is a constant."""
    kind = ir.VectorType(_DOUBLE, count.literal_value)
    signature = Lanes(count.literal_value)(types.intp, count)
    return signature, _code(lambda builder, at, _: _load(builder, at, kind))


def _each_count(builder: Any, count: Any) -> Iterator[Any]:
    """Branch on a count from 1 to 4, yielding each vector type. LLVM drops all but a constant's."""
    for size in range(1, 5):
        with builder.if_then(builder.icmp_signed("==", count, count.type(size))):
            yield ir.VectorType(_DOUBLE, size)


@intrinsic
def first_lanes(context: Any, address: Any, count: Any) -> Any:
    """Four lanes, of which the first `count` are read and the rest are 0."""

    def body(builder: Any, at: Any, some: Any) -> Any:
        four = cgutils.alloca_once_value(builder, ir.VectorType(_DOUBLE, 4)(None))
        for kind in _each_count(builder, some):
            order = [min(i, kind.count) for i in range(4)]
            builder.store(_shuffle(builder, _load(builder, at, kind), kind(None), order), four)
        return builder.load(four)

    return Lanes(4)(types.intp, types.intp), _code(body)


@intrinsic
def add_first_lanes(context: Any, address: Any, four: Any, count: Any) -> Any:
    """Add the first `count` of four lanes to the numbers at `address`."""

    def body(builder: Any, at: Any, what: Any, some: Any) -> None:
        for kind in _each_count(builder, some):
            added = _shuffle(builder, what, what, list(range(kind.count)))
            total = builder.fadd(_load(builder, at, kind), added)
            builder.store(total, builder.inttoptr(at, kind.as_pointer()), align=1)

    return types.void(types.intp, four, types.intp), _code(body)


@intrinsic
def multiply(context: Any, a: Any, b: Any) -> Any:
    """a * b in each lane."""
    return a(a, b), _code(lambda builder, *ab: builder.fmul(*ab))


@intrinsic(prefer_literal=True)
def spread(context: Any, value: Any, count: Any) -> Any:
    """`value` in each of `count` lanes. `count` is a constant."""
    size = count.literal_value

    def body(builder: Any, number: Any, _: Any) -> Any:
        one = builder.insert_element(ir.VectorType(_DOUBLE, size)(None), number, _INDEX(0))
        return _shuffle(builder, one, one, [0] * size)

    return Lanes(size)(types.float64, count), _code(body)


@intrinsic
def multiply_add(context: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c in each lane."""
    name = f"llvm.fmuladd.v{a.count}f64"
    return a(a, b, c), _code(lambda builder, *abc: _call(builder, name, abc[0].type, *abc))


@intrinsic
def sum_four(context: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
    """Four lanes that hold the sums over the lanes of a, b, c and d."""

    def fold(builder: Any, first: Any, second: Any, step: int) -> Any:
        """Add neighbours `step` apart; the results alternate between `first` and `second`."""
        size = first.type.count
        low = [i + (size - step if i & step else 0) for i in range(size)]
        halves = (_shuffle(builder, first, second, [i + by for i in low]) for by in (0, step))
        return builder.fadd(*halves)

    def body(builder: Any, *four: Any) -> Any:
        sums = fold(
            builder, fold(builder, four[0], four[1], 1), fold(builder, four[2], four[3], 1), 2
        )
        if sums.type.count == 4:
            return sums
        return builder.fadd(*(_shuffle(builder, sums, sums, [*range(i, i + 4)]) for i in (0, 4)))

    return Lanes(4)(a, b, c, d), _code(body)


@intrinsic
def transpose(context: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
    """The columns of the 4 x 4 matrix whose rows are a, b, c and d."""
    result = types.UniTuple(a, 4)

    def generate(target: Any, builder: Any, signature: Any, rows: Any) -> Any:
        orders = ([0, 4, 2, 6], [1, 5, 3, 7])
        top, bottom = (
            [_shuffle(builder, p, q, o) for o in orders] for p, q in (rows[:2], rows[2:])
        )
        halves = ([0, 1, 4, 5], [2, 3, 6, 7])
        columns = [_shuffle(builder, top[i], bottom[i], half) for half in halves for i in (0, 1)]
        return target.make_tuple(builder, result, columns)

    return result(a, b, c, d), generate


@intrinsic
def stir(context: Any, state: Any, values: Any) -> Any:
    """One step of a hash in each lane: the state's bits, rotated, plus those of the value."""
    words = ir.VectorType(_WORD, state.count)

    def body(builder: Any, old: Any, new: Any) -> Any:
        bits, by = builder.bitcast(old, words), words([7] * words.count)
        turned = _call(builder, f"llvm.fshl.v{words.count}i64", words, bits, bits, by)
        return builder.bitcast(builder.add(turned, builder.bitcast(new, words)), old.type)

    return state(state, values), _code(body)
