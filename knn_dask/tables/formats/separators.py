"""Splitting delimited text into fields, and telling which character separates them."""

import re
from collections.abc import Iterator
from itertools import islice

from knn_dask.tables.formats.first_row import is_value
from knn_dask.tables.formats.header import SAMPLE_ROWS, usual_width
from knn_dask.tables.limits import MAX_COLUMNS
from knn_dask.tables.parsing.numbers import is_number

# Among equals the first wins: commas and spaces also turn up inside values.
_CANDIDATES = ("\t", ";", "|", ",", " ")
_QUOTED = r'"(?:[^"]++|"")*+"'


def split_rows(text: str, separator: str) -> Iterator[tuple[list[str], int]]:
    """The trimmed fields of each row, and the offset at which the row ends.

    This is for samples, and stops at a row with more fields than the limit.
    """
    if separator == " ":
        field = rf"[ \t]*({_QUOTED})?([^ \t\n]*)[ \t]*(\n|\Z|)"
    else:
        mark = re.escape(separator)
        field = rf"(?: *({_QUOTED}))?([^{mark}\n]*)(?:{mark}|(\n|\Z))"
    row = []
    for match in re.finditer(field, text):
        inside, rest, end = match.groups("")
        row.append((inside[1:-1].replace('""', '"') + rest).strip())
        if len(row) > MAX_COLUMNS:
            yield row, match.end()
            return
        if end:
            yield row, match.end()
            row = []


def sample_rows(text: str, separator: str) -> list[tuple[list[str], int]]:
    return list(islice(split_rows(text, separator), SAMPLE_ROWS))


def find_separator(text: str) -> str:
    """The candidate that splits `text` most evenly and lays bare the most numbers."""
    best, best_score = ",", (False, 0, 0)
    for candidate in _CANDIDATES:
        if candidate not in text:
            continue
        rows = [row for row, _ in sample_rows(text, candidate) if any(row)]
        if not rows or (width := usual_width(rows)) == 1:
            continue
        even = sum(len(row) == width for row in rows)
        numbers = sum(is_number(cell) for row in rows for cell in row)
        # Spaces separate fields only in tables of numbers; elsewhere they separate words.
        quoted_names = text.startswith('"') and '" "' in text.partition("\n")[0]
        if (
            candidate == " "
            and not quoted_names
            and numbers < max(len(rows) - 1, len(rows) * width // 3)
        ):
            continue
        score = (even == len(rows), numbers, even)
        if score > best_score:
            best, best_score = candidate, score
    return best


def unclosed_quote(text: str, separator: str) -> int | None:
    """The offset of the first opening quote that `text` does not close properly, if any.

    A quote inside a field, as in 5" pipe, opens nothing. A field that runs over several lines
    must end at its closing quote: otherwise a stray quote has swallowed the records between.
    """
    if '"' not in text:
        return None
    edge = re.escape(separator) + r"\n" + (r"\t" if separator == " " else "")
    on_one_line = r'"(?:[^"\n]++|"")*+"'
    field = rf"{on_one_line}|{_QUOTED}(?= *(?:[{edge}]|\Z))"
    opening = rf"(?:(?<![^{edge}])|(?<=[{edge}] ))"
    sound = re.match(rf'(?:[^"]++|{opening}(?:{field})|(?!{opening})")*+', text)
    return sound.end() if sound and sound.end() < len(text) else None


def remove_padding(text: str, separator: str) -> str:
    """`text` without the blanks that follow its separators, which would hide opening quotes."""
    if separator == " ":
        padding = r"^[ \t]+|[ \t]+$|(?P<kept> )[ \t]*"
        text = text.replace("\t", " ")
    else:
        padding = rf"(?P<kept>{re.escape(separator)}) +"
    return re.sub(rf"(?m){_quoted_field(separator)}|{padding}", r"\g<field>\g<kept>", text)


def fill_empty_lines(text: str, separator: str) -> str:
    """`text` with a blank on each empty line that is not part of a quoted field."""
    pattern = rf"(?m){_quoted_field(separator)}|^(?=\n)"
    return re.sub(pattern, lambda match: match["field"] or " ", text)


def mark_quoted_gaps(text: str, separator: str) -> str:
    """`text` with ? for each "". That is how a lone column tells a gap from a blank row."""
    return re.sub(_quoted_field(separator), lambda m: "?" if m[0] == '""' else m[0], text)


def quotes_all_words(text: str, separator: str) -> bool:
    """Whether the names and every word are in quotes, as R writes them. A bare NA is then a gap."""
    if not text.startswith('"'):
        return False
    rows = [row for row, _ in sample_rows(re.sub(_quoted_field(separator), "", text), separator)]
    bare = {cell for row in rows for cell in row} - {"", "NA", "NaN", "TRUE", "FALSE"}
    return all(map(is_value, bare))


def _quoted_field(separator: str) -> str:
    return rf"(?<![^{re.escape(separator)}\n ])(?P<field>{_QUOTED})"
