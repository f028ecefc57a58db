"""A model records where and when it was fitted."""

from datetime import date

import pytest

from knn_dask import KNNClassifier, load_model, save_model
from knn_dask.tables.files.table import TableRequest
from knn_dask.workflows.fit import fit
from knn_dask.workflows.source_files import source_name


def test_source_and_date_are_stored(tmp_path):
    started = date.today()
    fit(TableRequest("data/samples/wine.csv", "cultivar"), tmp_path / "file", "knn", n_neighbors=3)
    save_model(KNNClassifier(1).fit([[0], [1]], ["a", "b"]), tmp_path / "python")
    origins = [load_model(tmp_path / name).model_.origin for name in ("file", "python")]
    assert [origin.source for origin in origins] == ["data/samples/wine.csv", None]
    assert all(started <= date.fromisoformat(one.fitted_on) <= date.today() for one in origins)


@pytest.mark.parametrize(
    ("given", "name"),
    [
        ("parts/day-?.csv", "parts/day-?.csv"),
        ("https://ann:p@ss@example.org:81/a.csv?key=1#x", "https://example.org:81/a.csv"),
        ("zip://a.csv::sftp://ann:pass@example.org/a.zip", "zip://a.csv::sftp://example.org/a.zip"),
        (["s3://key:secret@bucket/a.csv", "b.csv"], "s3://bucket/a.csv (with 1 more path)"),
    ],
)
def test_source_holds_no_secret(given, name):
    assert source_name(given) == name
