import numpy as np
import pandas as pd
import pytest

from knn_dask.common.errors import InputError

ACCURACY = pd.DataFrame(
    {"good": [0.9, 0.8, 0.3], "fair": [0.8, 0.7, 0.4], "poor": [0.5, 0.6, 0.2]},
    index=["easy", "middling", "hard"],
)


def test_summary_is_in_order_of_rank(study_of):
    summary = study_of(ACCURACY[["poor", "good", "fair"]]).summary
    assert summary["mean_rank"].to_dict() == pytest.approx(
        {"good": 4 / 3, "fair": 5 / 3, "poor": 3}
    )
    assert summary["accuracy"].tolist() == pytest.approx(ACCURACY.mean().tolist())


def test_a_lower_brier_score_is_a_gain(study_of):
    compared = study_of(ACCURACY).compare("brier")
    assert list(compared.ranks.index) == ["good", "fair", "poor"]
    assert (compared.pairs["mean_gain"] > 0).all()


def test_failing_on_a_hard_set_flatters_no_rule(study_of):
    study = study_of(ACCURACY, failed=[("hard", "poor", 2)])
    assert np.isnan(study.table().loc["hard", "poor"])
    assert study.summary["accuracy"].tolist() == pytest.approx(ACCURACY[:2].mean().tolist())
    assert study.failures.to_numpy().tolist() == [["hard", "poor", 2, "it broke"]]
    assert "1 of 45 cells failed" in repr(study)
    assert "left out of all means, ranks and tests: 'hard'" in repr(study)


@pytest.mark.parametrize("control", [None, "fair"])
def test_a_rule_that_always_fails_leaves_the_others_ranked(study_of, control):
    study = study_of(
        ACCURACY, failed=[(name, "fair", 0) for name in ACCURACY.index], control=control
    )
    assert study.comparison.ranks.to_dict() == {"good": 1, "poor": 2}
    assert "Not ranked, for lack of a score: 'fair'." in study.cautions


def test_one_data_set_is_compared_over_its_folds(study_of):
    compared = study_of(ACCURACY[:1]).comparison
    assert (compared.friedman, compared.pairs["wins"].tolist()) == (None, [5, 5, 5])
    assert (compared.pairs["p_holm"] < 0.05).all()


@pytest.mark.parametrize("options", [{"measure": "f1"}, {"control": "absent"}])
def test_unknown_names_are_refused(study_of, options):
    with pytest.raises(InputError, match=next(iter(options.values()))):
        study_of(ACCURACY).compare(**options)
