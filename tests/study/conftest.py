import numpy as np
import pandas as pd
import pytest

from knn_dask.study.result import Study
from knn_dask.validation.measures import measures_of


def _study(accuracy, classes=("a", "b"), failed=(), folds=5, **options):
    """A study whose mean accuracies are `accuracy`: data sets by rules."""
    random = np.random.default_rng(0)
    cells, curves, confusion = [], [], []
    for dataset, row in accuracy.iterrows():
        for rule, mean in row.items():
            noise = random.normal(0, 0.01, folds)
            for fold, value in enumerate(mean + noise - noise.mean()):
                scores = dict.fromkeys(measures_of("classification"), value)
                scores |= {"brier": 1 - value, "grade_advantage": 100 * value}
                outcome = {"error": "it broke"} if (dataset, rule, fold) in failed else scores
                cell = {"dataset": dataset, "rule": rule, "fold": fold, "error": None}
                sizes = {"train_rows": 80, "test_rows": 20, "expected_accuracy": np.nan}
                cells.append(cell | sizes | {"fit_seconds": 0.1, "predict_seconds": 0.01} | outcome)
            curves += [(dataset, rule, k, mean - np.log(k / 7) ** 2 / 99) for k in range(1, 31)]
        confusion += [
            (dataset, rule, actual, predicted, 120 if actual == predicted else random.integers(9))
            for rule in (row.index if len(accuracy) == 1 else ())
            for actual in classes
            for predicted in classes
        ]
    sizes = {"rows": 100, "columns": 4, "classes": len(classes), "folds": folds}
    about = {"family": None, "target": "class", "notes": "", "error": None}
    return Study(
        scores=pd.DataFrame(cells),
        curves=pd.DataFrame(curves, columns=["dataset", "rule", "k", "accuracy"]),
        confusion=pd.DataFrame(
            confusion, columns=["dataset", "rule", "actual", "predicted", "rows"]
        ),
        datasets=pd.DataFrame({"dataset": accuracy.index} | sizes | about),
        protocol=f"{folds} stratified folds",
        settings={rule: f"Classifier({rule!r})" for rule in accuracy},
        **options,
    )


@pytest.fixture
def study_of():
    return _study
