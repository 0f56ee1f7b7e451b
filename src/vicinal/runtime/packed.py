"""Arithmetic on the bytes packed in a vector's lanes. Here instruction sets differ."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.extending import intrinsic

from vicinal.runtime.pointers import I8, I16, I32, call_llvm
from vicinal.runtime.target import HAS_ARM_DOT, HAS_AVX2, HAS_AVX512, HAS_VNNI, REGISTER_BYTES
from vicinal.runtime.vectors import elementwise, repeat, shuffle, suffix

# Without VNNI, two products are summed in 16 bits: 2 · 255 · 63 fits, 2 · 255 · 127 does not.
LARGEST_SIGNED_BYTE = 127 if HAS_VNNI or HAS_ARM_DOT else 63
SUMS_IN_HALVES = HAS_AVX2 and not HAS_VNNI  # widening every sum to 32 bits would take a second multiplication
UNSIGNED_ZERO = 128 if HAS_ARM_DOT else 0  # the unsigned byte that counts as 0: Arm multiplies only like with like


def _view(builder: Any, vector: Any, element: Any) -> Any:
    return builder.bitcast(
        vector, ir.VectorType(element, vector.type.count * vector.type.element.width // element.width)
    )


def _by_register(operation: Callable[..., Any]) -> Callable[..., Any]:
    """Apply an operation on single registers to wider vectors."""

    def apply(builder: Any, *vectors: Any) -> Any:
        step = 8 * REGISTER_BYTES // vectors[0].type.element.width
        parts = [
            operation(builder, *(shuffle(builder, vector, vector, range(start, start + step)) for vector in vectors))
            for start in range(0, vectors[0].type.count, step)
        ]
        while len(parts) > 1:
            parts = [shuffle(builder, a, b, range(2 * a.type.count)) for a, b in zip(*[iter(parts)] * 2, strict=True)]
        return parts[0]

    return apply


def _x86(name: str) -> str:
    return f"llvm.x86.avx512.{name}.512" if HAS_AVX512 else f"llvm.x86.avx2.{name}"


def _dot_vnni(builder: Any, total: Any, unsigned: Any, signed: Any) -> Any:
    name = f"llvm.x86.avx512.vpdpbusd.{8 * REGISTER_BYTES}"  # also AVX-VNNI's
    return call_llvm(builder, name, total.type, total, _view(builder, unsigned, I8), _view(builder, signed, I8))


def _dot_in_halves(builder: Any, total: Any, unsigned: Any, signed: Any) -> Any:
    halves = _view(builder, total, I16)
    name = _x86("pmaddubs.w" if HAS_AVX512 else "pmadd.ub.sw")
    pairs = call_llvm(builder, name, halves.type, _view(builder, unsigned, I8), _view(builder, signed, I8))
    return _view(builder, builder.add(halves, pairs), I32)


def _dot_arm(builder: Any, total: Any, unsigned: Any, signed: Any) -> Any:
    lowered = builder.xor(_view(builder, unsigned, I8), repeat(builder, I8(-128), REGISTER_BYTES))
    return call_llvm(
        builder, "llvm.aarch64.neon.sdot.v4i32.v16i8", total.type, total, lowered, _view(builder, signed, I8)
    )


def _dot_portable(builder: Any, total: Any, unsigned: Any, signed: Any) -> Any:
    """16-bit products and a pairwise widening sum, which every vector unit has."""
    a, b = _view(builder, unsigned, I16), _view(builder, signed, I16)
    count = a.type.count
    eight = repeat(builder, I16(8), count)
    low = builder.mul(builder.lshr(builder.shl(a, eight), eight), builder.ashr(builder.shl(b, eight), eight))
    pairs = builder.add(low, builder.mul(builder.lshr(a, eight), builder.ashr(b, eight)))
    wide = builder.sext(pairs, ir.VectorType(I32, count))
    return builder.add(total, builder.add(*(shuffle(builder, wide, wide, range(odd, count, 2)) for odd in (0, 1))))


@intrinsic
def add_byte_products(_: Any, total: Any, unsigned: Any, signed: Any) -> Any:
    """Add to each int32 lane the products of its four unsigned and four signed bytes. The sums wrap around.

    If `SUMS_IN_HALVES`, each 16-bit half of a lane sums its own two.
    """
    dot = _dot_vnni if HAS_VNNI else _dot_in_halves if HAS_AVX2 else _dot_arm if HAS_ARM_DOT else _dot_portable
    return elementwise(None, _by_register(dot), (total, unsigned, signed))


def _sum_halves_avx(builder: Any, halves: Any) -> Any:
    ones = repeat(builder, I16(1), REGISTER_BYTES // 2)
    name = _x86("pmaddw.d" if HAS_AVX512 else "pmadd.wd")
    return call_llvm(builder, name, halves.type, _view(builder, halves, I16), ones)


@intrinsic
def sum_halves(_: Any, sums: Any) -> Any:
    """Sums from `add_byte_products` as whole lanes."""
    return elementwise(None, _by_register(_sum_halves_avx) if SUMS_IN_HALVES else lambda _, whole: whole, (sums,))


def _count_by_table(builder: Any, total: Any, a: Any, b: Any) -> Any:
    """Nibbles are cut out of `a` before it meets `b`, so that a tile's layers share that work."""
    counts = _view(builder, total, I8)
    table = counts.type([number.bit_count() for number in range(16)] * (REGISTER_BYTES // 16))
    low_nibbles = repeat(builder, I32(0x0F0F0F0F), total.type.count)
    for shift in 0, 4:
        shifts = repeat(builder, I32(shift), total.type.count)
        own = builder.and_(builder.lshr(a, shifts), low_nibbles)
        nibbles = _view(builder, builder.and_(own, builder.lshr(b, shifts)), I8)
        counts = builder.add(counts, call_llvm(builder, _x86("pshuf.b"), table.type, table, nibbles))
    return _view(builder, counts, I32)


def _count_in_bytes(builder: Any, total: Any, a: Any, b: Any) -> Any:
    shared = _view(builder, builder.and_(a, b), I8)
    counts = call_llvm(builder, f"llvm.ctpop.{suffix(shared.type)}", shared.type, shared)
    return _view(builder, builder.add(_view(builder, total, I8), counts), I32)


@intrinsic
def add_shared_bits(_: Any, total: Any, a: Any, b: Any) -> Any:
    """Add to each byte how many bits the same bytes of a and b share."""
    return elementwise(None, _by_register(_count_by_table) if HAS_AVX2 else _count_in_bytes, (total, a, b))


def _bytewise(operation: Callable[..., Any]) -> Callable[..., Any]:
    def apply(builder: Any, *vectors: Any) -> Any:
        def call(name: str, a: Any, b: Any) -> Any:
            return call_llvm(builder, f"llvm.{name}.{suffix(a.type)}", a.type, a, b)

        return builder.bitcast(operation(call, *(_view(builder, vector, I8) for vector in vectors)), vectors[0].type)

    return apply


@intrinsic
def byte_minimum(_: Any, a: Any, b: Any) -> Any:
    return elementwise(None, _bytewise(lambda call, a, b: call("umin", a, b)), (a, b))


@intrinsic
def byte_maximum(_: Any, a: Any, b: Any) -> Any:
    return elementwise(None, _bytewise(lambda call, a, b: call("umax", a, b)), (a, b))
