"""Changing a model folder in place."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from knn_dask.estimators.base import Estimator
from knn_dask.estimators.saving import as_saved, load_predictor
from knn_dask.persistence.writing import FORMAT_VERSION, KIND, write_saved
from knn_dask.storage.folders import open_folder, publish
from knn_dask.storage.locations import PathLike


class NoChangeError(Exception):
    """There is no row to add or to remove."""


@contextmanager
def changing_model(path: PathLike) -> Iterator[Estimator]:
    """Yield the folder's estimator, and publish it as the block leaves it.

    `NoChangeError` ends the block quietly, and leaves the folder as it is.
    """
    open_folder(path, KIND, FORMAT_VERSION)  # so that a mistyped name locks no folder
    with suppress(NoChangeError), publish(path, KIND, FORMAT_VERSION) as folder:
        # Loaded under the lock, or of two runs at once one would undo the other's change.
        estimator = load_predictor(path)
        yield estimator
        write_saved(as_saved(estimator), folder)
