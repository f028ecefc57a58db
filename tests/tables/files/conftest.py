import pytest

from knn_dask.tables.files.labelled import LabelledStream, read_labelled
from knn_dask.tables.files.options import ReadOptions
from knn_dask.tables.files.table import TableRequest
from knn_dask.tables.formats import arff, delimited, parquet
from tests.s3 import s3, s3_environment  # noqa: F401


@pytest.fixture
def write(tmp_path):
    def write(content, name="table.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture(params=["one block", "many blocks"])
def any_blocks(request, monkeypatch):
    """Runs a test again with blocks so small that nearly every record meets a boundary."""
    if request.param == "many blocks":
        monkeypatch.setattr(delimited, "_block_characters", lambda width: 40)
        monkeypatch.setattr(arff, "_BLOCK_CHARACTERS", 10)
        monkeypatch.setattr(parquet, "_BLOCK_ROWS", 3)


@pytest.fixture
def labelled(any_blocks):
    """`read_labelled`, checked against the same table read in chunks."""

    def labelled(path, target=None, drop=(), keep=(), id=None, **options):
        request = TableRequest(path, target, drop, keep, ReadOptions(**options), id=id)
        whole, stream = read_labelled(request), LabelledStream(request, in_memory=False)
        assert (stream.notes, stream.options) == (whole.notes, whole.options)
        assert (stream.n_rows, len(stream.features)) == whole.X.shape
        start = 0
        for X, y, rows in stream.chunks(7):
            span = slice(start, start + 7)
            assert list(map(str, X.dtypes)) == list(map(str, whole.X.dtypes))
            assert X.attrs == whole.X.attrs
            assert X.to_csv(index=False) == whole.X[span].to_csv(index=False)
            assert (y.dtype, list(y)) == (whole.y.dtype, list(whole.y[span]))
            assert list(rows) == list(whole.rows[span])
            start += len(X)
        assert start == len(whole.X)
        return whole

    return labelled
