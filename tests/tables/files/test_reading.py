"""What a column is taken for, and which cells are refused."""

import pickle

import numpy as np
import pandas as pd
import pytest

from knn_dask.common.errors import InputError
from knn_dask.tables.files.reading import read_table
from knn_dask.tables.parsing.errors import CellError


@pytest.fixture
def column(write, any_blocks):
    def column(cells, separator=",", **options):
        lines = [f"v{separator}label", *(f'"{cell}"{separator}a' for cell in cells)]
        return read_table(write("\n".join(lines)), **options)["v"]

    return column


@pytest.mark.parametrize("late", ["2.5", ""])
def test_integers_that_turn_to_decimals_or_gaps_are_floats_throughout(write, late):
    frame = read_table(write("v,label\n" + "1,a\n2,b\n" * 500_000 + f"{late},a\n"))
    assert frame["v"].dtype == np.float64
    np.testing.assert_array_equal(frame["v"].iloc[[0, 1, -1]], [1, 2, float(late or "nan")])


@pytest.mark.parametrize("marker", ["?", "", " ", "NA", "n/a", "NaN", "NULL", "#N/A"])
def test_gap_markers_among_numbers_are_missing(column, marker):
    np.testing.assert_array_equal(column(["1", marker, "2.5"]), [1, np.nan, 2.5])


def test_among_categories_only_blanks_and_question_marks_are_missing(column):
    read = column(["NA", "EU", "None", "?", ""])
    assert list(read[:3]) == ["NA", "EU", "None"]
    assert read[3:].isna().all()


def test_stated_markers_match_by_spelling_and_by_value(column):
    read = column(["1", "-999.0", "lost", "2.5"], missing=[-999, "lost"])
    np.testing.assert_array_equal(read, [1, np.nan, np.nan, 2.5])


@pytest.mark.parametrize(
    "cells",
    [
        ["007", "12", "130"],
        ["01", "X1", "02"],
        ["2", "3", "4", "5more"] * 5,
        ["<=50K", ">50K"] * 3,
        ["36 months", "60 months"] * 3,
        [f"{row}{seat}" for row in range(1, 20) for seat in "ABCD"],
        [f"1.{minor}.{patch}" for minor in range(9) for patch in range(4)],
        [f"{250 + n}.1" for n in range(90)] + ["V57", "V45", "E909"],
        ["10-19", "20-29", "30-39"],
        ["true", "false", "maybe"],
        [str(1000 + i) for i in range(60)] + [f"PC {i}" for i in range(30)],
    ],
)
def test_codes_and_words_stay_text(column, cells):
    read = column(cells)
    assert (str(read.dtype), list(read)) == ("category", cells)


@pytest.mark.parametrize(
    ("cells", "row"),
    [
        (["1", "2", "oops", "3"], 4),
        (["1", "2"] * 30 + ["#DIV/0!"], 62),
        ([str(i) for i in range(30)] + ["unknown"] * 40, 32),
        ([str(i) for i in range(8)] + ["lost"] * 3, 10),
        (["0.5", "1.5", "2.5", "<0.1", "<0.1"], 5),
        (["0.5", "1.5", "2,5", "3.5"], 4),
        (["1.5 kg", "2.5 lb", "7 kg"], 3),
        (["$1,200.50", "€3.10", "$8"], 3),
        (["$1,200.50", "$3.10", "free", "$8"], 4),
        ([f"{i}%" for i in range(30)] + ["0.25"], 32),
        ([f"{i}k" for i in range(30)] + ["500"], 32),
    ],
)
def test_damaged_numbers_never_pass_for_categories(column, cells, row):
    with pytest.raises(InputError, match=f"table.csv, row {row}, column 'v'.*--nominal"):
        column(cells)
    assert list(column(cells, nominal="V")) == cells


@pytest.mark.parametrize("cell", ["inf", "-Infinity", "1e999"])
def test_infinity_is_refused(column, cell):
    with pytest.raises(InputError, match=r"row 3, column 'v'.*infinite"):
        column(["1", cell, "2"])


@pytest.mark.parametrize(
    ("cells", "separator", "point", "comma"),
    [(["1,234", "5"], ",", 1234, 1.234), (["1.234", "5"], ";", 1.234, 1234)],
)
def test_a_mark_that_could_be_either_needs_the_option(column, cells, separator, point, comma):
    with pytest.raises(InputError, match=r"row 2, column 'v'.*--decimal"):
        column(cells, separator)
    assert column(cells, separator, decimal=".")[0] == point
    assert column(cells, separator, decimal=",")[0] == comma
    assert column(cells, separator, thousands=".")[0] == comma


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1.234", "5"], [1.234, 5]),
        (["1,234", "1,234,567"], [1234, 1234567]),
        (["1,234", "0,5"], [1.234, 0.5]),
        (["1,23,456.5", "+2e3", ".5"], [123456.5, 2000, 0.5]),
        (["1'234.5", "1 000"], [1234.5, 1000]),
    ],
)
def test_the_other_cells_settle_the_mark(column, cells, expected):
    assert list(column(cells)) == expected


