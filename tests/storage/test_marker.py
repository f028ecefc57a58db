"""A sound file of another model, put in a model's folder, is damage."""

import json

import dask.array as da
import numpy as np
import pandas as pd
import pytest

from knn_dask import InputError, KNNClassifier, load_model, save_model
from knn_dask.storage.locations import Location
from knn_dask.storage.marker import MARKER
from tests import made

X, y, QUERIES = made.gaussian(0)


def mixed_folder(root, name, sharded=False):
    """A model with one file of another that has the same shape."""
    for folder, rows, labels in [("model", X, y), ("other", X[::-1] * 2, y + 3)]:
        table = da.from_array(rows, (30, -1)) if sharded else rows
        save_model(KNNClassifier(3).fit(table, labels), f"{root}/{folder}")
    Location.from_path(f"{root}/model/{name}").write(
        Location.from_path(f"{root}/other/{name}").read()
    )
    return f"{root}/model"


@pytest.mark.parametrize(
    "name", ["model.json", "arrays.parquet", "classes.parquet", "rows/00000.parquet"]
)
def test_any_file_is_noticed(root, name):
    with pytest.raises(InputError, match=f"damaged .{name} is not the file"):
        load_model(mixed_folder(root, name))


def test_a_shard_is_noticed_when_a_worker_reads_it(cli, client, tmp_path):
    model = mixed_folder(tmp_path, "rows/00001.parquet", sharded=True)
    with pytest.raises(InputError, match=r"rows/00001\.parquet is not the file"):
        load_model(model).predict(QUERIES)
    pd.DataFrame(QUERIES).add_prefix("x").to_csv(tmp_path / "new.csv", index=False)
    refused = cli("predict", model, tmp_path / "new.csv", "--out", tmp_path / "p.csv", status=2)
    assert "damaged" in refused.err


def test_a_folder_without_digests_opens(tmp_path):
    model = KNNClassifier(3).fit(X, y)
    save_model(model, tmp_path)
    fields = json.loads((tmp_path / MARKER).read_text())
    assert sorted(fields.pop("digests")) == fields["files"]
    (tmp_path / MARKER).write_text(json.dumps(fields))
    np.testing.assert_array_equal(load_model(tmp_path).predict(QUERIES), model.predict(QUERIES))
