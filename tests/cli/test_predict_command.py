import pandas as pd
import pytest


@pytest.fixture
def model(cli, samples, tmp_path):
    cli("fit", samples / "penguins.csv", "--model", tmp_path / "model", "-k", 5)
    return tmp_path / "model"


def test_the_report_agrees_with_the_file(cli, model, samples, tmp_path):
    new, out = samples.parent / "new-penguins.csv", tmp_path / "p.csv"
    report = cli(
        "predict", model, new, "--out", out, "--id", "penguin,year", "--margin", "--json"
    ).json
    output = pd.read_csv(out)
    assert list(output)[:4] == ["row", "penguin", "year", "prediction"]
    counts = {entry["label"]: entry["rows"] for entry in report["predictions"]}
    assert counts == output["prediction"].value_counts().to_dict()
    assert (
        report["score"]["accuracy"] == (output["prediction"] == pd.read_csv(new)["species"]).mean()
    )


def test_a_person_is_told_what_the_model_has_not_seen(cli, model, samples, tmp_path):
    text = (samples.parent / "new-penguins.csv").read_text().replace("Dream", "Anvers", 2)
    (tmp_path / "new.csv").write_text(text)
    said = cli(
        "predict", model, tmp_path / "new.csv", "--out", tmp_path / "p", "--abstain-below", 0.9
    )
    assert "'island' has an unseen category in 2 rows, such as 'Anvers'" in said.err
    assert "1 missing cell, in 'sex'" in said.err
    assert "(abstained)" in said.out
    assert "Accuracy against 'species'" in said.out


def test_a_mistake_is_one_sentence(cli, model, samples, tmp_path):
    said = cli("predict", model, samples / "iris.csv", "--out", tmp_path / "p", status=2)
    assert said.err.count("\n") == 1
    assert "iris.csv has no column 'island'" in said.err
