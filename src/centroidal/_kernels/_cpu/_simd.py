"""Explicit SIMD vectors for Numba.

These emit LLVM's target-independent vector instructions, so the kernels are right
on any processor; only the widths below, and `dot_bytes`, depend on it. Offsets count
entries of a flattened C-contiguous array, and are not checked.
"""

import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import (
    intrinsic,
    lower_builtin,
    models,
    register_model,
    type_callable,
)

TARGET = cpu_target.target_context.codegen().magic_tuple()
"""The platform, processor and features for which Numba compiles."""
_FEATURES = TARGET[2].split(",")

LANES = 16 if "+avx512f" in _FEATURES else 8 if "+avx" in _FEATURES else 4
"""The 32-bit lanes of one register."""
DOUBLES = LANES // 2
"""The float64 lanes of one register."""
TILE = 16 if LANES < 16 else 64
"""The rows that are screened together: four sums of this width fill half of the
registers."""
FAST_BYTES = {16: "+avx512vnni", 8: "+avxvnni"}.get(LANES) in _FEATURES
"""Whether `dot_bytes` is one instruction."""

_INDEX = ir.IntType(32)


class Vector(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Vector({dtype}, {lanes})")


class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: Vector) -> None:
        entry = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(entry, vector.lanes))


register_model(Vector)(_VectorModel)


def _instruction(typer: Callable[..., Any]) -> Any:
    """Make an intrinsic of a function from argument types to (result type, emitter)."""
    return intrinsic(prefer_literal=True)(typer)


def _mangle(kind: Any) -> str:
    return f"v{kind.count}{kind.element.intrinsic_name}"


def _call(builder: Any, name: str, result: Any, *args: Any) -> Any:
    signature = ir.FunctionType(result, [arg.type for arg in args])
    function = cgutils.get_or_insert_function(builder.module, signature, name)
    return builder.call(function, args)


def _constant(entry: Any, values: Any) -> Any:
    values = list(values)
    return ir.Constant(ir.VectorType(entry, len(values)), values)


def _shuffle(builder: Any, a: Any, b: Any, lanes: Any) -> Any:
    return builder.shuffle_vector(a, b, _constant(_INDEX, lanes))


def _broadcast(builder: Any, value: Any, lanes: int) -> Any:
    blank = ir.Constant(ir.VectorType(value.type, lanes), ir.Undefined)
    first = builder.insert_element(blank, value, _INDEX(0))
    return _shuffle(builder, first, blank, [0] * lanes)


def _as_vector(context: Any, builder: Any, value: Any, given: Any, wanted: Any) -> Any:
    if isinstance(given, Vector):
        return value
    scalar = context.cast(builder, value, given, wanted.dtype)
    return _broadcast(builder, scalar, wanted.lanes)


def _operands(context: Any, builder: Any, kinds: Any, args: Any) -> list[Any]:
    """Broadcast the scalars among `args` to the type of the vectors among them."""
    wanted = _vector_among(*kinds)
    return [
        _as_vector(context, builder, arg, kind, wanted)
        for arg, kind in zip(args, kinds, strict=True)
    ]


def _vector_among(*kinds: Any) -> Any:
    return next((kind for kind in kinds if isinstance(kind, Vector)), None)


def _address(context: Any, builder: Any, sig: Any, args: Any, kind: Any) -> Any:
    """Point at ``args[0].flat[args[1]]``, as a `kind`."""
    # Loops over explicit vectors are short, and unrolling them only adds overhead.
    builder.function.attributes.add("optsize")
    builder.function.attributes.alignstack = 64  # For registers that are spilled.
    array = context.make_array(sig.args[0])(context, builder, args[0])
    offset = context.cast(builder, args[1], sig.args[1], types.intp)
    return builder.bitcast(builder.gep(array.data, [offset]), kind.as_pointer())


def _integer_cast(dtype: Any) -> Any:
    def typer(typing: Any, value: Any) -> Any:
        return dtype(dtype), lambda context, builder, sig, args: args[0]

    return _instruction(typer)


