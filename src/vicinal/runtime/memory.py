"""Moving vectors to and from memory."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from vicinal.runtime.pointers import I8, I32, I64, address, advance, call_llvm
from vicinal.runtime.target import HAS_AVX2, HAS_AVX512
from vicinal.runtime.vectors import VectorType, layers, mask_bits, repeat, shuffle, stack, suffix


def _vector_at(context: Any, builder: Any, pointer: Any, kind: Any, count: Any) -> Any:
    return builder.bitcast(address(context, builder, pointer, count), kind.as_pointer())


def _first_lanes(builder: Any, count: Any, lanes: int) -> tuple[Any, Any]:
    """A mask of the first `count` lanes, and how many those are."""
    count = call_llvm(builder, "llvm.smin.i64", I64, count, I64(lanes))
    numbers = ir.VectorType(I32, lanes)(list(range(lanes)))
    return builder.icmp_signed("<", numbers, repeat(builder, builder.trunc(count, I32), lanes)), count


def _store_first(context: Any, builder: Any, pointer: Any, vector: Any, count: Any) -> None:
    mask, count = _first_lanes(builder, count, vector.type.count)
    target = _vector_at(context, builder, pointer, vector.type, count)
    call_llvm(builder, f"llvm.masked.store.{suffix(vector.type)}.p0", ir.VoidType(), vector, target, mask)


def _load(context: Any, builder: Any, pointer: Any, kind: Any) -> Any:
    return builder.load(_vector_at(context, builder, pointer, kind, I64(kind.count)), align=1)


@intrinsic(prefer_literal=True)
def load(_: Any, source: Any, lanes: Any) -> Any:
    result = VectorType(source.dtype, lanes.literal_value)

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return _load(context, builder, values[0], context.get_value_type(result))

    return result(source, lanes), emit


@intrinsic(prefer_literal=True)
def load_first(_: Any, source: Any, lanes: Any, count: Any) -> Any:
    """Read at most `count` values; the other lanes are zero."""
    result = VectorType(source.dtype, lanes.literal_value)

    def masked(context: Any, builder: Any, _: Any, values: Any) -> Any:
        kind = context.get_value_type(result)
        mask, count = _first_lanes(builder, values[2], result.lanes)
        start = _vector_at(context, builder, values[0], kind, count)
        return call_llvm(builder, f"llvm.masked.load.{suffix(kind)}.p0", kind, start, mask, kind(None))

    def whole_if_possible(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = context.get_value_type(result)
        loaded = cgutils.alloca_once(builder, kind)
        with builder.if_else(builder.icmp_signed(">=", values[2], I64(result.lanes))) as (whole, part):
            with whole:
                builder.store(_load(context, builder, values[0], kind), loaded)
            with part:
                builder.store(masked(context, builder, signature, values), loaded)
        return builder.load(loaded)

    # Only AVX-512 can mask narrow lanes. Elsewhere each of them takes a branch.
    emit = masked if HAS_AVX512 or source.dtype.bitwidth >= 32 else whole_if_possible
    return result(source, lanes, types.int64), emit


@intrinsic(prefer_literal=True)
def spread(_: Any, source: Any, picks: Any, stride: Any, lanes: Any, depth: Any) -> Any:
    """A tile whose layer i repeats `source[picks[i] * stride]`."""
    result = VectorType(source.dtype, lanes.literal_value, depth.literal_value)

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        def read(pointer: Any, offset: Any) -> Any:
            return builder.load(address(context, builder, advance(builder, pointer, offset), I64(1)))

        offsets = [builder.mul(read(values[1], I64(layer)), values[2]) for layer in range(result.depth)]
        return stack(builder, [repeat(builder, read(values[0], offset), result.lanes) for offset in offsets])

    return result(source, picks, types.int64, lanes, depth), emit


def _store(context: Any, builder: Any, pointer: Any, vector: Any) -> None:
    builder.store(vector, _vector_at(context, builder, pointer, vector.type, I64(vector.type.count)), align=1)


@intrinsic
def store(_: Any, target: Any, vector: Any) -> Any:
    """Write the vector's bits, whatever the pointer's dtype."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> None:
        lanes = vector.lanes * vector.dtype.bitwidth // target.dtype.bitwidth
        kind = context.get_value_type(VectorType(target.dtype, lanes))
        _store(context, builder, values[0], builder.bitcast(values[1], kind))

    return types.none(target, vector), emit


