"""Timestamps and durations in their many spellings, and the codes that only resemble them."""

import numpy as np
import pandas as pd
import pytest

from knn_dask import InputError, KNNRegressor, read_table

MOMENT = pd.Timestamp("2022-02-19 13:39:29")
MINUTE = MOMENT.floor("min")
FRACTION = MOMENT + pd.Timedelta("871ms")


@pytest.fixture
def column(write, any_blocks):
    def column(cells, name="v"):
        return read_table(write("\n".join([f"{name},y", *(f'"{c}",a' for c in cells)])))[name]

    return column


SPELLINGS = {
    MOMENT: [
        *("20220219T133929", "20220219T133929Z", "20220219T143929+0100", "20220219_133929"),
        *("20220219-133929", "20220219 13:39:29", "20220219133929", "2022:02:19 13:39:29"),
        *("Sat Feb 19 13:39:29 2022", "Sat Feb 19 08:39:29 EST 2022", "19FEB2022:13:39:29"),
        *("Sat Feb 19 13:39:29 +0000 2022", "Sat, 19 Feb 2022 13:39:29 GMT"),
        *("[19/Feb/2022:06:39:29 -0700]", "Saturday, February 19, 2022 at 1:39:29 PM"),
        "Sat Feb 19 2022 14:39:29 GMT+0100 (Central European Standard Time)",
        *("2022-02-19 14:39:29 +0100 CET", "2022-02-19T14:39:29+01:00[Europe/Paris]"),
        *("2022-02-19_13-39-29", "19/02/2022 13.39.29", "2022-Feb-19 13:39:29"),
        *("2022年2月19日 13時39分29秒", "2022. 2. 19. 오후 1:39:29", "13:39:29 19/02/2022"),
        *("19 Feb 2022 19:09:29 +0530", "19 Feb 2022 10:09:29 -03:30"),
        *("Sat 19 Feb 2022 01:39:29 PM UTC", "2/19/2022, 1:39:29\u202fPM"),
    ],
    FRACTION: [
        *("2022-02-19 13:39:29,871", "20220219T133929.871Z", "19-FEB-22 01.39.29.871000 PM"),
        *("2022-02-19-13.39.29.871000", "Feb 19 2022  1:39:29:871PM"),
    ],
    MINUTE: [
        *("20220219T1339", "Samstag, 19. Februar 2022 um 13:39 Uhr", "19 févr. 2022 à 13h39"),
        *("19 de febrero de 2022, 1:39 p. m.", "19.2.2022 klo 13.39", "2022-02-19 8:39-05:00"),
    ],
    MOMENT.replace(year=2000): ["Feb 19 13:39:29"],
    MOMENT.floor("h"): ["19 Feb 2022 1 PM"],
    pd.Timestamp("2022-03-15"): ["15. MÄRZ 2022", "mar. 15 mars 2022", "Mar 15 2022"],
    pd.Timestamp("1970-01-01 13:39:29.871"): ["13:39:29,871", "1:39:29.871 pm", "13.39.29,871"],
}


@pytest.mark.parametrize(("text", "moment"), [(t, m) for m, ts in SPELLINGS.items() for t in ts])
def test_timestamps(write, text, moment):
    for rows in (2, 120):  # Python matches a few cells, and RE2 many.
        cells = [text + " " * spaces for spaces in range(rows)]
        path = write("\n".join(["time,y", *(f'"{cell}",a' for cell in cells)]))
        assert set(read_table(path)["time"]) == {moment}


def test_dotted_clock_times_stay_so_where_they_could_be_dates(column, write):
    cells = ["20.29.00", "09.54.00", "10.11.12", "7.05.30"]
    expected = pd.to_datetime([f"1970-01-01 {cell.replace('.', ':')}" for cell in cells])
    assert list(column(cells)) == list(expected)
    model = KNNRegressor(1).fit(pd.DataFrame({"v": cells}), [1.0, 2.0, 3.0, 4.0])
    assert list(model.predict(pd.DataFrame({"v": ["10.11.13"]}))) == [3]


def test_a_clock_time_does_not_settle_the_order_of_the_dates_beside_it(write):
    frame = read_table(write("day,at,y\n01/02/2024,20.11.00,a\n01/31/2024,09.54.00,b\n"))
    assert frame["day"][0] == pd.Timestamp("2024-01-02")


