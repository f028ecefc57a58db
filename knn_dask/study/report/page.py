"""The files a reader opens: one self-contained page, and its tables and figures on their own."""

from knn_dask.common.wording import counted
from knn_dask.inspection.report import plots
from knn_dask.inspection.report.page import render, svg_data_url
from knn_dask.inspection.report.plots import MAX_CLASSES_DRAWN, svg_bytes
from knn_dask.study.report.tables import ShownTable, show_p, study_tables
from knn_dask.study.result import Study
from knn_dask.study.statistics import ALPHA
from knn_dask.validation.measures import MEASURES

PAGE = "report.html"
_OF_CLASSES = {
    "calibration": plots.calibration_curve,
    "roc": plots.roc_curves,
    "precision": plots.precision_recall_curves,
}
_OF_NUMBERS = {"predicted": plots.predicted_against_actual}


def report_files(study: Study) -> dict[str, bytes]:
    """The content of each file of the report, by name."""
    tables, figures = study_tables(study), _figures(study)
    files = {PAGE: _page(study, tables, figures)}
    for name, table in tables.items():
        files[f"{name}.csv"] = table.to_csv()
        files[f"{name}.tex"] = table.to_latex().encode()
    return files | {f"{name}.svg": svg for name, svg in figures.items()}


def verdict(study: Study) -> str:
    """The finding in two sentences, claiming no more than the tests support."""
    compared, measure = study.comparison, MEASURES[study.measure]
    if compared.ranks.empty:
        return "No rule could be ranked."
    leader = compared.ranks.index[0]
    result = (
        f"a mean {measure.noun} of {measure.show(compared.scores[leader].mean())}{measure.unit}"
    )
    over = f"over {counted(len(compared.scores), compared.unit)}"
    if len(compared.ranks) == 1:
        return f"{leader} has {result} {over}."
    level = int((compared.ranks == compared.ranks.iloc[0]).sum()) - 1
    place = f"shares first place with {counted(level, 'other')}" if level else "ranks first"
    return f"{leader} {place} {over}, with {result}. {_evidence(study, leader)}"


def _evidence(study: Study, leader: str) -> str:
    subject = study.control or leader
    pairs = study.comparison.pairs.query("rule == @subject").dropna(subset="p_holm")
    if pairs.empty:
        return "Too little was scored to test the differences."
    # A two-sided test can also find that the leader by mean rank is the worse of a pair.
    decided = pairs["wins"] + pairs["losses"]
    by_ranks = pairs["statistic"] < decided * (decided + 1) / 4
    ahead = pairs["mean_gain"] > 0 if study.comparison.over_folds else by_ranks
    beaten = pairs[ahead & (pairs["p_holm"] < ALPHA)]
    who = f"The control, {subject}," if study.control else "It"
    if beaten.empty:
        return f"{who} is not significantly better than any other rule."
    others = "every other rule" if 1 < len(pairs) == len(beaten) else ", ".join(beaten["against"])
    return f"{who} is significantly better than {others}."


def _figures(study: Study) -> dict[str, bytes]:
    compared, figures = study.comparison, {}
    if len(compared.ranks) > 1 and len(compared.scores) > 1:
        figures["ranks"] = study.plot_ranks()
    if len(compared.scores) > 1 and (compared.over_folds or len(compared.ranks) > 1):
        figures["spread"] = study.plot_scores()
    if not study.curves.empty:
        figures[f"{study.curves.columns[-1]}-by-k"] = study.plot_k()
    if compared.over_folds and not compared.ranks.empty and not study.confusion.empty:
        figures["confusion"] = study.plot_confusion()
    if not compared.ranks.empty and (scored := study.answers.get(compared.ranks.index[0])):
        drawings = _OF_CLASSES if scored.target.n_classes else _OF_NUMBERS
        figures |= {name: draw(scored) for name, draw in drawings.items()}
    return {name: svg_bytes(figure) for name, figure in figures.items()}


def _page(study: Study, tables: dict[str, ShownTable], figures: dict[str, bytes]) -> bytes:
    return render(
        PAGE,
        "knn_dask.study.report",
        study=study,
        compared=study.comparison,
        measure=MEASURES[study.measure],
        curve_name=study.curves.columns[-1],
        curve_measure=MEASURES[study.curves.columns[-1]],
        verdict=verdict(study),
        tables=tables,
        figures={name: svg_data_url(svg) for name, svg in figures.items()},
        show_p=show_p,
        alpha=ALPHA,
        max_classes=MAX_CLASSES_DRAWN,
    )
