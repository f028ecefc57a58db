"""Labels and categories that people spell in several ways: Yes, yes and yes."""

import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping

_SHORT_WORDS = ("no", "ok")
_MIN_WORD_LETTERS = 3


def merge_variants(counts: Mapping[str, int]) -> dict[str, str]:
    """For each spelling that is a variant of a more common one, that one.

    Case is ignored only in words. In letters, genotypes and generated keys it has a meaning.
    """
    if not may_have_variants(counts):
        return {}
    spellings = sorted(counts, key=lambda name: (-counts[name], name))
    groups = group_by(spellings, _folded)
    ordinary = [group for group in groups if all(map(_has_usual_case, group))]
    has_words = any(_is_word(name) for group in ordinary for name in group)
    if not has_words or 2 * len(ordinary) <= len(groups):
        groups = group_by(spellings, normalized)
    return {name: first for first, *others in groups for name in others}


def may_have_variants(spellings: Iterable[str]) -> bool:
    """A quick test that clean categories fail."""
    names = list(spellings)
    if not "".join(names).isascii():
        names = list(map(normalized, names))
    return len({name.casefold().rstrip(".") for name in names}) < len(names)


def group_by(spellings: Iterable[str], key: Callable[[str], str]) -> list[list[str]]:
    """The groups of several spellings that have one key."""
    by_key = defaultdict(list)
    for name in spellings:
        by_key[key(name)].append(name)
    return [names for names in by_key.values() if len(names) > 1]


def normalized(text: str) -> str:
    """Without full-width letters or a final period."""
    return unicodedata.normalize("NFKC", text).removesuffix(".") or text


def _folded(name: str) -> str:
    text = normalized(name)
    return text.casefold() if len(text) > 1 else text


def _is_word(name: str) -> bool:
    letters = [letter for letter in name.casefold() if letter.isalpha()]
    is_long = len(letters) >= _MIN_WORD_LETTERS and len(set(letters)) > 1
    return is_long or name.casefold() in _SHORT_WORDS


def _has_usual_case(name: str) -> bool:
    return all(
        word in (word.lower(), word.upper(), word.title(), word.capitalize())
        for word in name.split()
    )
