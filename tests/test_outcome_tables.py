"""Tables as ad platforms and spreadsheets export them."""

import datetime
import shutil
from pathlib import Path

import openpyxl
import pytest

from adsight import AdsightError
from adsight_training.fitting.outcomes import read_outcomes
from adsight_training.fitting.table import read_export
from helpers import RECTANGLE

CLEAN = """image,date,campaign,clicks,impressions
ads/007.png,2026-01-13,a,10,1000
ads/007.png,2026-01-02,a,20,5000
ads/é.png,2026-02-01,b,0,300
"""
JANUARY_2, FEBRUARY_1 = datetime.date(2026, 1, 2).toordinal(), datetime.date(2026, 2, 1).toordinal()
EXPECTED = [("007.png", 0.005, 6000, 0, JANUARY_2), ("é.png", 0, 300, 1, FEBRUARY_1)]


@pytest.fixture(autouse=True)
def _images(_in_a_scratch_folder):
    Path("ads").mkdir()
    for name in ("007.png", "é.png"):
        shutil.copy(RECTANGLE, f"ads/{name}")


def read(text, encoding="utf-8", name="ctr", decimal=None, day_first=None, **named):
    if text is not None:
        Path("results").write_bytes(text.encode(encoding))
    found, omissions = read_outcomes(read_export(Path("results"), name, named), Path("ads"), decimal, day_first)
    columns = (
        [Path(file).name for file in found.files],
        found.values.round(9),
        found.trials,
        found.groups,
        found.first_days,
    )
    return [*zip(*columns, strict=True)], omissions.lines


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (CLEAN, "utf-8"),
        (CLEAN.replace("\n", "\r\n").replace("/", "\\"), "utf-8-sig"),
        (CLEAN.replace(",", "\t").replace("5000", '"5,000"'), "utf-16"),
        (CLEAN.replace(",", ";").replace("5000", "5.000"), "cp1252"),
        ("Ad report, January\n\n" + CLEAN.replace("\n", "\n,,,,\n").replace(",a,", ", A ,", 1), "utf-8"),
        (
            CLEAN.replace("1000", "1 000")
            .replace(",0,", ",,")
            .replace("2026-01-13", "13/01/2026")
            .replace("2026-01-02", "02/01/2026"),
            "utf-8",
        ),
        (
            "AD ID;Day;Campaign name;Link clicks;Impr.;CTR\nÉ;Feb 1, 2026;b;--;300;0%\n7;02.01.2026;a;30;6.000;0,5%\n",
            "utf-8",
        ),
        (
            "File;Date;Group;CTR;Views\n007.png;2026-01-02;a;1,00 %;1000\n"
            "007.png;2026-01-03;a;0,4%;5000\né.png;2026-02-01;b;0;300\n",
            "utf-8",
        ),
    ],
    ids=["clean", "windows", "google", "european", "title", "typed", "ids", "rates"],
)
def test_every_export_reads_like_the_clean_file(text, encoding):
    assert read(text, encoding) == (EXPECTED, [])


