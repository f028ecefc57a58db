"""Numba decorators for kernels and their helpers, with an on-disk cache.

Before a process first compiles, it logs why it waits to this module's logger, at level INFO.
"""

import hashlib
import logging
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba

try:
    from knn_dask.common.numba_internals import STEP_OPTIONS, add_shared_cache

    USES_NUMBA_INTERNALS = True
except ImportError:
    STEP_OPTIONS = {}
    USES_NUMBA_INTERNALS = False

_F = TypeVar("_F", bound=Callable[..., Any])
_IMPORT = re.compile(r"^\s*from ([\w.]+) import (\([^)]*\)|.*)", re.MULTILINE)
_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}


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
    """Hash a module's source and all that it imports from its package, directly or not."""
    package = file.parents[max(module.count(".") - 1, 0)]
    files = [file]
    for reached in files:  # The list grows during the loop.
        files += [other for other in _imported_files(reached, package) if other not in files]
    return hashlib.sha256("".join(map(_source, files)).encode()).hexdigest()


@cache
def _announce_compiling() -> None:
    logging.getLogger(__name__).info(
        "Compiling for this processor. That takes some seconds, and later runs reuse the result."
    )


def kernel(function: _F) -> _F:
    """Compile a function that Python calls. It releases the GIL for Dask's threads.

    Numba's own cache watches only the kernel's file, although helpers and constants from other
    files are compiled in. This cache is invalidated by a change to any of them.
    """
    fingerprint = _fingerprint(Path(function.__code__.co_filename), function.__module__)
    # Numba names a cache's files after the function. With this suffix it never opens the cache
    # of other source code, which may name classes that no longer exist.
    function.__qualname__ += f"_{fingerprint[:16]}"
    if USES_NUMBA_INTERNALS:
        compiled = numba.njit(**_OPTIONS)(function)
        with suppress(AttributeError, TypeError):
            add_shared_cache(compiled, fingerprint, _announce_compiling)
            return cast(_F, compiled)
    return _plain_kernel(function)


def _plain_kernel(function: _F) -> _F:
    """Compile a kernel with Numba's public interface only."""
    try:
        return cast(_F, numba.njit(**_OPTIONS, cache=True)(function))
    except RuntimeError:  # neither the package nor the user's cache folder is writable
        return cast(_F, numba.njit(**_OPTIONS)(function))


def step(function: _F) -> _F:
    """Compile a helper that only compiled code calls. It must not allocate arrays."""
    return cast(_F, numba.njit(**_OPTIONS, **STEP_OPTIONS)(function))


def inlined(function: _F) -> _F:
    """Compile a small `step` that is inlined into its callers.

    Its sums may be reordered, which vectorises them; NaN and infinity keep their meaning.
    """
    inlining = {"forceinline": True, "fastmath": {"reassoc", "contract", "nsz"}}
    return cast(_F, numba.njit(**_OPTIONS, **STEP_OPTIONS, **inlining)(function))
