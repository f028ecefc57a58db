"""The array types that the layers exchange."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Singles: TypeAlias = NDArray[np.float32]
Words: TypeAlias = NDArray[np.int32]
Ints: TypeAlias = NDArray[np.int64]
Flags: TypeAlias = NDArray[np.bool_]
Hashes: TypeAlias = NDArray[np.uint64]
#: Numeric arrays by name: the form in which anything learned is stored.
Arrays: TypeAlias = Mapping[str, NDArray[Any]]
#: Named arrays, each with a line a query, or summed over the queries.
Answer: TypeAlias = dict[str, NDArray[Any]]
