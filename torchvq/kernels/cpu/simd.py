"""Explicit vectors for Numba: a type of LANES floats, its operations, and the register-blocked product.

Left to itself, LLVM vectorises well only at small, fixed widths. These run near the multiply-add peak
at any width, from one compilation. Indices are flat and unchecked.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba import config, njit, types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

_FEATURES = config.CPU_FEATURES if config.CPU_FEATURES is not None else binding.get_host_cpu_features().flatten()
PROCESSOR = f"{config.CPU_NAME or binding.get_host_cpu_name()} {_FEATURES}"
_WIDE = "+avx512f" in _FEATURES
# LANES frames by BLOCK codewords of running sums fill half of the vector registers.
LANES = 32 if _WIDE else 16
BLOCK = 8 if _WIDE else 4
SQUARE = LANES // 2
FLOAT_BYTES = 4
CACHE_LINE_FLOATS = 16

_FLOAT = ir.FloatType()
_INT = ir.IntType(32)
_VECTOR = ir.VectorType(_FLOAT, LANES)
_INTS = ir.VectorType(_INT, LANES)
_ALIGNMENT = _INT(FLOAT_BYTES)

_MANTISSA_BITS = 23
_BITS_OF_ROOT_HALF = 0x3F3504F3
# Adding this to a float32 leaves the nearest integer in its low bits.
_ROUNDER = 1.5 * 2**_MANTISSA_BITS
# `exp` gives nothing smaller than e to this power, as subnormal numbers are slow.
_LEAST_EXPONENT = -60.0
_EXP_SERIES = [1 / math.factorial(power) for power in range(7)]
# ln((1 + z) / (1 - z)) / z, in powers of z^2.
_LOG_SERIES = [2 / power for power in (1, 3, 5, 7)]

# For the steps of a kernel, which Python never calls: leaving out the wrappers shortens compilation.
step = njit(error_model="numpy", no_cfunc_wrapper=True, no_cpython_wrapper=True, forceinline=True)
# For a large step with several callers, which is compiled once.
inner = njit(error_model="numpy", no_cfunc_wrapper=True, no_cpython_wrapper=True)


class LanesType(types.Type):
    pass


lanes = LanesType("Lanes")


@register_model(LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _VECTOR)


def _call(builder: Any, name: str, result: Any, *arguments: Any, **options: Any) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}")
    return builder.call(function, arguments, **options)


def _splat(builder: Any, value: Any) -> Any:
    single = builder.insert_element(ir.VectorType(value.type, LANES)(ir.Undefined), value, _INT(0))
    return builder.shuffle_vector(single, single, _INTS(None))


def _floats(value: float) -> Any:
    return _VECTOR([value] * LANES)


def _ints(value: int) -> Any:
    return _INTS([value] * LANES)


def _vector_at(builder: Any, data: Any, index: Any) -> Any:
    return builder.bitcast(builder.gep(data, [index]), _VECTOR.as_pointer())


def _first(builder: Any, count: Any) -> Any:
    return builder.icmp_signed("<", _INTS(list(range(LANES))), _splat(builder, builder.trunc(count, _INT)))


def _lower(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    """Arrays become pointers, integers int64, and a float that value in every lane."""
    if isinstance(kind, types.Array):
        if kind.dtype != types.float32 or kind.layout != "C":
            raise TypeError(f"vectors need contiguous float32, not {kind}")
        return context.make_array(kind)(context, builder, value).data
    if isinstance(kind, types.Float):
        return _splat(builder, context.cast(builder, value, kind, types.float32))
    return context.cast(builder, value, kind, types.int64) if isinstance(kind, types.Integer) else value


def _operation(result: Any) -> Callable[[Callable[..., Any]], Any]:
    """Make `emit(builder, *values)` callable from Numba."""

    def decorate(emit: Callable[..., Any]) -> Any:
        @intrinsic
        def operation(typing_context: Any, *arguments: Any) -> Any:
            def generate(context: Any, builder: Any, signature: Any, packed: Any) -> Any:
                values = cgutils.unpack_tuple(builder, packed[0])
                made = emit(builder, *(_lower(context, builder, *pair) for pair in zip(arguments, values)))
                return context.get_dummy_value() if result is types.none else made

            return result(types.StarArgTuple.from_types(arguments)), generate

        return operation

    return decorate


@_operation(lanes)
def splat(builder: Any, value: Any) -> Any:
    return value


@_operation(lanes)
def load(builder: Any, data: Any, index: Any) -> Any:
    return builder.load(_vector_at(builder, data, index), align=FLOAT_BYTES)


@_operation(types.none)
def store(builder: Any, data: Any, index: Any, value: Any) -> None:
    builder.store(value, _vector_at(builder, data, index), align=FLOAT_BYTES)


@_operation(types.none)
def store_first(builder: Any, data: Any, index: Any, count: Any, value: Any) -> None:
    pointer = _vector_at(builder, data, index)
    mask = _first(builder, count)
    _call(builder, f"masked.store.v{LANES}f32.p0", ir.VoidType(), value, pointer, _ALIGNMENT, mask)


def _load_where(builder: Any, data: Any, index: Any, mask: Any) -> Any:
    pointer = _vector_at(builder, data, index)
    return _call(builder, f"masked.load.v{LANES}f32.p0", _VECTOR, pointer, _ALIGNMENT, mask, _VECTOR(None))


@_operation(lanes)
def load_first(builder: Any, data: Any, index: Any, count: Any) -> Any:
    """`count` values, then zeros. Nothing past them is read."""
    return _load_where(builder, data, index, _first(builder, count))


@_operation(lanes)
def load_between(builder: Any, data: Any, index: Any, start: Any, stop: Any) -> Any:
    """Only the lanes from `start` to `stop` are read, and the rest are zero."""
    return _load_where(builder, data, index, builder.and_(_first(builder, stop), builder.not_(_first(builder, start))))


@_operation(types.none)
def transpose_square(builder: Any, *arguments: Any) -> None:
    """SQUARE rows, of which `columns` values are read, to that many half vectors at steps of LANES.

    Called as (rows, at, stride, last, columns, tile, at). Rows past row `last` repeat it.
    """
    rows, rows_at, stride, last, columns, tile, tile_at = arguments
    number = stride.type
    half = ir.VectorType(_FLOAT, SQUARE)

    def shuffle(left: Any, right: Any, order: list[int]) -> Any:
        return builder.shuffle_vector(left, right, ir.VectorType(_INT, SQUARE)(order))

    def pointer(data: Any, at: Any, offset: Any) -> Any:
        return builder.bitcast(builder.gep(data, [builder.add(at, offset)]), half.as_pointer())

    wanted = _first(builder, columns)
    mask = shuffle(wanted, wanted, list(range(SQUARE)))
    vectors = []
    for i in map(number, range(SQUARE)):
        source = builder.select(builder.icmp_signed("<", i, last), i, last)
        row = pointer(rows, rows_at, builder.mul(source, stride))
        vectors.append(_call(builder, f"masked.load.v{SQUARE}f32.p0", half, row, _ALIGNMENT, mask, half(None)))
    weaves = [[first + i // 2 + i % 2 * SQUARE for i in range(SQUARE)] for first in (0, SQUARE // 2)]
    for _ in range(SQUARE.bit_length() - 1):
        vectors = [shuffle(a, b, weave) for a, b in zip(vectors, vectors[SQUARE // 2 :]) for weave in weaves]
    for j, vector in enumerate(vectors):
        builder.store(vector, pointer(tile, tile_at, number(j * LANES)), align=FLOAT_BYTES)


@_operation(types.none)
def prefetch(builder: Any, data: Any, index: Any) -> None:
    """Ask for a cache line ahead of its use. An index past the end is harmless."""
    pointer = builder.bitcast(builder.gep(data, [index]), cgutils.voidptr_t)
    for_reading = _INT(0)
    into_nearest_cache = _INT(3)
    as_data = _INT(1)
    _call(builder, "prefetch.p0", ir.VoidType(), pointer, for_reading, into_nearest_cache, as_data)


@_operation(lanes)
def where_less(builder: Any, left: Any, right: Any, chosen: Any, otherwise: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", left, right), chosen, otherwise)


@_operation(lanes)
def minimum(builder: Any, left: Any, right: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", left, right), left, right)


@_operation(lanes)
def maximum(builder: Any, left: Any, right: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", left, right), left, right)


@_operation(types.boolean)
def any_less(builder: Any, left: Any, right: Any) -> Any:
    bits = builder.bitcast(builder.fcmp_ordered("<", left, right), ir.IntType(LANES))
    return builder.icmp_unsigned("!=", bits, bits.type(0))


@_operation(types.float32)
def total(builder: Any, value: Any) -> Any:
    return _call(builder, f"vector.reduce.fadd.v{LANES}f32", _FLOAT, _FLOAT(-0.0), value, fastmath=("reassoc",))


@_operation(lanes)
def sqrt(builder: Any, value: Any) -> Any:
    return _call(builder, f"sqrt.v{LANES}f32", _VECTOR, value)


def _multiply_add(builder: Any, left: Any, right: Any, addend: Any) -> Any:
    return _call(builder, f"fmuladd.v{LANES}f32", _VECTOR, left, right, addend)


def _polynomial(builder: Any, x: Any, coefficients: list[float]) -> Any:
    value = _floats(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        value = _multiply_add(builder, value, x, _floats(coefficient))
    return value


@_operation(lanes)
def exp(builder: Any, x: Any) -> Any:
    """e^x for x <= 0, to 3e-7, as 2^whole e^rest with a small rest."""
    floor = _floats(_LEAST_EXPONENT)
    x = builder.select(builder.fcmp_ordered(">", x, floor), x, floor)
    shifted = _multiply_add(builder, x, _floats(1 / math.log(2)), _floats(_ROUNDER))
    whole = builder.fsub(shifted, _floats(_ROUNDER))
    rest = _multiply_add(builder, whole, _floats(-math.log(2)), x)
    series = _polynomial(builder, rest, _EXP_SERIES)
    power = builder.shl(builder.bitcast(shifted, _INTS), _ints(_MANTISSA_BITS))
    return builder.bitcast(builder.add(builder.bitcast(series, _INTS), power), _VECTOR)


@_operation(lanes)
def log(builder: Any, x: Any) -> Any:
    """ln x for normal, positive x, to 2e-7, from x = 2^power rest with a rest near 1."""
    bits = builder.bitcast(x, _INTS)
    shift = _ints(_MANTISSA_BITS)
    power = builder.ashr(builder.sub(bits, _ints(_BITS_OF_ROOT_HALF)), shift)
    rest = builder.bitcast(builder.sub(bits, builder.shl(power, shift)), _VECTOR)
    z = builder.fdiv(builder.fsub(rest, _floats(1.0)), builder.fadd(rest, _floats(1.0)))
    series = builder.fmul(z, _polynomial(builder, builder.fmul(z, z), _LOG_SERIES))
    return _multiply_add(builder, builder.sitofp(power, _VECTOR), _floats(math.log(2)), series)


def _block(update: Callable[[Any, Any, Any, Any], Any], transposed: bool = False) -> Any:
    """BLOCK running sums held in registers: sum_i = start[i], then `update(sum_i, tile[j], rows[i, j])` for all j.

    Called as (tile, at, rows, at, stride, start, at, width). A tile is `width` vectors, one frame a lane.
    `transposed` reads `rows[j, i]`.
    """

    @_operation(types.UniTuple(lanes, BLOCK))
    def block(builder: Any, *arguments: Any) -> Any:
        tile, tile_at, rows, rows_at, stride, start, start_at, width = arguments
        number = width.type
        starts = [builder.gep(start, [builder.add(start_at, number(i))]) for i in range(BLOCK)]
        sums = [cgutils.alloca_once_value(builder, _splat(builder, builder.load(at))) for at in starts]
        down = number(1) if transposed else stride
        along = stride if transposed else number(1)
        each = [builder.gep(rows, [builder.add(rows_at, builder.mul(down, number(i)))]) for i in range(BLOCK)]
        builder.assume(builder.icmp_signed(">", width, number(0)))
        with cgutils.for_range(builder, width) as loop:
            at = builder.add(tile_at, builder.mul(loop.index, number(LANES)))
            x = builder.load(_vector_at(builder, tile, at), align=FLOAT_BYTES)
            for running, row in zip(sums, each):
                value = _splat(builder, builder.load(builder.gep(row, [builder.mul(loop.index, along)])))
                builder.store(update(builder, builder.load(running), x, value), running)
        return cgutils.pack_array(builder, [builder.load(running) for running in sums])

    return block


def _add_square(builder: Any, running: Any, x: Any, value: Any) -> Any:
    difference = builder.fsub(x, value)
    return _multiply_add(builder, difference, difference, running)


def _add_magnitude(builder: Any, running: Any, x: Any, value: Any) -> Any:
    return builder.fadd(running, _call(builder, f"fabs.v{LANES}f32", _VECTOR, builder.fsub(x, value)))


def _add_product(builder: Any, running: Any, x: Any, value: Any) -> Any:
    return _multiply_add(builder, x, value, running)


products = _block(_add_product)
transposed_products = _block(_add_product, transposed=True)
squared_differences = _block(_add_square)
absolute_differences = _block(_add_magnitude)


def _define(symbol: Callable[..., Any], instruction: str) -> None:
    """Lowered directly, as an `overload` would be compiled anew at each use."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return getattr(builder, instruction)(*(_lower(context, builder, *pair) for pair in zip(signature.args, values)))

    type_callable(symbol)(lambda context: lambda left, right: lanes if lanes in (left, right) else None)
    for kinds in ((LanesType, LanesType), (LanesType, types.Float), (types.Float, LanesType)):
        lower_builtin(symbol, *kinds)(generate)


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")