def test_flags_are_read_in_any_case(column):
    assert column(["TRUE", "false"]).to_numpy().tolist() == [True, False]
    assert column(["TRUE", "0", "1", "false"]).tolist() == [True, False, True, False]
    assert column(["TRUE", "false"]).dtype == bool
    assert list(column(["True", "", "False"]).dropna()) == [True, False]


def test_accents_are_one_category_however_they_are_stored(column):
    assert list(column(["caf\u00e9", "cafe\u0301"]).cat.categories) == ["caf\u00e9"]


@pytest.mark.parametrize(
    "spelling",
    ["%Y-%m-%d", "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%d-%b-%y", "%B %d, %Y"],
)
@pytest.mark.parametrize("clock", ["", " %H:%M:%S", " %I:%M %p"])
def test_dates_are_times(column, spelling, clock):
    times = pd.to_datetime(["2024-02-01 00:30", "1999-03-04 12:00"] * 3 + ["2024-01-31 17:45"])
    read = column([*times.strftime(spelling + clock), "NA"])
    assert list(read[:-1]) == list(times if clock else times.normalize())
    assert pd.isna(read.iloc[-1])


def test_time_zones_become_utc(column):
    read = column(["2024-01-01T12:00:00.5Z", "2024-01-01T17:30:00.5+05:30"])
    assert list(read) == [pd.Timestamp("2024-01-01 12:00:00.5")] * 2


def test_doubt_about_day_and_month_needs_the_option(column):
    cells = ["01/01/2024", "01/02/2024"]
    with pytest.raises(InputError, match=r"row 3, column 'v'.*--date-order"):
        column(cells)
    assert column(cells, date_order="dmy")[1] == pd.Timestamp("2024-02-01")
    assert column(cells, date_order="mdy")[1] == pd.Timestamp("2024-01-02")


@pytest.mark.parametrize("odd", ["30/02/2024", "01/31/2024", "soon"])
def test_a_cell_that_is_no_date_is_named(column, odd):
    with pytest.raises(InputError, match=r"row 4, column 'v'.*not a date"):
        column(["31/01/2024", "01/02/2024", odd])


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (
            ["$1,512.60", "-$3.10", "$-8", "($2.50)", "0", "N/A"],
            [1512.6, -3.1, -8, -2.5, 0, np.nan],
        ),
        (["$1,512", "$900"], [1512, 900]),
        (["1 512,60 €", "3,10\u00a0€", "1.000,00 €"], [1512.6, 3.1, 1000]),
        (["USD 12.50", "USD 3"], [12.5, 3]),
        (["R$ 1.512,60", "R$ 3,10"], [1512.6, 3.1]),
        (["(12.50)", "3.25", "4.50-"], [-12.5, 3.25, -4.5]),
        (["10.13%", "-2 %", ".5%"], [10.13, -2, 0.5]),
        (["2.5 kg", "3kg", ""], [2.5, 3, np.nan]),
        (["-3.5 °C", "21 °C"], [-3.5, 21]),
        (["1 year", *(f"{n} years" for n in range(2, 9))], range(1, 9)),
    ],
)
def test_amounts_with_one_unit_are_numbers(column, cells, expected):
    np.testing.assert_array_equal(column(cells), expected)


def test_an_amount_whose_mark_could_be_either_needs_the_option(column):
    with pytest.raises(InputError, match=r"row 2, column 'v'.*--decimal"):
        column(["1,512 €", "900 €"])
    assert list(column(["1,512 €", "900 €"], decimal=".")) == [1512, 900]


def test_a_number_past_the_limit_is_named_by_its_file_and_row(column):
    with pytest.raises(CellError, match=r"table.csv, row 4, column 'v': '1e308'.*limit") as caught:
        column(["1", "2", "1e308", "-1e308"])
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.cell.row, error.cell.column) == (4, "v")
    assert error.reason.startswith("is beyond the limit")


@pytest.mark.parametrize(
    "phrase", ["the parcel came {} days late", "包裹晚了{}天才送到家里", "посылка опоздала на {}"]
)
def test_phrases_are_text_unless_a_few_of_them_recur(column, phrase):
    cells = [phrase.format(n) for n in range(12)]
    assert pd.api.types.is_string_dtype(column(cells).dtype)
    assert column(cells * 3).dtype == "category"
    assert column(cells, nominal="v").dtype == "category"
    assert pd.api.types.is_string_dtype(column(["red", "blue"], text="v").dtype)


def test_serial_numbers_are_dates_under_a_name_for_dates(write):
    frame = read_table(write("order_date,salary,y\n45322,45322,a\n45322.75,45323,b\n,45324,a\n"))
    assert list(frame["order_date"][:2]) == list(
        pd.to_datetime(["2024-01-31 00:00", "2024-01-31 18:00"])
    )
    assert frame["salary"].dtype == np.int64
