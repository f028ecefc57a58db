"""Finding a model's categories in cells that another program may have spelled differently."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

import pyarrow as pa

from knn_dask.tables.parsing.series import category_text
from knn_dask.tables.parsing.spellings import GAP_MARKERS
from knn_dask.tables.parsing.strings import tidied
from knn_dask.tables.spelling_variants import normalized

_DECIMAL = re.compile(r"(-?(?:0|[1-9][0-9]*))[.,]([0-9]*?)0*")
_PADDED_INTEGER = re.compile(r"\+?0*([0-9]+)")
_FLAGS = {"true": "1", "yes": "1", "false": "0", "no": "0"}


class Vocabulary:
    """The categories of one column.

    Padding and needless decimals never matter. If it is `loose`, neither do case, leading zeros,
    quotes and the spelling of a flag, wherever only one category can be meant.
    """

    def __init__(self, categories: Sequence[str], *, loose: bool) -> None:
        self._categories = categories
        self._known = frozenset(categories)
        self._loose = loose

    def respell(self, texts: Sequence[str | None], missing: Sequence[str] = ()) -> list[str | None]:
        """`texts` in the model's spelling, or None for a gap. Unknown ones keep their own."""
        odd = [text for text in texts if text is not None and text not in self._known]
        if not odd:
            return list(texts)
        tidy = tidied(pa.array(odd, pa.string())).to_pylist() if self._loose else odd
        found = {text: self._find(clean, missing) for text, clean in zip(odd, tidy, strict=True)}
        return [None if text is None else found.get(text, text) for text in texts]

    @cached_property
    def gap_marker(self) -> str | None:
        """The category that looks like a gap, if there is exactly one."""
        markers = [text for text in self._categories if text.lower() in GAP_MARKERS]
        return markers[0] if len(markers) == 1 else None

    def _find(self, text: str, missing: Sequence[str]) -> str | None:
        if text in self._known:
            return text
        plain = _plain_spelling(text)
        if plain in self._by_plain_spelling:
            return self._by_plain_spelling[plain]
        if text.strip() in missing:
            return None
        if self._loose and len(meant := self._by_loose_spelling.get(self._loosely(plain), [])) == 1:
            return meant[0]
        return None if plain.lower() in GAP_MARKERS else text.strip()

    @cached_property
    def _by_plain_spelling(self) -> dict[str, str]:
        return {_plain_spelling(category): category for category in self._categories}

    @cached_property
    def _by_loose_spelling(self) -> dict[str, list[str]]:
        alike = defaultdict(list)
        for category in self._categories:
            alike[self._loosely(_plain_spelling(category))].append(category)
        return alike

    def _loosely(self, plain: str) -> str:
        text = " ".join(normalized(plain).casefold().split())
        if len(self._categories) <= 2:
            text = _FLAGS.get(text, text)
        integer = _PADDED_INTEGER.fullmatch(text)
        return integer[1] if integer else text


def _plain_spelling(text: str) -> str:
    """Without padding or needless zeros: pandas writes 2.0 for 2 as soon as a column has a gap."""
    text = category_text(unicodedata.normalize("NFC", text.strip()))
    number = _DECIMAL.fullmatch(text)
    return f"{number[1]}.{number[2]}".removesuffix(".") if number else text
