"""The answers of several rules at many k, from as few searches as they allow."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from knn_dask.common.arrays import Answer, FloatArray, IntArray
from knn_dask.engine.search import LeaveOut, Member, SearchRequest, SearchResult, join
from knn_dask.engine.training_index import TrainingIndex
from knn_dask.engine.view import View
from knn_dask.parallel.shards import ShardedRows, even_slices
from knn_dask.rules.base import Rule

#: Scored rows fall into this many parts, each of which can judge a choice made by the others.
PARTS = 5
_CACHED_CELLS = 1 << 17


class RuleAtKs(NamedTuple):
    """A rule, and the ascending values of k at which it is to answer."""

    rule: Rule
    ks: Sequence[int]


def part_of(units: IntArray) -> IntArray:
    return units % PARTS


@dataclass(frozen=True)
class Scorer:
    """Puts labelled `queries` to an index. With `leave_out`, they are rows of that index."""

    index: TrainingIndex
    queries: ShardedRows
    leave_out: bool = False
    label: str | None = None

    def answers(self, rules: Sequence[RuleAtKs]) -> list[NDArray[Any]]:
        """For each rule: (queries, ks, width)."""
        return self._ask(rules, _as_they_are, summed=False)

    def loss_sums(self, rules: Sequence[RuleAtKs]) -> list[FloatArray]:
        """For each rule, the target's `sum_losses`: by part if the queries have units."""
        return self._ask(rules, _sum_losses, summed=True)

    def _ask(
        self,
        rules: Sequence[RuleAtKs],
        reduce: Callable[[SearchResult, FloatArray], FloatArray],
        summed: bool,
    ) -> list[FloatArray]:
        leave_out = LeaveOut.DUPLICATES if self.leave_out else LeaveOut.NOTHING
        results: list[list[FloatArray]] = [[] for _ in rules]
        for search, served in self._searches(rules):
            answer = partial(_answer, reduce, summed, [ks for _, ks in served])
            request = SearchRequest(search.depth, search.members, leave_out)
            found = search.index.map_results(answer, self.queries, request, summed, self.label)
            for (place, _), result in zip(served, found.values(), strict=True):
                results[place].append(result)
        return [np.concatenate(by_k, axis=1) for by_k in results]

    def _searches(
        self, rules: Sequence[RuleAtKs]
    ) -> Iterator[tuple[View, list[tuple[int, Sequence[int]]]]]:
        """Fitted searches, with the position of each member's rule and the ks that it serves."""
        members, learned, served = [], [], []
        for place, (rule, ks) in enumerate(rules):
            if rule.learns and not rule.fit_ignores_k:
                for k in ks:
                    yield View.fit(self.index, [Member(rule, k)]), [(place, [k])]
                continue
            own = rule.fit(self.index, ks[-1])
            member = Member(rule, max(ks, key=lambda k: rule.depth(k, own.arrays)))
            if own.kept is not None:
                yield View.from_learned(self.index, [member], [own]), [(place, ks)]
                continue
            members.append(member)
            learned.append(own)
            served.append((place, ks))
        if members:
            yield View.from_learned(self.index, members, learned), served


def _answer(
    reduce: Callable[[SearchResult, FloatArray], FloatArray],
    summed: bool,
    ks: Sequence[Sequence[int]],
    found: SearchResult,
) -> Answer:
    """A few queries at a time, so that their answers at every k stay in the cache."""
    queries = max(_CACHED_CELLS // (max(map(len, ks)) * found.target.width), 1)
    blocks = []
    for span in even_slices(len(found.table), queries):
        some = found[span]
        answers = map(some.answers, some.members, ks)
        blocks.append({str(i): reduce(some, one) for i, one in enumerate(answers)})
        blocks = [join(blocks, summed)] if summed else blocks
    return join(blocks, summed)


def _as_they_are(found: SearchResult, answers: FloatArray) -> FloatArray:
    return answers


def _sum_losses(found: SearchResult, answers: FloatArray) -> FloatArray:
    rows = found.queries
    if rows.duplicate_group is None:
        return found.target.sum_losses(
            answers, rows.label, rows.weight_or_ones, np.zeros_like(rows.number), 1
        )
    return found.target.sum_losses(
        answers, rows.label, rows.weight_or_ones, part_of(rows.duplicate_group), PARTS
    )
