"""The array types that the layers exchange."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

FloatArray: TypeAlias = NDArray[np.float64]
Float32Array: TypeAlias = NDArray[np.float32]
Int32Array: TypeAlias = NDArray[np.int32]
IntArray: TypeAlias = NDArray[np.int64]
BoolArray: TypeAlias = NDArray[np.bool_]
HashArray: TypeAlias = NDArray[np.uint64]
#: Numeric arrays by name. Every fitted parameter is stored in this form.
Arrays: TypeAlias = Mapping[str, NDArray[Any]]
#: Named arrays, each with one row per query or summed over the queries.
Answer: TypeAlias = dict[str, NDArray[Any]]
