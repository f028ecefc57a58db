"""The header of ARFF files, and of KEEL files, which add ranges, @inputs and @outputs to it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from knn_dask.common.errors import InputError
from knn_dask.common.wording import quoted
from knn_dask.tables.names import check_width
from knn_dask.tables.parsing.cells import DeclaredType

_QUOTED = r"""'(?:[^'\\]++|\\.)*+'|"(?:[^"\\]++|\\.)*+\""""
# An apostrophe inside a bare word, as in O'Neil, opens nothing.
_BARE = r"""[^\s,'"%{}][^\s,%{}]*+"""
_TOKEN = re.compile(rf"({_QUOTED}|{_BARE}|[{{}},])|%.*|(\S)")
_ATTRIBUTE = re.compile(rf"""({_QUOTED}|[^\s'"{{]++)\s*+(\w*+)\s*+(.*)""")
_RANGE = re.compile(r"[\[(]([^,]*+),([^\])]*+)[\])]")
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}
_JAVA_DATE_FIELDS = {
    **{"yy": "%y", "y": "%Y", "MMM": "%b", "MMMM": "%B", "M": "%m", "d": "%d", "D": "%j"},
    **{"H": "%H", "h": "%I", "m": "%M", "s": "%S", "S": "%f", "a": "%p", "EEEE": "%A"},
    **{"E": "%a", "Z": "%z", "X": "%z", "z": "%Z"},
}


class ArffSyntaxError(Exception):
    """A fault in one line. The reader adds the file and the line number."""


@dataclass(frozen=True)
class Attribute:
    """A declared column. A date without a `date_format` (for strptime) is in ISO spelling."""

    name: str
    declared: DeclaredType
    range: tuple[float, float] | None = None
    date_format: str | None = None


@dataclass
class ArffHeader:
    attributes: list[Attribute] = field(default_factory=list)
    inputs: list[str] | None = None
    outputs: list[str] | None = None
    n_lines: int = 0


def tokens(line: str) -> list[str]:
    """The words, quoted strings, commas and braces of a line, up to any comment."""
    found = _TOKEN.findall(line)
    if any(stray for _, stray in found):
        raise ArffSyntaxError("a quote is not closed; close it")
    return [token for token, _ in found if token]


def unquoted(token: str) -> str:
    if token[:1] not in ("'", '"'):
        return token
    if "\\" not in token:
        return token[1:-1]
    return re.sub(r"\\(.)", lambda match: _ESCAPES.get(match[1], match[1]), token[1:-1])


def comma_separated(items: list[str]) -> list[str]:
    """The tokens between commas. KEEL leaves values with spaces unquoted, so those are joined."""
    groups: list[list[str]] = [[]]
    for item in items:
        if item == ",":
            groups.append([])
        else:
            groups[-1].append(item)
    if any(len(group) > 1 and group[0][0] in "'\"" for group in groups):
        return [item for item in items if item != ","]
    return [" ".join(group) for group in groups]


def read_header(lines: Iterator[str], file: str) -> ArffHeader:
    """Read `lines` up to and including @data."""
    header = ArffHeader()
    for header.n_lines, line in enumerate(lines, 1):
        keyword, rest = [*line.strip().split(None, 1), "", ""][:2]
        keyword = keyword.lower()
        try:
            if keyword == "@attribute":
                header.attributes.append(_attribute(rest))
                check_width(len(header.attributes), file)
            elif keyword in ("@inputs", "@input"):
                header.inputs = _listed_values(tokens(rest))
            elif keyword in ("@outputs", "@output"):
                header.outputs = _listed_values(tokens(rest))
            elif keyword == "@data" and header.attributes:
                return header
            elif keyword not in ("", "@relation") and not keyword.startswith("%"):
                raise ArffSyntaxError(
                    f"expected @attribute, or @data after it, but found {quoted(keyword)}; "
                    "correct the header"
                )
        except ArffSyntaxError as error:
            raise InputError(f"{file}, line {header.n_lines}: {error}.") from None
    raise InputError(f"{file} ends before its @data line; check that the file is complete.")


def _listed_values(items: list[str]) -> list[str]:
    values = comma_separated(items) if "," in items else items
    return list(dict.fromkeys(unquoted(value) for value in values if value))


def _attribute(text: str) -> Attribute:
    match = _ATTRIBUTE.fullmatch(text)
    if not match:
        raise ArffSyntaxError("@attribute needs a name and a type; add them")
    name, kind, rest = unquoted(match[1]), match[2].lower(), match[3]
    if kind in ("numeric", "real", "integer"):
        return Attribute(name, DeclaredType("number"), _range(rest))
    if kind == "string":
        return Attribute(name, DeclaredType("text", literal=True))
    items = tokens(rest)
    if kind == "date":
        pattern = " ".join(map(unquoted, items))
        return Attribute(name, DeclaredType("time"), date_format=_strptime_format(pattern) or None)
    if not kind and items[:1] == ["{"] and items[-1] == "}":
        return Attribute(
            name, DeclaredType("nominal", tuple(_listed_values(items[1:-1])), literal=True)
        )
    raise ArffSyntaxError(
        f"column {quoted(name)} has the type {quoted(kind or rest)}; "
        "declare it as numeric, string, date or a list in braces"
    )


def _range(text: str) -> tuple[float, float] | None:
    """The stated bounds. They say nothing about the records, so unreadable ones are ignored."""
    match = _RANGE.match(text)
    try:
        return (float(match[1]), float(match[2])) if match else None
    except ValueError:
        return None


def _strptime_format(java_pattern: str) -> str:
    def translate(match: re.Match[str]) -> str:
        if match[2] is None:
            return match[0].strip("'").replace("%", "%%")
        if directive := _JAVA_DATE_FIELDS.get(match[0]) or _JAVA_DATE_FIELDS.get(match[2]):
            return directive
        raise ArffSyntaxError(f"the date field {quoted(match[0])} is not supported; use ISO dates")

    return re.sub(r"('[^']*'|%)|([A-Za-z])\2*", translate, java_pattern)
