"""How kernels are compiled and cached.

Before a process first compiles, it logs why it waits to this module's logger, at level INFO.
"""

import gc
import hashlib
import logging
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import locket
import numba
from numba.core.caching import FunctionCache
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.compiler_lock import global_compiler_lock
from numba.core.runtime import rtsys

_F = TypeVar("_F", bound=Callable[..., Any])
_IMPORT = re.compile(r"^from ([\w.]+) import (\([^)]*\)|.*)", re.MULTILINE)
_OBJECTS_BETWEEN_COLLECTIONS = 200_000


@cache
def _source(file: Path) -> str:
    return file.read_text(encoding="utf-8")


@cache
def _imported_files(file: Path, package: Path) -> list[Path]:
    """The modules of `package` that a file imports."""
    files = []
    for module, names in _IMPORT.findall(_source(file)):
        top, *inner = module.split(".")
        if top == package.name:
            stem = package.joinpath(*inner)
            files.append(stem.with_suffix(".py"))
            if stem.is_dir():
                files += [stem / f"{name}.py" for name in re.findall(r"\w+", names)]
    return [file for file in files if file.is_file()]


@cache
def _fingerprint(file: Path, module: str) -> str:
    """A digest of a module's source, and of all that it imports from its package at any remove."""
    package = file.parents[max(module.count(".") - 1, 0)]
    files = [file]
    for reached in files:
        files += [other for other in _imported_files(reached, package) if other not in files]
    return hashlib.sha256("".join(map(_source, files)).encode()).hexdigest()


@cache
def _announce_compiling() -> None:
    logging.getLogger(__name__).info(
        "Compiling for this processor. That takes some seconds, and later runs reuse the result."
    )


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
    """Numba watches a kernel's own file only, but compiles in the steps and constants of others."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        file = Path(function.__code__.co_filename)
        self._cache_file._source_stamp = _fingerprint(file, function.__module__)
        self.lock_file = Path(self.cache_path, f"{self._impl.filename_base}.lock")

    def holds(self, signature: Any, context: Any) -> bool:
        return self._index_key(signature, context.codegen()) in self._cache_file._load_index()

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Numba would first import its whole compiler, though loading needs only the runtime."""
        rtsys.initialize(context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, context)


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


_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
_STEP_OPTIONS = {"_nrt": False, "no_cpython_wrapper": True, "pipeline_class": _StepCompiler}


def kernel(function: _F) -> _F:
    """Called from Python. Releases the GIL, so that Dask's threads run side by side.

    Of the processes that share a cache, one compiles a kernel, and the others wait and load it.
    """
    compiled = numba.njit(**_OPTIONS)(function)
    load_or_compile = compiled.compile
    stored = None
    with suppress(RuntimeError):  # neither the package nor the user's cache folder is writable
        stored = compiled._cache = _KernelCache(function)

    def compile_in_turn(signature: Any) -> Any:
        with global_compiler_lock, _rare_garbage_collection(), ExitStack() as turn:
            if stored is None:
                _announce_compiling()
            elif not stored.holds(signature, compiled.targetctx):
                _announce_compiling()
                with suppress(OSError):  # some network file systems have no locks
                    turn.enter_context(locket.lock_file(stored.lock_file))
            return load_or_compile(signature)

    compiled.compile = compile_in_turn
    return cast(_F, compiled)


def step(function: _F) -> _F:
    """A step of a kernel that allocates nothing.

    Without reference counting, handing it arrays costs no atomic operations, which would
    otherwise dominate the inner loops.
    """
    return cast(_F, numba.njit(**_OPTIONS, **_STEP_OPTIONS)(function))


def inlined(function: _F) -> _F:
    """A small step that is merged into its callers.

    Its sums may be reordered, which vectorises them; NaN and infinity keep their meaning.
    """
    merged = {"forceinline": True, "fastmath": {"reassoc", "contract", "nsz"}}
    return cast(_F, numba.njit(**_OPTIONS, **_STEP_OPTIONS, **merged)(function))
