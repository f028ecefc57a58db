"""What commands print and plot. Users' text is never taken for markup or terminal codes."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from math import nan
from typing import Any

from knn_dask.common.wording import listed, percent

#: Exit statuses of a command that ran to its end.
SOME_FAILED = 3
HELD_BACK = 4
_ESCAPE_CONTROLS = {
    code: f"\\x{code:02x}" for code in (*range(10), *range(11, 32), *range(127, 160))
}
MAX_CLASSES_SHOWN = 12


def print_line(text: str = "") -> None:
    """Print a line of the result on standard output."""
    print(text.translate(_ESCAPE_CONTROLS))


def print_notes(*lines: str) -> None:
    """Print lines about the run on standard error, apart from any ``--json`` output."""
    for line in lines:
        print(line.translate(_ESCAPE_CONTROLS), file=sys.stderr)


def print_json(result: Mapping[str, Any]) -> None:
    """Print one JSON object, with NumPy values as plain ones and NaN as null."""
    text = json.dumps(result, default=lambda v: v.tolist() if hasattr(v, "tolist") else str(v))
    print(json.dumps(json.loads(text, parse_constant=lambda _: None)))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]], left: int = 1) -> None:
    """Print a table whose first `left` columns are aligned left, and the rest right."""
    lines = [[str(cell).replace("\n", " ") for cell in line] for line in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        sized = enumerate(zip(line, widths, strict=True))
        cells = (cell.ljust(width) if j < left else cell.rjust(width) for j, (cell, width) in sized)
        print_line(("  " + "  ".join(cells)).rstrip())


def print_class_table(
    classes: Sequence[tuple[Any, float, float, float]], expected: Mapping[str, float] | None = None
) -> None:
    """Print each class's label, share, precision and recall; of many, those of lowest recall."""
    from knn_dask.inspection.decisions import CLASS_MEASURES, class_score_name

    present = [row for row in classes if row[1] > 0]
    shown = present
    if len(present) > MAX_CLASSES_SHOWN:
        shown = sorted(present, key=lambda row: row[3])[:MAX_CLASSES_SHOWN]
    header = ["class", "share", "right when predicted (precision)", "found (recall)"]
    rows = [[label, *map(percent, scores)] for label, *scores in shown]
    if expected:
        header[2:] = ["precision", "expected", "recall", "expected"]
        for row in rows:
            scores_expected = (
                expected.get(class_score_name(m, row[0]), nan) for m in CLASS_MEASURES
            )
            precision, recall = map(percent, scores_expected)
            row[3:] = [precision, row[3], recall]
    print_table(header, rows)
    if len(shown) < len(present):
        hidden = len(present) - len(shown)
        print_line(f"  and {hidden:,} more, found as well or better (--json lists them)")
    if missed := [label for label, _, _, recall in present if recall == 0]:
        print_line(f"No row of {listed(missed)} is found, whatever the accuracy says.")


@contextmanager
def plotting(path: str | None, inputs: Sequence[str]) -> Iterator[Callable[[Any], object]]:
    """Yield a function that draws to `path`, if given. The path is checked before any work."""
    if path is None:
        yield lambda drawing: None
        return
    from knn_dask.common.plotting import figure_bytes, figure_format, is_our_figure
    from knn_dask.storage.folders import publish_file

    figure_format(path)
    with publish_file(path, inputs, is_our_figure) as file:
        yield lambda drawing: file.write(figure_bytes(drawing, path))
    print_notes(f"Drew {path}.")
