"""Convert categories to text, merge variant spellings (Yes, yes) and match them in queries."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from numbers import Integral, Real
from typing import Any

import pandas as pd
import pyarrow as pa

from knn_dask.common.arrays import IntArray
from knn_dask.common.wording import quoted
from knn_dask.tables.parsing.cells import MISSING_MARKERS
from knn_dask.tables.parsing.strings import clean_strings


def category_text(cell: Any) -> str:
    """Return the same text for a category whatever its type: 2 and 2.0 both give "2"."""
    if isinstance(cell, str):
        text = cell
    elif isinstance(cell, Real) and not isinstance(cell, bool | Integral) and float(cell) % 1 == 0:
        return str(int(float(cell)))
    else:
        text = str(cell)
    is_boolean = len(text) <= len("false") and text.lower() in ("true", "false")
    return text.lower() if is_boolean else str(text)


def factorize_as_text(cells: pd.Series) -> tuple[IntArray, list[str]]:
    """Return each cell's index into the distinct values (-1 if missing), and those as text."""
    array = cells.array
    if isinstance(array, pd.Categorical) and len(array.categories) <= len(array):
        codes, distinct = array.codes, array.categories
    else:
        try:
            codes, distinct = array.factorize()
        except TypeError:
            raise TypeError(
                f"Column {quoted(cells.name)}: every argument must be a string, a date, a number "
                "or a list of numbers."
            ) from None
    texts = map(category_text, distinct.tolist())
    # Half of a surrogate pair, as in a truncated emoji, is not valid text in Arrow.
    return codes, [
        text if text.isascii() else text.encode(errors="replace").decode() for text in texts
    ]


def as_strings(cells: pd.Series) -> pa.Array:
    """Convert cells of any type to Arrow strings, with nulls for missing values."""
    codes, distinct = factorize_as_text(cells)
    return pa.array(distinct, pa.string()).take(pa.array(codes, mask=codes < 0))


_SHORT_WORDS = ("no", "ok")
MIN_WORD_LETTERS = 3


def merge_variants(counts: Mapping[str, int]) -> dict[str, str]:
    """Map each variant spelling to the most common spelling of its category.

    Case is ignored only in words, because it matters in single letters, genotypes and keys.
    """
    if not may_have_variants(counts):
        return {}
    spellings = sorted(counts, key=lambda name: (-counts[name], name))
    groups = group_by(spellings, _fold_case)
    ordinary = [group for group in groups if all(map(_has_usual_case, group))]
    has_words = any(_is_word(name) for group in ordinary for name in group)
    if not has_words or 2 * len(ordinary) <= len(groups):
        groups = group_by(spellings, _normalize)
    return {name: first for first, *others in groups for name in others}


def may_have_variants(spellings: Iterable[str]) -> bool:
    """A quick check that lets clean categories skip `merge_variants`."""
    names = list(spellings)
    joined = "".join(names)
    if not joined.isascii():
        names = list(map(_normalize, names))
    elif "." not in joined and joined in (joined.lower(), joined.upper()):
        return False
    return len({name.casefold().rstrip(".") for name in names}) < len(names)


def group_by(spellings: Iterable[str], key: Callable[[str], str]) -> list[list[str]]:
    """Group the spellings by `key`, and return the groups with more than one."""
    by_key = defaultdict(list)
    for name in spellings:
        by_key[key(name)].append(name)
    return [names for names in by_key.values() if len(names) > 1]


def _normalize(text: str) -> str:
    """Convert full-width letters to ordinary ones, and drop a final period."""
    return unicodedata.normalize("NFKC", text).removesuffix(".") or text


def _fold_case(name: str) -> str:
    text = _normalize(name)
    return text.casefold() if len(text) > 1 else text


def _is_word(name: str) -> bool:
    letters = [letter for letter in name.casefold() if letter.isalpha()]
    is_long = len(letters) >= MIN_WORD_LETTERS and len(set(letters)) > 1
    return is_long or name.casefold() in _SHORT_WORDS


def _has_usual_case(name: str) -> bool:
    return all(
        word in (word.lower(), word.upper(), word.title(), word.capitalize())
        for word in name.split()
    )


_DECIMAL = re.compile(r"(-?(?:0|[1-9][0-9]*))[.,]([0-9]*?)0*")
_PADDED_INTEGER = re.compile(r"\+?0*([0-9]+)")
_BOOLEAN_DIGITS = {"true": "1", "yes": "1", "false": "0", "no": "0"}


class Vocabulary:
    """Matches strings to the known categories of one column.

    Padding and trailing decimal zeros are always ignored. If `loose`, so are case, leading zeros,
    quotes and the spelling of booleans, provided that exactly one category matches.
    """

    def __init__(self, categories: Sequence[str], *, loose: bool) -> None:
        self._categories = categories
        self._known = frozenset(categories)
        self._loose = loose

    def respell(self, texts: Sequence[str | None], missing: Sequence[str] = ()) -> list[str | None]:
        """Replace each text by its known category, or None if missing. Unknown texts stay."""
        unknown = [text for text in texts if text is not None and text not in self._known]
        if not unknown:
            return list(texts)
        tidy = clean_strings(pa.array(unknown, pa.string())).to_pylist() if self._loose else unknown
        found = {
            text: self._find(clean, missing) for text, clean in zip(unknown, tidy, strict=True)
        }
        return [None if text is None else found.get(text, text) for text in texts]

    @cached_property
    def missing_marker(self) -> str | None:
        """The category that looks like a missing value, such as NA, if there is exactly one."""
        markers = [text for text in self._categories if text.lower() in MISSING_MARKERS]
        return markers[0] if len(markers) == 1 else None

    def _find(self, text: str, missing: Sequence[str]) -> str | None:
        if text in self._known:
            return text
        plain = _plain_spelling(text)
        if plain in self._by_plain_spelling:
            return self._by_plain_spelling[plain]
        if text.strip() in missing:
            return None
        if self._loose:
            candidates = self._by_loose_spelling.get(self._loose_spelling(plain), [])
            if len(candidates) == 1:
                return candidates[0]
        return None if plain.lower() in MISSING_MARKERS else text.strip()

    @cached_property
    def _by_plain_spelling(self) -> dict[str, str]:
        return {_plain_spelling(category): category for category in self._categories}

    @cached_property
    def _by_loose_spelling(self) -> dict[str, list[str]]:
        by_spelling = defaultdict(list)
        for category in self._categories:
            by_spelling[self._loose_spelling(_plain_spelling(category))].append(category)
        return by_spelling

    def _loose_spelling(self, plain: str) -> str:
        text = " ".join(_normalize(plain).casefold().split())
        if len(self._categories) <= 2:
            text = _BOOLEAN_DIGITS.get(text, text)
        integer = _PADDED_INTEGER.fullmatch(text)
        return integer[1] if integer else text


def _plain_spelling(text: str) -> str:
    """Drop padding and trailing zeros: pandas writes 2 as 2.0 in a column with missing values."""
    text = category_text(unicodedata.normalize("NFC", text.strip()))
    number = _DECIMAL.fullmatch(text)
    return f"{number[1]}.{number[2]}".removesuffix(".") if number else text
