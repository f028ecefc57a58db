"""Scoring every k of several rules from one search."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from knn_dask.common.arrays import Floats, Ints
from knn_dask.common.errors import InputError
from knn_dask.common.jit import kernel
from knn_dask.engine.dataset import Dataset
from knn_dask.engine.search_request import Answer, SearchRequest
from knn_dask.engine.training_index import TrainingIndex
from knn_dask.neighbors.rows import Rows
from knn_dask.neighbors.table import NeighborTable
from knn_dask.parallel.shards import even_spans
from knn_dask.rules.base import Rule
from knn_dask.rules.vote import Ballot, probabilities

MEASURES = ("accuracy", "balanced_accuracy", "brier")
_CACHED_CELLS = 1 << 16


def check_scoring(scoring: object) -> None:
    if scoring not in MEASURES:
        raise InputError(f"Unknown scoring {scoring!r}: choose from {', '.join(MEASURES)}.")


def score_rules(
    reference: TrainingIndex,
    rules: Sequence[Rule],
    ks: Ints,
    scored: Dataset,
    class_weight: Floats,
    leave_one_out: bool = False,
    label: str | None = None,
) -> Floats:
    """The `MEASURES` on the `scored` rows: (rules, ks, measures)."""
    learned = []
    for rule in rules:
        fitted, reference = rule.learn(reference)
        learned.append(fitted)
    answer = partial(_sum_by_class, ks, class_weight)
    request = SearchRequest(int(ks[-1]), answer, learned, leave_one_out, summed=True)
    hits, squares = reference.ask(request, scored.rows, label)["sums"]
    counts = scored.class_counts
    weight = class_weight / ((class_weight * counts).sum() or 1.0)
    recall = hits[..., counts > 0] / counts[counts > 0]
    return np.stack([hits @ weight, recall.mean(axis=-1), squares @ weight], axis=-1)


def _sum_by_class(
    ks: Ints, class_weight: Floats, table: NeighborTable, queries: Rows, ballots: list[Ballot]
) -> Answer:
    sums = np.zeros((2, len(ballots), len(ks), len(class_weight)))
    for span in even_spans(len(table), max(_CACHED_CELLS // sums[0, 0].size, 1)):
        some = table.queries(span.start, span.stop)
        entries = table.offsets[span.start], table.offsets[span.stop]
        for i, ballot in enumerate(ballots):
            votes = probabilities(some, ballot.entries(*entries), ks, class_weight)
            _add_scores(votes, queries.label[span], sums[0, i], sums[1, i])
    return {"sums": sums}


@kernel
def _add_scores(votes: Floats, labels: Ints, hits: Floats, squares: Floats) -> None:
    """Add each query's hit and squared error, for every k, to the totals of its class."""
    for query, label in enumerate(labels):
        for k in range(votes.shape[1]):
            own, square, beaten = votes[query, k, label], 0.0, False
            for c in range(votes.shape[2]):
                share = votes[query, k, c]
                square += share * share
                beaten |= share > own
            hits[k, label] += not beaten
            squares[k, label] += square - 2 * own + 1