@intrinsic
def store_tile(_: Any, target: Any, stride: Any, tile: Any) -> Any:
    """Write layer i at `target + i * stride`."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> None:
        for number, layer in enumerate(layers(context, builder, values[2], tile, tile)):
            _store(context, builder, advance(builder, values[0], builder.mul(values[1], I64(number))), layer)

    return (types.none(target, types.int64, tile), emit) if target.dtype == tile.dtype else None


@intrinsic
def store_first(_: Any, target: Any, vector: Any, count: Any) -> Any:
    """Write at most `count` values."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> None:
        if HAS_AVX512:
            return _store_first(context, builder, *values)
        # AMD's masked stores take ten times as long as plain ones.
        with builder.if_else(builder.icmp_signed(">=", values[2], I64(vector.lanes))) as (whole, part):
            with whole:
                _store(context, builder, *values[:2])
            with part:
                _store_first(context, builder, *values)

    return (types.none(target, vector, types.int64), emit) if target.dtype == vector.dtype else None


def _packing_order(builder: Any, chosen: Any, lanes: int) -> Any:
    """The order of an AVX2 register's eight words that brings its chosen lanes to the front."""
    orders = [sorted(range(8), key=lambda word: ~mask >> word * lanes // 8 & 1) for mask in range(2**lanes)]
    table = cgutils.make_bytearray(bytes(word for order in orders for word in order))
    stored = builder.module.globals.get(name := f"packing_{lanes}") or cgutils.global_constant(builder, name, table)
    entries = builder.bitcast(stored, ir.VectorType(I8, 8).as_pointer())
    return builder.zext(builder.load(builder.gep(entries, [chosen]), align=1), ir.VectorType(I32, 8))


@intrinsic
def store_where(_: Any, target: Any, vector: Any, mask: Any, has_room: Any) -> Any:
    """Write the chosen lanes side by side. Returns how many there were.

    Nothing past them is written, unless the target `has_room` for the whole vector.
    """

    def with_compress(context: Any, builder: Any, _: Any, values: Any) -> Any:
        # Compressing straight to memory is microcoded on Zen 4, so compress in a register first.
        step, written = min(vector.lanes, 512 // vector.dtype.bitwidth), I64(0)
        for start in range(0, vector.lanes, step):
            part, chosen = (shuffle(builder, whole, whole, range(start, start + step)) for whole in values[1:3])
            name = f"llvm.experimental.vector.compress.{suffix(part.type)}"
            packed = call_llvm(builder, name, part.type, part, chosen, part.type(None))
            count = builder.ctpop(mask_bits(builder, chosen))
            _store_first(context, builder, advance(builder, values[0], written), packed, count)
            written = builder.add(written, count)
        return written

    def lane_by_lane(context: Any, builder: Any, _: Any, values: Any) -> Any:
        chosen = mask_bits(builder, values[2])
        count = builder.ctpop(chosen)
        start, lanes = address(context, builder, values[0], count), cgutils.alloca_once(builder, values[1].type)
        builder.store(values[1], lanes)
        rest = cgutils.alloca_once_value(builder, chosen)
        with cgutils.for_range(builder, count) as loop:
            word = builder.load(rest)
            lane = builder.gep(builder.bitcast(lanes, start.type), [builder.cttz(word, cgutils.true_bit)])
            builder.store(builder.load(lane), builder.gep(start, [loop.index]))
            builder.store(builder.and_(word, builder.sub(word, I64(1))), rest)
        return count

    def with_permutations(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        chosen = mask_bits(builder, values[2])
        step = 256 // vector.dtype.bitwidth
        with builder.if_else(values[3]) as (with_room, without):
            with with_room:
                for start in range(0, vector.lanes, step):
                    part = shuffle(builder, values[1], values[1], range(start, start + step))
                    own = builder.and_(builder.lshr(chosen, I64(start)), I64(2**step - 1))
                    order = _packing_order(builder, own, step)
                    packed = call_llvm(
                        builder, "llvm.x86.avx2.permd", order.type, builder.bitcast(part, order.type), order
                    )
                    written = builder.ctpop(builder.and_(chosen, I64(2**start - 1)))
                    _store(context, builder, advance(builder, values[0], written), builder.bitcast(packed, part.type))
            with without:
                lane_by_lane(context, builder, signature, values)
        return builder.ctpop(chosen)

    emit = with_compress if HAS_AVX512 else with_permutations if HAS_AVX2 else lane_by_lane
    return (types.int64(target, vector, mask, types.boolean), emit) if target.dtype == vector.dtype else None
