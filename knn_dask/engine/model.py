"""A fitted model: training rows, one or more searches among them, and the members that vote."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from knn_dask.common.arrays import Answer
from knn_dask.data.schema import Schema
from knn_dask.data.targets.base import Target
from knn_dask.data.targets.classes import require_classes
from knn_dask.engine.outputs.base import Output
from knn_dask.engine.predictor import Predictor
from knn_dask.engine.search import Search
from knn_dask.engine.search_request import Found, SearchRequest
from knn_dask.neighbors.rows import Rows
from knn_dask.parallel.shards import ShardedRows
from knn_dask.spaces.base import Step

_VOTES = "votes"


@dataclass(frozen=True)
class Model:
    """An answer is the members' weighted mean, passed through the steps of the `calibration`."""

    schema: Schema
    target: Target
    rows: ShardedRows
    searches: Sequence[Search]
    calibration: Sequence[Step] = ()

    @property
    def classes(self) -> NDArray[Any]:
        return require_classes(self.target).classes

    @property
    def shards(self) -> int:
        return len(self.rows.sizes)

    @property
    def n_rows(self) -> int:
        return len(self.rows)

    def persisted(self) -> Self:
        """Ready for many blocks: shards that the workers have room for are indexed only once."""
        copies = len(self.searches)
        searches = [replace(one, index=one.index.persisted(copies)) for one in self.searches]
        return replace(self, searches=searches)

    def predictor_of(self, outputs: Sequence[Output] = ()) -> Predictor:
        """From a table of queries to the target's `columns`, and to any further `outputs`."""
        for output in outputs:
            output.check(self.searches)
        plans = []
        for search in self.searches:
            itemise = max((output.itemise(search.depth) for output in outputs), default=0)
            answer = partial(_of_search, outputs)
            request = SearchRequest(search.depth, answer, search.members, itemise=itemise)
            plans.append(search.index.plan(request))
        finish = partial(_finish, self.target, self.calibration, outputs)
        return Predictor(plans, partial(_encode, self.schema), finish)

    def predictor(self, explain: int = 0, triples: bool = False) -> Predictor:
        from knn_dask.engine.outputs.explanation import Explanation
        from knn_dask.engine.outputs.triples import Triples

        outputs: list[Output] = [Explanation(explain)] if explain else []
        return self.predictor_of([*outputs, Triples()] if triples else outputs)

    def predictor_for(self, request: SearchRequest) -> Predictor:
        """From a table of queries to the first search's answer to some other request."""
        return Predictor([self.searches[0].index.plan(request)], partial(_encode, self.schema))


def _encode(schema: Schema, table: Any) -> Rows:
    return table if isinstance(table, Rows) else Rows.unlabelled(schema.encode(table))


def _of_search(outputs: Sequence[Output], found: Found) -> Answer:
    votes = [member.weight * found.answers(member)[:, 0] for member in found.members]
    answer: Answer = {_VOTES: np.add.reduce(votes)}
    for output in outputs:
        answer |= output.of_search(found)
    return answer


def _finish(
    target: Target, calibration: Sequence[Step], outputs: Sequence[Output], *searches: Answer
) -> Answer:
    answers = np.add.reduce([search[_VOTES] for search in searches])
    for step in calibration:
        answers = step(answers)
    result = target.columns(answers)
    for output in outputs:
        result |= output.finish(searches)
    if "neighbor_label" in result:
        result["neighbor_class"] = result["neighbor_label"]
    return result
