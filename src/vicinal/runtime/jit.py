"""How Python becomes machine code.

- `@kernel`: called from Python. Releases the GIL, allocates nothing, and is cached on disk.
- `@inline` and `@subroutine`: called from kernels.
- `@record`: a named tuple whose methods kernels can call. Its *type* selects the code, which keeps the cache working.
"""

from collections import namedtuple
from collections.abc import Callable
from functools import cache, partial
from inspect import get_annotations, isfunction
from typing import Any, cast, dataclass_transform

import numba
from numba import types
from numba.core.imputils import lower_builtin
from numba.core.typing import templates

from vicinal.runtime.compiler import Kernel, call_fragment, compile_fragment, target_context

KERNELS: list[Kernel] = []


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    KERNELS.append(Kernel(function))
    return cast(Function, KERNELS[-1])


def bound(function: Any, *arguments: Any) -> Callable[[], Any]:
    """A kernel with all its arguments. Their types are worked out once, as that outlasts a small search."""
    return partial(function.compile(tuple(map(numba.typeof, arguments))), *arguments)


@cache
def _template(function: Callable[..., Any], inlined: bool) -> type:
    """Teach Numba to type and to call `function`, on its own or as a method."""

    class Template(templates.AbstractTemplate):
        key = function
        this = None

        def generic(self, arguments: tuple[Any, ...], _keywords: Any) -> Any:
            receiver = () if self.this is None else (self.this,)
            arguments = tuple(map(types.unliteral, arguments))
            result = compile_fragment(function, receiver + arguments, inlined).signature.return_type
            return templates.signature(result, *arguments, recvr=self.this)

    @lower_builtin(function, types.VarArg(types.Any))
    def call(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        if len(values) < len(signature.args):  # Numba takes a record with no fields for a missing `self`
            values = [context.get_constant_undef(signature.args[0]), *values]
        return call_fragment(context, builder, compile_fragment(function, signature.args, inlined), values)

    return Template


def inline[Function: Callable[..., Any]](function: Function) -> Function:
    templates.infer_global(function, types.Function(_template(function, True)))
    return function


def subroutine[Function: Callable[..., Any]](function: Function) -> Function:
    """Like `inline`, for code too large to copy into each caller."""
    templates.infer_global(function, types.Function(_template(function, False)))
    return function


class _Record:
    __slots__ = ()


_MODULES: dict[str, str] = {}


@dataclass_transform(frozen_default=True)
def record[Class: type](body: Class) -> Class:
    """Turn a class into a named tuple of its annotated fields. Unlike `NamedTuple`, it may inherit methods."""
    if _MODULES.setdefault(body.__name__, body.__module__) != body.__module__:  # Numba knows a type by its name
        raise TypeError(f"{_MODULES[body.__name__]} has a record named {body.__name__} already")
    fields = namedtuple(body.__name__, get_annotations(body))  # type: ignore[misc]
    namespace = {"__module__": body.__module__, "__doc__": body.__doc__, "__slots__": ()}
    return cast(Class, type(body.__name__, (body, fields, _Record), namespace))


def changed(original: Any, **fields: Any) -> Any:
    """A copy of a record, with other values in some fields."""
    return original._replace(**fields)


@templates.infer_getattr
class _RecordMethods(templates.AttributeTemplate):
    key = types.BaseNamedTuple

    def generic_resolve(self, instance: Any, name: str) -> Any:
        method = getattr(instance.instance_class, name, None)
        if not (issubclass(instance.instance_class, _Record) and isfunction(method)):
            return None
        template = getattr(method, "template", None) or _template(method, True)
        target_context().refresh()  # picks up the lowering that was just registered
        return types.BoundFunction(template, instance)
