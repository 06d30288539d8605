"""Vectors of 8-bit numbers for Numba, and their register-blocked product on each family of CPU.

Every family multiplies four neighbouring bytes and adds them into one 32-bit lane. Levels take 7 bits, so they are
the same signed (Arm) or unsigned (x86), and all families give the same whole numbers. Bytes are passed by address.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numpy._core._multiarray_umath import __cpu_features__  # type: ignore[import-not-found]
from torch import Tensor

from torchvq.kernels.cpu.simd import (
    _FEATURES,
    _INT,
    _INTS,
    _ROUNDER,
    _VECTOR,
    BLOCK,
    LANES,
    _call,
    _floats,
    _multiply_add,
    _operation,
    lanes,
)

TOP_LEVEL = 127
# A step of the product takes two groups of four inputs.
GROUP = 4
STEP = 2 * GROUP
# Without VNNI, x86 sums four of a step's products in 16 bits.
PLACES_IN_ONE_SUM = ((0, 1, 4, 5), (2, 3, 6, 7))
LARGEST_SUM_OF_WEIGHTS = (2**15 - 1) // TOP_LEVEL
LARGEST_WEIGHT = 127
LEAST_GAIN = 1e-20

_BYTE = ir.IntType(8)
_SHORT = ir.IntType(16)


class _Family(NamedTuple):
    register_lanes: int
    rows_at_once: int  # As many as leave every running sum in a register.
    # (builder, running sums, pointer to a step's levels, a register of weights for each group) -> new sums
    add_step: Callable[[Any, Any, Any, Sequence[Any]], Any]


def _pointer(builder: Any, address: Any) -> Any:
    return builder.inttoptr(address, _BYTE.as_pointer())


def _load_as(builder: Any, kind: Any, data: Any, index: Any) -> Any:
    return builder.load(builder.bitcast(builder.gep(data, [index]), kind.as_pointer()), align=1)


def _groups_in_every_lane(builder: Any, levels: Any, register: Any) -> list[Any]:
    groups = (_load_as(builder, _INT, levels, _INT(at)) for at in range(0, STEP, GROUP))
    singles = (builder.insert_element(register(ir.Undefined), group, _INT(0)) for group in groups)
    return [builder.shuffle_vector(single, single, register(None)) for single in singles]


def _add_with_vnni(builder: Any, sums: Any, levels: Any, weights: Sequence[Any]) -> Any:
    name = f"x86.avx512.vpdpbusd.{sums.type.count * _INT.width}"
    for group, weight in zip(_groups_in_every_lane(builder, levels, sums.type), weights):
        sums = _call(builder, name, sums.type, sums, group, weight)
    return sums


def _add_with_pairs(builder: Any, sums: Any, levels: Any, weights: Sequence[Any]) -> Any:
    count = sums.type.count
    as_bytes, as_shorts = ir.VectorType(_BYTE, count * 4), ir.VectorType(_SHORT, count * 2)
    multiply_bytes, multiply_shorts = {
        8: ("x86.avx2.pmadd.ub.sw", "x86.avx2.pmadd.wd"),
        16: ("x86.avx512.pmaddubs.w.512", "x86.avx512.pmaddw.d.512"),
    }[count]
    first, second = (
        _call(builder, multiply_bytes, as_shorts, builder.bitcast(group, as_bytes), builder.bitcast(weight, as_bytes))
        for group, weight in zip(_groups_in_every_lane(builder, levels, sums.type), weights)
    )
    ones = as_shorts([1] * as_shorts.count)
    return builder.add(sums, _call(builder, multiply_shorts, sums.type, builder.add(first, second), ones))


def _add_with_sdot(builder: Any, sums: Any, levels: Any, weights: Sequence[Any]) -> Any:
    """In assembly, as LLVM aborts on its own intrinsic when it does not know the CPU by name."""
    groups = _load_as(builder, ir.VectorType(_INT, STEP // GROUP), levels, _INT(0))
    signature = ir.FunctionType(sums.type, [sums.type, sums.type, groups.type])
    for index, weight in enumerate(weights):
        text = f".arch armv8.4-a\nsdot $0.4s, $2.16b, $3.4b[{index}]"
        sums = builder.asm(signature, text, "=w,0,w,w", [sums, weight, groups], side_effect=False)
    return sums


def _family() -> _Family | None:
    features = _FEATURES.split(",")
    if "+avx512bw" in features:
        return _Family(16, BLOCK, _add_with_vnni if "+avx512vnni" in features else _add_with_pairs)
    if "+avx2" in features:
        return _Family(8, BLOCK, _add_with_vnni) if "+avxvnni" in features else _Family(8, BLOCK // 2, _add_with_pairs)
    if __cpu_features__.get("ASIMDDP"):  # LLVM does not list this feature on every system.
        binding.initialize_native_asmparser()
        return _Family(4, BLOCK, _add_with_sdot)
    return None


# None on a CPU that has no 8-bit products.
FAMILY = _family()


def least_gains(weights: Tensor) -> Tensor:
    """What each row of `weights` (..., depth) is divided by, so that it rounds to bytes whose sums cannot overflow."""
    places = weights.unflatten(-1, (-1, STEP)).movedim(-1, 0)
    gains = torch.maximum(weights.amax(-1), -weights.amin(-1)) / LARGEST_WEIGHT
    for shared in PLACES_IN_ONE_SUM:
        summed = torch.stack([places[place] for place in shared])
        # Levels are not negative, so the worst sum is that of the weights of one sign.
        worst = (summed.abs().sum(0) + summed.sum(0).abs()).amax(-1) / 2
        most_rounding = len(shared) / 2
        gains = torch.maximum(gains, worst / (LARGEST_SUM_OF_WEIGHTS - most_rounding))
    return gains.clamp_(min=LEAST_GAIN)


def interleave(whole: Tensor) -> Tensor:
    """Whole numbers (outputs, ..., depth) -> int8, flat from (outputs / LANES, ..., depth / GROUP, LANES, GROUP)."""
    groups = whole.flatten(1).to(torch.int8).view(torch.int32)
    return groups.unflatten(0, (-1, LANES)).mT.contiguous().view(torch.int8).flatten()


def _join(builder: Any, registers: list[Any]) -> Any:
    while len(registers) > 1:
        count = 2 * registers[0].type.count
        order = ir.VectorType(_INT, count)(list(range(count)))
        registers = [builder.shuffle_vector(low, high, order) for low, high in zip(registers[::2], registers[1::2])]
    return registers[0]


def _multiply_rows(builder: Any, family: _Family, rows: list[Any], weights: Any, depth: Any) -> list[Any]:
    """One loop over the depth, which gives a vector of whole numbers for each of `rows`."""
    number = depth.type
    register = ir.VectorType(_INT, family.register_lanes)
    columns = range(0, LANES, register.count)
    places = [[(group * LANES + column) * GROUP for group in range(STEP // GROUP)] for column in columns]
    sums = [[cgutils.alloca_once_value(builder, register(None)) for _ in columns] for _ in rows]
    builder.assume(builder.icmp_signed(">", depth, number(0)))
    with cgutils.for_range_slice(builder, number(0), depth, number(STEP)) as (done, _):
        step = builder.gep(weights, [builder.mul(done, number(LANES))])
        loaded = [[_load_as(builder, register, step, number(place)) for place in pair] for pair in places]
        for row, row_sums in zip(rows, sums):
            for running, pair in zip(row_sums, loaded):
                builder.store(family.add_step(builder, builder.load(running), builder.gep(row, [done]), pair), running)
    return [_join(builder, [builder.load(running) for running in row_sums]) for row_sums in sums]


@_operation(types.UniTuple(lanes, BLOCK))
def byte_products(builder: Any, levels: Any, stride: Any, weights: Any, depth: Any) -> Any:
    """BLOCK rows of `depth` levels, `stride` apart, times weights (depth / GROUP, LANES, GROUP), as floats."""
    assert FAMILY is not None
    rows = [_pointer(builder, builder.add(levels, builder.mul(stride, stride.type(row)))) for row in range(BLOCK)]
    totals = []
    for first in range(0, BLOCK, FAMILY.rows_at_once):
        together = rows[first : first + FAMILY.rows_at_once]
        totals += _multiply_rows(builder, FAMILY, together, _pointer(builder, weights), depth)
    return cgutils.pack_array(builder, [builder.sitofp(total, _VECTOR) for total in totals])


@_operation(types.none)
def store_levels(builder: Any, levels: Any, values: Any, levels_per_unit: Any) -> None:
    """The nearest whole numbers to the products, which must lie from 0 to TOP_LEVEL."""
    shifted = _multiply_add(builder, values, levels_per_unit, _floats(_ROUNDER))
    narrow = builder.trunc(builder.bitcast(shifted, _INTS), ir.VectorType(_BYTE, LANES))
    builder.store(narrow, builder.inttoptr(levels, narrow.type.as_pointer()), align=1)


@_operation(types.float32)
def largest(builder: Any, values: Any) -> Any:
    """Of values that are not negative, and so are in the order of their bits."""
    bits = _call(builder, f"vector.reduce.smax.v{LANES}i32", _INT, builder.bitcast(values, _INTS))
    return builder.bitcast(bits, _VECTOR.element)


@_operation(lanes)
def multiply_add(builder: Any, left: Any, right: Any, addend: Any) -> Any:
    return _multiply_add(builder, left, right, addend)
