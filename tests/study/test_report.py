import csv
import io
import re
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

from knn_dask.study.report import report_files, verdict

HOSTILE = ["=1+1", "<script>alert(1)</script>", r"$\bad{$ 50%_&", "_猫\x01"]


def accuracies(datasets, rules):
    noise = np.random.default_rng(0).normal(0, 0.01, (len(datasets), len(rules)))
    return pd.DataFrame(0.9 - 0.1 * np.arange(len(rules)) + noise, datasets, rules)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("datasets", [HOSTILE, HOSTILE[1:2]])
def test_names_stay_text_everywhere(study_of, datasets):
    files = report_files(study_of(accuracies(datasets, HOSTILE), classes=HOSTILE))
    page = files["report.html"].decode()
    assert "<script" not in page
    assert "&lt;script&gt;alert(1)" in page
    assert all(url.startswith("data:") for url in re.findall(r'(?:src|href)="([^"]*)', page))
    header = next(csv.reader(io.StringIO(files["accuracy.csv"].decode())))
    assert header == ["dataset", "'=1+1", *HOSTILE[1:]]
    assert rb"\$\textbackslash{}bad\{\$ 50\%\_\&" in files["summary.tex"]
    figures = {name for name in files if name.endswith(".svg")}
    assert ("confusion.svg" in figures, len(figures) >= 3) == (len(datasets) == 1, True)
    for name in figures:
        text = "".join(ElementTree.fromstring(files[name]).itertext())
        assert HOSTILE[2] in text
        assert "_猫" in text


def test_one_rule_on_one_fold_has_nothing_to_rank(study_of):
    files = report_files(
        study_of(accuracies(["iris"], ["knn"]), classes=list(map(str, range(45))), folds=1)
    )
    assert not {"ranks.svg", "pairs.csv"} & set(files)
    assert b"(6 others)" in files["confusion.svg"]


def test_a_study_with_no_common_data_set_still_reports(study_of):
    study = study_of(accuracies(["x", "y"], ["a", "b"]), failed=[("x", "a", 0), ("y", "b", 0)])
    page = report_files(study)["report.html"].decode()
    assert "nothing is ranked" in page
    assert "it broke" in page


def test_the_verdict_claims_only_what_the_tests_show(study_of):
    many, few = (accuracies(list("stuvwxyz")[:count], ["a", "b", "c"]) for count in (8, 3))
    assert "It is significantly better than every other rule" in verdict(study_of(many))
    assert "It is not significantly better" in verdict(study_of(few))
    assert "The control, b, is significantly better than c." in verdict(study_of(many, control="b"))
