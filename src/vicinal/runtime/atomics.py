"""Reading and writing integers that other threads read and write too. They order no other access."""

from typing import Any

from numba import types
from numba.extending import intrinsic

from vicinal.runtime.pointers import I64, address


@intrinsic
def atomic_load(_: Any, source: Any) -> Any:
    """Gives an int64."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        value = builder.load_atomic(
            address(context, builder, values[0], I64(1)), "monotonic", source.dtype.bitwidth // 8
        )
        return context.cast(builder, value, source.dtype, types.int64)

    return types.int64(source), emit


@intrinsic
def atomic_store(_: Any, target: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, values: Any) -> None:
        at = address(context, builder, values[0], I64(1))
        builder.store_atomic(values[1], at, "monotonic", target.dtype.bitwidth // 8)

    return types.none(target, target.dtype), emit


@intrinsic
def compare_and_swap(_: Any, target: Any, expected: Any, value: Any) -> Any:
    """Write the value if the target holds what is expected. Returns whether it did."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        at = address(context, builder, values[0], I64(1))
        return builder.extract_value(builder.cmpxchg(at, values[1], values[2], "monotonic"), 1)

    return types.boolean(target, target.dtype, target.dtype), emit
