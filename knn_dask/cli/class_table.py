"""How `fit` and `predict` show the scores of probabilities, and those of each class."""

from collections.abc import Mapping, Sequence
from math import isnan, nan
from typing import Any

from knn_dask.cli.output import say, say_table
from knn_dask.common.wording import listed, percent
from knn_dask.inspection.decisions import CLASS_MEASURES, class_score_name

_MOST_CLASSES = 12


def say_ranking(auc: float, log_loss: float) -> None:
    parts = [] if isnan(auc) else [f"AUC {auc:.3f} (0.5 is guessing, 1 a perfect ranking)"]
    if not isnan(log_loss):
        parts.append(f"log loss {log_loss:z.3f} (lower is better)")
    if parts:
        say(f"Probabilities: {', '.join(parts)}.")


def say_class_table(
    classes: Sequence[tuple[Any, float, float, float]], expected: Mapping[str, float] | None = None
) -> None:
    """Each class's label, share, precision and recall. Of many, those that are found least."""
    present = [line for line in classes if line[1] > 0]
    shown = present
    if len(present) > _MOST_CLASSES:
        shown = sorted(present, key=lambda line: line[3])[:_MOST_CLASSES]
    header = ["class", "share", "right when predicted (precision)", "found (recall)"]
    rows = [[label, *map(percent, scores)] for label, *scores in shown]
    if expected:
        header[2:] = ["precision", "expected", "recall", "expected"]
        for row in rows:
            promised = (expected.get(class_score_name(m, row[0]), nan) for m in CLASS_MEASURES)
            precision, recall = map(percent, promised)
            row[3:] = [precision, row[3], recall]
    say_table(header, rows)
    if len(shown) < len(present):
        say(
            f"  and {len(present) - len(shown):,} more, found as well or better (--json lists them)"
        )
    if missed := [label for label, _, _, recall in present if recall == 0]:
        say(f"No row of {listed(missed)} is found, whatever the accuracy says.")
