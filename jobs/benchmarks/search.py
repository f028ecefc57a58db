"""Exact search beside the peers, on one thread, with fitting included."""

import numpy as np
from scipy.spatial import cKDTree
from scipy.spatial.distance import cdist
from sklearn.neighbors import KNeighborsClassifier
from timing import as_matrix, corpus_table, gaussian, geometric_mean, heading, race, row

from knn_dask import GeometricFuzzyKNNClassifier, KNNClassifier

K, ROWS, QUERIES = 10, 40_000, 5_000
REAL = ["letter", "magic", "optdigits", "bank-marketing-full", "mushroom", "skin-segmentation"]


def ours(X, y, queries, metric="euclidean", scale=None):
    return KNNClassifier(K, metric=metric, scale=scale).fit(X, y).kneighbors(queries)[0]


def scikit_learn(X, y, queries, metric="euclidean"):
    return KNeighborsClassifier(K, metric=metric).fit(X, y).kneighbors(queries)[0]


def intelex(X, y, queries):
    from sklearnex.neighbors import KNeighborsClassifier as Accelerated

    return Accelerated(K, n_jobs=1).fit(X, y).kneighbors(queries)[0]


def faiss_flat(X, y, queries):
    import faiss

    faiss.omp_set_num_threads(1)
    index = faiss.IndexFlatL2(X.shape[1])
    index.add(X.astype(np.float32))
    return np.sqrt(np.maximum(index.search(queries.astype(np.float32), K)[0], 0))


def scipy_tree(X, y, queries):
    return cKDTree(X).query(queries, K)[0]


def naive(chosen, X, y, queries, metric="euclidean"):
    distances = cdist(queries[chosen], X, metric.replace("manhattan", "cityblock"))
    return np.sort(distances, axis=1)[:, :K]


def float32_product(X, queries):
    """A runner for the matrix product alone, in tiles that stay in cache."""
    rows, asked, tile = X.astype("f4"), queries.astype("f4"), np.empty((500, 1000), "f4")

    def run():
        for i in range(0, len(asked), 500):
            for j in range(0, len(rows), 1000):
                np.matmul(asked[i : i + 500], rows[j : j + 1000].T, out=tile)

    return run


def compare(label, run_ours, peers, data, **further):
    """Print a row of seconds and ratios. Where a peer's answer differs, ours must be right."""
    runners = {peer.__name__: (lambda peer=peer: peer(*data)) for peer in peers}
    seconds, found = race({"ours": run_ours, **runners, **further})
    ratios = {name: spent / seconds["ours"] for name, spent in seconds.items() if name != "ours"}
    cells = {name: f"{ratio:.2f}" for name, ratio in ratios.items()}
    for name in runners:  # the peers' expanded squares lose digits, the more so in float32
        tolerance = 5e-3 if name == "faiss_flat" else 1e-6
        disputed = np.flatnonzero(np.abs(found[name] - found["ours"]).max(axis=1) > tolerance)
        if len(disputed):
            np.testing.assert_allclose(found["ours"][disputed], naive(disputed, *data), atol=1e-12)
            cells[name] += f" ({len(disputed)} wrong)"
    row(label, f"{seconds['ours']:.3f}", *cells.values())
    return ratios


def gaussian_case(columns):
    return *gaussian(ROWS, columns), gaussian(QUERIES, columns, seed=1)[0]


def euclidean(_):
    names = "scikit-learn", "intelex float64", "faiss flat", "float32 product alone"
    heading("Euclidean, Gaussian: peer's time / ours", "columns", "ours (s)", *names)
    found = []
    for columns in (16, 64, 256):
        data, peers = gaussian_case(columns), [scikit_learn, intelex, faiss_flat]
        product = float32_product(data[0], data[2])
        found.append(compare(columns, lambda d=data: ours(*d), peers, data, product=product))
    means = (f"{geometric_mean(ratios[name] for ratios in found):.2f}" for name in found[0])
    row("geometric mean", "", *means)


def few_columns(_):
    names = "SciPy's tree", "scikit-learn", "intelex float64"
    heading("Few columns, Gaussian: peer's time / ours", "columns", "ours (s)", *names)
    for columns in (2, 3, 4, 6, 8):
        data = gaussian_case(columns)
        compare(columns, lambda d=data: ours(*d), [scipy_tree, scikit_learn, intelex], data)


def manhattan(_):
    heading("Manhattan, Gaussian: peer's time / ours", "columns", "ours (s)", "scikit-learn")
    for columns in (16, 64, 256):
        data = *gaussian_case(columns), "manhattan"
        compare(columns, lambda d=data: ours(*d), [scikit_learn], data)


def real_tables(folder):
    names = "scikit-learn", "intelex float64", "faiss flat"
    heading("Real tables, a fifth as queries: peer's time / ours", "table", "ours (s)", *names)
    for name in REAL:
        frame, y = corpus_table(folder, name)
        held = min(len(y) // 5, 2 * QUERIES)
        frame = frame.loc[:, frame[held:].nunique() > 1]
        matrix, numeric = as_matrix(frame), frame.select_dtypes("number").columns
        frame[numeric] = matrix[:, : len(numeric)]
        own, coded = ((table[held:], y[held:], table[:held]) for table in (frame, matrix))
        compare(name, lambda d=own: ours(*d), [scikit_learn, intelex, faiss_flat], coded)


def geometric(folder):
    title = "Conditional geometric prediction, k = 5, a fifth as queries"
    heading(title, "table", "ours (s)", "scikit-learn's plain k-NN (s)", "cost")
    for name in ("statlog-landsat-satellite", "pendigits", "magic"):
        frame, y = corpus_table(folder, name)
        X, held = as_matrix(frame), len(y) // 5
        kinds = GeometricFuzzyKNNClassifier, KNeighborsClassifier
        models = [kind(5).fit(X[held:], y[held:]) for kind in kinds]
        seconds, _ = race({m: lambda m=m, queries=X[:held]: m.predict(queries) for m in models})
        own, plain = seconds.values()
        row(name, f"{own:.3f}", f"{plain:.3f}", f"{own / plain:.2f}")
