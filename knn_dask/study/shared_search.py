"""Rules that share their searches on a fold: the sweep's, and the one for the test rows."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from knn_dask.common.arrays import Answer, FloatArray
from knn_dask.engine.dataset import Dataset
from knn_dask.engine.search import SearchRequest, SearchResult
from knn_dask.engine.view import View
from knn_dask.estimators.base import fit_dataset
from knn_dask.estimators.single_rule import SingleRule, fit_tuned, rule_of, sweeper_of
from knn_dask.estimators.tasks import Classifier
from knn_dask.neighbors.rows import Rows
from knn_dask.parallel.shards import ShardedRows
from knn_dask.study.data import Side
from knn_dask.tables.targets import ClassificationTarget, RegressionTarget
from knn_dask.validation.drift import check_drift
from knn_dask.validation.duplicates import mark_duplicates


def form_teams(estimators: Mapping[str, Any]) -> list[list[str]]:
    """The names, grouped so that each group can do with the searches of one of its members."""
    teams: dict[tuple[object, ...], list[str]] = {}
    for name, estimator in estimators.items():
        teams.setdefault(_needs(estimator) if _can_share(estimator) else (name,), []).append(name)
    return list(teams.values())


def _can_share(estimator: Any) -> bool:
    """Sharing bypasses these methods, so a subclass that changes one is left to work alone."""
    if not isinstance(estimator, SingleRule):
        return False
    return all(
        getattr(type(estimator), method, None) in (getattr(Classifier, method), None)
        for method in ("fit", "predict", "predict_proba")
    )


def _needs(estimator: SingleRule) -> tuple[object, ...]:
    """The distance, and how k is settled: by leave-one-out, in folds, by the meta-model or given.

    Rules that survey the training rows stay apart: that costs far more than the search, and
    would grow with the largest k of the team.
    """
    rule = rule_of(estimator)
    choice = {"auto": f"in folds: {rule.learns_from_labels}", "meta": "meta"}
    return (
        repr(replace(sweeper_of(estimator), ks=[1])),
        choice.get(str(estimator.n_neighbors)),
        rule.needs_second_pass,
        rule.ks_to_try if estimator.n_neighbors == "auto" else None,
    )


def fit_together(team: Sequence[SingleRule], train: Side) -> None:
    """Leave each member as its own ``fit`` would."""
    metadata = train.metadata
    dataset = Dataset.from_table(
        train.X,
        train.y,
        task=ClassificationTarget.task
        if isinstance(team[0], Classifier)
        else RegressionTarget.task,
        weights=metadata.weights,
        groups=metadata.groups,
        time=metadata.time_argument,
    )
    if team[0].n_neighbors != "auto":
        for estimator in team:
            fit_dataset(estimator, dataset)
        return
    drift = check_drift(mark_duplicates(dataset))
    tunings = sweeper_of(team[0]).tune(drift.dataset, [rule_of(one) for one in team])
    for estimator, tuning in zip(team, tunings, strict=True):
        fit_tuned(estimator, dataset, drift, tuning)


def predict_together(team: Sequence[SingleRule], X: Any) -> list[FloatArray]:
    """Each fitted member's answers, from one search at the largest k."""
    searches = [estimator.model_.views[0] for estimator in team]
    members = [search.members[0] for search in searches]
    learned = [search.learned[0] for search in searches]
    # Surveying neighbours that a member will not use costs more than a search of its own.
    wasteful = members[0].rule.needs_second_pass and len({member.k for member in members}) > 1
    if wasteful or any(own.kept is not None for own in learned):
        return [_answers(estimator, X) for estimator in team]
    shared = View.from_learned(searches[0].index, members, learned)
    request = SearchRequest(shared.depth, shared.members)
    queries = ShardedRows.whole(Rows.unlabelled(team[0].model_.schema.encode(X)))
    return list(shared.index.map_results(_answer_each, queries, request).values())


def _answers(estimator: SingleRule, X: Any) -> FloatArray:
    if isinstance(estimator, Classifier):
        return np.asarray(estimator.predict_proba(X))
    return np.asarray(estimator.predict(X))[:, None]


def _answer_each(found: SearchResult) -> Answer:
    return {member.prefix: found.answers(member)[:, 0] for member in found.members}
