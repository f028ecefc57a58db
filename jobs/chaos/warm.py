"""Imported by the fork server, so that a worker starts with libraries and kernels loaded."""

import gc

import distributed.worker  # noqa: F401
import numpy as np

import knn_dask.workflows.evaluate
import knn_dask.workflows.fit
import knn_dask.workflows.predict.run
import knn_dask.workflows.rebuild
from knn_dask.parallel.scheduler import as_task

with as_task():
    X = np.random.default_rng(0).normal(size=(200, 3))
    knn_dask.KNNClassifier().fit(X, X[:, 0] > 0).predict(X)
gc.freeze()
