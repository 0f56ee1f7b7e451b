"""How Python becomes machine code.

- `@kernel`: called from Python. Releases the GIL, allocates nothing, and is cached on disk.
- `@inline` and `@subroutine`: called from kernels.
- `@record`: a named tuple whose methods kernels can call. Its *type* selects the code, which keeps the cache working.
"""

import gc
from collections import namedtuple
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from inspect import get_annotations, isfunction
from typing import Any, TypeVar, cast, dataclass_transform

import numba
from numba import types
from numba.core import compiler
from numba.core.codegen import JITCodeLibrary
from numba.core.imputils import lower_builtin
from numba.core.registry import cpu_target
from numba.core.typing import templates

from vicinal.runtime.cache import KernelCache

Function = TypeVar("Function", bound=Callable[..., Any])
Class = TypeVar("Class", bound=type)

_OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


def kernel(function: Function) -> Function:
    dispatcher = numba.njit(nogil=True, **_OPTIONS)(function)
    dispatcher._cache = KernelCache(function)
    return cast(Function, dispatcher)


class Shortcuts:
    """Calls a kernel without checking its arguments' types, which takes longer than a small search.

    Arguments must have the same types whenever the key is the same. Taking the first shortcut has a cost of its own.
    """

    def __init__(self, dispatcher: Any) -> None:
        self._dispatcher, self._entry_points = dispatcher, dict[Any, Any]()

    def call(self, key: Any, worthwhile: bool, *arguments: Any) -> Any:
        if worthwhile and key not in self._entry_points:
            self._entry_points[key] = self._dispatcher.compile(tuple(map(numba.typeof, arguments)))
        return self._entry_points.get(key, self._dispatcher)(*arguments)


class _Fragment(JITCodeLibrary):
    """Code that is only ever linked into kernels. Numba would optimise and assemble it again at each level of calls."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """The compiler makes so many objects that collecting them as it goes takes a tenth of its time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@cache
@_without_garbage_collection()
def _compile_fragment(function: Callable[..., Any], arguments: tuple[Any, ...], inlined: bool) -> Any:
    flags, context = compiler.Flags(), cpu_target.target_context
    cpu_target.options.parse_as_flags(
        flags, {**_OPTIONS, "no_rewrites": True, "no_cpython_wrapper": True, "forceinline": inlined}
    )
    flags.no_compile, flags.enable_pyobject, flags.enable_looplift = True, False, False
    library = _Fragment(context.codegen(), function.__qualname__)
    return compiler.compile_extra(cpu_target.typing_context, context, function, arguments, None, flags, {}, library)


@cache
def _template(function: Callable[..., Any], inlined: bool) -> type:
    """Teach Numba to type and to call `function`, on its own or as a method."""

    class Template(templates.AbstractTemplate):
        key, this = function, None

        def generic(self, arguments: tuple[Any, ...], _keywords: Any) -> Any:
            bound = () if self.this is None else (self.this,)
            arguments = tuple(map(types.unliteral, arguments))
            result = _compile_fragment(function, bound + arguments, inlined).signature.return_type
            return templates.signature(result, *arguments, recvr=self.this)

    @lower_builtin(function, types.VarArg(types.Any))
    def call(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        fragment = _compile_fragment(function, signature.args, inlined)
        builder.function.attributes.add("optsize")  # loops here are short or vectorised by hand: unrolling only costs
        if len(values) < len(signature.args):  # Numba takes a record with no fields for a missing `self`
            values = [context.get_constant_undef(signature.args[0]), *values]
        context.add_linking_libs([fragment.library])
        return context.call_internal(builder, fragment.fndesc, signature, values)

    return Template


def inline(function: Function) -> Function:
    templates.infer_global(function, types.Function(_template(function, True)))
    return function


def subroutine(function: Function) -> Function:
    """Like `inline`, for code too large to copy into each caller."""
    templates.infer_global(function, types.Function(_template(function, False)))
    return function


class _Record:
    __slots__ = ()


@dataclass_transform(frozen_default=True)
def record(body: Class) -> Class:
    """Turn a class into a named tuple of its annotated fields. Unlike `NamedTuple`, it may inherit methods."""
    fields = namedtuple(body.__name__, get_annotations(body))  # type: ignore[misc]
    namespace = {"__module__": body.__module__, "__doc__": body.__doc__, "__slots__": ()}
    return cast(Class, type(body.__name__, (body, fields, _Record), namespace))


@templates.infer_getattr
class _RecordMethods(templates.AttributeTemplate):
    key = types.BaseNamedTuple

    def generic_resolve(self, instance: Any, name: str) -> Any:
        method = getattr(instance.instance_class, name, None)
        if not (issubclass(instance.instance_class, _Record) and isfunction(method)):
            return None
        template = _template(method, True)
        cpu_target.target_context.refresh()  # picks up the lowering that was just registered
        return types.BoundFunction(template, instance)