def save_workbook(**sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save("results")


def test_xlsx_reads_like_the_clean_file():
    rows = (
        ["Results for January"],
        [],
        ["Ad ID", "Day", "Campaign", "Clicks", "Impressions"],
        [7, datetime.datetime(2026, 1, 2), "a", 30, "6,000"],
        ["é", 46054, "b", None, 300.0],
    )
    save_workbook(Results=rows)
    assert read(None) == (EXPECTED, [])


def test_what_is_left_out_is_listed():
    found, left_out = read(CLEAN + "gone.png,2026-01-01,a,1,10\nads/é.png,2026-01-01,b,0,0\nTotal,,,31,6310\n")
    assert found == EXPECTED
    assert left_out == [
        "passed over 1 row: totals of other rows, from row 7",
        "left out 1 row (0.2% of trials), from row 5: no image for 'gone.png'",
        "left out 1 row (0.0% of trials), from row 6: no value or no trials",
    ]


def test_the_summary_counts_rows_and_trials_but_no_totals():
    Path("results").write_text(CLEAN + "gone,2026-01-01,a,1,1700\ngone,2026-01-02,a,1,2000\ngone,All,a,2,3700\n")
    found, omissions = read_outcomes(read_export(Path("results"), "ctr", {}), None)
    assert omissions.leave_out_file(found.files[1], "damaged").startswith("left out 1 row (3.0% of trials), from row 4")
    assert omissions.summary() == "Left out 3 of 5 rows (40.0% of trials). Passed over 1 row of totals or notes."


PIVOTS = {
    "id once": "Ad ID,Day,Campaign|7,2026-01-13,a,10,1000|,2026-01-02,a,20,5000|é,2026-02-01,b,0,300",
    "id last": "Day,Campaign,Ad ID|2026-01-13,a,7,10,1000|2026-01-02,a,,20,5000|2026-02-01,b,é,0,300",
    "campaign once": "Campaign,Ad ID,Day|a,7,2026-01-13,10,1000|,7,2026-01-02,20,5000|b,é,2026-02-01,0,300",
    "equal halves": "Ad ID,Day,Campaign|7,2026-01-13,a,15,3000|,2026-01-02,,15,3000|é,2026-02-01,b,0,150|"
    ",2026-02-02,,0,150",
    "tabular": "Campaign,Ad ID,Day|a,7,2026-01-13,10,1000|,,2026-01-02,20,5000|,7 Total,,30,6000|a Total,,,30,6000|"
    "b,é,2026-02-01,0,300|,é Total,,0,300|b Total,,,0,300|Grand Total,,,30,6300",
    "outline": "Campaign,Ad ID,Day|a,,,30,6000|,7,,30,6000|,,2026-01-13,10,1000|,,2026-01-02,20,5000|b,,,0,300|"
    ",é,,0,300|,,2026-02-01,0,300",
    "dated total": "Campaign,Ad ID,Day|a,7,2026-01-13,10,1000|,,2026-01-02,20,5000|b,é,2026-02-01,0,300|"
    ",,2026-01-02,30,6300",
    "all days": "Campaign,Ad ID,Day|a,All,All,30,6000|a,7,All,30,6000|a,7,2026-01-13,10,1000|a,7,2026-01-02,20,5000|"
    "b,é,All,0,300|b,é,2026-02-01,0,300",
    "two levels": "Campaign,Ad ID,Day,Age,Gender|a,7,2026-01-02,All,All,30,6010|a,7,2026-01-02,18-24,All,30,6000|"
    "a,7,2026-01-02,18-24,male,10,1000|a,7,2026-01-02,18-24,female,20,5000|b,é,2026-02-01,All,All,0,300",
    "all devices": "Campaign,Ad ID,Day,Device|a,7,2026-01-02,Phone,10,1000|,,,Tablet,20,5000|,,,All devices,30,6000|"
    "b,é,2026-02-01,Phone,0,300|,,,All devices,0,300",
    "all is an audience": "Campaign,Ad ID,Day,Gender|a,7,2026-01-02,All,10,1000|a,7,2026-01-02,Women,20,5000|"
    "b,é,2026-02-01,All,0,300",
}


@pytest.mark.parametrize("layout", PIVOTS)
def test_a_pivot_reads_like_the_clean_file(layout):
    found, lines = read(PIVOTS[layout].replace("|", ",Sum of Clicks,Sum of Impressions\n", 1).replace("|", "\n"))
    assert found == EXPECTED
    assert [line for line in lines if line.startswith("left out")] == []


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace("ads/é", ",2026-01-20,a,5,700\nads/é"),
        "Ad name,Image,Day,Campaign,Clicks,Impressions\nA,7,2026-01-02,a,30,6000\nText ad,,2026-01-20,a,5,700\n"
        "B,é,2026-02-01,b,0,300\n",
    ],
    ids=["a gap", "another ad"],
)
def test_a_blank_id_in_a_flat_table_is_not_the_ad_above(text):
    found, (line,) = read(text)
    assert found == EXPECTED
    assert line.startswith("left out 1 row (10.0% of trials)")


