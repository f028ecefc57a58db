"""Clean column names, match them, and guess from a name what a column holds."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from difflib import get_close_matches

from knn_dask.common.errors import InputError
from knn_dask.common.wording import listed, quoted
from knn_dask.tables.limits import MAX_COLUMNS

_DATE_NAME = re.compile(
    r"\b(date|datetime|timestamp|datum|fecha|dt|dob|birthday|birthdate|deadline)\b|.+ (at|on)$"
    r"|^(day|when|month|week|period|data|start|end|due|born|since|until|expiry|expires)$"
    r"|^(last )?(created|updated|modified|opened|closed|started|ended|joined|hired|ordered|shipped"
    r"|delivered|received|recorded|observed|measured|sampled|registered|admitted|seen|login)$"
)
_CLOCK_NAME = re.compile(r"\b(time|clock|hour|zeit|uhrzeit|heure|hora|ora|tid|tijd|aika|klo)\b")
_DURATION_NAME = re.compile(r"\b(duration|elapsed|runtime|length|dauer|durée|duración|durata)\b")
_VERSION_NAME = re.compile(r"\b(version|ver|firmware|build|revision)$")
#: A name at least this similar to an absent one is suggested in its place.
_MIN_TYPO_SIMILARITY = 0.8


def positional_name(position: int) -> str:
    """The name of a column that has none in its file."""
    return f"column_{position + 1}"


def name_words(name: str) -> str:
    """The words of a name in lower case: CustomerID and customer_id are both 'customer id'."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return " ".join(re.findall(r"[^\W_]+|#", spaced)).lower()


def is_date_name(name: str) -> bool:
    return bool(_DATE_NAME.search(name_words(name)))


def is_clock_name(name: str) -> bool:
    return bool(_CLOCK_NAME.search(name_words(name)))


def is_duration_name(name: str) -> bool:
    return bool(_DURATION_NAME.search(name_words(name)))


def is_version_name(name: str) -> bool:
    return bool(_VERSION_NAME.search(name_words(name)))


def check_width(n_columns: int, file: str) -> None:
    """Reject a table with more columns than the limit."""
    if n_columns > MAX_COLUMNS:
        raise InputError(
            f"{file} has more than the limit of {MAX_COLUMNS:,} columns; "
            "if its records run across, transpose it."
        )


def tidy_names(names: Sequence[str], file: str) -> list[str]:
    """Strip the names and fill in blank ones. Duplicates raise an error."""
    tidy, renamed = distinct_names(names, file)
    if renamed:
        repeated = listed(list(dict.fromkeys(renamed.values())))
        raise InputError(f"{file} has more than one column named {repeated}; rename them.")
    return tidy


def distinct_names(names: Sequence[str], file: str) -> tuple[list[str], dict[str, str]]:
    """Clean the names and rename a second `a` to `a.1`, as pandas does.

    Also returns the original name of each renamed column.
    """
    check_width(len(names), file)
    tidy = [
        unicodedata.normalize("NFC", _unquote(name)) or positional_name(position)
        for position, name in enumerate(names)
    ]
    taken = set(tidy)
    uses = Counter[str]()
    renamed = {}
    for position, name in enumerate(tidy):
        if uses[name]:
            while f"{name}.{uses[name]}" in taken:
                uses[name] += 1
            tidy[position] = f"{name}.{uses[name]}"
            renamed[tidy[position]] = name
        uses[name] += 1
    return tidy, renamed


def _unquote(name: str) -> str:
    name = name.strip()
    return name[1:-1] if len(name) > 2 and name[0] == name[-1] == "'" else name


def match_names(wanted: Iterable[str], present: Sequence[str]) -> dict[str, str]:
    """Map each wanted name that can be found to its spelling in `present`.

    An exact match wins. Otherwise case, padding and underscores are ignored, if that leaves one
    candidate.
    """
    wanted = list(wanted)
    exact = set(wanted) & set(present)
    by_folded_name = defaultdict(list)
    for name in present:
        if name not in exact:
            by_folded_name[_fold_name(name)].append(name)
    matches = {}
    for name in wanted:
        candidates = [name] if name in exact else by_folded_name[_fold_name(name)]
        if len(candidates) == 1:
            matches[name] = candidates[0]
    return matches


def require_names(
    wanted: Sequence[str], present: Sequence[str], file: str, needed_by: str
) -> list[str]:
    """The spelling in `present` of every wanted name, or an error that names the absent ones."""
    matches = match_names(wanted, present)
    if absent := [name for name in wanted if name not in matches]:
        unmatched = sorted(set(present) - set(matches.values()))
        near = get_close_matches(absent[0], unmatched, n=1, cutoff=_MIN_TYPO_SIMILARITY)
        others = listed(present) or "none"
        hint = f"did you mean {quoted(near[0])}?" if near else f"it has {others}."
        raise InputError(f"{file} has no column {listed(absent)} (needed by {needed_by}); {hint}")
    return [matches[name] for name in wanted]


def _fold_name(name: str) -> str:
    return " ".join(
        unicodedata.normalize("NFC", _unquote(name)).casefold().replace("_", " ").split()
    )


def unused_name(name: str, taken: Sequence[str]) -> str:
    """Prefix the name of an input column until it differs from the `taken` names."""
    while name in taken:
        name = f"input_{name}"
    return name
