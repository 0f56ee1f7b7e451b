"""Numba's compiler, aimed at the instruction tier, not at this very processor. Its other users are unaffected."""

from collections.abc import Callable
from functools import cache
from typing import Any

from numba.core import compiler, typed_passes, untyped_passes
from numba.core.codegen import JITCodeLibrary, JITCPUCodegen
from numba.core.compiler_lock import global_compiler_lock
from numba.core.compiler_machinery import PassManager
from numba.core.registry import CPUDispatcher, CPUTarget, cpu_target

from vicinal.runtime.cache import KernelCache
from vicinal.runtime.resources import without_garbage_collection
from vicinal.runtime.target import TIER, settings_for

OPTIONS = {"nopython": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


class _Pipeline(compiler.CompilerBase):
    """Only the passes that plain code needs: it has no closures, comprehensions, `with` or references to release."""

    def define_pipelines(self) -> list[PassManager]:
        manager = PassManager("vicinal")
        manager.add_pass(untyped_passes.TranslateByteCode)
        manager.add_pass(untyped_passes.FixupArgs)
        manager.add_pass(untyped_passes.IRProcessing)
        if not self.state.flags.no_rewrites:
            manager.add_pass(untyped_passes.GenericRewrites)
        manager.add_pass(untyped_passes.ReconstructSSA)
        manager.add_pass(typed_passes.NopythonTypeInference)
        manager.add_pass(typed_passes.PreLowerStripPhis)
        manager.add_pass(typed_passes.NativeLowering)
        manager.add_pass(typed_passes.NoPythonBackend)
        manager.finalize()
        return [manager]


class _Library(JITCodeLibrary):
    """A kernel's code. It counts no references, so Numba's early passes to prune them would only cost time."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        passes = self._codegen._pass_builder()
        passes.getModulePassManager().run(self._final_module, passes)

    def serialize_using_object_code(self) -> tuple[str, bytes, list[str]]:
        """Only the machine code and its entry points. Numba would add bitcode for linking, which is slow to load."""
        entry_points = [function.name for function in self.get_defined_functions()]
        return self.name, self._get_compiled_object(), entry_points

    @classmethod
    def _unserialize(cls, codegen: Any, state: tuple[str, bytes, list[str]]) -> Any:
        name, code, entry_points = state
        library = codegen.create_library(name)
        library.enable_object_caching()
        library._set_compiled_object(code)
        library._finalize_final_module()
        codegen._engine._defined_symbols.update(entry_points)
        return library


class _Fragment(_Library):
    """Code that is only ever linked into kernels. Numba would link, optimise and assemble it at each level of calls."""

    def finalize(self) -> None:
        self._finalized = True


class _Codegen(JITCPUCodegen):
    _library_class = _Library

    def _get_host_cpu_name(self) -> str:
        return TIER.cpu

    def _get_host_cpu_features(self) -> str:
        return settings_for(TIER)["NUMBA_CPU_FEATURES"]


@cache
def target_context() -> Any:
    with global_compiler_lock:
        return cpu_target.target_context.subtarget(_internal_codegen=_Codegen("vicinal"))


class _Target(CPUTarget):
    @property
    def target_context(self) -> Any:
        return target_context()

    @property
    def typing_context(self) -> Any:
        return cpu_target.typing_context


class Kernel(CPUDispatcher):
    """A function that Python calls. It is loaded, or else compiled, for each combination of argument types."""

    targetdescr = _Target("cpu")

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function, targetoptions={**OPTIONS, "nogil": True}, pipeline_class=_Pipeline)
        self._cache = KernelCache(function)

    def compile(self, signature: Any) -> Any:
        with global_compiler_lock, without_garbage_collection(), self._cache.turn():
            return super().compile(signature)

    def is_stored(self, signature: Any) -> bool:
        return bool(self._cache.holds(signature))

    def get_call_template(self, *_: Any) -> Any:
        raise TypeError(f"The kernel {self.__name__} is for Python to call. Kernels call what is @inline")


@cache
def compile_fragment(function: Callable[..., Any], arguments: tuple[Any, ...], inlined: bool) -> Any:
    flags = compiler.Flags()
    options = {**OPTIONS, "no_rewrites": True, "no_cpython_wrapper": True, "forceinline": inlined}
    cpu_target.options.parse_as_flags(flags, options)
    flags.no_compile = True
    context = target_context()
    library = _Fragment(context.codegen(), function.__qualname__)
    return _Pipeline(cpu_target.typing_context, context, library, arguments, None, flags, {}).compile_extra(function)


def call_fragment(context: Any, builder: Any, fragment: Any, values: Any) -> Any:
    builder.function.attributes.add("optsize")  # loops here are short or vectorised by hand: unrolling only costs
    context.add_linking_libs([fragment.library, *dict.fromkeys(fragment.library._linking_libraries)])
    return context.call_internal(builder, fragment.fndesc, fragment.signature, values)
