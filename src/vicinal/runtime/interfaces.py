"""Calls between kernels that are compiled apart.

A kernel that takes a record is compiled anew for each type of it. One that takes an `@interface` is compiled once, and
calls whatever implements it through a table of addresses. Such a call takes a few nanoseconds, and is never inlined.
"""

from collections.abc import Callable
from inspect import get_annotations, isfunction
from typing import Annotated, Any, TypeAliasType, dataclass_transform, get_origin

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.imputils import lower_builtin
from numba.core.typing import templates
from numba.extending import intrinsic

from vicinal.runtime.compiler import call_fragment, compile_fragment
from vicinal.runtime.jit import kernel, record
from vicinal.runtime.pointers import I64

# A frame holds the address of each method, and then the implementation's fields.
MOST_METHODS = 8
FRAME_WORDS = 256
_SCALARS = {int: types.int64, float: types.float64, bool: types.boolean, None: types.none}


def _numba_type(annotation: Any) -> Any:
    if isinstance(annotation, TypeAliasType):
        annotation = annotation.__value__
    if get_origin(annotation) is Annotated:
        return annotation.__metadata__[0]
    if annotation in _SCALARS:
        return _SCALARS[annotation]
    fields = get_annotations(annotation.__bases__[0]).values()  # of a record
    return types.BaseTuple.from_types([_numba_type(field) for field in fields], annotation)


def _function_type(context: Any, signature: Any) -> Any:
    """Of a method's entry point, which takes the frame's address in place of `self`."""
    return context.call_conv.get_function_type(signature.return_type, (types.int64, *signature.args))


def _word(builder: Any, frame: Any, position: int) -> Any:
    return builder.gep(builder.inttoptr(frame, I64.as_pointer()), [I64(position)])


def _declare(method: Any, position: int) -> None:
    """Teach Numba to call a method through its place in the frame."""
    annotations = get_annotations(method)
    result = _numba_type(annotations.pop("return"))
    method.signature = result(*map(_numba_type, annotations.values()))

    class Template(templates.AbstractTemplate):
        key = method

        def generic(self, _arguments: Any, _keywords: Any) -> Any:
            return method.signature.replace(recvr=self.this)

    @lower_builtin(method, types.VarArg(types.Any))
    def call(context: Any, builder: Any, _: Any, values: Any) -> Any:
        frame = builder.extract_value(values[0], 0)
        address = builder.load(_word(builder, frame, position))
        function = builder.inttoptr(address, _function_type(context, method.signature).as_pointer())
        kinds = (types.int64, *method.signature.args)
        status, value = context.call_conv.call_function(builder, function, result, kinds, [frame, *values[1:]])
        with cgutils.if_unlikely(builder, status.is_error):
            context.call_conv.return_status_propagate(builder, status)
        return value

    method.template = Template


def _methods(body: type) -> list[Callable[..., Any]]:
    return [member for name, member in vars(body).items() if isfunction(member) and not name.startswith("__")]


@dataclass_transform(frozen_default=True)
def interface[Class: type](body: Class) -> Class:
    """Turn a class of annotated, empty methods into a record to call them on. Its one field is `frame`."""
    assert len(_methods(body)) <= MOST_METHODS
    for position, method in enumerate(_methods(body)):
        _declare(method, position)
    return record(body)


def _entry_point(context: Any, module: Any, implementation: Any, method: Any) -> Any:
    """A function that reads the implementation from its frame, and calls its method of the same name."""
    signature = method.signature
    function = ir.Function(module, _function_type(context, signature), module.get_unique_name(method.__name__))
    function.linkage = "internal"
    builder = ir.IRBuilder(function.append_basic_block())
    frame, *arguments = context.call_conv.decode_arguments(builder, (types.int64, *signature.args), function)
    fields = builder.bitcast(_word(builder, frame, MOST_METHODS), context.get_value_type(implementation).as_pointer())
    own_method = getattr(implementation.instance_class, method.__name__)
    fragment = compile_fragment(own_method, (implementation, *signature.args), True)
    value = call_fragment(context, builder, fragment, [builder.load(fields), *arguments])
    value = context.cast(builder, value, fragment.signature.return_type, signature.return_type)
    context.call_conv.return_value(builder, context.get_return_value(builder, signature.return_type, value))
    return function


@intrinsic
def _fill_frame(_: Any, handle: Any, implementation: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, values: Any) -> None:
        assert context.get_abi_sizeof(values[1].type) <= 8 * (FRAME_WORDS - MOST_METHODS)
        frame = builder.extract_value(values[0], 0)
        for position, method in enumerate(_methods(handle.instance_class.__bases__[0])):
            function = _entry_point(context, builder.module, implementation, method)
            builder.store(builder.ptrtoint(function, I64), _word(builder, frame, position))
        builder.store(values[1], builder.bitcast(_word(builder, frame, MOST_METHODS), values[1].type.as_pointer()))

    return types.none(handle, implementation), emit


@kernel
def _link(handle: Any, implementation: Any) -> None:
    _fill_frame(handle, implementation)


def implement[Interface](kind: Callable[[int], Interface], implementation: Any) -> Interface:
    """An interface whose methods are those of a record. It must be kept for as long as a kernel may call them."""
    frame = np.empty(FRAME_WORDS, np.int64)
    handle = kind(frame.ctypes.data)
    vars(handle)["kept_alive"] = frame, implementation
    _link(handle, implementation)
    return handle
