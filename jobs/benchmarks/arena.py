"""The automatic rule on TabArena's tables, beside the published results.

python jobs/benchmarks/arena.py RESULTS.jsonl --data FOLDER [--efforts ...] [--splits 0 1 ...]

FOLDER holds arena/. Each result is added to RESULTS as it comes, and what that file already has is
not run again. Split 0 is TabArena-Lite, and is for reports; choose among designs on the others,
with --against and the results of another version.
"""

import argparse
import time
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from auto_records import Records
from modern import EFFORTS, estimator, one_thread, warm_up
from sklearn.metrics import log_loss, roc_auc_score
from timing import hardware, heading, row

ANCHOR, ANCHOR_ELO = "RF (default)", 1000
ELO_PER_DECADE = 400
N_BOOTSTRAPS = 200
N_ITERATIONS = 300
EARLIER_RELEASE = "knn-dask 0.2"
#: The published methods that the table and the figure name.
NAMED = {
    "TABICLV2 (default)": "TabICL v2 (GPU)",
    "(Prep)LightGBM (tuned + ensemble)": "LightGBM, generated features, tuned and ensembled",
    "CAT (tuned + ensemble)": "CatBoost, tuned and ensembled",
    "GBM (tuned + ensemble)": "LightGBM, tuned and ensembled",
    "KNN (tuned + ensemble)": "k-NN, tuned and ensembled",
    ANCHOR: "Random forest",
}


def measure(folder, table, task, effort, split):
    """TabArena's error, the CPU seconds to fit, and for classes the estimate less the accuracy."""
    frame = pd.read_parquet(folder / f"{table}.parquet")
    is_test = np.load(folder / "folds" / f"{table}.npy")[split // 3] == split % 3
    X, y = frame.drop(columns="target"), frame["target"].to_numpy()
    model = estimator(effort, "regression" if task == "regression" else "classification")
    start = time.process_time()
    model.fit(X[~is_test], y[~is_test])
    result = {"seconds": time.process_time() - start}
    X, y = X[is_test], y[is_test]
    if task == "regression":
        return result | {"error": np.sqrt(np.mean((model.predict(X) - y) ** 2))}
    proba = model.predict_proba(X)
    if task == "binary":
        result["error"] = 1 - roc_auc_score(y == model.classes_[1], proba[:, 1])
    else:
        result["error"] = log_loss(y, proba, labels=model.classes_)
    accuracy = np.mean(model.classes_[proba.argmax(axis=1)] == y)
    return result | {"bias": 100 * (model.expected_accuracy_ - accuracy)}


def elo(errors, anchor):
    """Bradley-Terry ratings from errors of shape (tables, methods), by Zermelo's iteration."""
    wins = (np.sign(errors[:, None, :] - errors[:, :, None]).sum(axis=0) + len(errors)) / 2
    np.fill_diagonal(wins, 0)
    games = wins + wins.T
    strength = np.ones(len(wins))
    for _ in range(N_ITERATIONS):
        strength = (wins.sum(axis=1) + 1e-9) / (games / (strength + strength[:, None])).sum(axis=1)
        strength /= strength[anchor]
    return ANCHOR_ELO + ELO_PER_DECADE * np.log10(strength)


def ratings(errors):
    """Each method's Elo, with a 95% interval from resampling the tables."""
    values, anchor = errors.to_numpy(), errors.columns.get_loc(ANCHOR)
    samples = np.random.default_rng(0).integers(len(values), size=(N_BOOTSTRAPS, len(values)))
    low, high = np.quantile([elo(values[one], anchor) for one in samples], [0.025, 0.975], axis=0)
    return pd.DataFrame({"elo": elo(values, anchor), "low": low, "high": high}, errors.columns)


def rate_split_0(folder, sources, results):
    """Each of our entries meets the published methods alone, so that none rates another."""
    published = pd.read_csv(folder / "published.csv")
    errors = published.pivot(index="dataset", columns="method", values="error")
    rated = ratings(errors).assign(seconds=published.groupby("method")["train_s"].median())
    entries = {EARLIER_RELEASE: (sources["error_0_2"], sources["fit_s_0_2"])}
    for effort, own in results[results["split"] == 0].groupby("effort"):
        if len(own) == len(errors):
            entries[f"knn-dask, {effort}"] = own.set_index("table")["error"], own["seconds"]
    for name, (error, seconds) in entries.items():
        rated.loc[name] = [*ratings(errors.assign(**{name: error})).loc[name], seconds.median()]
    return rated.sort_values("elo", ascending=False)


def is_named(method):
    return method in NAMED or method.startswith(("knn-dask", "AutoGluon 1.4 (best"))


def report_elo(rated):
    heading("Split 0", "method", "rank", "Elo", "95% interval", "median s to fit")
    for rank, one in enumerate(rated.itertuples(), 1):
        if rank == 1 or is_named(one.Index):
            figures = f"{one.elo:.0f}", f"{one.low:.0f} to {one.high:.0f}", f"{one.seconds:,.1f}"
            row(NAMED.get(one.Index, one.Index), str(rank), *figures)


def draw(rated, path):
    from matplotlib.figure import Figure

    figure = Figure((8, 5), layout="constrained")
    axes = figure.subplots()
    rated = rated.drop(EARLIER_RELEASE)  # Its time is from a slower machine.
    is_ours = rated.index.str.startswith("knn-dask")
    published, ours = rated[~is_ours], rated[is_ours]
    axes.scatter(published["seconds"], published["elo"], 14, "#9ca3af", label="Published")
    spread = ours["elo"] - ours["low"], ours["high"] - ours["elo"]
    axes.errorbar(
        ours["seconds"], ours["elo"], spread, fmt="o", color="#1d4ed8", lw=0.6, label="knn-dask"
    )
    for one in rated[rated.index.map(is_named)].itertuples():
        is_own = one.Index.startswith("knn-dask")
        name = NAMED.get(one.Index, one.Index).removesuffix(", tuned and ensembled")
        on_right = one.Index in ("knn-dask, best", ANCHOR)
        axes.annotate(
            name.removeprefix("knn-dask").strip(", "),
            (one.seconds, one.elo),
            xytext=(6, 2) if on_right else (-6, 2),
            textcoords="offset points",
            ha="left" if on_right else "right",
            color="#1d4ed8" if is_own else "#1f2937",
            fontsize=8,
        )
        axes.scatter(one.seconds, one.elo, 14, "#1f2937", zorder=1)
    axes.set(xscale="log", ylabel="Elo on 24 tables of TabArena-Lite", ylim=(850, None))
    axes.set_xlabel(
        "Median seconds to fit (published times are from other machines, some with GPUs)"
    )
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="lower right", frameon=False)
    figure.savefig(path, dpi=110)


