"""A model whose rows have no weight searches only a sample of the input."""

import dask.dataframe as dd
import numpy as np
import pytest

from knn_dask import AutoKNNRegressor, save_model
from knn_dask.neighbors.index import Index
from knn_dask.workflows.predict.output import PartBuilder
from knn_dask.workflows.predict.sample import SAMPLED_ROWS, is_sampled
from tests.inspection.tables import prices, with_rule

N_ROWS = 20_000
NEW = prices(1, N_ROWS)[0]
NEW.loc[::10, "size"] = 50.0


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sample")
    X, y = prices(0, 1000)
    for name, table in {"whole": X, "sharded": dd.from_pandas(X, npartitions=2)}.items():
        model = with_rule(AutoKNNRegressor().fit(table, y), strength=0.0, trust=0.0)
        save_model(model, folder / name)
    np.save(folder / "unfamiliar.npy", model.unfamiliar(NEW))
    NEW.to_csv(folder / "new.csv", index=False)
    NEW.to_parquet(folder / "new.parquet")
    return folder


@pytest.fixture
def predict(cli, folder, tmp_path):
    def run(*options, model="whole", data="new.parquet", status=0):
        out = tmp_path / "out"
        return cli("predict", folder / model, folder / data, "--out", out, *options, status=status)

    return run


@pytest.fixture
def searched(monkeypatch):
    """The number of queries in each search."""
    sizes, search = [], Index.search

    def counting(index, queries, *arguments):
        sizes.append(len(queries))
        return search(index, queries, *arguments)

    monkeypatch.setattr(Index, "search", counting)
    return sizes


def test_only_the_sample_is_searched_and_the_summary_says_so(predict, searched):
    said = predict()
    assert sum(searched) == pytest.approx(SAMPLED_ROWS, rel=0.02)
    assert f"% of a sample of {sum(searched):,}" in said.out


@pytest.mark.parametrize(
    ("model", "data", "chunk_rows"),
    [("whole", "new.parquet", 7000), ("whole", "new.csv", 900), ("sharded", "new.csv", 6000)],
)
def test_the_sample_ignores_formats_chunks_and_shards(predict, folder, model, data, chunk_rows):
    result = predict("--json", "--chunk-rows", chunk_rows, model=model, data=data).json
    flags = np.load(folder / "unfamiliar.npy")
    sample = flags[is_sampled(np.arange(N_ROWS), N_ROWS)]
    assert (result["unfamiliar"], result["unfamiliar_sample"]) == (sample.mean(), len(sample))
    assert sample.mean() == pytest.approx(flags.mean(), abs=0.02)


def test_a_resumed_run_has_the_same_sample(predict, monkeypatch):
    options = "--json", "--chunk-rows", 2000, "--workers", 1
    expected = predict(*options, data="new.csv").json
    build = PartBuilder.build

    def failing(builder, chunk, *arguments):
        if chunk.positions[0] >= 16_000:
            raise OSError("the disk is full")
        return build(builder, chunk, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(PartBuilder, "build", failing)
        predict(*options, data="new.csv", status=1)
    resumed = predict(*options, data="new.csv").json
    assert resumed["resumed_rows"]
    assert resumed | {"resumed_rows": 0} == expected


@pytest.mark.parametrize(
    "options", [["--unfamiliar"], ["--max-unfamiliar", 1], ["--coverage", 0.9], ["--explain", 1]]
)
def test_options_that_need_neighbours_search_every_row(predict, folder, options):
    result = predict("--json", *options).json
    assert result["unfamiliar_sample"] is None
    assert result["unfamiliar"] == np.load(folder / "unfamiliar.npy").mean()


def test_a_short_input_is_searched_whole():
    assert is_sampled(np.arange(SAMPLED_ROWS), SAMPLED_ROWS).all()
