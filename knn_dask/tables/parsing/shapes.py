"""The shape of a string is the string with every digit replaced by 1.

A million dates or amounts have only a few shapes, so patterns are matched on those.
"""

from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from knn_dask.common.arrays import BoolArray, FloatArray, IntArray
from knn_dask.tables.parsing.strings import joined_bytes, matches

_ONES = bytes.maketrans(b"023456789", b"1" * 9)


def shape_of(cell: str) -> str:
    return cell.encode().translate(_ONES).decode()


class Shapes(NamedTuple):
    """The shapes of some strings. A null has the empty shape.

    Attributes:
        inverse: Each string's place among the `distinct` shapes.
        content: The bytes of the strings, end to end.
        starts: Where each string starts in `content`.
    """

    distinct: pa.Array
    inverse: NDArray[np.int32]
    content: NDArray[np.uint8]
    starts: NDArray[np.int32]

    @classmethod
    def from_text(cls, text: pa.Array) -> Self:
        text = text.fill_null("")
        offsets = np.zeros(len(text) + 1, np.int32)
        np.cumsum(pc.binary_length(text).to_numpy(), out=offsets[1:])
        content = joined_bytes(text)
        buffers = pa.py_buffer(offsets), pa.py_buffer(content.translate(_ONES))
        shapes = pa.StringArray.from_buffers(len(text), *buffers).dictionary_encode()
        index = shapes.indices.to_numpy()
        return cls(shapes.dictionary, index, np.frombuffer(content, np.uint8), offsets[:-1])

    def matches(self, pattern: str) -> BoolArray:
        """Which strings match a pattern that treats all digits alike."""
        return matches(self.distinct, pattern)[self.inverse]

    def read_digits(self, rows: IntArray, starts: IntArray, lengths: IntArray) -> FloatArray:
        """The integer in each of the `rows`, given where it lies in each distinct shape."""
        index = self.inverse[rows]
        first, length = self.starts[rows] + starts[index], lengths[index]
        values = np.zeros(len(rows))
        for place in range(lengths.max(initial=0)):
            digits = self.content.take(first + place, mode="clip") - ord("0")
            values = np.where(place < length, 10 * values + digits, values)
        return values
