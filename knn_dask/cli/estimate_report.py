"""What `knn-dask fit` says to expect, and why."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from knn_dask.cli.output import say
from knn_dask.common.wording import amount, counted, listed, quoted
from knn_dask.engine.statistics import Estimate
from knn_dask.validation.measures import MEASURES
from knn_dask.workflows.fit import BySubject

_Z = 1.96  # of a 95% interval
_HEADLINES = ("accuracy", "balanced_accuracy", "auc", "rmse", "mae", "r2")
_COMPARED = ("accuracy", "auc", "log_loss", "rmse", "r2")
_COMPARED_WITH_RARE_CLASS = ("auc", "balanced_accuracy", "log_loss")


def estimate_summary(estimate: Estimate | None, by_subject: BySubject | None) -> dict[str, Any]:
    if estimate is None:
        return {}
    summary = {f"expected_{name}": score for name, score in estimate.scores.items()}
    baseline = {name: score for name, score in estimate.baseline.items() if name in _HEADLINES}
    subjects = by_subject and {"column": by_subject.column, **_headlines(by_subject.estimate)}
    return summary | {
        **{f"baseline_{name}": score for name, score in baseline.items()},
        "scored_rows": estimate.rows,
        "estimate_method": estimate.method,
        "copies": estimate.copies,
        "copies_differ_in": list(estimate.incidental_columns),
        "drifts_with": estimate.drifts_with,
        "same_period": estimate.same_period and _headlines(estimate.same_period),
        "by_subject": subjects,
    }


def _headlines(estimate: Estimate) -> dict[str, float]:
    return {f"expected_{n}": score for n, score in estimate.scores.items() if n in _HEADLINES}


def say_estimate(
    estimate: Estimate | None, by_subject: BySubject | None, rare: str | None = None
) -> None:
    """With a `rare` class, the AUC comes before the accuracy."""
    if estimate is None:
        say("The rows are too few to say how well the model will do.")
        return
    if estimate.copies:
        found = (
            "1 row is a copy" if estimate.copies == 1 else f"{estimate.copies:,} rows are copies"
        )
        apart = (
            f", but for {listed(estimate.incidental_columns)}"
            if estimate.incidental_columns
            else ""
        )
        say(
            f"{found} of others{apart}. Copies did not score each other: "
            "the figures are for new rows."
        )
    if estimate.drifts_with:
        say(
            f"By {quoted(estimate.drifts_with)}, the latest rows are clearly harder to predict "
            "from earlier ones, so the model is chosen and scored looking forward, as with --time. "
            "If that date does not say when a row was made, give --no-time."
        )
    if rare is not None and "auc" in estimate.scores:
        headline = "auc"
        _say_auc(estimate, rare)
    elif "accuracy" in estimate.scores:
        headline = "accuracy"
        _say_accuracy(estimate)
    else:
        headline = "rmse"
        _say_errors(estimate)
    if estimate.same_period:
        say(
            "That is for rows later than the training rows. For rows of the same period expect "
            f"{_figure(estimate.same_period, headline)}."
        )
    if by_subject:
        figure = _figure(by_subject.estimate, headline)
        say(
            f"{quoted(by_subject.column)} looks like repeated subjects. For new ones expect "
            f"{figure}; to build the model for them, name that column with --groups."
        )


def _figure(estimate: Estimate, headline: str) -> str:
    measure = MEASURES[headline]
    figure = measure.show_with_unit(estimate.scores.get(headline, np.nan))
    return figure if headline == "accuracy" else f"{measure.noun} {figure}"


def say_replaced(
    estimate: Estimate | None, replaced: Mapping[str, float] | None, rare: str | None = None
) -> None:
    if estimate is None or not replaced:
        return
    compared = _COMPARED if rare is None else _COMPARED_WITH_RARE_CLASS
    changes = [
        f"{MEASURES[name].noun} from {MEASURES[name].show_with_unit(replaced[name])} to "
        f"{MEASURES[name].show_with_unit(estimate.scores[name])}"
        for name in compared
        if name in replaced and name in estimate.scores
    ]
    if changes:
        say(f"Compared with the model that it replaces: {'; '.join(changes)}.")


def _say_auc(estimate: Estimate, rare: str) -> None:
    scores = estimate.scores
    say(
        f"Expected AUC: {scores['auc']:.3f} (0.5 is guessing, 1 a perfect ranking; balanced "
        f"accuracy {scores['balanced_accuracy']:.1%}), {_basis(estimate)}."
    )
    assert estimate.held_out is not None
    counts = np.unique(estimate.held_out.labels, return_counts=True)[1]
    # The standard error of the mean AUC of guesses, as in the Mann-Whitney test.
    variances = (counts.sum() + 1) / (12 * counts * (counts.sum() - counts))
    if scores["auc"] <= 0.5 + _Z * np.sqrt(variances).mean():
        say("That is no better, beyond chance, than guessing.")
    say(
        f"Accuracy says little, since {quoted(rare)} is rare: expect {scores['accuracy']:.1%}, "
        f"where always answering the commonest class gives {estimate.baseline['accuracy']:.1%}."
    )


def _say_accuracy(estimate: Estimate) -> None:
    accuracy, baseline = estimate.scores["accuracy"], estimate.baseline["accuracy"]
    low, high = _wilson_interval(accuracy, _effective_rows(estimate))
    say(
        f"Expected accuracy: {accuracy:.1%} (95% interval {low:.1%} to {high:.1%}; balanced "
        f"{estimate.scores['balanced_accuracy']:.1%}), {_basis(estimate)}."
    )
    if accuracy <= baseline + 1e-9:
        say(f"That is no better than always answering the commonest class, at {baseline:.1%}.")
    elif low <= baseline:
        say(f"That is no better, beyond chance, than the commonest class's {baseline:.1%}.")
    else:
        say(f"Always answering the commonest class gives {baseline:.1%}.")


def _say_errors(estimate: Estimate) -> None:
    scores, baseline = estimate.scores, estimate.baseline
    say(
        f"Expected RMSE: {amount(scores['rmse'])} (MAE {amount(scores['mae'])}, "
        f"R² {scores['r2']:z.3f}), {_basis(estimate)}."
    )
    errors = f"RMSE {amount(baseline['rmse'])} (MAE {amount(baseline['mae'])})"
    if scores["rmse"] >= baseline["rmse"]:
        say(f"That is no better than always answering the mean, at {errors}.")
    else:
        say(f"Always answering the mean gives {errors}.")


def _basis(estimate: Estimate) -> str:
    method = "" if estimate.method == "held-out rows" else f" ({estimate.method})"
    return f"from {counted(estimate.rows, 'held-out row')}{method}"


def _effective_rows(estimate: Estimate) -> float:
    """Unequal weights make a sample worth fewer rows."""
    assert estimate.held_out is not None
    weights = estimate.held_out.weights / estimate.held_out.weights.max()
    return float(weights.sum() ** 2 / (weights**2).sum())


def _wilson_interval(share: float, rows: float) -> tuple[float, float]:
    pull = _Z**2 / rows
    half = _Z * np.sqrt(max(share * (1 - share), 0) / rows + pull / (4 * rows))
    return max((share + pull / 2 - half) / (1 + pull), 0.0), (share + pull / 2 + half) / (1 + pull)
