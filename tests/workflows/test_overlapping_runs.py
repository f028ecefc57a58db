"""A second command to the destination of one that is under way."""

import pandas as pd
import pytest

from knn_dask import load_model
from knn_dask.storage.folders import FolderWriter


@pytest.fixture
def meanwhile(monkeypatch):
    """Runs a function once, when the next run has written its first table."""

    def arrange(function):
        write = FolderWriter.write_table

        def write_then_run(*arguments, **options):
            monkeypatch.setattr(FolderWriter, "write_table", write)
            receipt = write(*arguments, **options)
            results.append(function())
            return receipt

        results = []
        monkeypatch.setattr(FolderWriter, "write_table", write_then_run)
        return results

    return arrange


@pytest.mark.parametrize(("target", "status"), [("speceis", 2), ("species", 75)])
def test_a_running_fit_finishes(cli, samples, tmp_path, meanwhile, target, status):
    command = "fit", samples / "iris.csv", "--model", tmp_path / "model"
    second = meanwhile(lambda: cli(*command, "-k", 9, "--target", target, status=status))
    cli(*command, "-k", 3)
    assert len(second) == 1
    assert load_model(tmp_path / "model").n_neighbors_ == 3


def test_one_of_two_predictions_to_a_csv_is_written_whole(cli, samples, root, meanwhile):
    cli("fit", samples / "iris.csv", "-k", 3, "--model", f"{root}/model")
    command = "predict", f"{root}/model", samples / "iris.csv", "--out", f"{root}/p.csv"
    second = meanwhile(lambda: cli(*command, "--chunk-rows", 50, "--quiet", status=75))
    cli(*command, "--chunk-rows", 50, "--quiet", "--workers", 1)
    assert f"Another run is changing {root}/p.csv;" in second[0].err
    assert pd.read_csv(f"{root}/p.csv")["row"].tolist() == list(range(150))