def report_pairs(results, others):
    """Mean errors over the splits other than 0 that both versions have."""
    keys = ["table", "effort", "split"]
    pairs = results[results["split"] > 0].merge(others, on=keys, suffixes=("", "_other"))
    for effort, own in pairs.groupby("effort"):
        means = own.groupby("table").mean(numeric_only=True)
        ratio = means["error"] / means["error_other"]
        title = f"{effort}, splits {sorted(set(own['split']))}"
        heading(title, "table", "error ratio", "seconds", "the other's")
        for table, one in means.iterrows():
            row(table, f"{ratio[table]:.3f}", f"{one.seconds:.1f}", f"{one.seconds_other:.1f}")
        print(
            f"\nLower on {(ratio < 1).sum()} of {len(ratio)}; geometric mean "
            f"{np.exp(np.log(ratio).mean()):.4f}; estimate less accuracy {own['bias'].mean():+.2f}."
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--efforts", nargs="*", choices=EFFORTS, default=["normal"])
    parser.add_argument("--splits", nargs="+", type=int, choices=range(9), default=[0])
    parser.add_argument("--against", type=Path, help="the results of another version")
    parser.add_argument("--figure", type=Path, help="where to draw Elo against time")
    given = parser.parse_args()
    print(hardware())
    folder, records = given.data / "arena", Records(given.results)
    sources = pd.read_csv(folder / "sources.csv", index_col="name")
    with one_thread():
        warm_up()
        for split, effort, table in product(given.splits, given.efforts, sources.index):
            key = {"table": table, "effort": effort, "split": split}
            if not records.has(**key):
                records.add(**key, **measure(folder, table, sources["task"][table], effort, split))
    if given.against:
        report_pairs(records.frame(), Records(given.against).frame())
    if 0 in given.splits:
        rated = rate_split_0(folder, sources, records.frame())
        report_elo(rated)
        if given.figure:
            draw(rated, given.figure)


if __name__ == "__main__":
    main()
