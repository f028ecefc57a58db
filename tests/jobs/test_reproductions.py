import pandas as pd
import pytest

from jobs.reproductions import complexity, geometric, neutrosophic


def test_table_7_matches_a_naive_implementation_to_the_digit(shared):
    reference = pd.read_csv(shared / "reference" / "keel_accuracy.csv", index_col=[0, 1])
    ours = geometric.table_7(shared)
    assert ours["our_accuracy"].round(2).to_dict() == reference["expected"].to_dict()
    assert ours["accuracy"].to_dict() == reference["published"].to_dict()


def test_the_profile_of_wine_is_the_papers(shared):
    wine = complexity.profiles(shared).loc["wine"]
    assert wine["ours"].tolist() == pytest.approx([0.04, 0.7], abs=0.015)


def test_a_percentage_is_traced_to_a_tenth_of_the_rows():
    assert neutrosophic.as_fraction_of_a_tenth(76.19, 214) == "16/21"
    assert neutrosophic.as_fraction_of_a_tenth(72.83, 214) == "none"
