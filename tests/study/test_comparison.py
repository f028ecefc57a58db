import numpy as np
import pandas as pd
import pytest
from scipy import stats

from knn_dask.study import comparison

# Error rates at k=5 from Table 2 of the geometric paper, by initialisation and distance.
ERRORS = {
    "crisp": [29.17, 17.38, 23.03, 1.07, 3.33, 30.37, 14.58, 42.39, 17.9, 10.95],
    "crisp always": [28.78, 16.24, 22.47, 0.99, 4, 27.1, 13.69, 42.05, 17.84, 11.43],
    "crisp conditional": [27.22, 16.24, 21.91, 1.06, 4, 26.16, 13.39, 41.24, 17.84, 10.95],
    "fuzzy": [27.99, 18.8, 28.09, 0.99, 3.33, 31.78, 14.29, 40.57, 17.04, 11.9],
    "fuzzy always": [27.34, 17.95, 24.72, 0.98, 3.33, 29.91, 14.59, 40.17, 16.7, 10],
}
SCORES = -pd.DataFrame(ERRORS)


@pytest.mark.parametrize(
    ("proposed", "original", "statistic", "p"),
    [
        ("crisp always", "crisp", 12, 67 / 2**10),
        ("fuzzy always", "fuzzy", 2, 3 / 2**9),
        ("crisp conditional", "crisp", 3, 5 / 2**9),
    ],
)
def test_wilcoxon_gives_table_3_of_the_geometric_paper(proposed, original, statistic, p):
    pair = comparison.compare_pairs(SCORES[[original, proposed]], control=proposed).iloc[0]
    assert pair["statistic"] == statistic
    assert pair["p"] == pytest.approx(p)  # exact: the share of sign patterns with W- this low


def test_pairs_are_two_sided_unless_a_control_is_named():
    two = SCORES[["crisp", "crisp conditional"]]
    both = comparison.compare_pairs(two).iloc[0]
    assert both[["rule", "wins", "ties", "losses"]].tolist() == ["crisp conditional", 8, 1, 1]
    assert both["mean_gain"] == pytest.approx(1.016)
    assert both["median_gain"] == pytest.approx(1.13)
    assert comparison.compare_pairs(two, "crisp conditional")["p"][0] == both["p"] / 2
    assert comparison.compare_pairs(two, "crisp")["p"][0] > 0.9


def test_holm():
    assert comparison.holm([0.04, 0.01, 0.03, 0.9]) == pytest.approx([0.09, 0.04, 0.09, 0.9])


def test_friedman_without_ties_is_equation_11():
    scores = pd.DataFrame(np.random.default_rng(0).random((12, 4)))
    expected = 12 * 12 / (4 * 5) * ((comparison.mean_ranks(scores) - 2.5) ** 2).sum()
    assert comparison.friedman(scores) == pytest.approx((expected, stats.chi2.sf(expected, 3)))


def test_rounding_breaks_no_tie():
    scores = pd.DataFrame({"a": [0.1 + 0.2] * 8, "b": 0.3, "c": 0.3})
    assert comparison.mean_ranks(scores).tolist() == [2, 2, 2]
    assert comparison.friedman(scores).p == 1
    assert comparison.compare_pairs(scores)["p"].tolist() == [1, 1, 1]


def test_corrected_t_widens_the_plain_test():
    gains = np.array([0.02, 0.01, 0.03, -0.01, 0.02])
    plain = stats.ttest_1samp(gains, 0)
    assert comparison.corrected_t(gains, "two-sided", 0) == pytest.approx(tuple(plain))
    corrected = comparison.corrected_t(gains, "two-sided", 0.25)
    assert corrected.statistic == pytest.approx(plain.statistic / 1.5)


def test_runs_hold_no_pair_that_differs():
    pairs = pd.DataFrame({"rule": list("abdca"), "against": list("ceeed"), "p_holm": 0.01})
    assert comparison.indistinguishable_runs(list("abcde"), pairs) == [(0, 1), (1, 3)]
