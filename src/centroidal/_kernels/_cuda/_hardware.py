"""Numba's `cuda`, and the few things that its dialect cannot express.

This is the only module that uses Numba's extension API. The simulator has none of
these, so the tests give it a Python model of each.
"""

from collections.abc import Sequence
from importlib import import_module
from typing import Any
from unittest import mock

import numpy as np
from llvmlite import ir
from numba import cuda
from numba.cuda import cgutils, types
from numba.cuda.core.imputils import RefType, iternext_impl
from numba.cuda.extending import (
    intrinsic,
    lower_builtin,
    models,
    register_jitable,
    register_model,
)
from numba.cuda.np.numpy_support import carray

from .. import _exact

__all__ = [
    "carray",
    "cuda",
    "fused_multiply_add",
    "multiply_8",
    "multiply_16",
    "read_1",
    "read_2",
    "read_4",
    "rough_root",
    "rounded_product",
    "span",
    "split_sm75",
    "split_sm80",
]

# numba-cuda 0.30 looks for a function that NumPy 2.5 has dropped.
with mock.patch.object(
    np, "row_stack", getattr(np, "row_stack", lambda: None), create=True
):
    import_module("numba.cuda.np.arrayobj")

for _formula in _exact.split, _exact.two_sum, _exact.quotient:
    register_jitable(_formula)


class _Span(types.SimpleIteratorType):  # type: ignore[misc]
    pass


@register_model(_Span)
def _span_model(manager: Any, kind: Any) -> Any:
    integer = types.int64
    fields = (
        ("next", types.EphemeralPointer(integer)),
        ("end", integer),
        ("step", integer),
    )
    return models.StructModel(manager, kind, fields)


@intrinsic
def span(context: Any, start: Any, end: Any, step: Any) -> Any:
    """Count like `range`, upwards. Numba's `range` divides, and hinders unrolling."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        first, *rest = (
            context.cast(builder, value, kind, types.int64)
            for value, kind in zip(args, signature.args, strict=True)
        )
        state = context.make_helper(builder, signature.return_type)
        state.next = cgutils.alloca_once_value(builder, first)
        state.end, state.step = rest
        return state._getvalue()

    return _Span("span", types.int64)(start, end, step), generate


@lower_builtin("iternext", _Span)
@iternext_impl(RefType.UNTRACKED)
def _next(context: Any, builder: Any, signature: Any, args: Any, result: Any) -> None:
    state = context.make_helper(builder, signature.args[0], args[0])
    index = builder.load(state.next)
    result.set_valid(builder.icmp_signed("<", index, state.end))
    result.yield_(index)
    builder.store(builder.add(index, state.step, flags=["nsw"]), state.next)


def _reader(count: int) -> Any:
    """Read entries from a flat index on, in one access. It must be aligned."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = signature.args[0]
        data = context.make_array(kind)(context, builder, args[0]).data
        vector = ir.VectorType(context.get_value_type(kind.dtype), count)
        address = builder.bitcast(builder.gep(data, [args[1]]), vector.as_pointer())
        values = builder.load(address, align=min(count * kind.dtype.bitwidth // 8, 16))
        entries = [
            builder.extract_element(values, ir.IntType(32)(i)) for i in range(count)
        ]
        return context.make_tuple(builder, signature.return_type, entries)

    def types_of(context: Any, array: Any, index: Any) -> Any:
        return types.UniTuple(array.dtype, count)(array, types.int64), generate

    return intrinsic(types_of)


read_1, read_2, read_4 = _reader(1), _reader(2), _reader(4)


_REGISTERS = {
    "r": types.uint32,
    "f": types.float32,
    "d": types.float64,
}


def _instruction(outputs: str, inputs: str, text: str, *, joint: bool = False) -> Any:
    """Make a device function of a tuple, from PTX; each letter names a register.

    All threads of a warp must run a `joint` instruction together.
    """
    results = [_REGISTERS[letter] for letter in outputs]
    result = results[0] if len(results) == 1 else types.Tuple(results)
    constraints = ",".join([*(f"={letter}" for letter in outputs), *inputs])

    def generate(
        context: Any, builder: Any, signature: Any, args: Sequence[Any]
    ) -> Any:
        operands = [
            context.cast(
                builder, builder.extract_value(args[0], i), given, _REGISTERS[r]
            )
            for i, (given, r) in enumerate(zip(signature.args[0], inputs, strict=True))
        ]
        parts = [context.get_value_type(part) for part in results]
        returned = parts[0] if len(parts) == 1 else ir.LiteralStructType(parts)
        kind = ir.FunctionType(returned, [operand.type for operand in operands])
        code = ir.InlineAsm(kind, f"{{ {text} }}", constraints, side_effect=joint)
        value = builder.call(code, operands, attrs=("convergent",) if joint else ())
        if len(parts) == 1:
            return value
        values = [builder.extract_value(value, i) for i in range(len(parts))]
        return context.make_tuple(builder, result, values)

    return intrinsic(lambda context, operands: (result(operands), generate))


rounded_product = _instruction("d", "dd", "mul.rn.f64 $0, $1, $2;")
"""A product that the compiler may not fuse with an addition."""
rough_root = _instruction("f", "f", "sqrt.approx.ftz.f32 $0, $1;")
"""A square root, to a relative 2**-22; 0 for a subnormal number."""
fused_multiply_add = _instruction("d", "ddd", "fma.rn.f64 $0, $1, $2, $3;")


def _split(pack: str) -> Any:
    """Split two float32 into a pair of float16 and a pair of their remainders."""
    return _instruction(
        "rr",
        "ff",
        ".reg .b16 h, i; .reg .f32 a, b, c, d; mov.f32 a, $2; mov.f32 b, $3;"
        + pack.format("$0")
        + "mov.b32 {h, i}, $0; cvt.f32.f16 c, h; cvt.f32.f16 d, i;"
        + "sub.f32 a, a, c; sub.f32 b, b, d;"
        + pack.format("$1"),
    )


split_sm75 = _split("cvt.rn.f16.f32 h, a; cvt.rn.f16.f32 i, b; mov.b32 {}, {{h, i}};")
split_sm80 = _split("cvt.rn.f16x2.f32 {}, b, a;")

_MULTIPLY = "mma.sync.aligned.m16n8k{}.row.col.f32.f16.f16.f32 {{$0, $1, $2, $3}}, "
multiply_8 = _instruction(
    "ffff",
    "ffffrrr",
    _MULTIPLY.format(8) + "{$8, $9}, {$10}, {$4, $5, $6, $7};",
    joint=True,
)
"""Add the product of 16 rows and 8 centres, over 8 float16 columns, to their scores.

A thread passes four scores, a pair of each of two rows, and a pair of a centre.
"""
multiply_16 = _instruction(
    "ffff",
    "ffffrrrrrr",
    _MULTIPLY.format(16) + "{$8, $9, $10, $11}, {$12, $13}, {$4, $5, $6, $7};",
    joint=True,
)
"""Likewise with two pairs of each. It needs compute capability 8.0."""
