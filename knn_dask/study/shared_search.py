"""Rules that share their searches on a fold: the sweep's, and the one for the test rows."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from knn_dask.common.arrays import Floats
from knn_dask.engine.dataset import Dataset
from knn_dask.engine.search_request import Answer, SearchRequest
from knn_dask.estimators.base import Classifier
from knn_dask.estimators.single import SingleRuleClassifier
from knn_dask.neighbors.rows import Rows
from knn_dask.neighbors.table import NeighborTable
from knn_dask.parallel.shards import ShardedRows
from knn_dask.rules.vote import Ballot, probabilities
from knn_dask.study.data import Part
from knn_dask.validation.sweep import Sweep


def form_teams(estimators: Mapping[str, Any]) -> list[list[str]]:
    """The names, grouped so that each group can do with the searches of one of its members."""
    teams: dict[tuple[object, ...], list[str]] = {}
    for name, estimator in estimators.items():
        teams.setdefault(_needs(estimator) if _can_share(estimator) else (name,), []).append(name)
    return list(teams.values())


def _can_share(estimator: Any) -> bool:
    """Sharing bypasses these methods, so a subclass that changes one is left to work alone."""
    return isinstance(estimator, SingleRuleClassifier) and all(
        getattr(type(estimator), method) is getattr(Classifier, method)
        for method in ("fit", "predict", "predict_proba")
    )


def _needs(estimator: SingleRuleClassifier) -> tuple[object, ...]:
    """The distance, and how k is settled: by leave-one-out, in folds, by the meta-model or given.

    Rules that survey the training rows stay apart: that costs far more than the search, and
    would grow with the largest k of the team.
    """
    rule = estimator.rule()
    choice = {"auto": f"in folds: {rule.learns_from_labels}", "meta": "meta"}
    return (
        repr(replace(estimator.sweeper(), ks=[1])),
        choice.get(str(estimator.n_neighbors)),
        rule.surveys,
    )


def fit_together(team: Sequence[SingleRuleClassifier], train: Part) -> None:
    """Leave each member as its own ``fit`` would."""
    dataset = Dataset.of(train.X, train.y)
    sweeps: Sequence[Sweep | None] = [None] * len(team)
    if team[0].n_neighbors == "auto":
        sweeps = team[0].sweeper().sweep(dataset, [one.rule() for one in team], train.groups)
    for member, sweep in zip(team, sweeps, strict=True):
        member.fit_dataset(dataset, train.groups, sweep)


def predict_together(team: Sequence[SingleRuleClassifier], X: Any) -> list[Floats]:
    """Each fitted member's ``predict_proba``, from one search at the largest k."""
    model, panels = team[0].model_, [member.model_.panels[0] for member in team]
    rules, ks = [panel.voters[0].rule for panel in panels], [one.n_neighbors_ for one in team]
    if rules[0].surveys and min(ks) < max(ks):
        # Surveying neighbours that a member will not use costs more than a search of its own.
        return [member.predict_proba(X) for member in team]
    reference = panels[0].reference
    for panel in panels[1:]:
        for key, note in panel.reference.notes.items():
            reference = reference.with_note(key, note)
    request = SearchRequest(max(ks), partial(_vote_each, ks, model.class_weight), rules)
    queries = ShardedRows.whole(Rows.unlabelled(model.schema.encode(X)))
    return list(reference.ask(request, queries).values())


def _vote_each(
    ks: list[int], class_weight: Floats, table: NeighborTable, _: Rows, ballots: list[Ballot]
) -> Answer:
    return {
        str(place): probabilities(table, ballot, [k], class_weight)[:, 0]
        for place, (k, ballot) in enumerate(zip(ks, ballots, strict=True))
    }
