"""Model folders open whole, and damaged ones give a clear error."""

import json
import shutil

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from knn_dask import InputError, KNNClassifier, load_model, save_model
from knn_dask.estimators.base import estimate_of
from knn_dask.estimators.by_name import make_estimator
from knn_dask.rules.registry import RULES
from tests import made

X, y, QUERIES = made.mixed(0)


@pytest.mark.parametrize("rule", ["auto", *RULES])
def test_round_trip(rule, tmp_path):
    model = make_estimator(rule).fit(X, y)
    save_model(model, tmp_path / "model")
    loaded = load_model(tmp_path / "model")
    assert (repr(loaded), estimate_of(loaded).scores) == (repr(model), estimate_of(model).scores)
    np.testing.assert_array_equal(loaded.predict_proba(QUERIES), model.predict_proba(QUERIES))
    assert {path.suffix for path in tmp_path.rglob("*.*")} == {".json", ".parquet"}


@pytest.mark.parametrize(
    "labels",
    [[10, -3], [True, False], ["007", "NA"], np.array([1, 2], np.uint8), pd.Series(["a", "b"])],
    ids=str,
)
def test_labels_and_their_weights_keep_their_type(labels, tmp_path):
    model = KNNClassifier(np.int64(2), scale="rank", class_weight={labels[0]: 3})
    save_model(model.fit([[0], [1]], labels), tmp_path / "model")
    loaded = load_model(tmp_path / "model")
    assert loaded.classes_.dtype == model.classes_.dtype
    assert loaded.class_weight == {labels[0]: 3, labels[1]: 1}
    np.testing.assert_array_equal(loaded.predict([[0.4]]), labels[:1])


@pytest.fixture(scope="module", params=["auto", "geometric-keller", "neutrosophic"])
def saved(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved") / "model"
    save_model(make_estimator(request.param).fit(X, y), folder)
    return folder


def without_digests(folder):
    """As in older folders, so that an edit reaches the checks of the content."""
    marker = folder / "_knn-dask.json"
    marker.write_text(json.dumps(json.loads(marker.read_text()) | {"digests": {}}))
    return folder


def fresh_copy(saved):
    shutil.rmtree(saved.with_name("copy"), ignore_errors=True)
    return without_digests(shutil.copytree(saved, saved.with_name("copy")))


def assert_refused_or_usable(folder):
    try:
        proba = load_model(folder).predict_proba(QUERIES)
    except InputError:
        return
    assert proba.shape[0] == len(QUERIES)


def places(node):
    keys = node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ()
    return [place for key in keys for place in [(node, key), *places(node[key])]]


ODD = [None, -1, 0, 2, 10**12, 1e308, 0.5, True, "", "os.system", "../x", [], [[]], {}, [1, 2]]


@given(data=st.data())
@settings(max_examples=120)
def test_a_changed_description_is_refused_or_usable(saved, data):
    folder = fresh_copy(saved)
    stored = json.loads((folder / "model.json").read_text())
    spots = places(stored)
    node, key = spots[data.draw(st.integers(0, len(spots) - 1))]
    if data.draw(st.booleans()):
        node[key] = data.draw(st.sampled_from(ODD))
    else:
        del node[key]
    (folder / "model.json").write_text(json.dumps(stored))
    assert_refused_or_usable(folder)


@given(data=st.data())
@settings(max_examples=60)
def test_damaged_bytes_are_refused_or_usable(saved, data):
    folder = fresh_copy(saved)
    file = data.draw(st.sampled_from(sorted(folder.rglob("*.*"))))
    content = bytearray(file.read_bytes())
    at = data.draw(st.integers(0, len(content) - 1))
    content[at : data.draw(st.sampled_from([at + 1, len(content)]))] = [content[at] ^ 0x55]
    file.write_bytes(content)
    assert_refused_or_usable(folder)


@pytest.mark.parametrize(("name", "value"), [("class", 3), ("class", -1), ("x2", 1e6), ("row", 0)])
def test_values_that_kernels_would_trust_are_checked(saved, name, value):
    file = fresh_copy(saved) / "rows" / "00000.parquet"
    table = pq.read_table(file)
    changed = pa.array([value] * len(table), table[name].type)
    pq.write_table(table.set_column(table.schema.get_field_index(name), name, changed), file)
    with pytest.raises(InputError, match="impossible values"):
        load_model(file.parents[1])


def test_a_space_that_would_leave_missing_values_is_refused(tmp_path):
    save_model(KNNClassifier(3).fit(X, y), tmp_path / "m")
    stored = json.loads((tmp_path / "m" / "model.json").read_text())
    stored["views"][0]["space"]["steps"] = []
    (tmp_path / "m" / "model.json").write_text(json.dumps(stored))
    with pytest.raises(InputError, match="leaves missing values"):
        load_model(without_digests(tmp_path / "m"))


def test_a_newer_format_is_refused_by_name(saved):
    marker = fresh_copy(saved) / "_knn-dask.json"
    marker.write_text(json.dumps(json.loads(marker.read_text()) | {"format_version": 99}))
    with pytest.raises(InputError, match="version 99"):
        load_model(marker.parent)
