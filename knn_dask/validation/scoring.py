"""Predicting with several rules at many values of k, from as few searches as possible."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from knn_dask.common.arrays import Answer, FloatArray
from knn_dask.engine.search import LeaveOut, Member, SearchRequest, SearchResult, join
from knn_dask.engine.training_index import TrainingIndex
from knn_dask.engine.view import View
from knn_dask.parallel.shards import ShardedRows, even_slices
from knn_dask.rules.base import Rule

#: Scored rows are divided into this many folds. A choice, such as that of k, is made without one
#: fold and scored on it, so that choosing does not bias the estimate.
N_SELECTION_FOLDS = 5
#: Queries are answered in blocks of this many cells, which stay in the processor's cache.
MAX_BLOCK_CELLS = 1 << 17


class RuleAtKs(NamedTuple):
    """A rule, and the ascending values of k at which it is to answer."""

    rule: Rule
    ks: Sequence[int]


@dataclass(frozen=True)
class Scorer:
    """Answers labelled `queries` from an index. With `leave_out`, they are rows of that index."""

    index: TrainingIndex
    queries: ShardedRows
    leave_out: bool = False
    progress_label: str | None = None

    def answers(self, rules: Sequence[RuleAtKs]) -> list[FloatArray]:
        """Return each rule's answers, of shape (queries, ks, width)."""
        return self._run(rules, summed=False)

    def loss_sums(self, rules: Sequence[RuleAtKs]) -> list[FloatArray]:
        """Return each rule's `Target.sum_losses`, by selection fold if duplicates are marked."""
        return self._run(rules, summed=True)

    def _run(self, rules: Sequence[RuleAtKs], summed: bool) -> list[FloatArray]:
        leave_out = LeaveOut.DUPLICATES if self.leave_out else LeaveOut.NOTHING
        results: list[list[FloatArray]] = [[] for _ in rules]
        for view, ks_by_rule in self._views(rules):
            answer = partial(_answer_in_blocks, summed, list(ks_by_rule.values()))
            request = SearchRequest(view.depth, view.members, leave_out)
            found = view.index.map_results(
                answer, self.queries, request, summed, self.progress_label
            )
            for position, result in zip(ks_by_rule, found.values(), strict=True):
                results[position].append(result)
        return [np.concatenate(by_k, axis=1) for by_k in results]

    def _views(self, rules: Sequence[RuleAtKs]) -> Iterator[tuple[View, dict[int, Sequence[int]]]]:
        """Yield the views to search, each with its members' ks by their position in `rules`.

        Rules share one view, unless they are fitted for each k or keep only some of the rows.
        """
        members, all_learned, ks_by_rule = [], [], {}
        for position, (rule, ks) in enumerate(rules):
            if rule.learns and not rule.fit_ignores_k:
                for k in ks:
                    yield View.fit(self.index, [Member(rule, k)]), {position: [k]}
                continue
            learned = rule.fit(self.index, ks[-1])
            member = Member(rule, max(ks, key=lambda k: rule.depth(k, learned.arrays)))
            if learned.kept is not None:
                yield View.from_learned(self.index, [member], [learned]), {position: ks}
                continue
            members.append(member)
            all_learned.append(learned)
            ks_by_rule[position] = ks
        if members:
            yield View.from_learned(self.index, members, all_learned), ks_by_rule


def _answer_in_blocks(summed: bool, ks: Sequence[Sequence[int]], found: SearchResult) -> Answer:
    cells_per_query = max(map(len, ks)) * found.target.width
    blocks = []
    for span in even_slices(len(found.table), max(MAX_BLOCK_CELLS // cells_per_query, 1)):
        block = found[span]
        results = map(block.answers, block.members, ks)
        if summed:
            results = map(partial(_sum_losses, block), results)
        blocks.append({str(i): result for i, result in enumerate(results)})
        if summed:
            blocks = [join(blocks, summed)]
    return join(blocks, summed)


def _sum_losses(found: SearchResult, answers: FloatArray) -> FloatArray:
    rows = found.queries
    if rows.duplicate_group is None:
        fold, n_folds = np.zeros_like(rows.number), 1
    else:
        fold, n_folds = rows.duplicate_group % N_SELECTION_FOLDS, N_SELECTION_FOLDS
    return found.target.sum_losses(answers, rows.label, rows.weight_or_ones, fold, n_folds)
