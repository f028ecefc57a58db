"""Exact search beside the peers, in processor time on one thread. docs/results.md has the method.

    python jobs/benchmarks/search.py [SECTION ...]

compare.py also runs the sections that need the corpus.
"""

import argparse
import time
from functools import partial
from importlib.util import find_spec

import faiss
import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier
from scipy.spatial import cKDTree
from scipy.spatial.distance import cdist
from sklearn.neighbors import KNeighborsClassifier
from timing import as_matrix, corpus_table, gaussian, geometric_mean, hardware, heading, race, row

from knn_dask import GeometricFuzzyKNNClassifier, KNNClassifier
from knn_dask.neighbors.kernels.point_search import PointSearch
from knn_dask.neighbors.metric import Metric
from knn_dask.parallel.scheduler import use_scheduler

K, ROWS, QUERIES = 10, 40_000, 5_000
FEW_QUERIES = 2_000
REAL = ["letter", "magic", "optdigits", "bank-marketing-full", "mushroom", "skin-segmentation"]
PANORAMA_LEVEL_COLUMNS = 32
PCA_ROWS = 4_000
TREES, TREE_ROWS = 300, 10_000

cpu_race = partial(race, rounds=4, patience=1.0, clock=time.process_time)


def ours(X, y, queries, metric="euclidean", scale=None):
    return KNNClassifier(K, metric=metric, scale=scale).fit(X, y).kneighbors(queries)[0]


def search_alone(X, y, queries, metric="euclidean"):
    """Without what the estimator does around it: checking, copying and describing the columns."""
    return list(PointSearch(X, np.arange(len(X)), Metric(metric)).nearest(queries, K))


def scikit_learn(X, y, queries, metric="euclidean"):
    return KNeighborsClassifier(K, metric=metric).fit(X, y).kneighbors(queries)[0]


def intelex(X, y, queries):
    from sklearnex.neighbors import KNeighborsClassifier as Accelerated

    return Accelerated(K, n_jobs=1).fit(X, y).kneighbors(queries)[0]


def faiss_search(index, X, queries):
    faiss.omp_set_num_threads(1)
    rows = X.astype(np.float32)
    index.train(rows[:PCA_ROWS])
    index.add(rows)
    return np.sqrt(np.maximum(index.search(queries.astype(np.float32), K)[0], 0))


def faiss_flat(X, y, queries):
    return faiss_search(faiss.IndexFlatL2(X.shape[1]), X, queries)


