"""Numba's `cuda`, and the few instructions that its dialect cannot express.

This is the only module that uses Numba's extension API. The simulator has none of
these instructions, so the tests give it a Python model of each.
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
    "multiply_sm75",
    "multiply_sm80",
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
        state.next, (state.end, state.step) = (
            cgutils.alloca_once_value(builder, first),
            rest,
        )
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


_REGISTERS = {
    "r": types.uint32,
    "l": types.uint64,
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
        ".reg .b16 h, i; .reg .f32 a, b; mov.f32 a, $2; mov.f32 b, $3;"
        + pack.format("$0")
        + "mov.b32 {h, i}, $0; .reg .f32 c, d; cvt.f32.f16 c, h; cvt.f32.f16 d, i;"
        + "sub.f32 a, a, c; sub.f32 b, b, d;"
        + pack.format("$1"),
    )


split_sm75 = _split("cvt.rn.f16.f32 h, a; cvt.rn.f16.f32 i, b; mov.b32 {}, {{h, i}};")
split_sm80 = _split("cvt.rn.f16x2.f32 {}, b, a;")


def _multiply(*products: tuple[int, str, str]) -> Any:
    """Add the product of 16 x 8 split rows and 8 x 8 split centres to 16 x 8 scores.

    A thread passes its four scores; its rows' two high, then two low, pairs; and its
    centre's low and high pair as one integer. Low times low is left out.
    """
    text = ".reg .b32 low, high; mov.b64 {low, high}, $12;"
    for index, (depth, rows, centers) in enumerate(products):
        scores = "{$0, $1, $2, $3}" if index else "{$4, $5, $6, $7}"
        text += (
            f"mma.sync.aligned.m16n8k{depth}.row.col.f32.f16.f16.f32 "
            f"{{$0, $1, $2, $3}}, {{{rows}}}, {{{centers}}}, {scores};"
        )
    return _instruction("ffff", "ffffrrrrl", text, joint=True)


multiply_sm75 = _multiply(
    (8, "$8, $9", "low"), (8, "$10, $11", "high"), (8, "$8, $9", "high")
)
multiply_sm80 = _multiply((16, "$8, $9, $10, $11", "low, high"), (8, "$8, $9", "high"))
