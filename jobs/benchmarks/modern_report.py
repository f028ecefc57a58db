"""The tables and the figure of the modern benchmark."""

from matplotlib.figure import Figure
from matplotlib.patches import Patch
from timing import geometric_mean, heading, row

#: So that a nearly perfect score cannot rule the ratios.
BRIER_OFFSET = 0.01
NAMES = {
    "lightgbm": "Tuned LightGBM",
    "catboost": "CatBoost",
    "quick": "knn-dask, quick",
    "normal": "knn-dask",
    "best": "knn-dask, best",
}
BLUE, ORANGE, GREY = "#2563eb", "#c2410c", "#6b7280"


def by_task(frame):
    """Each task's scores, a line a table, with the `ratio` of each error to LightGBM's."""
    frame = frame.reindex(columns=frame.columns.union(["rmse", "brier"]))
    frame["error"] = frame["rmse"].fillna(frame["brier"] + BRIER_OFFSET)
    peer = frame[frame["method"] == "lightgbm"].set_index("table")["error"]
    frame["ratio"] = frame["error"] / frame["table"].map(peer).astype(float)
    return {
        task: some.pivot(index="table", columns="method") for task, some in frame.groupby("task")
    }


def methods_in(scores):
    return [
        name for name in NAMES if name in scores["ratio"] and scores["ratio"][name].notna().all()
    ]


def summary(title, scores, task):
    means = {"log_loss": "log loss", "auc": "AUC"} if task == "classification" else {}
    columns = "ratio", "median ratio", "wins", *means.values(), "median s", "total s"
    heading(f"{title} ({len(scores)})", "method", *columns)
    for method in methods_in(scores):
        ratio, seconds = scores["ratio"][method], scores["seconds"][method]
        row(
            NAMES[method],
            f"{geometric_mean(ratio):.3f}",
            f"{ratio.median():.3f}",
            "" if method == "lightgbm" else (ratio < 1).sum(),
            *(f"{scores[measure][method].mean():#.4g}" for measure in means),
            f"{seconds.median():.1f}",
            f"{seconds.sum():.0f}",
        )


def each_table(title, scores):
    if "normal" not in methods_in(scores):
        return
    methods = [method for method in methods_in(scores) if method != "lightgbm"]
    heading(title, "table", *(NAMES[method] for method in methods), "knn-dask s", "LightGBM s")
    for table in scores["ratio"]["normal"].sort_values().index:
        ratios = (f"{scores['ratio'][method][table]:.3f}" for method in methods)
        seconds = (f"{scores['seconds'][method][table]:.1f}" for method in ("normal", "lightgbm"))
        row(table, *ratios, *seconds)


def draw(tables, path):
    figure = Figure(figsize=(9.5, 4.6), layout="constrained")
    titles = {"classification": "Classes: Brier score", "regression": "Numbers: RMSE"}
    for axes, (task, scores) in zip(figure.subplots(1, 2), tables.items(), strict=True):
        change = 100 * (scores["ratio"].sort_values("normal", ascending=False) - 1)
        names = list(change.index)
        colours = [BLUE if percent < 0 else ORANGE for percent in change["normal"]]
        axes.barh(names, change["normal"], color=colours, height=0.7)
        if "catboost" in change:
            axes.scatter(change["catboost"], names, color=GREY, s=14, zorder=3, label="CatBoost")
        axes.axvline(0, color="black", linewidth=0.8)
        axes.set(title=titles[task], xlabel="Against tuned LightGBM (%); less is better")
        axes.tick_params(axis="y", labelsize=8, length=0)
        axes.margins(y=0.02)
        axes.spines[["top", "right", "left"]].set_visible(False)
    handles = [
        Patch(color=BLUE, label="knn-dask wins"),
        Patch(color=ORANGE, label="knn-dask loses"),
        *axes.collections,
    ]
    figure.legend(handles=handles, loc="outside lower center", ncols=4, frameon=False)
    figure.savefig(path, dpi=130)


def report(frame, figure_path):
    tables = by_task(frame[~frame["uncut"]])
    for task, scores in tables.items():
        summary(task.capitalize(), scores, task)
        each_table("Ratio on each table", scores)
    for task, scores in by_task(frame[frame["uncut"]]).items():
        summary(f"Uncut, {task}", scores, task)
        each_table("Ratio on each table", scores)
    if figure_path:
        draw(tables, figure_path)
