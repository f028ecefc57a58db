"""How much a training row counts when the query equals it, in a table whose records recur."""

from dataclasses import replace
from functools import partial

import numpy as np

from knn_dask.auto.held_out import has_too_many_ties
from knn_dask.auto.selection import is_worthwhile
from knn_dask.common.arrays import Answer, FloatArray
from knn_dask.engine.baseline import Baseline, OutputDecoder, correction
from knn_dask.engine.dataset import Dataset
from knn_dask.engine.search import LeaveOut, Member, SearchRequest, SearchResult
from knn_dask.neighbors.rows import Rows
from knn_dask.parallel.shards import ShardedRows
from knn_dask.rules.correction import Correction
from knn_dask.spaces.space import Space
from knn_dask.tables.targets import Target
from knn_dask.validation.duplicates import chance_duplicate_share
from knn_dask.validation.splits import distinct_rows

TRUSTS = (0.0, 0.125, 0.25, 0.5, 1.0, 2.0, 4.0, 16.0)
MAX_EQUAL_ROWS = 3000
#: If more than this share of the rows are equal by chance, a query that equals a row may well be
#: no duplicate of it, and the trust is limited.
MAX_CHANCE_SHARE = 0.02
MAX_AMBIGUOUS_TRUST = 0.25


def fit_trust(dataset: Dataset, baseline: Baseline, space: Space, member: Member) -> float:
    """How much more than the kernel says an equal row counts, in a table that has duplicates."""
    distinct = distinct_rows(dataset)
    if distinct.all():
        return 0.0
    _, group, sizes = np.unique(dataset.hashes.features, return_inverse=True, return_counts=True)
    is_repeated = sizes[group] > 1
    if not is_repeated.any() or has_too_many_ties(dataset):
        return 0.0
    rows = dataset.take(dataset.sample(MAX_EQUAL_ROWS, among=is_repeated))
    # The models have seen one of the duplicates, as they have seen any row that a query copies.
    queries = ShardedRows.whole(baseline.attach(rows))
    request = SearchRequest(member.k, [member], LeaveOut.ROW)
    index = dataset.build_index(space)
    found = index.map_results(partial(_losses_by_trust, baseline.decoder), queries, request)
    # In any unit of the target, the savings must fit in float32, where rounding breaks no tie.
    unit = found["loss"].max() or 1.0
    savings = (found["loss"][:, :1] - found["loss"]) / unit
    best = int(savings.sum(axis=0).astype(np.float32).argmax())
    # If neighbours have no weight, only the trust would need a search, so it must be worth one.
    if not member.rule.has_weight:
        others = dataset.take(dataset.sample(MAX_EQUAL_ROWS))
        mean_loss = _losses(baseline.decoder, dataset.target, others).mean() / unit
        n_represented = len(rows) / is_repeated.mean()
        if not is_worthwhile(savings[:, best], mean_loss * n_represented):
            return 0.0
    is_ambiguous = chance_duplicate_share(dataset.where(distinct)) > MAX_CHANCE_SHARE
    return min(TRUSTS[best], MAX_AMBIGUOUS_TRUST) if is_ambiguous else TRUSTS[best]


def _losses_by_trust(decoder: OutputDecoder, result: SearchResult) -> Answer:
    (member,) = result.members
    assert isinstance(member.rule, Correction)
    losses = []
    for trust in TRUSTS:
        trusting = replace(member, rule=replace(member.rule, trust=trust))
        corrections = correction(decoder, replace(result, members=[trusting]))
        losses.append(_losses(decoder, result.target, result.queries, corrections))
    return {"loss": np.column_stack(losses)}


def _losses(
    decoder: OutputDecoder, target: Target, rows: Rows, corrections: FloatArray | float = 0.0
) -> FloatArray:
    answers = decoder.answers(rows.baseline_or_empty, target) + corrections
    errors = target.true_answers(rows.label) - answers
    return np.asarray(rows.weight_or_ones * (errors**2).sum(axis=1))