def test_a_total_does_not_join_the_mean_of_values():
    assert read("id,device,value\n7,Phone,2\n7,Tablet,4\n7,Total,6\n")[0][0][1] == 3


HEADER = ["Ad ID", "Day", "Campaign", "Clicks", "Impressions"]
MONTHS = {
    "January": [HEADER, [7, "13/01/2026", "a", 10, 1000], [7, "02/01/2026", "a", 20, 5000]],
    "February": [["February"], ["Impr.", *HEADER[3::-1]], [300, 0, "b", "01/02/2026", "é"]],
}


@pytest.mark.parametrize(
    ("others", "lines"),
    [
        ({}, []),
        ({"Notes": [["Exported on Monday"]]}, ["passed over 1 row: sheet 'Notes' has no header"]),
        (
            {"Year": [["Ad ID", "Clicks", "Impressions"], [7, 30, 6000], ["é", 0, 300]]},
            ["passed over 2 rows: the table from sheet 'Year', row 2 repeats or sums the others"],
        ),
        (
            {"Accounts": [["ID", "Value"], [99, 1]]},
            ["passed over 1 row: the table from sheet 'Accounts', row 2 has other columns and no images"],
        ),
        (
            {"Copy": MONTHS["January"]},
            ["passed over 2 rows: the table from sheet 'January', row 2 repeats or sums the others"],
        ),
    ],
)
def test_every_sheet_is_read_and_no_trial_twice(others, lines):
    save_workbook(**others, **MONTHS)
    assert read(None) == (EXPECTED, lines)


def test_sheets_that_measure_different_things_are_refused():
    save_workbook(**MONTHS, Sales=[[*HEADER[:3], "Conversions", "Impressions"], [7, "13/03/2026", "a", 1, 50]])
    with pytest.raises(AdsightError, match=r"'Conversions'.* at sheet 'Sales', row 2; give them the same columns"):
        read(None)


def test_a_second_header_may_change_the_order():
    text = CLEAN.replace("ads/é.png,2026-02-01,b,0,300", "Impressions,Clicks,Image,Date,Campaign\n300,0,é,2026-02-01,b")
    assert read(text) == (EXPECTED, [])


@pytest.mark.parametrize(
    "dates",
    [
        ("Sun, 01/11/2026", "Fri, 13/11/2026"),
        ("Sun 11/1/26 9:30 PM", "Fri 11/13/26 9:30 PM"),
        ("26-11-01", "26-11-13"),
        ("26/11/01", "26/11/13"),
        ("01-11-26", "13-11-26"),
        ("23:59 1. 11. 2026", "00:00 2. 11. 2026"),
        ("2026-11-01 - 2026-11-07", "2026-11-08 - 2026-11-14"),
        ("2026-11-01T23:00:00-08:00", "20261113"),
        ("1-Nov-26", "Friday, November 13, 2026"),
        ("46327.75", "2026-12"),
    ],
)
def test_the_first_of_november_is_read_however_it_is_written(dates):
    found, _ = read("id;value;day\n" + "".join(f"7;2;{date}\n" for date in dates))
    assert found[0][-1] == datetime.date(2026, 11, 1).toordinal()


def test_dates_that_a_spreadsheet_half_converted_are_refused():
    save_workbook(Results=[HEADER, [7, datetime.datetime(2026, 1, 11), "a", 1, 9], [7, "13/11/2026", "a", 1, 9]])
    with pytest.raises(AdsightError, match=r"row 3.*may have swapped"):
        read(None)


@pytest.mark.parametrize("written", ["1234.0", "1234,00", '="1234"', '"=""1234"""', "'1234", "1,234", "1 234", "01234"])
def test_an_id_matches_however_a_spreadsheet_writes_it(written):
    shutil.copy(RECTANGLE, "ads/1234.png")
    assert read(f"id;value\n{written};2\n")[0][0][0] == "1234.png"