def test_weekly_serial_dates_under_another_name_are_kept_and_noted(write, labelled):
    days = list(range(45_000, 45_210, 7))
    table = labelled(write("\n".join(["hatched,y", *(f"{day},{day % 2}" for day in days)])))
    assert list(table.X["hatched"]) == days
    assert "numbers for dates" in table.notes[-1]


def test_eight_digits_are_dates_only_under_such_a_name(column):
    assert column([20220219, 20220301], "order_date")[1] == pd.Timestamp("2022-03-01")
    assert list(column([20220219, 20220301], "amount")) == [20220219, 20220301]


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("v", ["10.15.17", "11.22.40", "12.14.33", "2.10.11"]),
        ("v", ["1.2.3456", "2.10.1042", "10.0.1904"]),
        ("v", ["1.10.12", "2.14.30", "3.11.10"]),
        ("version", ["20.04.01", "18.04.06", "22.04.03"]),
        ("v", ["192.168.1.10", "10.10.10.10", "10.20.30.40"]),
        ("v", ["40-47-84", "20-00-00", "60-16-13"]),
        ("v", ["09:00-17:00", "08:30-12:00"]),
        ("v", ["20220219-0001", "20220219-0002"]),
        ("v", ["00:11:22:33:44:55", "10:20:30:40:50:00"]),
        ("v", ["2022Q1", "FY2022", "2022-W07"]),
        ("v", ["Model 12 May 20", "12 markers 20"]),
        ("v", ["P1", "PT2", "3D", "5M", "1H2M"]),
        ("v", ["1 day", "1 week", "1 month"]),
        ("v", [f"{year}{term}" for year in range(1990, 2010) for term in ("FALL", "SPRING")]),
        ("v", [f"{year} {term}" for year in range(1990, 2010) for term in ("Fall", "Spring")]),
        ("v", [f"{age}{sex}" for age in range(20, 40) for sex in "MF"]),
        ("v", [f"{number}{flat}" for number in range(1, 40) for flat in ("", "A", "B")]),
    ],
)
def test_codes_are_categories(column, name, cells):
    read = column(cells, name)
    assert (read.dtype, list(read)) == ("category", cells)


DURATIONS = {
    **{"4h 44m": 17_040, "1h30m": 5400, "90 min 5 s": 5405, "PT4H44M": 17_040, "45m": 2700},
    **{"2 days, 3:00:00": 183_600, "1 days 03:00:00": 97_200, "27:15:00": 98_100, "0": 0},
    **{"-1 days +23:00:00": -3600, "1 hour and 5 minutes": 3900, "P1DT0.5S": 86_400.5},
    **{"1m30.5s": 90.5, "1,5 h": 5400, "1,200 ms": 1.2, "1h30": 5400, "1.03:00:00": 97_200},
    **{"45:30": 2730, "3:00:00": 10_800, "-1h30m": -5400, "2w 1d": 1_296_000, "-": np.nan},
}


def test_durations_are_seconds(column):
    np.testing.assert_allclose(column(DURATIONS), list(DURATIONS.values()))


@pytest.mark.parametrize(
    ("name", "cells", "seconds"),
    [
        ("v", ["03:00:00", "27:15:00"], [10_800, 98_100]),
        ("duration", ["0:03:00", "1:00:00"], [180, 3600]),
        ("v", ["1s", "2s", "1m", "2m", "1h", "2h"], [1, 2, 60, 120, 3600, 7200]),
        ("v", [f"{n} days 01:00:00" for n in range(20)], np.arange(20) * 86_400 + 3600),
    ],
)
def test_the_whole_column_tells_durations(column, name, cells, seconds):
    assert list(column(cells, name)) == list(seconds)


@pytest.mark.parametrize("odd", ["soon", "90", "5 km"])
def test_a_cell_that_is_no_duration_is_named(column, odd):
    with pytest.raises(InputError, match="row 4, column 'v'"):
        column(["1h 5m", "2h 10m", odd])


def test_stored_and_written_durations_are_alike(tmp_path):
    X = pd.DataFrame({"trip": pd.to_timedelta(["1h", "5h", "30h"])})
    X.to_parquet(tmp_path / "t.parquet")
    written = pd.DataFrame({"trip": ["55m", "PT5H", "1 days 06:00:00"]})
    for train in (X, read_table(tmp_path / "t.parquet"), written):
        model = KNNRegressor(1).fit(train, [1.0, 2.0, 3.0])
        assert list(model.predict(written)) == list(model.predict(X)) == [1, 2, 3]
