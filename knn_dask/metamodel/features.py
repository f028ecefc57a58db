"""Describing a data set from one search for each row's ten nearest other rows."""

import numpy as np

from knn_dask.common.arrays import Answer
from knn_dask.common.errors import InputError
from knn_dask.engine.dataset import Dataset
from knn_dask.engine.search import LeaveOut, Member, SearchRequest, SearchResult
from knn_dask.metamodel.complexity import complexities
from knn_dask.metamodel.data import Description
from knn_dask.metamodel.profile import PROFILE_NEIGHBORS, profile_features
from knn_dask.parallel.shards import ShardedRows
from knn_dask.rules.weighted import Weighted
from knn_dask.tables.targets import require_classes
from knn_dask.validation.splits import distinct_rows

#: Only this many rows of a larger table are queries. All rows remain neighbours.
QUERY_ROWS = 5000
PAPER_FEATURES = (*profile_features(np.zeros(1)), "log_rows", "log_columns", "log_classes")
_KS = np.arange(1, PROFILE_NEIGHBORS + 1)
_STEPS = ((1, 3), (3, 5), (5, 10), (1, 10))


def describe(dataset: Dataset) -> Description:
    """The meta-features, under min-max scaling, Euclidean distance and inverse-distance votes.

    If the data set's copies are marked, they are not each other's neighbours.
    """
    if len(dataset) < 2:
        raise InputError("Choosing k needs at least 2 rows, but there is 1 sample.")
    require_classes(dataset.target, "The meta-model")
    members = [Member(Weighted(), PROFILE_NEIGHBORS)]
    request = SearchRequest(PROFILE_NEIGHBORS, members, LeaveOut.DUPLICATES)
    positions = dataset.in_hash_order(dataset.sample(QUERY_ROWS, among=distinct_rows(dataset)))
    queries = ShardedRows.whole(dataset.rows.take(positions))
    found = dataset.indexed("minmax", "euclidean").map_results(
        _measure_rows, queries, request, label="Profiling"
    )
    counts = sorted(filter(None, dataset.class_counts.tolist()), reverse=True)
    features = profile_features(found["complexity"])
    features |= _table_features(dataset, counts) | _search_features(found)
    accuracy = found["hit"].mean(axis=0).tolist()
    return Description(counts, len(dataset.schema.columns), features, accuracy)


def _measure_rows(found: SearchResult) -> Answer:
    table, rows = found.table, found.queries
    votes = found.answers(found.members[0], _KS)
    errors = votes - found.target.true_answers(rows.label)[:, None]
    return {
        "complexity": complexities(table, rows.label),
        "hit": votes.argmax(axis=2) == rows.label[:, None],
        "brier": (errors**2).sum(axis=2),
        "near": table.distance[table.offsets[:-1]],
        "far": table.distance[table.offsets[1:] - 1],
    }


def _table_features(dataset: Dataset, class_counts: list[int]) -> dict[str, float]:
    rows, columns, classes = len(dataset), len(dataset.schema.columns), len(class_counts)
    # Logarithms, because extremely randomised trees draw thresholds evenly over a range.
    return {
        "log_rows": float(np.log(rows)),
        "log_columns": float(np.log(columns)),
        "log_classes": float(np.log(classes)),
        "log_rows_per_class": float(np.log(rows / classes)),
        "majority_share": class_counts[0] / rows,
        "nominal_share": len(dataset.schema.levels) / columns,
    }


def _search_features(found: Answer) -> dict[str, float]:
    accuracy, brier = (dict(enumerate(found[name].mean(axis=0), 1)) for name in ("hit", "brier"))
    far = found["far"].mean()
    features = {
        **{f"accuracy_{k}": accuracy[k] for k in (1, 3, 5, 10)},
        **{
            f"accuracy_{a}_to_{b}": accuracy[b] - accuracy[a] for a, b in (*_STEPS, (1, 5), (3, 10))
        },
        **{f"brier_{a}_to_{b}": brier[b] - brier[a] for a, b in _STEPS},
        "duplicate_share": np.mean(found["near"] == 0),
        "near_to_far": found["near"].mean() / far if far else 0.0,
    }
    return {name: float(value) for name, value in features.items()}
