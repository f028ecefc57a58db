"""What commands print. Users' text is never taken for markup or terminal codes."""

import json
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

#: Exit statuses of a command that ran to its end.
SOME_FAILED = 3
HELD_BACK = 4

_VISIBLE = {code: f"\\x{code:02x}" for code in (*range(10), *range(11, 32), *range(127, 160))}


def say(text: str = "") -> None:
    """A line of the result, on standard output."""
    print(text.translate(_VISIBLE))


def note(*lines: str) -> None:
    """Lines about the run, on standard error, where they leave ``--json`` alone."""
    for line in lines:
        print(line.translate(_VISIBLE), file=sys.stderr)


def say_json(result: Mapping[str, Any]) -> None:
    """One object, with NumPy values as plain ones and NaN as null."""
    text = json.dumps(result, default=lambda v: v.tolist() if hasattr(v, "tolist") else str(v))
    print(json.dumps(json.loads(text, parse_constant=lambda _: None)))


def say_table(header: Sequence[str], rows: Iterable[Sequence[object]], left: int = 1) -> None:
    """Aligned columns: the first `left` of them to the left, the rest to the right."""
    lines = [[str(cell).replace("\n", " ") for cell in line] for line in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        sized = enumerate(zip(line, widths, strict=True))
        cells = (cell.ljust(width) if j < left else cell.rjust(width) for j, (cell, width) in sized)
        say(("  " + "  ".join(cells)).rstrip())
