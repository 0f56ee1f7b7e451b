"""A SIMD vector type with elementwise arithmetic, so that kernels read as plain Python.

A vector may be wider than a register: LLVM splits it to fit the processor. A *tile* is a stack of vectors. Operations
broadcast as in NumPy, from scalar to vector to tile, and a scalar takes the vector's dtype. Nothing is reassociated or
fused unless asked for, so results are the same on every processor.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing import templates
from numba.extending import intrinsic, lower_builtin, models, register_model

from vicinal.runtime.pointers import I32, I64, call_llvm
from vicinal.runtime.target import HAS_ARM_DOT, HAS_AVX2

type Vector = Any  # exists only inside kernels


class VectorType(types.Type):
    def __init__(self, dtype: Any, lanes: int, depth: int = 1) -> None:
        self.dtype, self.lanes, self.depth = dtype, lanes, depth
        super().__init__(f"Vector[{dtype}, {lanes}, {depth}]")

    def of(self, dtype: Any) -> VectorType:
        return VectorType(dtype, self.lanes, self.depth)


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: VectorType) -> None:
        vector = ir.VectorType(manager.lookup(kind.dtype).get_value_type(), kind.lanes)
        super().__init__(manager, kind, vector if kind.depth == 1 else ir.ArrayType(vector, kind.depth))


def shuffle(builder: Any, first: Any, second: Any, order: Sequence[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(I32, len(order)), list(order)))


def repeat(builder: Any, scalar: Any, lanes: int) -> Any:
    vector = builder.insert_element(ir.VectorType(scalar.type, lanes)(None), scalar, I32(0))
    return builder.shuffle_vector(vector, vector, ir.VectorType(I32, lanes)(None))


def suffix(kind: Any) -> str:
    """A type as LLVM spells it in the names of intrinsics."""
    return f"v{kind.count}{kind.element.intrinsic_name}" if isinstance(kind, ir.VectorType) else kind.intrinsic_name


def layers(context: Any, builder: Any, value: Any, kind: Any, shape: VectorType) -> list[Any]:
    """The LLVM vectors of an operand, broadcast to `shape`."""
    if not isinstance(kind, VectorType):
        lane = value if isinstance(kind, types.Boolean) else context.cast(builder, value, kind, shape.dtype)
        return [repeat(builder, lane, shape.lanes)] * shape.depth
    return [value] * shape.depth if kind.depth == 1 else list(cgutils.unpack_tuple(builder, value))


def stack(builder: Any, vectors: Sequence[Any]) -> Any:
    return vectors[0] if len(vectors) == 1 else cgutils.pack_array(builder, vectors)


def _common_shape(kinds: Sequence[Any]) -> VectorType | None:
    vectors = [kind for kind in kinds if isinstance(kind, VectorType)]
    if not vectors:
        return None
    dtypes = [kind.dtype for kind in vectors] + [types.unliteral(kind) for kind in kinds if kind not in vectors]
    dtype = next((dtype for dtype in dtypes if dtype != types.boolean), types.boolean)
    return VectorType(dtype, vectors[0].lanes, max(kind.depth for kind in vectors))


def elementwise(on_floats: Any, on_integers: Any, kinds: Sequence[Any], dtype: Any = None) -> tuple[Any, Any]:
    """The signature and emitter of an operation that is applied to each layer of its operands, or to scalars."""
    shape = _common_shape(kinds)
    operand = types.unliteral(kinds[0]) if shape is None else shape.dtype
    build = on_floats if isinstance(operand, types.Float) else on_integers
    if shape is None:
        return (dtype or operand)(*[operand] * len(kinds)), lambda _, builder, __, values: build(builder, *values)

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        operands = [layers(context, builder, value, kind, shape) for value, kind in zip(values, kinds, strict=True)]
        return stack(builder, [build(builder, *layer) for layer in zip(*operands, strict=True)])

    return shape.of(dtype or operand)(*kinds), emit


def _operator(function: Any, on_floats: Any, on_integers: Any, dtype: Any = None) -> None:
    @templates.infer_global(function)
    class _Typing(templates.AbstractTemplate):
        def generic(self, kinds: Any, _keywords: Any) -> Any:
            return elementwise(on_floats, on_integers, kinds, dtype)[0] if _common_shape(kinds) else None

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return elementwise(on_floats, on_integers, signature.args, dtype)[1](context, builder, signature, values)

    for operands in (VectorType, VectorType), (VectorType, types.Number), (types.Number, VectorType):
        lower_builtin(function, *operands)(lower)


def _comparison(function: Any, symbol: str) -> None:
    _operator(
        function,
        lambda builder, a, b: builder.fcmp_ordered(symbol, a, b),
        lambda builder, a, b: builder.icmp_signed(symbol, a, b),
        types.boolean,
    )


_B = ir.IRBuilder
_operator(operator.add, _B.fadd, _B.add)
_operator(operator.sub, _B.fsub, _B.sub)
_operator(operator.mul, _B.fmul, _B.mul)
_operator(operator.truediv, _B.fdiv, None)
_operator(operator.and_, None, _B.and_)
_operator(operator.or_, None, _B.or_)
_operator(operator.xor, None, _B.xor)
_operator(operator.lshift, None, _B.shl)
_operator(operator.rshift, None, _B.ashr)
_comparison(operator.lt, "<")
_comparison(operator.le, "<=")
_comparison(operator.eq, "==")
_comparison(operator.gt, ">")
_comparison(operator.ge, ">=")


def _llvm(name: str) -> Callable[..., Any]:
    return lambda builder, *values: call_llvm(builder, f"llvm.{name}.{suffix(values[0].type)}", values[0].type, *values)


def _pick(symbol: str) -> Callable[..., Any]:
    return lambda builder, a, b: builder.select(builder.fcmp_ordered(symbol, a, b), a, b)


@intrinsic
def minimum(_: Any, a: Any, b: Any) -> Any:
    """The smaller one, or `b` where either is NaN. Takes scalars too."""
    return elementwise(_pick("<"), _llvm("smin"), (a, b))


@intrinsic
def maximum(_: Any, a: Any, b: Any) -> Any:
    """The larger one, or `b` where either is NaN. Takes scalars too."""
    return elementwise(_pick(">"), _llvm("smax"), (a, b))


def _function(name: str) -> Any:
    return intrinsic(lambda _, a: elementwise(_llvm(name), None, (a,)))


absolute, sqrt = _function("fabs"), _function("sqrt")
sin, cos, arcsin, log = _function("sin"), _function("cos"), _function("asin"), _function("log")  # one lane at a time


@intrinsic
def power(_: Any, base: Any, exponent: Any) -> Any:
    return elementwise(_llvm("pow"), None, (base, exponent))


@intrinsic
def fused_multiply_add(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a·b + c, rounded once on every processor."""
    return elementwise(_llvm("fma"), None, (a, b, c))


