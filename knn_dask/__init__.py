"""Exact k-nearest-neighbour prediction on tables, from a laptop to a Dask cluster."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from knn_dask.common.errors import InputError as InputError
    from knn_dask.estimators.auto import AutoKNNClassifier as AutoKNNClassifier
    from knn_dask.estimators.auto import AutoKNNRegressor as AutoKNNRegressor
    from knn_dask.estimators.base import RefitWarning as RefitWarning
    from knn_dask.estimators.nearest_neighbors import NearestNeighbors as NearestNeighbors
    from knn_dask.estimators.rules import FuzzyKNNClassifier as FuzzyKNNClassifier
    from knn_dask.estimators.rules import GeometricFuzzyKNNClassifier as GeometricFuzzyKNNClassifier
    from knn_dask.estimators.rules import KNNClassifier as KNNClassifier
    from knn_dask.estimators.rules import KNNRegressor as KNNRegressor
    from knn_dask.estimators.rules import NeutrosophicKNNClassifier as NeutrosophicKNNClassifier
    from knn_dask.estimators.rules import RuleClassifier as RuleClassifier
    from knn_dask.estimators.saving import load_model as load_model
    from knn_dask.estimators.saving import save_model as save_model
    from knn_dask.metamodel.measuring import measure_tables as measure_tables
    from knn_dask.metamodel.profile import local_complexity as local_complexity
    from knn_dask.metamodel.recommend import recommend_k as recommend_k
    from knn_dask.study.splits import Splitting as Splitting
    from knn_dask.tables.files.reading import read_table as read_table
    from knn_dask.validation.sweep import sweep_k as sweep_k
    from knn_dask.workflows.evaluate import evaluate as evaluate

__version__ = "0.3.0"

# Imported on first use: scikit-learn and Dask take seconds, which `--help` must not pay.
_EXPORTS = {
    "AutoKNNClassifier": "estimators.auto",
    "AutoKNNRegressor": "estimators.auto",
    "FuzzyKNNClassifier": "estimators.rules",
    "GeometricFuzzyKNNClassifier": "estimators.rules",
    "InputError": "common.errors",
    "KNNClassifier": "estimators.rules",
    "KNNRegressor": "estimators.rules",
    "NearestNeighbors": "estimators.nearest_neighbors",
    "NeutrosophicKNNClassifier": "estimators.rules",
    "RefitWarning": "estimators.base",
    "RuleClassifier": "estimators.rules",
    "Splitting": "study.splits",
    "evaluate": "workflows.evaluate",
    "load_model": "estimators.saving",
    "local_complexity": "metamodel.profile",
    "measure_tables": "metamodel.measuring",
    "read_table": "tables.files.reading",
    "recommend_k": "metamodel.recommend",
    "save_model": "estimators.saving",
    "sweep_k": "validation.sweep",
}
__all__ = sorted(_EXPORTS)


def __getattr__(name: str) -> Any:
    if name not in _EXPORTS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_EXPORTS[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
