"""Columns and targets as users have them, through the commands and in Python."""

import json

import numpy as np
import pandas as pd
import pytest

from knn_dask import InputError, KNNRegressor, load_model, read_table
from knn_dask.tables.missing_codes import missing_code_notes
from tests.tables.formats.test_layout import workbook

PLAIN = ("--rule", "knn", "--k", "3")
ROWS = 60


def clean_and_messy():
    """One table twice: as a program writes it, and with every column as people do."""
    rng = np.random.default_rng(0)
    times = pd.Series(
        pd.Timestamp("2022-01-01") + pd.to_timedelta(rng.integers(1e7, size=ROWS), "s")
    )
    minutes = rng.integers(1, 900, ROWS)
    gaps = np.arange(ROWS) % 20 == 7
    city = rng.choice(["Ghent", "Malmo", "Turin"], ROWS)
    season = [f"{1990 + n % 15}{('FALL', 'SPRING')[n % 2]}" for n in range(ROWS)]
    clean = pd.DataFrame(
        {
            "compact": times,
            "log": times,
            "dotted": times.dt.strftime("%H:%M:%S"),
            "trip": minutes * 60.0,
            "pallets": np.where(gaps, np.nan, rng.random(ROWS).round(2)),
            "renewed": times.dt.strftime("%Y-%m-%d").mask(gaps),
            "city": city,
            "season": ["s" + code for code in season],
            "y": rng.normal(size=ROWS).round(3),
        }
    )
    slips = [str, str, str, str.upper, str, str.lower, "{}.".format]
    messy = clean.assign(
        compact=times.dt.strftime("%Y%m%dT%H%M%S"),
        log=times.dt.strftime("%a %b %d %H:%M:%S %Y"),
        dotted=times.dt.strftime("%H.%M.%S"),
        trip=[f"{m // 60}h {m % 60}m" if m >= 60 else f"{m}m" for m in minutes],
        pallets=np.where(gaps, "-", clean["pallets"].astype(str)),
        renewed=clean["renewed"].fillna("0000-00-00"),
        city=[slips[n % 7](name) for n, name in enumerate(city)],
        season=season,
    )
    return clean, messy


@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
@pytest.mark.parametrize("pieces", [False, True])
def test_messy_columns_give_the_predictions_of_clean_ones(cli, tmp_path, suffix, pieces):
    shards, chunks = (("--shard-rows", 15), ("--chunk-rows", 1)) if pieces else ((), ())
    predictions = []
    for name, table in zip(("clean", "messy"), clean_and_messy(), strict=True):
        paths = [tmp_path / f"{name}-{part}.{suffix}" for part in ("train", "added", "new")]
        for path, part in zip(paths, (table[:40], table[40:46], table[46:]), strict=True):
            if suffix == "csv":
                path.write_text(part.to_csv(index=False) + "\nCompiled by the office\n")
            else:
                part.to_json(path, orient="records", lines=True, date_format="iso")
        model, out = tmp_path / name, tmp_path / f"{name}.csv"
        report = json.loads(cli("fit", paths[0], "--model", model, "--json", *PLAIN, *shards).out)
        cli("update", model, paths[1])
        cli("predict", model, paths[2], "--out", out, *chunks)
        predictions.append(pd.read_csv(out)["prediction"])
        np.testing.assert_allclose(load_model(model).predict(table[46:]), predictions[-1])
    np.testing.assert_allclose(*predictions)
    assert report["columns"][6]["categories"] == 3
    assert sum("read as missing" in note for note in report["notes"]) == 2


def test_messy_frames_give_the_predictions_of_clean_ones(tmp_path):
    clean, messy = clean_and_messy()
    messy.to_csv(tmp_path / "t.csv", index=False)
    read = read_table(tmp_path / "t.csv")
    assert list(read["city"]) == list(clean["city"])
    expected, *others = (
        KNNRegressor(3).fit(table.iloc[:40, :-1], clean["y"][:40]).predict(table.iloc[40:, :-1])
        for table in (clean, messy, read)
    )
    np.testing.assert_allclose(others, [expected, expected])


@pytest.mark.parametrize(
    "cells", [["+", "-"] * 9, ["-", "0", "+"] * 9, ["red", "blue"] * 20 + ["-"], ["AA", "Aa", "aa"]]
)
def test_signs_and_genotypes_stay_categories(write, cells):
    frame = read_table(write("\n".join(["v,y", *(f"{cell},1" for cell in cells)])), header=True)
    assert list(frame["v"]) == cells


def test_fractions_are_refused_for_percentages(cli, tmp_path):
    rows = [["rate", "level"], *([n / 20, "ab"[n > 10]] for n in range(1, 21))]
    shown = workbook(tmp_path / "shown.xlsx", {"t": rows}, "0.0%")
    general = workbook(tmp_path / "general.xlsx", {"t": rows})
    model, out = tmp_path / "model", tmp_path / "out.csv"
    cli("fit", shown, "--model", model, "--shard-rows", 7, *PLAIN)
    for command in (("predict", model, general, "--out", out), ("update", model, general)):
        assert "looks like a fraction" in cli(*command, status=2).err
    with pytest.raises(InputError, match="looks like a fraction"):
        load_model(model).predict(pd.read_excel(shown))
    assert list(load_model(model).predict(pd.DataFrame({"rate": ["0.5%", "90"]}))) == ["a", "b"]


def test_percentages_among_bare_numbers_are_refused(write):
    with pytest.raises(InputError, match=r"row 3.*no percent sign"):
        read_table(write("rate,y\n61.3%,a\n0.838,b\n12%,a\n"))


def fit_report(cli, tmp_path, x, y, *options):
    pd.DataFrame({"x": x, "y": y}).to_csv(tmp_path / "t.csv", index=False)
    fitted = cli("fit", tmp_path / "t.csv", "--model", tmp_path / "m", "--json", *PLAIN, *options)
    return json.loads(fitted.out)


@pytest.mark.parametrize(
    ("n_values", "ordered", "task"),
    [(16, True, "regression"), (16, False, "classification"), (10, True, "classification")],
)
def test_counts_are_numbers_but_ratings_and_codes_are_classes(
    cli, tmp_path, n_values, ordered, task
):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, n_values, 600)
    y = np.clip(x + rng.normal(size=600), 0, n_values - 1).astype(int)
    y = y if ordered else (7 * y) % n_values
    assert fit_report(cli, tmp_path, x, y)["task"] == task


def test_the_note_on_a_gap_code_gives_an_option_that_works(cli, tmp_path):
    x = np.arange(50) + 0.5
    y = np.where(np.arange(50) % 10, x, -200)
    assert any("--missing=-200" in note for note in fit_report(cli, tmp_path, x, y)["notes"])
    assert "--missing=-200" in read_table(tmp_path / "t.csv").attrs["notes"][0]
    assert fit_report(cli, tmp_path, x, y, "--missing=-200")["rows"] == 45


@pytest.mark.parametrize(
    ("extra", "codes"),
    [
        *(([code] * 9, 1) for code in (-999, -1, 9999, -99.9, 999.9)),
        ([-99, -98, 9999] * 3, 3),
        *(([real] * 9, 0) for real in (0, 5000, 99, 100)),
        ([4980.5, 5012, 5100, -3.5], 0),
        ([-3, -3, -2.5, -1.5, -0.2], 0),
    ],
)
def test_gap_codes_are_told_from_real_extremes(extra, codes):
    target = pd.Series([*np.linspace(20, 95, 200), *extra], name="y")
    assert len(missing_code_notes(target)) == codes
