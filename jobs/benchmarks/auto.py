"""The automatic rule beside a random forest and boosting, and its cost on a large table.

python jobs/benchmarks/auto.py OUT_FOLDER --data FOLDER

FOLDER holds corpus/ (see data/README.md). The 96 sets are listed in auto-sets.csv; the families
marked as held back played no part in the rule's design.
"""

import argparse
import resource
import time
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure
from scipy.stats import wilcoxon
from timing import gaussian, hardware, heading, row

from knn_dask import AutoKNNClassifier, Splitting, evaluate
from knn_dask.parallel.scheduler import use_scheduler

PEERS = ["forest", "boosting", "knn", "sklearn-knn"]
NAMES = {
    "auto": "knn-dask, auto",
    "knn": "knn-dask, plain k-NN",
    "forest": "Random forest",
    "boosting": "Gradient boosting",
    "sklearn-knn": "scikit-learn's k-NN",
}


def large_table():
    (X, y), test = gaussian(1_000_000, 20), gaussian(20_000, 20, seed=1)
    AutoKNNClassifier().fit(X[:200], y[:200])  # compiles
    start = time.perf_counter()
    model = AutoKNNClassifier().fit(X, y)
    seconds, peak = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    heading("Fitting 1,000,000 x 20", "seconds", "peak GB", "searches", "expected", "measured")
    searches, accuracies = (
        model.members_["view"].nunique(),
        (model.expected_accuracy_, model.score(*test)),
    )
    row(f"{seconds:.0f}", f"{peak * 1.024e-6:.2f}", searches, *(f"{a:.2%}" for a in accuracies))


def report(title, scores):
    scores = scores.assign(seconds=scores["fit_seconds"] + scores["predict_seconds"])
    measures = ["accuracy", "brier", "seconds", "expected_accuracy"]
    means = scores.groupby(["dataset", "rule"])[measures].mean().unstack()
    names = "accuracy", "Brier", "median s", "auto's mean gain", "median gain", "win/tie/loss", "p"
    heading(f"{title} ({len(means)})", "method", *names)
    for rule in ["auto", *PEERS]:
        accuracy, brier, seconds = (means[measure][rule] for measure in measures[:3])
        gain = (100 * (means["accuracy"]["auto"] - accuracy)).round(9)
        record = f"{(gain > 0).sum()}/{(gain == 0).sum()}/{(gain < 0).sum()}"
        versus = [""] * 4
        if rule != "auto":
            versus = [
                f"{gain.mean():+.2f}",
                f"{gain.median():+.2f}",
                record,
                f"{wilcoxon(gain).pvalue:.1e}",
            ]
        row(
            rule,
            f"{100 * accuracy.mean():.2f}",
            f"{brier.mean():.4f}",
            f"{seconds.median():.3f}",
            *versus,
        )
    bias = 100 * (means["expected_accuracy"]["auto"] - means["accuracy"]["auto"])
    print(f"\nEstimate less accuracy: mean {bias.mean():+.2f}, mean size {bias.abs().mean():.2f}")


def draw(scores, path):
    """Each method's mean accuracy, beside the automatic rule's gain on every set."""
    accuracy = 100 * scores.groupby(["dataset", "rule"])["accuracy"].mean().unstack()
    figure = Figure(figsize=(8.5, 2.5), layout="constrained")
    left, right = figure.subplots(1, 2, width_ratios=[2, 3])
    means = accuracy.mean().sort_values()
    colours = ["#2563eb" if rule in ("auto", "knn") else "#6b7280" for rule in means.index]
    left.scatter(means, [NAMES[rule] for rule in means.index], c=colours)
    for place, mean in enumerate(means):
        left.annotate(f"{mean:.1f}", (mean, place), (6, 0), textcoords="offset points", va="center")
    left.set(xlabel=f"Mean accuracy on {len(accuracy)} data sets (%)", xmargin=0.3, ymargin=0.15)
    gain = (accuracy["auto"] - accuracy["forest"]).sort_values()
    right.bar(range(len(gain)), gain, color=["#2563eb" if g > 0 else "#6b7280" for g in gain])
    right.set(
        xlabel="The data sets, in order of gain", ylabel="Auto less forest (points)", xticks=[]
    )
    right.set_ylim(-6, 15)
    beyond = ", ".join(f"+{g:.0f}" for g in gain[gain > 15])
    right.text(0.9, 0.93, f"cut off: {beyond}", ha="right", transform=right.transAxes)
    for axes in (left, right):
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=130)


def small_tables(data, out):
    sets = pd.read_csv(Path(__file__).with_name("auto-sets.csv"))
    manifest = pd.read_csv(data / "corpus" / "manifest.csv").merge(sets)
    manifest["file"] = [(data / "corpus" / file).resolve() for file in manifest["file"]]
    out.mkdir(parents=True, exist_ok=True)
    manifest.drop(columns="held_back").to_csv(out / "manifest.csv", index=False)
    with use_scheduler("local", workers=2):
        splitting = Splitting(folds=5, max_rows=2500)
        scores = evaluate(
            [out / "manifest.csv"], ["auto", *PEERS], out / "study", splitting=splitting
        ).scores
    held = {Path(file).stem for file in sets["file"][sets["held_back"]]}
    draw(scores, out / "accuracy.png")
    report("All sets", scores)
    report("Held-back families", scores[scores["dataset"].map(lambda n: Path(n).stem in held)])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--data", type=Path)
    given = parser.parse_args()
    print(hardware())
    large_table()
    if given.data:
        small_tables(given.data, given.out)


if __name__ == "__main__":
    main()
