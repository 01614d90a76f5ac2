"""Tables as ad platforms and spreadsheets export them."""

import datetime
import shutil
from pathlib import Path

import openpyxl
import pytest

from adsight import AdsightError
from adsight_training.fitting.outcomes import read_outcomes
from adsight_training.fitting.table import read_table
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
    found, left_out = read_outcomes(read_table(Path("results"), name, named), Path("ads"), decimal, day_first)
    columns = (
        [Path(file).name for file in found.files],
        found.values.round(9),
        found.trials,
        found.groups,
        found.first_days,
    )
    return [*zip(*columns, strict=True)], left_out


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


def test_xlsx_reads_like_the_clean_file():
    book = openpyxl.Workbook()
    sheet = book.create_sheet("Results")
    for row in (
        ["Results for January"],
        [],
        ["Ad ID", "Day", "Campaign", "Clicks", "Impressions"],
        [7, datetime.datetime(2026, 1, 2), "a", 30, "6,000"],
        ["é", 46054, "b", None, 300.0],
    ):
        sheet.append(row)
    book.save("results")
    assert read(None) == (EXPECTED, [])


def test_what_is_left_out_is_listed():
    found, left_out = read(CLEAN + "gone.png,2026-01-01,a,1,10\nads/é.png,2026-01-01,b,0,0\nTotal,,,31,6310\n")
    assert found == EXPECTED
    assert left_out == [
        "no image for 'gone.png' (row 5)",
        "no image for 'Total' (row 7)",
        "1 rows without a value or without trials, from row 6",
    ]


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
    found, _ = read_outcomes(read_table(Path("results"), "ctr", {}), Path("ads"))
    assert (found.is_rate, found.values.tolist()) == (True, pytest.approx([0.02, 0]))


def test_an_id_that_fits_two_files_is_refused():
    shutil.copy(RECTANGLE, "ads/007.jpg")
    with pytest.raises(AdsightError, match="'007' could be"):
        read("id,value\n007,1\n")
