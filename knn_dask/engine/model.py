"""A fitted model: one or more searches, and the rules that vote on each."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from knn_dask.common.arrays import Floats
from knn_dask.common.errors import InputError
from knn_dask.data.schema import Schema
from knn_dask.engine.outputs.explanation import deciding_rows, merge_deciding_rows
from knn_dask.engine.predictor import Predictor
from knn_dask.engine.search_request import Answer, SearchRequest
from knn_dask.engine.training_index import TrainingIndex
from knn_dask.neighbors.rows import Rows
from knn_dask.neighbors.table import NeighborTable
from knn_dask.rules.base import Rule
from knn_dask.rules.neutrosophic.rule import Neutrosophic
from knn_dask.rules.vote import Ballot, influence, probabilities


class Voter(NamedTuple):
    rule: Rule
    k: int
    weight: float = 1.0


class Panel(NamedTuple):
    """The voters that share one search."""

    reference: TrainingIndex
    voters: Sequence[Voter]

    @classmethod
    def learn(cls, reference: TrainingIndex, voters: Sequence[Voter]) -> "Panel":
        learned = []
        for voter in voters:
            rule, reference = voter.rule.learn(reference)
            learned.append(voter._replace(rule=rule))
        return cls(reference, learned)


@dataclass(frozen=True)
class Model:
    """The probabilities are the voters' weighted mean."""

    schema: Schema
    classes: NDArray[Any]
    class_weight: Floats
    panels: Sequence[Panel]

    @property
    def shards(self) -> int:
        return len(self.panels[0].reference.rows.sizes)

    @property
    def n_rows(self) -> int:
        return len(self.panels[0].reference.rows)

    def persisted(self) -> Self:
        """Ready for many blocks: shards that the workers have room for are indexed only once."""
        copies = len(self.panels)
        panels = [
            panel._replace(reference=panel.reference.persisted(copies)) for panel in self.panels
        ]
        return replace(self, panels=panels)

    def predictor(self, explain: int = 0, triples: bool = False) -> Predictor:
        """From a table of queries to `proba`, `prediction` and `margin`.

        With `triples`, also `truth`, `indeterminacy` and `falsity`. With `explain`, also that many
        deciding training rows, heaviest first: `neighbor_row` (-1 where there are fewer),
        `neighbor_class`, `neighbor_distance` and `neighbor_weight`.
        """
        if triples and not isinstance(self.panels[0].voters[0].rule, Neutrosophic):
            raise InputError("T, I and F come from the neutrosophic rule: fit with that rule.")
        plans = []
        for reference, voters in self.panels:
            k = max(voter.k for voter in voters)
            listed = max(explain, k) if explain else 0
            answer = partial(_vote, voters, self.class_weight, listed, triples)
            rules = [voter.rule for voter in voters]
            plans.append(reference.plan(SearchRequest(k, answer, rules, itemise=listed)))
        return Predictor(
            plans, partial(_encode, self.schema), partial(_decide, self.classes, explain)
        )

    def predictor_for(self, request: SearchRequest) -> Predictor:
        """From a table of queries to the first panel's answer to some other request."""
        plan = self.panels[0].reference.plan(request)
        return Predictor([plan], partial(_encode, self.schema))


def _encode(schema: Schema, table: Any) -> Rows:
    return table if isinstance(table, Rows) else Rows.unlabelled(schema.encode(table))


def _vote(
    voters: Sequence[Voter],
    class_weight: Floats,
    listed: int,
    triples: bool,
    table: NeighborTable,
    queries: Rows,
    ballots: list[Ballot],
) -> Answer:
    pairs = list(zip(voters, ballots, strict=True))
    votes = [v.weight * probabilities(table, b, [v.k], class_weight)[:, 0] for v, b in pairs]
    answer: Answer = {"proba": np.add.reduce(votes)}
    if listed:
        parts = [v.weight * influence(table, b, v.k, class_weight) for v, b in pairs]
        answer |= deciding_rows(table, np.add.reduce(parts), listed)
    if triples and isinstance(rule := voters[0].rule, Neutrosophic):
        found = rule.triples(queries)
        answer |= {"truth": found[:, :-2], "indeterminacy": found[:, -2], "falsity": found[:, -1]}
    return answer


def _decide(classes: NDArray[Any], explain: int, *answers: Answer) -> Answer:
    proba = np.add.reduce([answer["proba"] for answer in answers])
    winner, rows = proba.argmax(axis=1), np.arange(len(proba))
    others = proba.copy()
    others[rows, winner] = 0.0
    margin = proba[rows, winner] - others[rows, others.argmax(axis=1)]
    result = answers[0] | {"proba": proba, "prediction": classes[winner], "margin": margin}
    return result | merge_deciding_rows(answers, explain) if explain else result
