"""Prediction: encode, embed, find neighbours, weigh them, and answer."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from knn_dask.common.arrays import Answer
from knn_dask.engine.blocks import BlockRunner, Run, Searcher
from knn_dask.engine.model import Model
from knn_dask.engine.outputs import Outputs, with_label_variances
from knn_dask.engine.search import Batches, SearchResult, join, map_batches
from knn_dask.engine.view import View
from knn_dask.learners.transform import Transform, apply_in_turn
from knn_dask.neighbors.rows import Rows
from knn_dask.parallel.shards import even_slices
from knn_dask.spaces.space import Space, predict_baseline
from knn_dask.tables.schema import Schema
from knn_dask.tables.targets import Target

VOTES = "votes"


class SearchableView(NamedTuple):
    space: Space
    searcher: Searcher


@dataclass(frozen=True)
class Predictor:
    """The part of a model that workers need in order to give some outputs."""

    schema: Schema
    baseline: Sequence[Transform]
    views: Sequence[SearchableView]
    target: Target
    calibration: Sequence[Transform]
    outputs: Outputs

    def predict_block(self, table: Any, run: Run) -> Any:
        """The answer to a block of a user's table.

        ``run(f, *arguments)`` is ``f(*arguments)``; on shards it makes a Dask task of that call.
        """
        queries = run(encode, self.schema, table)
        baselines = run(predict_baseline, self.baseline, queries)
        votes = []
        for space, searcher in self.views:
            embedded = space.embed(queries, baselines)
            neighbors = searcher.search(embedded)
            votes.append(run(vote, self.outputs, neighbors))
        return run(combine_views, self.target, self.calibration, self.outputs, *votes)


def encode(schema: Schema, table: Any) -> Rows:
    """A user's table as numbers and category codes, unless it is encoded already."""
    return table if isinstance(table, Rows) else Rows.unlabelled(schema.encode(table))


def vote(outputs: Outputs, neighbors: Batches) -> Answer:
    """Let the members weigh one view's neighbours, and sum their votes for each query."""
    return map_batches(partial(_vote_on_batch, outputs), neighbors)


def _vote_on_batch(outputs: Outputs, result: SearchResult) -> Answer:
    arrays: Answer = {}
    if outputs.prediction:
        shares = [member.weight * result.answers(member)[:, 0] for member in result.members]
        arrays[VOTES] = np.add.reduce(shares)
    return arrays | outputs.from_view(result)


def combine_views(
    target: Target, calibration: Sequence[Transform], outputs: Outputs, *views: Answer
) -> Answer:
    """Sum the views' votes, calibrate them, and name the results as the user sees them."""
    arrays = outputs.from_all_views(views)
    if outputs.prediction:
        del arrays[VOTES]
        votes = np.add.reduce([view[VOTES] for view in views])
        arrays |= target.output_columns(apply_in_turn(calibration, votes))
    return arrays


def make_runner(model: Model, outputs: Outputs) -> BlockRunner:
    """`Predictor.predict_block`, ready to run on any number of blocks."""
    outputs.check(model.views[0].members[0].rule)
    views = [SearchableView(view.index.space, _searcher(view, outputs)) for view in model.views]
    predictor = Predictor(
        model.schema, model.baseline, views, model.target, model.calibration, outputs
    )
    return BlockRunner(predictor.predict_block, [view.searcher for view in views])


def _searcher(view: View, outputs: Outputs) -> Searcher:
    index = with_label_variances(view.index) if outputs.disagreement else view.index
    return index.searcher(outputs.request(view.members))


def predict_rows(model: Model, queries: Rows, outputs: Outputs) -> Answer:
    """The answer to encoded rows in memory, in blocks that suit the scheduler."""
    runner = make_runner(model, outputs)
    spans = even_slices(len(queries), runner.block_rows(len(queries), fixed=False))
    return join(runner.run([queries[span] for span in spans]))