@intrinsic
def multiply_add(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a·b + c, fused where the processor can. Its last bit varies, so it is for filters only."""
    return elementwise(_llvm("fmuladd"), None, (a, b, c))


@intrinsic
def add_known_square(_: Any, total: Any, a: Any, b: Any) -> Any:
    """total + (a − b)², or total where that is NaN. As three operations, a tile's gaps would not fit the registers."""

    def build(builder: Any, total: Any, a: Any, b: Any) -> Any:
        gap = builder.fsub(a, b)
        return builder.select(builder.fcmp_ordered("==", gap, gap), _llvm("fmuladd")(builder, gap, gap, total), total)

    return elementwise(build, None, (total, a, b))


@intrinsic
def count_bits(_: Any, words: Any) -> Any:
    return elementwise(None, _llvm("ctpop"), (words,))


@intrinsic
def where(_: Any, mask: Any, chosen: Any, other: Any) -> Any:
    """Takes scalars too."""
    if isinstance(mask, types.Boolean) and _common_shape([chosen, other]) is None:
        scalar = types.unliteral(chosen)
        return scalar(mask, scalar, scalar), lambda _, builder, __, values: builder.select(*values)
    return elementwise(_B.select, _B.select, (mask, chosen, other))


def _cast(source: Any, target: Any) -> Any:
    widens = target.bitwidth > source.bitwidth
    if isinstance(source, types.Float):
        return _B.fptosi if isinstance(target, types.Integer) else _B.fpext if widens else _B.fptrunc
    if isinstance(target, types.Float):
        return _B.sitofp if source.signed else _B.uitofp
    return _B.trunc if not widens else _B.sext if source.signed else _B.zext


@intrinsic
def convert(_: Any, vector: Any, dtype: Any) -> Any:
    """The same values in another dtype. Floats are truncated to integers, and must fit."""
    return _retype(vector, dtype, _cast(vector.dtype, dtype.dtype), vector.lanes)


def _from_half(builder: Any, halves: Any, target: Any) -> Any:
    """Finite float16 values, given as their bits."""
    words = ir.VectorType(I64, target.count)
    if HAS_AVX2 or HAS_ARM_DOT:
        return builder.fpext(builder.bitcast(halves, ir.VectorType(ir.HalfType(), target.count)), target)
    # Move the sign, exponent and digits to their places in a float64, and then mend the exponent's bias.
    moved = builder.shl(builder.sext(halves, words), repeat(builder, I64(42), target.count))
    moved = builder.and_(moved, repeat(builder, I64(~(0x3F << 57)), target.count))
    return builder.fmul(builder.bitcast(moved, target), repeat(builder, target.element(2.0**1008), target.count))


@intrinsic
def widen(_: Any, stored: Any) -> Any:
    """Stored values as float64. Takes a scalar too. uint16 stands for float16: see `for_kernels`."""
    is_vector = isinstance(stored, VectorType)
    dtype = stored.dtype if is_vector else stored
    cast = _from_half if dtype == types.uint16 else _cast(dtype, types.float64)
    if is_vector:
        signature, emit = _retype(stored, types.NumberClass(types.float64), cast, stored.lanes)
        return signature.return_type(stored), emit

    def emit_scalar(_: Any, builder: Any, __: Any, values: Any) -> Any:
        wide = cast(builder, repeat(builder, values[0], 1), ir.VectorType(ir.DoubleType(), 1))
        return builder.extract_element(wide, I32(0))

    return types.float64(stored), emit_scalar


@intrinsic
def reinterpret(_: Any, vector: Any, dtype: Any) -> Any:
    """The same bits as another dtype. Takes scalars too."""
    if not isinstance(vector, VectorType):
        scalar = dtype.dtype
        return scalar(vector, dtype), lambda context, builder, _, values: builder.bitcast(
            values[0], context.get_value_type(scalar)
        )
    return _retype(vector, dtype, _B.bitcast, vector.lanes * vector.dtype.bitwidth // dtype.dtype.bitwidth)


def _retype(vector: VectorType, dtype: Any, cast: Any, lanes: int) -> Any:
    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        target = context.get_value_type(VectorType(dtype.dtype, lanes))
        parts = layers(context, builder, values[0], vector, vector)
        return stack(builder, [cast(builder, part, target) for part in parts])

    return VectorType(dtype.dtype, lanes, vector.depth)(vector, dtype), emit


@intrinsic(prefer_literal=True)
def full(_: Any, value: Any, lanes: Any) -> Any:
    result = VectorType(types.unliteral(value), lanes.literal_value)
    return result(result.dtype, lanes), lambda _, builder, __, values: repeat(builder, values[0], result.lanes)


@intrinsic
def tile(_: Any, vectors: Any) -> Any:
    """Stack a tuple of vectors."""
    return VectorType(vectors.dtype.dtype, vectors.dtype.lanes, len(vectors))(vectors), lambda *given: given[3][0]


@intrinsic
def untile(_: Any, stacked: Any) -> Any:
    """A tile's layers, as a tuple. A tuple stays as it is."""
    is_tile = isinstance(stacked, VectorType)
    result = types.UniTuple(VectorType(stacked.dtype, stacked.lanes), stacked.depth) if is_tile else stacked
    return result(stacked), lambda *given: given[3][0]


@intrinsic(prefer_literal=True)
def lane_numbers(_: Any, lanes: Any) -> Any:
    count = lanes.literal_value
    return VectorType(types.int32, count)(lanes), lambda *_: ir.VectorType(I32, count)(list(range(count)))


def mask_bits(builder: Any, mask: Any) -> Any:
    return builder.zext(builder.bitcast(mask, ir.IntType(getattr(mask.type, "count", 1))), I64)


@intrinsic
def bits(_: Any, mask: Any) -> Any:
    """An integer with one bit for each true lane. Takes a boolean too."""
    return types.int64(mask), lambda _, builder, __, values: mask_bits(builder, values[0])


@intrinsic
def lowest_bit(_: Any, word: Any) -> Any:
    """The position of the lowest set bit, or 64 if there is none."""
    return types.int64(types.int64), lambda _, builder, __, values: builder.cttz(values[0], cgutils.false_bit)


def _reduction(vector: VectorType, on_floats: Any, on_integers: Any) -> Any:
    combine = on_floats if isinstance(vector.dtype, types.Float) else on_integers

    def emit(_: Any, builder: Any, __: Any, values: Any) -> Any:
        rest = values[0]
        while (half := rest.type.count // 2) > 0:
            rest = combine(builder, *(shuffle(builder, rest, rest, range(at, at + half)) for at in (0, half)))
        return builder.extract_element(rest, I32(0))

    return vector.dtype(vector), emit


@intrinsic
def smallest_lane(_: Any, vector: Any) -> Any:
    return _reduction(vector, _pick("<"), _llvm("smin"))


@intrinsic
def largest_lane(_: Any, vector: Any) -> Any:
    return _reduction(vector, _pick(">"), _llvm("smax"))


@intrinsic
def sum_lanes(_: Any, vector: Any) -> Any:
    """The sum of the lanes, by halves."""
    return _reduction(vector, _B.fadd, _B.add)


@intrinsic
def sum_in_order(_: Any, vector: Any) -> Any:
    """The sum of the lanes, from first to last. For a tile, a tuple of sums."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        parts = layers(context, builder, values[0], vector, vector)
        name, lane = f"llvm.vector.reduce.fadd.{suffix(parts[0].type)}", parts[0].type.element
        return stack(builder, [call_llvm(builder, name, lane, lane(-0.0), part) for part in parts])

    return (vector.dtype if vector.depth == 1 else types.UniTuple(vector.dtype, vector.depth))(vector), emit
