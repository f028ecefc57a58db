"""Quicker compiling and loading of kernels, through parts of Numba that are not public.

Importing this module raises ImportError unless Numba is a release that it was tested with and has
the parts that it uses. `jit` then compiles the same kernels through Numba's public interface.
"""

import gc
import inspect
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import locket
import numba
from numba.core.caching import FunctionCache
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.compiler_lock import global_compiler_lock
from numba.core.runtime import rtsys

#: Raise this once the tests of the search and of `jit` pass with a later release.
_NEWEST_TESTED_NUMBA = (0, 68)
#: The methods that are called or overridden here, with their number of parameters.
_REQUIRED_METHODS = [
    (FunctionCache, "load_overload", 3),
    (FunctionCache, "_load_overload", 3),
    (FunctionCache, "_index_key", 3),
    (FunctionCache, "_guard_against_spurious_io_errors", 1),
    (JITCodeLibrary, "_optimize_functions", 2),
    (JITCodeLibrary, "_optimize_final_module", 1),
    (JITCodeLibrary, "_finalize_final_module", 1),
    (JITCodeLibrary, "_get_module_for_linking", 1),
    (Compiler, "compile_extra", 2),
    (type(rtsys), "initialize", 2),
]
_OBJECTS_BETWEEN_COLLECTIONS = 200_000


def _require_known_numba() -> None:
    if numba.version_info.short > _NEWEST_TESTED_NUMBA:
        raise ImportError(f"Numba {numba.__version__} is newer than any that was tested.")
    for owner, name, parameters in _REQUIRED_METHODS:
        method = getattr(owner, name, None)
        if method is None or len(inspect.signature(method).parameters) != parameters:
            raise ImportError(f"Numba's {owner.__name__}.{name} has changed.")


_require_known_numba()


@contextmanager
def _rare_garbage_collection() -> Iterator[None]:
    """The compiler makes so many objects that collections would take a fifth of its time."""
    usual = gc.get_threshold()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    try:
        yield
    finally:
        gc.set_threshold(*usual)


class _KernelCache(FunctionCache):  # type: ignore[misc]
    """A cache that is valid for one `fingerprint` of the source."""

    def __init__(self, function: Callable[..., Any], fingerprint: str) -> None:
        super().__init__(function)
        _replace_attribute(self._cache_file, "_source_stamp", fingerprint)
        self._read_index = self._cache_file._load_index
        self.lock_file = Path(self.cache_path, f"{self._impl.filename_base}.lock")

    def contains(self, signature: Any, context: Any) -> bool:
        # Windows refuses to open the index while another process replaces it.
        with self._guard_against_spurious_io_errors():
            return self._index_key(signature, context.codegen()) in self._read_index()
        return False

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Load without importing Numba's whole compiler, since only its runtime is needed."""
        rtsys.initialize(context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, context)


def _replace_attribute(owner: Any, name: str, new: Any) -> None:
    """Set an existing attribute. Raise AttributeError if Numba no longer has it."""
    getattr(owner, name)
    setattr(owner, name, new)


class _StepLibrary(JITCodeLibrary):  # type: ignore[misc]
    """Code that is optimised and turned into machine code only as a part of its kernel.

    Numba would do both for each step, and again at every level of the calls above it.
    """

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True
        self._get_module_for_linking()  # keeps the copy that callers link
        for function in self._final_module.functions:
            if not function.is_declaration:
                function.linkage = "available_externally"  # LLVM emits no code for these
        super()._finalize_final_module()


class _StepCompiler(Compiler):  # type: ignore[misc]
    def compile_extra(self, function: Callable[..., Any]) -> Any:
        self.state.library = _StepLibrary(self.state.targetctx.codegen(), function.__qualname__)
        return super().compile_extra(function)


#: Without reference counting, handing arrays to a step costs no atomic operations, which would
#: otherwise dominate the inner loops.
STEP_OPTIONS = {"_nrt": False, "no_cpython_wrapper": True, "pipeline_class": _StepCompiler}


def add_shared_cache(compiled: Any, fingerprint: str, on_compile: Callable[[], None]) -> None:
    """Add a disk cache with a lock, so that one process compiles while the others wait and load.

    Raises AttributeError if Numba's objects are not as expected.
    """
    load_or_compile = compiled.compile
    disk_cache = None
    with suppress(RuntimeError):  # neither the package nor the user's cache folder is writable
        disk_cache = _KernelCache(compiled.py_func, fingerprint)
        _replace_attribute(compiled, "_cache", disk_cache)

    def compile_under_lock(signature: Any) -> Any:
        with global_compiler_lock, _rare_garbage_collection(), ExitStack() as stack:
            if disk_cache is None:
                on_compile()
            elif not disk_cache.contains(signature, compiled.targetctx):
                on_compile()
                with suppress(OSError):  # some network file systems have no locks
                    stack.enter_context(locket.lock_file(disk_cache.lock_file))
            return load_or_compile(signature)

    compiled.compile = compile_under_lock
