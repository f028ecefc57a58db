"""Prediction: encode, compute the baseline, find neighbours, weigh them, and answer."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from knn_dask.common.arrays import Answer, FloatArray
from knn_dask.engine.baseline import Baseline, OutputDecoder, correction
from knn_dask.engine.blocks import BlockRunner, Run, Searcher
from knn_dask.engine.model import Model
from knn_dask.engine.outputs import Outputs, with_label_variances
from knn_dask.engine.search import Batches, SearchResult, join, map_batches
from knn_dask.engine.view import View
from knn_dask.learners.transform import Transform, apply_in_turn
from knn_dask.neighbors.rows import Rows
from knn_dask.parallel.shards import even_slices
from knn_dask.spaces.space import Space
from knn_dask.tables.schema import Schema
from knn_dask.tables.targets import Target

VOTES = "votes"
#: Probabilities are rounded, so that the order of a sum does not decide between tied classes.
PROBABILITY_DECIMALS = 13


class SearchableView(NamedTuple):
    space: Space
    searcher: Searcher


@dataclass(frozen=True)
class Predictor:
    """The part of a model that workers need in order to give some outputs."""

    schema: Schema
    baseline: Baseline | None
    #: There are none if the outputs need no search.
    views: Sequence[SearchableView]
    target: Target
    calibration: Sequence[Transform]
    outputs: Outputs

    def predict_block(self, table: Any, run: Run) -> Any:
        """The answer to a block of a user's table.

        ``run(f, *arguments)`` is ``f(*arguments)``; on shards it makes a Dask task of that call.
        """
        queries = run(encode, self.schema, table)
        decoder = None
        if self.baseline and self.outputs.prediction:
            queries = run(self.baseline.attach, queries)
            decoder = self.baseline.decoder
        votes = []
        for space, searcher in self.views:
            neighbors = searcher.search(space.embed(queries))
            votes.append(run(vote, decoder, self.outputs, neighbors))
        return run(answer, decoder, self.target, self.calibration, self.outputs, queries, *votes)


def encode(schema: Schema, table: Any) -> Rows:
    """A user's table as numbers and category codes, unless it is encoded already."""
    return table if isinstance(table, Rows) else Rows.unlabelled(schema.encode(table))


def vote(decoder: OutputDecoder | None, outputs: Outputs, neighbors: Batches) -> Answer:
    """Weigh one view's neighbours, and sum their votes or their corrections for each query."""
    return map_batches(partial(_vote_on_batch, decoder, outputs), neighbors)


def _vote_on_batch(decoder: OutputDecoder | None, outputs: Outputs, result: SearchResult) -> Answer:
    arrays = outputs.from_view(result)
    if not (outputs.prediction and result.members[0].rule.has_weight):
        return arrays
    if decoder is not None:
        return arrays | {VOTES: correction(decoder, result)}
    shares = [member.weight * result.answers(member)[:, 0] for member in result.members]
    return arrays | {VOTES: np.add.reduce(shares)}


def answer(
    decoder: OutputDecoder | None,
    target: Target,
    calibration: Sequence[Transform],
    outputs: Outputs,
    queries: Rows,
    *views: Answer,
) -> Answer:
    """Add the votes to any baseline, and name the results as the user sees them."""
    arrays = outputs.from_all_views(views) if views else {}
    if not outputs.prediction:
        return arrays
    arrays.pop(VOTES, None)
    votes = sum(view[VOTES] for view in views if VOTES in view)
    if decoder is None:
        return arrays | target.output_columns(apply_in_turn(calibration, np.asarray(votes)))
    baseline = decoder.answers(queries.baseline_or_empty, target)
    answers = corrected(baseline, votes, target)
    return arrays | {"baseline": baseline} | target.output_columns(answers)


def corrected(baseline: FloatArray, corrections: FloatArray | float, target: Target) -> FloatArray:
    """The sum of the two, clipped to the target's range, which only rounding can make it leave."""
    answers = target.in_range(baseline + corrections)
    return answers.round(PROBABILITY_DECIMALS) if target.n_classes else answers


def make_runner(model: Model, outputs: Outputs) -> BlockRunner:
    """`Predictor.predict_block`, ready to run on any number of blocks."""
    outputs.check(model.views[0].members[0].rule)
    needs_search = model.rows_have_weight or replace(outputs, prediction=True) != Outputs()
    searched = model.views if needs_search else []
    views = [SearchableView(view.index.space, _searcher(view, outputs)) for view in searched]
    predictor = Predictor(
        model.schema, model.baseline, views, model.target, model.calibration, outputs
    )
    runs_models = outputs.prediction and model.rows.n_outputs > 0
    return BlockRunner(predictor.predict_block, [view.searcher for view in views], runs_models)


def _searcher(view: View, outputs: Outputs) -> Searcher:
    index = with_label_variances(view.index) if outputs.disagreement else view.index
    return index.searcher(outputs.request(view.members))


def predict_rows(model: Model, queries: Rows, outputs: Outputs) -> Answer:
    """The answer to encoded rows in memory, in blocks that suit the scheduler."""
    runner = make_runner(model, outputs)
    spans = even_slices(len(queries), runner.block_rows(len(queries), fixed=False))
    return join(runner.run([queries[span] for span in spans]))
