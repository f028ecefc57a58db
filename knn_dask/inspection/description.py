"""How an automatic model answers, in words."""

from knn_dask.auto.distances import DISTANCES
from knn_dask.common.wording import counted
from knn_dask.engine.model import Model
from knn_dask.rules.correction import Correction

MIN_SHOWN_GAIN = 0.001


def describe_rule(model: Model) -> list[str]:
    """Sentences on the baseline, on how much the rows help, and on the distance."""
    view = model.views[0]
    rule, k = view.members[0].rule, view.members[0].k
    if model.baseline is None or not isinstance(rule, Correction):
        return []
    rows = f"up to {counted(k, 'near row')}"
    if not model.baseline.models:
        constant = "the classes' shares" if model.target.n_classes else "the mean target"
        lines = [
            f"There are no learned models: each answer starts from {constant}, "
            f"and is corrected by {rows}."
        ]
    elif rule.strength:
        error = "Brier score" if model.target.n_classes else "RMSE"
        lines = [
            f"Learned models give each answer a baseline, and {rows} correct it. "
            f"On held-out rows they cut the baseline's {error} by {_percent(model.neighbor_gain)}."
        ]
    else:
        but = ", unless they equal the query" if rule.trust else ""
        lines = [
            "Learned models give each answer. Near rows do not improve on them beyond noise, "
            f"so they have no weight{but}; explanations show them for comparison."
        ]
    if rule.strength and rule.trust:
        lines.append("A row that equals the query counts for more, since equal rows have agreed.")
    return [
        *lines,
        f"Rows are near if they are alike {DISTANCES[view.index.space.name].description}.",
    ]


def _percent(share: float) -> str:
    return f"{share:.1%}" if share >= MIN_SHOWN_GAIN else f"under {MIN_SHOWN_GAIN:.1%}"
