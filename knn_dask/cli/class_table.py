"""How `fit` and `predict` show the scores of probabilities, and those of each class."""

from collections.abc import Sequence
from math import isnan
from typing import Any

from knn_dask.cli.output import say, say_table
from knn_dask.common.amounts import percent
from knn_dask.common.wording import listed

_MOST_CLASSES = 12


def say_ranking(auc: float, log_loss: float) -> None:
    parts = [] if isnan(auc) else [f"AUC {auc:.3f} (0.5 is guessing, 1 a perfect ranking)"]
    if not isnan(log_loss):
        parts.append(f"log loss {log_loss:z.3f} (lower is better)")
    if parts:
        say(f"Probabilities: {', '.join(parts)}.")


def say_class_table(classes: Sequence[tuple[Any, float, float, float]]) -> None:
    """Each class's label, share, precision and recall. Of many, those that are found least."""
    present = [line for line in classes if line[1] > 0]
    shown = present
    if len(present) > _MOST_CLASSES:
        shown = sorted(present, key=lambda line: line[3])[:_MOST_CLASSES]
    header = "class", "share", "right when predicted (precision)", "found (recall)"
    say_table(header, [(label, *map(percent, scores)) for label, *scores in shown])
    if len(shown) < len(present):
        say(
            f"  and {len(present) - len(shown):,} more, found as well or better (--json lists them)"
        )
    if missed := [label for label, _, _, recall in present if recall == 0]:
        say(f"No row of {listed(missed)} is found, whatever the accuracy says.")
