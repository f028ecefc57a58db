"""A fitted model: training rows, one or more searches among them, and the members that vote."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from knn_dask.common.arrays import Answer
from knn_dask.engine.outputs.base import Output
from knn_dask.engine.plans import Replicated, Sharded
from knn_dask.engine.predictor import Predictor
from knn_dask.engine.search import Search
from knn_dask.engine.search_request import Found, SearchRequest, join
from knn_dask.learners.transform import Transform
from knn_dask.neighbors.rows import Rows
from knn_dask.parallel.shards import ShardedRows, even_spans
from knn_dask.tables.schema import Schema
from knn_dask.tables.targets.base import Target
from knn_dask.tables.targets.classes import require_classes

_VOTES = "votes"
#: An index takes about this many times the memory of its rows.
_INDEX_COPIES = 2


@dataclass(frozen=True)
class Model:
    """An answer is the members' weighted mean, passed through the steps of the `calibration`."""

    schema: Schema
    target: Target
    rows: ShardedRows
    searches: Sequence[Search]
    calibration: Sequence[Transform] = ()

    @property
    def classes(self) -> NDArray[Any]:
        return require_classes(self.target).classes

    @property
    def shards(self) -> int:
        return len(self.rows.sizes)

    @property
    def n_rows(self) -> int:
        return len(self.rows)

    @property
    def nbytes(self) -> int:
        """About what the rows and their indexes take in memory."""
        images = (replace(self.rows, width=one.index.layout.width) for one in self.searches)
        return self.rows.nbytes + sum(_INDEX_COPIES * rows.nbytes for rows in images)

    def persisted(self) -> Self:
        """Ready for many blocks: shards that the workers have room for are indexed only once."""
        copies = len(self.searches)
        searches = [replace(one, index=one.index.persisted(copies)) for one in self.searches]
        return replace(self, searches=searches)

    def predictor(self, outputs: Sequence[Output] = ()) -> Predictor:
        """From a table of queries to the target's `columns`, and to any further `outputs`."""
        for output in outputs:
            output.check(self.searches)
        plans = [_plan(search, outputs) for search in self.searches]
        finish = partial(_finish, self.target, self.calibration, outputs)
        return Predictor(plans, partial(as_queries, self.schema), finish)

    def predictor_for(self, request: SearchRequest) -> Predictor:
        """From a table of queries to the first search's answer to some other request."""
        return Predictor([self.searches[0].index.plan(request)], partial(as_queries, self.schema))


def _plan(search: Search, outputs: Sequence[Output]) -> Replicated | Sharded:
    index = search.index
    for output in outputs:
        index = output.prepared(index)
    depth = max([search.depth, *(output.least_depth for output in outputs)])
    itemise = max((output.itemise(search.depth) for output in outputs), default=0)
    answer = partial(_of_search, outputs)
    return index.plan(SearchRequest(depth, answer, search.members, itemise=itemise))


def as_queries(schema: Schema, table: Any) -> Rows:
    """A user's table, encoded unless it already is."""
    return table if isinstance(table, Rows) else Rows.unlabelled(schema.encode(table))


def answer_rows(predictor: Predictor, queries: Rows) -> Answer:
    """The answer to rows in memory, in blocks that suit the scheduler."""
    spans = even_spans(len(queries), predictor.block_rows(len(queries), fixed=False))
    return join(predictor.run([queries[span] for span in spans]))


def _of_search(outputs: Sequence[Output], found: Found) -> Answer:
    votes = [member.weight * found.answers(member)[:, 0] for member in found.members]
    answer: Answer = {_VOTES: np.add.reduce(votes)}
    for output in outputs:
        answer |= output.of_search(found)
    return answer


def _finish(
    target: Target, calibration: Sequence[Transform], outputs: Sequence[Output], *searches: Answer
) -> Answer:
    answers = np.add.reduce([search[_VOTES] for search in searches])
    for step in calibration:
        answers = step(answers)
    result = target.columns(answers)
    for output in outputs:
        result |= output.finish(searches)
    return result
