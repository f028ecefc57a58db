import json
import shutil
import subprocess
import sys

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from knn_dask import InputError, KNNClassifier, local_complexity, recommend_k, sweep_k
from knn_dask.metamodel import model as meta_model
from knn_dask.metamodel import profile as meta_features
from knn_dask.metamodel.model import SHIPPED, load_meta_model


@pytest.fixture
def penguins(samples):
    table = pd.read_csv(samples / "penguins.csv")
    return table.iloc[:, :-1], table.iloc[:, -1]


def test_features_agree_with_the_profile_and_the_sweep(penguins):
    features = recommend_k(*penguins).features
    scores = sweep_k(*penguins, k_max=10).scores
    assert list(features) == load_meta_model().features["curve"]
    assert features["mean"] == pytest.approx(local_complexity(*penguins).mean())
    assert features["accuracy_5"] == pytest.approx(scores["accuracy"][5])
    assert features["brier_1_to_10"] == pytest.approx(scores["brier"][10] - scores["brier"][1])


def test_noisy_labels_get_a_large_k_and_fine_structure_a_small_one():
    rng = np.random.default_rng(0)
    X = rng.random((800, 2))
    noisy = recommend_k(X, (X[:, 0] > 0.5) ^ (rng.random(800) < 0.25))
    fine = recommend_k(X, (X * 10).astype(int).sum(axis=1) % 2)
    assert fine.k <= 5 < 15 <= noisy.k
    assert noisy.k == noisy.regret.idxmin()
    assert noisy.regret.min() >= 0
    assert f"k={noisy.k}" in repr(noisy)
    assert noisy.similar["family"].is_unique


def test_shards_do_not_change_a_sampled_answer(penguins, monkeypatch):
    monkeypatch.setattr(meta_features, "MAX_QUERY_ROWS", 100)
    X, y = penguins
    whole, sharded = recommend_k(X, y), recommend_k(dd.from_pandas(X, npartitions=3), y)
    assert sharded.features == pytest.approx(whole.features)
    assert KNNClassifier(n_neighbors="meta").fit(X, y).n_neighbors_ == whole.k == sharded.k


@pytest.mark.parametrize("method", ["curve", "paper"])
@pytest.mark.parametrize("y", ["ab", "aaa", "aabbb", "a" * 30 + "b"])
def test_tiny_and_constant_tables_get_a_k_that_fits(y, method):
    result = recommend_k(np.zeros((len(y), 1)), list(y), method=method)
    assert 1 <= result.k < len(y)
    assert np.isfinite([*result.regret, *result.features.values()]).all()


def test_the_plot_marks_the_recommendation(penguins):
    result = recommend_k(*penguins)
    ax = result.plot(Figure().subplots(), sweep=sweep_k(*penguins))
    assert [len(line.get_xdata()) for line in ax.lines] == [100, 100, 1]
    assert ax.lines[-1].get_xdata()[0] == result.k


def test_a_model_whose_files_disagree_is_reported(penguins, tmp_path, monkeypatch):
    monkeypatch.setattr(meta_model, "SHIPPED", shutil.copytree(SHIPPED, tmp_path / "copy"))
    (tmp_path / "copy/features.json").write_text('{"curve": ["mean"], "paper": []}')
    with pytest.raises(InputError, match="damaged"):
        recommend_k(*penguins)


def test_verify_shows_the_sweep_commands_answer(cli, samples, tmp_path):
    data = samples / "wine.csv"
    answer, sweep = (
        cli("recommend", data, "--verify", "--json").json,
        cli("sweep", data, "--json").json,
    )
    lost = sweep["accuracy"] - sweep["scores"][answer["k"] - 1]["accuracy"]
    assert (answer["verify"]["k"], answer["verify"]["regret"]) == (
        sweep["k"],
        pytest.approx(100 * lost),
    )
    shown = cli("recommend", data, "--verify", "--plot", tmp_path / "k.svg").out
    assert f"Recommended k = {answer['k']}." in shown
    assert (tmp_path / "k.svg").exists()
    assert "not a meta store" in cli("recommend", data, "--store", tmp_path, status=2).err


def test_the_command_needs_neither_scikit_learn_nor_a_cluster(samples):
    code = (
        "import sys; from knn_dask.cli.main import run; run(sys.argv[1:]); "
        "sys.exit(bool({'sklearn', 'distributed', 'matplotlib'} & set(sys.modules)))"
    )
    command = [sys.executable, "-c", code, "recommend", samples / "iris.csv", "--json"]
    assert json.loads(subprocess.check_output(command))["k"] >= 1
