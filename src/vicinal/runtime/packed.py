"""Arithmetic on the bytes packed in a vector's lanes. Here instruction sets differ."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.extending import intrinsic

from vicinal.runtime.pointers import I8, I16, I32, call_llvm
from vicinal.runtime.target import HAS_AVX2, HAS_AVX512, HAS_VNNI, REGISTER_BYTES
from vicinal.runtime.vectors import elementwise, repeat, shuffle, suffix

# Without VNNI, two products are summed in 16 bits: 2 · 255 · 63 fits, 2 · 255 · 127 does not.
LARGEST_SIGNED_BYTE = 127 if HAS_VNNI else 63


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


def _dot_avx(builder: Any, total: Any, unsigned: Any, signed: Any) -> Any:
    ones = repeat(builder, I16(1), REGISTER_BYTES // 2)
    bytes_to_pairs, pairs_to_words = ("pmaddubs.w", "pmaddw.d") if HAS_AVX512 else ("pmadd.ub.sw", "pmadd.wd")
    pairs = call_llvm(
        builder, _x86(bytes_to_pairs), ones.type, _view(builder, unsigned, I8), _view(builder, signed, I8)
    )
    return builder.add(total, call_llvm(builder, _x86(pairs_to_words), total.type, pairs, ones))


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
    """Add to each int32 lane the dot product of its four unsigned and four signed bytes. The sum wraps around."""
    dot = _dot_vnni if HAS_VNNI else _dot_avx if HAS_AVX2 else _dot_portable
    return elementwise(None, _by_register(dot), (total, unsigned, signed))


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
