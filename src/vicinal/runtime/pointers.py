"""Pointers for kernels: `pointer(array, i)`, `p[j]`, `p + j`.

They compile several times faster than array views, and a call passes one register for each. With
`VICINAL_CHECK_BOUNDS=1` a pointer also carries the ends of its array, and every access is checked.
"""

import operator
from collections.abc import Callable
from typing import Annotated, Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from vicinal.runtime.jit import inline
from vicinal.runtime.target import CHECK_BOUNDS

type Pointer = Any  # exists only inside kernels

I8, I16, I32, I64 = (ir.IntType(width) for width in (8, 16, 32, 64))
CACHE_LINE = 64
READ_AHEAD = 1024  # values


class PointerType(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Pointer[{dtype}]")


# Pointers to one dtype, for where the type must be declared.
type Floats = Annotated[Any, PointerType(types.float64)]
type Int32s = Annotated[Any, PointerType(types.int32)]


@register_model(PointerType)
class _PointerModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: PointerType) -> None:
        address = manager.lookup(kind.dtype).get_data_type().as_pointer()
        super().__init__(manager, kind, ir.ArrayType(address, 3) if CHECK_BOUNDS else address)


def _make(builder: Any, start: Any, count: Any) -> Any:
    return cgutils.pack_array(builder, [start, start, builder.gep(start, [count])]) if CHECK_BOUNDS else start


def advance(builder: Any, pointer: Any, offset: Any) -> Any:
    if not CHECK_BOUNDS:
        return builder.gep(pointer, [offset], inbounds=True)
    return builder.insert_value(pointer, builder.gep(builder.extract_value(pointer, 0), [offset]), 0)


def address(context: Any, builder: Any, pointer: Any, count: Any) -> Any:
    """The machine address at which `count` values are about to be read or written."""
    if not CHECK_BOUNDS:
        return pointer
    at, start, end = cgutils.unpack_tuple(builder, pointer)
    outside = builder.or_(
        builder.icmp_unsigned("<", at, start), builder.icmp_unsigned(">", builder.gep(at, [count]), end)
    )
    with cgutils.if_unlikely(builder, builder.and_(outside, builder.icmp_signed(">", count, I64(0)))):
        context.call_conv.return_user_exc(builder, IndexError, (f"out of bounds in {builder.function.name}",))
    return at


def call_llvm(builder: Any, name: str, result: Any, *values: Any) -> Any:
    kind = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), values)


@intrinsic
def pointer(_: Any, array: Any, row: Any) -> Any:
    """The start of `array[row]`, for a C-contiguous array."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        view = context.make_array(array)(context, builder, values[0])
        offset = values[1]
        for extent in cgutils.unpack_tuple(builder, view.shape)[1:]:
            offset = builder.mul(offset, extent)
        return advance(builder, _make(builder, view.data, view.nitems), offset)

    return (PointerType(array.dtype)(array, types.int64), emit) if array.layout == "C" else None


@intrinsic(prefer_literal=True)
def scratch(_: Any, dtype: Any, count: Any) -> Any:
    """Room on the stack for a constant number of values, until the calling function returns."""

    def emit(context: Any, builder: Any, *_: Any) -> Any:
        element = context.get_data_type(dtype.dtype)
        with builder.goto_entry_block():
            room = builder.alloca(ir.ArrayType(element, count.literal_value))
            room.align = CACHE_LINE
        return _make(builder, builder.bitcast(room, element.as_pointer()), I64(count.literal_value))

    return PointerType(dtype.dtype)(dtype, count), emit


@intrinsic
def prefetch(_: Any, kind: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, values: Any) -> None:
        target = builder.bitcast(address(context, builder, values[0], I64(0)), I8.as_pointer())
        call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), target, I32(0), I32(3), I32(1))

    return types.none(kind), emit


@inline
def read_ahead(values: Pointer) -> None:
    """Call for every 16 values of a long pass. The processor's own prefetching stops at each page's end."""
    prefetch(values + READ_AHEAD)
    prefetch(values + (READ_AHEAD + 8))


def _operator(function: Any, result: Callable[[Any], Any], *extra: Any) -> Callable[[Any], Any]:
    """Define `function(pointer, integer, *extra)`; the emitter gets the pointer already moved by the integer."""

    def typer(kind: Any, offset: Any, value: Any = None) -> Any:
        return result(kind) if isinstance(kind, PointerType) and isinstance(offset, types.Integer) else None

    def define(emit: Any) -> None:
        type_callable(function)(lambda _: typer if extra else lambda kind, offset: typer(kind, offset))

        @lower_builtin(function, PointerType, types.Integer, *extra)
        def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            moved = advance(builder, values[0], context.cast(builder, values[1], signature.args[1], types.int64))
            rest = [context.cast(builder, values[2], signature.args[2], signature.args[0].dtype) for _ in extra]
            return emit(context, builder, moved, *rest)

    return define


@_operator(operator.add, lambda kind: kind)
def _add(_context: Any, _builder: Any, moved: Any) -> Any:
    return moved


@_operator(operator.getitem, lambda kind: kind.dtype)
def _read(context: Any, builder: Any, moved: Any) -> Any:
    return builder.load(address(context, builder, moved, I64(1)))


@_operator(operator.setitem, lambda _: types.none, types.Any)
def _write(context: Any, builder: Any, moved: Any, value: Any) -> Any:
    builder.store(value, address(context, builder, moved, I64(1)))
    return context.get_dummy_value()