def faiss_panorama(X, y, queries):
    """It abandons a row on partial sums, so it needs the principal axes first."""
    columns = X.shape[1]
    levels = faiss.IndexFlatL2Panorama(columns, columns // PANORAMA_LEVEL_COLUMNS)
    rotated = faiss.IndexPreTransform(faiss.PCAMatrix(columns, columns), levels)
    return faiss_search(rotated, X, queries)


def scipy_tree(X, y, queries):
    return cKDTree(X).query(queries, K)[0]


def naive(chosen, X, y, queries, metric="euclidean"):
    distances = cdist(queries[chosen], X, metric.replace("manhattan", "cityblock"))
    return np.sort(distances, axis=1)[:, :K]


NAMES = {
    scikit_learn: "scikit-learn",
    intelex: "intelex float64",
    faiss_flat: "faiss flat",
    faiss_panorama: "faiss Panorama",
    scipy_tree: "SciPy's tree",
}
IN_FLOAT32 = {faiss_flat, faiss_panorama}


def start_table(title, first_column, *peers):
    """Print a heading, and return those of the peers that are installed."""
    present = [peer for peer in peers if peer is not intelex or find_spec("sklearnex")]
    own = "ours (s)", "search alone (s)"
    heading(f"{title}: peer's time / ours", first_column, *own, *map(NAMES.get, present))
    return present


def compare(label, peers, data, own_data=None):
    """Print a row of seconds and ratios. Where a peer's answer differs, ours must be right."""
    runners = {ours: partial(ours, *(own_data or data))}
    runners |= {other: partial(other, *data) for other in (search_alone, *peers)}
    seconds, found = cpu_race(runners, compiled={ours, search_alone})
    ratios = [seconds[peer] / seconds[ours] for peer in peers]
    cells = []
    for peer, ratio in zip(peers, ratios, strict=True):
        tolerance = 5e-3 if peer in IN_FLOAT32 else 1e-6  # expanded squares lose digits
        disputed = np.flatnonzero(np.abs(found[peer] - found[ours]).max(axis=1) > tolerance)
        np.testing.assert_allclose(found[ours][disputed], naive(disputed, *data), atol=1e-12)
        cells.append(f"{ratio:.2f} ({len(disputed)} wrong)" if len(disputed) else f"{ratio:.2f}")
    row(label, f"{seconds[ours]:.3f}", f"{seconds[search_alone]:.3f}", *cells)
    return ratios


def gaussian_case(columns, queries=QUERIES):
    return *gaussian(ROWS, columns), gaussian(queries, columns, seed=1)[0]


def decaying_case(columns, decay):
    """Along the j-th of some randomly turned axes, the variance is j to the minus `decay`."""
    X, y, queries = gaussian_case(columns, FEW_QUERIES)
    axes = np.linalg.qr(np.random.default_rng(2).normal(size=(columns, columns)))[0]
    scaled_axes = np.arange(1, columns + 1)[:, None] ** (-decay / 2) * axes
    return X @ scaled_axes, y, queries @ scaled_axes


def learned(rows, columns):
    """Like what a network makes of a table: a curved sheet of six dimensions."""
    rng = np.random.default_rng(0)
    hidden = np.tanh(rng.normal(size=(rows, 6)) @ rng.normal(size=(6, 64)) / 2.5)
    return pd.DataFrame(hidden @ rng.normal(size=(64, columns))).add_prefix("x")


def independent(rows, columns):
    return pd.DataFrame(gaussian(rows, columns)[0]).add_prefix("x")


def nominal(rows, columns):
    codes = np.random.default_rng(0).integers(0, 3, (rows, columns))
    return pd.DataFrame(codes).add_prefix("x").astype("category")


def euclidean(_):
    peers = start_table("Euclidean, Gaussian", "columns", scikit_learn, intelex, faiss_flat)
    found = [compare(columns, peers, gaussian_case(columns)) for columns in (16, 64, 256)]
    means = (f"{geometric_mean(ratios):.2f}" for ratios in zip(*found, strict=True))
    row("geometric mean", "", "", *means)


def decaying(_):
    peers = start_table("A decaying spectrum", "columns, variances", faiss_flat, faiss_panorama)
    for columns in (256, 768):
        for decay, variances in ((1, "1/j"), (2, "1/j²")):
            compare(f"{columns}, {variances}", peers, decaying_case(columns, decay))


def few_columns(_):
    peers = start_table("Few columns, Gaussian", "columns", scipy_tree, scikit_learn, intelex)
    for columns in (2, 4, 8):
        compare(columns, peers, gaussian_case(columns))


def manhattan(_):
    peers = start_table("Manhattan, Gaussian", "columns", scikit_learn)
    for columns in (16, 64):
        compare(columns, peers, (*gaussian_case(columns, FEW_QUERIES), "manhattan"))


def large_k(_):
    title = f"Many neighbours: microseconds a prediction, beside {TREES} LightGBM trees"
    heading(title, "table", "rows", "k = 64", "k = 256", "trees")
    for make, columns, metric, sizes in (
        (learned, 32, "euclidean", (10_000, 100_000, 1_000_000)),
        (independent, 20, "manhattan", (10_000, 100_000)),
        (nominal, 20, "euclidean", (10_000, 100_000)),
    ):
        table = make(QUERIES + max(sizes), columns)
        queries, X = table[:QUERIES], table[QUERIES:]
        noise = np.random.default_rng(1).normal(size=len(X))
        signal = X.iloc[:, :4].astype(float).sum(axis=1).to_numpy()
        y = signal + signal.std() * noise > signal.mean()
        trees = LGBMClassifier(n_estimators=TREES, n_jobs=1, verbose=-1)
        trees.fit(X[:TREE_ROWS], y[:TREE_ROWS])
        for rows in sizes:
            voters = (KNNClassifier(k, metric=metric, scale=None) for k in (64, 256))
            models = [*(voter.fit(X[:rows], y[:rows]) for voter in voters), trees]
            seconds, _ = cpu_race({m: partial(m.predict_proba, queries) for m in models})
            cells = (f"{1e6 * spent / QUERIES:.1f}" for spent in seconds.values())
            row(f"{columns} {make.__name__} columns, {metric}", f"{rows:,}", *cells)


def real_tables(folder):
    title = "Real tables, a fifth as queries"
    peers = start_table(title, "table", scikit_learn, intelex, faiss_flat)
    for name in REAL:
        frame, y = corpus_table(folder, name)
        held = min(len(y) // 5, 2 * QUERIES)
        frame = frame.loc[:, frame[held:].nunique() > 1]
        matrix, numeric = as_matrix(frame), frame.select_dtypes("number").columns
        frame[numeric] = matrix[:, : len(numeric)]
        own, coded = ((table[held:], y[held:], table[:held]) for table in (frame, matrix))
        compare(name, peers, coded, own)


def geometric(folder):
    title = "Conditional geometric prediction, k = 5, a fifth as queries"
    heading(title, "table", "ours (s)", "scikit-learn's plain k-NN (s)", "cost")
    for name in ("statlog-landsat-satellite", "pendigits", "magic"):
        frame, y = corpus_table(folder, name)
        X, held = as_matrix(frame), len(y) // 5
        kinds = GeometricFuzzyKNNClassifier, KNeighborsClassifier
        models = [kind(5).fit(X[held:], y[held:]) for kind in kinds]
        seconds, _ = cpu_race({model: partial(model.predict, X[:held]) for model in models})
        own, plain = seconds.values()
        row(name, f"{own:.3f}", f"{plain:.3f}", f"{own / plain:.2f}")


def main():
    made_up = euclidean, decaying, few_columns, manhattan, large_k
    sections = {section.__name__.replace("_", "-"): section for section in made_up}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=", ".join(sections))
    chosen = parser.parse_args().sections or sections
    print(hardware())
    with use_scheduler("threads", workers=1):  # also holds BLAS and OpenMP to one thread
        for name in chosen:
            sections[name](None)


if __name__ == "__main__":
    main()