@pytest.mark.parametrize("rounded", ["120235123456789000", "1.20235E+17", 1.2023512345678912e17, 120235123456789000])
def test_a_rounded_id_is_named_as_the_cause(rounded):
    shutil.copy(RECTANGLE, "ads/120235123456789123.png")
    save_workbook(Results=[["Ad ID", "Value"], [7, 1], [rounded, 2]])
    with pytest.raises(AdsightError, match=r"row 3, column 'Ad ID'.*has rounded the id to 15 digits"):
        read(None)


def test_the_column_that_matches_the_files_names_the_images():
    text = "Ad ID,Ad name,Value\n1.20235E+17,007,2\n7,é,3\n"
    assert [ad[:2] for ad in read(text)[0]] == [("007.png", 2), ("é.png", 3)]
    with pytest.raises(AdsightError, match="has rounded the id"):
        read(text, image="Ad ID")


def test_options_name_other_columns_and_settle_what_is_ambiguous():
    text = "Bild;Umsatz;Tag\n7;1,250;01/02/2026\n"
    found, _ = read(text, image="bild", value="Umsatz", date="Tag", decimal=",", day_first=True)
    assert found == [("007.png", 1.25, 1, 0, FEBRUARY_1)]
    assert read("image,value\n,$\n7,(\N{FULLWIDTH DIGIT TWO})\n")[0][0][1] == -2
    assert read("image,clicks,views\n7,n/a,90\n7,1,10\n")[0][0][1] == 0.1
    assert read("image,clicks,views,roas\n7,1,10,-2.500\n", name="roas")[0][0][1] == -2.5


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "found no header"),
        ("Bild,Klicks\n7,1\n", r"Its columns seem to be \['Bild', 'Klicks'\]"),
        ("image,value\n", "as there are no rows"),
        ("image,value\nother,1\n", "names an image, such as 'other'"),
        ("image;value\n7;1,250\n", "row 2, column 'value': '1,250' may have a decimal mark or a thousands mark"),
        ("image;value\n7;1,5\né;2.5\n", "is not a number like the others"),
        ("image,value\n7,1\né,#DIV/0!\n", "row 3, column 'value': '#DIV/0!' is not a number"),
        ("image,value\n7,2%\né,3\n", "has no percent sign"),
        ("image,value\n7,0,5\n", "more cells than the header"),
        ("image,value,Value\n7,1,2\n", "two columns named"),
        ("image,value,date\n7,1,01/02/2026\n", "--date-order"),
        ("image;value;date\n7;1;Mon, 01/11/2026\n", "--date-order"),
        ("image,value,date\n7,1,26-11-25\n", "more than one order"),
        ("image,value,date\n7,1,13/01/2026\n7,1,01/14/2026\n", "not a date in the same order"),
        ("image,value,date\n7,1,Monday\n", "not a date with a year"),
        ("image,value,date\n7,1,1-Nov\n", "not a date with a year"),
        ("id,device,clicks,views\n7,Phone,1,10\n7,Total,3,50\n", "row 3, column 'device': 'Total' looks like a total"),
        ("image,value,date\n7,1,soon\n", "'soon' is not a date"),
        ("image,value\n1.20235E+17,1\n", "has rounded the id"),
        ("image,clicks,impressions\n7,100,3\n", "swapped"),
        ("image,clicks,impressions\n7,-1,3\n", "is negative"),
        ("image,clicks,conversions,impressions\n7,2,1,30\n", "could count clicks or conversions"),
    ],
)
def test_a_fault_or_an_ambiguity_is_named(text, cause):
    with pytest.raises(AdsightError, match=cause):
        read(text, name="mine")


def test_a_share_without_trials_is_fitted_as_a_rate():
    Path("results").write_text("image,ctr\n7,2%\né,0\n")
    found, _ = read_outcomes(read_export(Path("results"), "ctr", {}), Path("ads"))
    assert (found.is_rate, found.values.tolist()) == (True, pytest.approx([0.02, 0]))


def test_an_id_that_fits_two_files_is_refused():
    shutil.copy(RECTANGLE, "ads/007.jpg")
    with pytest.raises(AdsightError, match="'007' could be"):
        read("id,value\n007,1\n")