signed = _integer_cast(types.intp)
"""Gives a literal or a short integer the usual type, so a callee compiles once."""
unsigned = _integer_cast(types.uintp)
"""Spares an index the check for a negative value."""


# Memory


@_instruction
def load(typing: Any, array: Any, offset: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        kind = context.get_value_type(sig.return_type)
        return builder.load(_address(context, builder, sig, args, kind), align=1)

    return Vector(array.dtype, lanes.literal_value)(array, offset, lanes), emit


def _load_some(builder: Any, addresses: Any, limit: Any) -> list[Any]:
    """Load the first `limit` entries of some vectors, and zeros in the other lanes."""
    kind = addresses[0].type.pointee
    results = [cgutils.alloca_once(builder, kind) for _ in addresses]
    # Masked loads are slow on some processors, and defeat others' prefetching.
    is_full = builder.icmp_signed(">=", limit, _INDEX(kind.count))
    with builder.if_else(is_full) as (whole, part):
        with whole:
            for address, result in zip(addresses, results, strict=True):
                builder.store(builder.load(address, align=1), result)
        with part:
            lanes = _constant(_INDEX, range(kind.count))
            mask = builder.icmp_signed(
                "<", lanes, _broadcast(builder, limit, kind.count)
            )
            name = f"llvm.masked.load.{_mangle(kind)}.p0"
            for address, result in zip(addresses, results, strict=True):
                some = _call(builder, name, kind, address, _INDEX(1), mask, kind(None))
                builder.store(some, result)
    return [builder.load(result) for result in results]


@_instruction
def load_first(typing: Any, array: Any, offset: Any, count: Any, lanes: Any) -> Any:
    """Load no more than `count` entries; the other lanes are zero."""

    def emit(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        kind = context.get_value_type(sig.return_type)
        address = _address(context, builder, sig, args, kind)
        limit = context.cast(builder, args[2], sig.args[2], types.int32)
        return _load_some(builder, [address], limit)[0]

    return Vector(array.dtype, lanes.literal_value)(array, offset, count, lanes), emit


def _store(context: Any, builder: Any, sig: Any, args: Any) -> None:
    address = _address(context, builder, sig, args, args[2].type)
    builder.store(args[2], address, align=1)


@_instruction
def store(typing: Any, array: Any, offset: Any, vector: Any) -> Any:
    if array.dtype != vector.dtype:
        return None
    return types.void(array, offset, vector), _store


@_instruction
def store_bits(typing: Any, array: Any, offset: Any, vector: Any) -> Any:
    """Store a vector whose type is not the array's."""
    return types.void(array, offset, vector), _store


@_instruction
def gather(typing: Any, array: Any, offsets: Any) -> Any:
    def emit(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        data = context.make_array(array)(context, builder, args[0]).data
        kind = context.get_value_type(sig.return_type)
        word, lanes = ir.IntType(64), kind.count
        steps = builder.sext(args[1], ir.VectorType(word, lanes))
        steps = builder.mul(steps, _constant(word, [array.dtype.bitwidth // 8] * lanes))
        addresses = builder.inttoptr(
            builder.add(
                _broadcast(builder, builder.ptrtoint(data, word), lanes), steps
            ),
            ir.VectorType(data.type, lanes),
        )
        every = _constant(ir.IntType(1), [1] * kind.count)
        name = f"llvm.masked.gather.{_mangle(kind)}.v{kind.count}p0"
        return _call(builder, name, kind, addresses, _INDEX(1), every, kind(None))

    return Vector(array.dtype, offsets.lanes)(array, offsets), emit


@_instruction
def prefetch(typing: Any, array: Any, offset: Any) -> Any:
    def emit(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        address = _address(context, builder, sig, args, ir.IntType(8))
        for_reading, keep, is_data = _INDEX(0), _INDEX(3), _INDEX(1)
        hints = for_reading, keep, is_data
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, *hints)

    return types.void(array, offset), emit


# Squares of `LANES` rows by `LANES` columns


@_instruction
def row_starts(typing: Any, rows: Any, first: Any, width: Any) -> Any:
    """Return a tuple of ``rows[first:] * width``; the last row fills spare places."""

    def emit(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        array, word = context.make_array(rows)(context, builder, args[0]), args[1].type
        last, starts = builder.sub(array.nitems, word(1)), []
        for lane in range(LANES):
            index = builder.add(args[1], word(lane))
            index = _call(builder, "llvm.smin.i64", word, index, last)
            row = builder.sext(builder.load(builder.gep(array.data, [index])), word)
            starts.append(builder.mul(row, args[2]))
        return context.make_tuple(builder, sig.return_type, starts)

    return types.UniTuple(types.intp, LANES)(rows, types.intp, types.intp), emit


@_instruction
def load_square(
    typing: Any,
    array: Any,
    offset: Any,
    starts: Any,
    count: Any,
    scale: Any,
    shift: Any,
) -> Any:
    """Do `load_first` at `offset` past each of `starts`, then `multiply_add`.

    Return the float32 results transposed, as a tuple of columns.
    """

    def emit(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        kind, narrow = args[5].type, ir.VectorType(ir.FloatType(), LANES)
        first = _address(context, builder, sig, args, kind.element)
        addresses = [
            builder.bitcast(builder.gep(first, [start]), kind.as_pointer())
            for start in cgutils.unpack_tuple(builder, args[2])
        ]
        limit = context.cast(builder, args[3], count, types.int32)
        terms = _broadcast(builder, args[4], LANES), args[5]
        rows = [
            _call(builder, f"llvm.fmuladd.{_mangle(kind)}", kind, row, *terms)
            for row in _load_some(builder, addresses, limit)
        ]
        rows = [row if kind == narrow else builder.fptrunc(row, narrow) for row in rows]
        half = LANES // 2
        zipped = [lane // 2 + lane % 2 * LANES for lane in range(2 * LANES)]
        for _ in range(LANES.bit_length() - 1):
            rows = [
                _shuffle(builder, rows[row], rows[row + half], lanes)
                for row in range(half)
                for lanes in (zipped[:LANES], zipped[LANES:])
            ]
        return context.make_tuple(builder, sig.return_type, rows)

    square = types.UniTuple(Vector(types.float32, LANES), LANES)
    return square(array, offset, starts, count, array.dtype, shift), emit


@_instruction
def store_square(typing: Any, array: Any, offset: Any, square: Any) -> Any:
    """Store a tuple of vectors, `TILE` entries apart."""

    def emit(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        vectors = cgutils.unpack_tuple(builder, args[2])
        first = _address(context, builder, sig, args, vectors[0].type)
        for index, vector in enumerate(vectors):
            address = builder.gep(first, [_INDEX(index * TILE // LANES)])
            builder.store(vector, address, align=1)

    return types.void(array, offset, square), emit


# Arithmetic. A scalar operand is cast to the vector's type and broadcast.


def _define_operator(symbol: Any, emit: Callable[..., Any], compares: bool) -> None:
    def result(a: Any, b: Any) -> Any:
        vector = _vector_among(a, b)
        return Vector(types.boolean, vector.lanes) if vector and compares else vector

    def lower(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        return emit(builder, *_operands(context, builder, sig.args, args))

    type_callable(symbol)(lambda context: result)
    for kinds in (Vector, Vector), (Vector, types.Number), (types.Number, Vector):
        lower_builtin(symbol, *kinds)(lower)


_define_operator(operator.add, lambda b, x, y: b.fadd(x, y), False)
_define_operator(operator.sub, lambda b, x, y: b.fsub(x, y), False)
_define_operator(operator.mul, lambda b, x, y: b.fmul(x, y), False)
_define_operator(operator.truediv, lambda b, x, y: b.fdiv(x, y), False)
_define_operator(operator.lt, lambda b, x, y: b.fcmp_ordered("<", x, y), True)
_define_operator(operator.le, lambda b, x, y: b.fcmp_ordered("<=", x, y), True)
_define_operator(operator.ne, lambda b, x, y: b.icmp_signed("!=", x, y), True)


def _unary(name: str) -> Any:
    def typer(typing: Any, vector: Any) -> Any:
        def emit(context: Any, builder: Any, sig: Any, args: Any) -> Any:
            kind = args[0].type
            return _call(builder, f"llvm.{name}.{_mangle(kind)}", kind, *args)

        return vector(vector), emit

    return _instruction(typer)


def _ternary(name: str) -> Any:
    def typer(typing: Any, a: Any, b: Any, c: Any) -> Any:
        def emit(context: Any, builder: Any, sig: Any, args: Any) -> Any:
            args = _operands(context, builder, sig.args, args)
            kind = args[0].type
            return _call(builder, f"llvm.{name}.{_mangle(kind)}", kind, *args)

        return _vector_among(a, b, c)(a, b, c), emit

    return _instruction(typer)


def _pick(comparison: str, builder: Any, x: Any, y: Any) -> Any:
    return builder.select(builder.fcmp_ordered(comparison, x, y), x, y)


def _extreme(comparison: str) -> Any:
    def typer(typing: Any, a: Any, b: Any) -> Any:
        def emit(context: Any, builder: Any, sig: Any, args: Any) -> Any:
            return _pick(
                comparison, builder, *_operands(context, builder, sig.args, args)
            )

        return _vector_among(a, b)(a, b), emit

    return _instruction(typer)


absolute, rint, sqrt, trunc = map(_unary, ["fabs", "rint", "sqrt", "trunc"])
fma = _ternary("fma")
"""``a * b + c``, rounded once."""
multiply_add = _ternary("fmuladd")
"""``a * b + c``, rounded once or twice, whichever is faster."""
minimum, maximum = _extreme("<"), _extreme(">")
"""The second operand, if either is NaN."""


@_instruction
def full(typing: Any, value: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        return _broadcast(builder, args[0], lanes.literal_value)

    return Vector(types.unliteral(value), lanes.literal_value)(value, lanes), emit


@_instruction
def where(typing: Any, mask: Any, a: Any, b: Any) -> Any:
    def emit(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        choices = _operands(context, builder, sig.args[1:], args[1:])
        return builder.select(args[0], *choices)

    return _vector_among(a, b)(mask, a, b), emit


def _conversion(dtype: Any) -> Any:
    def typer(typing: Any, vector: Any) -> Any:
        def emit(context: Any, builder: Any, sig: Any, args: Any) -> Any:
            kind = context.get_value_type(sig.return_type)
            if vector.dtype == dtype:
                return args[0]
            if dtype in (types.int8, types.int16):
                return builder.fptosi(args[0], kind)
            if vector.dtype == types.int32:
                return builder.sitofp(args[0], kind)
            convert = builder.fpext if dtype == types.float64 else builder.fptrunc
            return convert(args[0], kind)

        return Vector(dtype, vector.lanes)(vector), emit

    return _instruction(typer)


to_float32, to_float64 = _conversion(types.float32), _conversion(types.float64)
to_int8, to_int16 = _conversion(types.int8), _conversion(types.int16)


def _reduction(combine: Callable[..., Any]) -> Any:
    def typer(typing: Any, vector: Any) -> Any:
        def emit(context: Any, builder: Any, sig: Any, args: Any) -> Any:
            total = args[0]
            while (half := total.type.count // 2) > 0:
                low = _shuffle(builder, total, total, range(half))
                high = _shuffle(builder, total, total, range(half, 2 * half))
                total = combine(builder, low, high)
            return builder.extract_element(total, _INDEX(0))

        return vector.dtype(vector), emit

    return _instruction(typer)


add_lanes = _reduction(lambda builder, x, y: builder.fadd(x, y))
least, greatest = _reduction(partial(_pick, "<")), _reduction(partial(_pick, ">"))


# Short integers, packed in the bits of float32 lanes


@_instruction
def pack(typing: Any, parts: Any) -> Any:
    """Pack a tuple of two or four float32 vectors of whole numbers that fit."""
    width, lanes = 32 // parts.count, parts.dtype.lanes

    def emit(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        fields, kind = [], ir.VectorType(_INDEX, lanes)
        for index, part in enumerate(cgutils.unpack_tuple(builder, args[0])):
            mask = _constant(_INDEX, [2**width - 1] * lanes)
            whole = builder.and_(builder.fptosi(part, kind), mask)
            fields.append(
                builder.shl(whole, _constant(_INDEX, [index * width] * lanes))
            )
        return builder.bitcast(reduce(builder.or_, fields), part.type)

    return parts.dtype(parts), emit


def _dot(builder: Any, total: Any, a: Any, b: Any, count: int) -> Any:
    lanes = total.type.count * count
    short, wide = (ir.VectorType(ir.IntType(n), lanes) for n in (32 // count, 32))
    widen = builder.sext if count == 2 else builder.zext
    products = builder.mul(
        widen(builder.bitcast(a, short), wide),
        builder.sext(builder.bitcast(b, short), wide),
    )
    parts = [
        _shuffle(builder, products, products, range(first, lanes, count))
        for first in range(count)
    ]
    return builder.add(total, reduce(builder.add, parts))


def _dot_by_vnni(builder: Any, *vectors: Any) -> Any:
    """Name the x86 instruction, which LLVM does not find in `_dot` of four."""
    name, parts = f"llvm.x86.avx512.vpdpbusd.{32 * LANES}", []
    words = [builder.bitcast(vector, vectors[0].type) for vector in vectors]
    for first in range(0, words[0].type.count, LANES):
        args = [_shuffle(builder, w, w, range(first, first + LANES)) for w in words]
        parts.append(_call(builder, name, args[0].type, *args))
    while len(parts) > 1:
        a, b, *parts = parts
        parts.append(_shuffle(builder, a, b, range(2 * a.type.count)))
    return parts[0]


def _dot_product(add: Callable[..., Any]) -> Any:
    def typer(typing: Any, total: Any, packed: Any, entry: Any) -> Any:
        def emit(context: Any, builder: Any, sig: Any, args: Any) -> Any:
            operands = _operands(context, builder, sig.args[1:], args[1:])
            return add(builder, args[0], *operands)

        return total(total, packed, entry), emit

    return _instruction(typer)


dot_pairs = _dot_product(partial(_dot, count=2))
"""Add each lane's dot product with one entry, as int16; one instruction on x86."""
dot_bytes = _dot_product(_dot_by_vnni if FAST_BYTES else partial(_dot, count=4))
"""The same for unsigned bytes in the lanes, and signed ones in the entry."""


# Masks as bits of an int64, lane 0 lowest


@_instruction
def bits(typing: Any, mask: Any, count: Any) -> Any:
    """Pack the first `count` lanes, at least one, of a mask."""

    def emit(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        word = ir.IntType(64)
        packed = builder.zext(builder.bitcast(args[0], ir.IntType(mask.lanes)), word)
        kept = _call(builder, "llvm.smin.i64", word, args[1], word(64))
        return builder.and_(packed, builder.lshr(word(-1), builder.sub(word(64), kept)))

    return types.int64(mask, types.int64), emit


@_instruction
def lowest_bit(typing: Any, word: Any) -> Any:
    def emit(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        return builder.cttz(args[0], cgutils.true_bit)

    return types.int64(types.int64), emit


@_instruction
def higher_bits(typing: Any, word: Any) -> Any:
    """Clear the lowest bit; in Numba, ``word - 1`` is undefined for lane 63 alone."""

    def emit(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        return builder.and_(args[0], builder.sub(args[0], args[0].type(1)))

    return types.int64(types.int64), emit


@_instruction
def count_bits(typing: Any, word: Any) -> Any:
    def emit(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        return builder.ctpop(args[0])

    return types.int64(types.int64), emit
