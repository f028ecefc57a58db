"""How kernels are compiled and cached."""

import hashlib
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core.caching import FunctionCache

_F = TypeVar("_F", bound=Callable[..., Any])
_IMPORT = re.compile(r"^from ([\w.]+) import (\([^)]*\)|.*)", re.MULTILINE)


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


class _ImportAwareCache(FunctionCache):  # type: ignore[misc]
    """Numba watches a kernel's own file only, but compiles in the steps and constants of others."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        file = Path(function.__code__.co_filename)
        self._cache_file._source_stamp = _fingerprint(file, function.__module__)


def _compiler(**options: Any) -> Callable[[_F], _F]:
    options |= {"nogil": True, "error_model": "numpy"}

    def decorate(function: _F) -> _F:
        compiled = numba.njit(**options)(function)
        with suppress(RuntimeError):  # neither the package nor the user's cache folder is writable
            compiled._cache = _ImportAwareCache(function)
        return cast(_F, compiled)

    return decorate


#: Called from Python. Releases the GIL, so that Dask's threads run side by side.
kernel = _compiler()

#: A step of a kernel that allocates nothing. Without reference counting, handing it arrays
#: costs no atomic operations, which would otherwise dominate the inner loops.
step = _compiler(_nrt=False, no_cpython_wrapper=True, no_cfunc_wrapper=True)

#: A small step that is merged into its callers. Its sums may be reordered, which vectorises
#: them; NaN and infinity keep their meaning.
inlined = _compiler(
    _nrt=False,
    no_cpython_wrapper=True,
    no_cfunc_wrapper=True,
    forceinline=True,
    fastmath={"reassoc", "contract", "nsz"},
)
