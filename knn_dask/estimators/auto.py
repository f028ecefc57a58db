"""k-NN that chooses its own distances, votes and k."""

from typing import Any, Self

import numpy as np
import pandas as pd

from knn_dask.auto.choice import Choice, choose
from knn_dask.data.targets.classes import class_weights
from knn_dask.engine.dataset import Dataset
from knn_dask.engine.model import Model, Panel, Voter
from knn_dask.engine.training_index import TrainingIndex
from knn_dask.estimators.base import Classifier
from knn_dask.estimators.saving.spaces import numbers
from knn_dask.parallel.scheduler import one_blas_thread
from knn_dask.rules.registry import name_of
from knn_dask.spaces.views import View
from knn_dask.validation.scoring import check_scoring


class AutoKNNClassifier(Classifier):
    """A weighted mean of exact k-NN classifiers, in distances learned from the table.

    Args:
        single: Use one member only, which is easier to explain and quicker to predict with.
        scoring: "balanced_accuracy" makes all classes count alike, however rare. Otherwise
            members are chosen by the Brier score, which also serves accuracy best.
        class_weight: None, "balanced" or a dict. Weights the votes, and the rows that choose.

    Attributes:
        members_: What it chose: the `view`, `rule`, `k` and `weight` of each member.
        expected_accuracy_: The accuracy on rows that shaped neither the views nor the choice.
        expected_balanced_accuracy_: Likewise, the mean recall of the classes.
        scored_rows_: How many rows those two come from.
        feature_importances_: Each column's share of the learned distances.
    """

    def __init__(
        self, *, single: bool = False, scoring: str = "accuracy", class_weight: Any = None
    ) -> None:
        self.single = single
        self.scoring = scoring
        self.class_weight = class_weight

    def fit_dataset(self, dataset: Dataset, groups: Any = None) -> Self:
        check_scoring(self.scoring)
        given = self.class_weight or ("balanced" if self.scoring == "balanced_accuracy" else None)
        weights = class_weights(given, dataset.classes, dataset.class_counts)
        with one_blas_thread():
            choice = choose(dataset, weights, bool(self.single), groups)
        views = {member.view.name: member.view for member in choice.members}
        panels = [
            Panel.learn(
                TrainingIndex.build(dataset.rows, view, len(weights)),
                [Voter(m.rule, m.k, float(m.weight)) for m in choice.members if m.view is view],
            )
            for view in views.values()
        ]
        self.adopt(Model(dataset.schema, dataset.classes, weights, panels).persisted())
        self.restore_findings(_findings(choice, dataset))
        return self

    @property
    def members_(self) -> pd.DataFrame:
        members = [
            (space.name, name_of(rule), k, weight)
            for reference, voters in self.fitted_model().panels
            if isinstance(space := reference.space, View)
            for rule, k, weight in voters
        ]
        frame = pd.DataFrame(members, columns=["view", "rule", "k", "weight"])
        return frame.sort_values("weight", ascending=False, kind="stable", ignore_index=True)

    def findings(self) -> dict[str, Any]:
        return {
            "expected_accuracy": self.expected_accuracy_,
            "expected_balanced_accuracy": self.expected_balanced_accuracy_,
            "scored_rows": self.scored_rows_,
            "feature_importances": self.feature_importances_.tolist(),
        }

    def restore_findings(self, findings: Any) -> None:
        self.expected_accuracy_ = float(findings["expected_accuracy"])
        self.expected_balanced_accuracy_ = float(findings["expected_balanced_accuracy"])
        self.scored_rows_ = int(findings["scored_rows"])
        self.feature_importances_ = numbers(findings["feature_importances"], self.n_features_in_)


def _findings(choice: Choice, dataset: Dataset) -> dict[str, Any]:
    right, sizes = choice.held_out.argmax(axis=1) == choice.labels, np.bincount(choice.labels)
    recall = np.bincount(choice.labels, right)[sizes > 0] / sizes[sizes > 0]
    return {
        "expected_accuracy": right.mean(),
        "expected_balanced_accuracy": recall.mean(),
        "scored_rows": len(right),
        "feature_importances": choice.importance[np.argsort(dataset.schema.encoded_order)],
    }
