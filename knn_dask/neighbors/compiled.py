"""How kernels are compiled, and the array types they exchange."""

from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar, cast

import numba
import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Singles: TypeAlias = NDArray[np.float32]
Words: TypeAlias = NDArray[np.int32]
Ints: TypeAlias = NDArray[np.int64]
Flags: TypeAlias = NDArray[np.bool_]

_F = TypeVar("_F", bound=Callable[..., Any])


def _compiler(**options: Any) -> Callable[[_F], _F]:
    options |= {"nogil": True, "error_model": "numpy"}

    def decorate(function: _F) -> _F:
        try:
            return cast(_F, numba.njit(cache=True, **options)(function))
        except RuntimeError:  # neither the package nor the user's cache folder is writable
            return cast(_F, numba.njit(**options)(function))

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
