"""`--out FILE.parquet`: its schema, its readers, and what resuming does that a text file's does not."""

import json
import os
import shutil
from dataclasses import replace
from pathlib import Path

import duckdb
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

from adsight import (
    Ad,
    AdsightError,
    BriefCheck,
    BriefFault,
    Defect,
    ErrorCode,
    Explain,
    Failure,
    Prediction,
    TextLine,
)
from adsight_client.formats import Table
from adsight_client.parquet import results
from adsight_client.parquet.results import ParquetResults
from adsight_client.parquet.schema import SCHEMA
from adsight_client.parquet.stores import Disk
from adsight_client.result_file import ResultFile
from harness import ADSIGHT
from helpers import LEADERBOARD, RECTANGLE, ROOT, run_on_a_full_disk

OUT = "scores.parquet"
BOX = (1, 2, 30, 40)


@pytest.fixture(scope="module")
def full(scorer):
    """A result with every field filled."""
    ad = Ad(RECTANGLE, id="007", placement="meta-reels", regions={"top": (0, 0, 1, 0.5)})
    result = scorer.score(ad, explain=Explain(ocr=False))
    explanation = replace(
        result.explanation,
        text=(TextLine("Snakc", BOX, 0.9),),
        defects=(Defect("garbled_text", 0.9, BOX, "No word.", True), Defect("cut_off", 0.8, BOX, "Cut.", True)),
        defect_probabilities={"garbled_text": 0.9},
        brief=BriefCheck(False, (BriefFault("copy_mismatch", "$2.49", None, None, "Not there."),)),
    )
    return replace(result, explanation=explanation, fitted={"ctr": Prediction(0.02, 0.01, 0.03)})


@pytest.fixture
def ads():
    Path("ads").mkdir()
    for name in ("a.png", os.fsdecode(b"c\xff.png")):
        shutil.copy(LEADERBOARD, Path("ads", name))
    Path("ads/broken.png").write_text("broken")


def opened(model, path=OUT, **options):
    return ParquetResults(path, model, None, lambda _: "int8", **options)


def rows_of(path=OUT):
    return sorted(parquet.read_table(path).to_pylist(maps_as_pydicts="strict"), key=lambda row: row["file"])


def without_nulls(value):
    if isinstance(value, dict):
        return {name: without_nulls(each) for name, each in value.items() if each is not None}
    return [*map(without_nulls, value)] if isinstance(value, list) else value


def test_a_row_holds_all_of_the_json_record(full, expected):
    failure = Failure("z.png", None, ErrorCode.UNREADABLE_IMAGE, "the file is empty")
    written = [each.to_dict() for each in (expected[LEADERBOARD], full, failure)]
    with opened(full.model) as out:
        for record in written:
            out.write(record)
    for row, record in zip(rows_of(), written, strict=True):
        for name, each in (row.pop("fitted") or {}).items():
            row["scores"][name] = each["value"]
            row.setdefault("intervals", {})[name] = [each["low"], each["high"]]
        for rule in (row["rules"] or {}).values():
            rule["evidence"] = json.loads(rule["evidence"])
        assert without_nulls(row) == without_nulls(record)


@pytest.mark.parametrize("keep_parts", [False, True])
def test_pandas_and_duckdb_read_it(full, keep_parts):
    with opened(full.model, keep_parts=keep_parts) as out:
        out.write(full.to_dict())
    [row] = pd.read_parquet(OUT).itertuples()
    assert (row.id, row.scores["memory"], row.text[0]["text"]) == ("007", full.scores.memory, "Snakc")
    query = "select scores.memory, fitted['ctr'].high, defects[1].code, brief.met, rules.image_fidelity.status from"
    assert duckdb.sql(f"{query} '{OUT}{'/*.parquet' * keep_parts}'").fetchall() == [
        (full.scores.memory, 0.03, "garbled_text", False, full.explanation.rules["image_fidelity"].status)
    ]


def test_the_manual_names_every_column():
    manual = (ROOT / "docs/pipelines.md").read_text()
    assert [name for name in SCHEMA.names if f"`{name}`" not in manual] == []


def test_the_table_names_defects_and_an_unmet_brief(full):
    assert "(garbled text, cut off)  (does not meet the brief)" in Table(["ctr"]).line(full.to_dict())


@pytest.mark.parametrize("out", [OUT, f"{OUT}/"])
def test_it_resumes_and_leaves_one_current_row_for_each_ad(score, ads, out):
    assert score("ads", "--out", out) == (1, "", "2 scored, 1 failed\n")
    assert (sorted(os.listdir()), os.path.isdir(OUT)) == (["ads", OUT], out != OUT)
    assert [row["file"] for row in rows_of()] == ["ads/a.png", "ads/broken.png", "ads/c\\udcff.png"]
    stored = {path: path.read_bytes() for path in Path().rglob("*.parquet") if path.is_file()}
    assert score("./ads", "--out", OUT)[2] == "1 failed, 2 scored earlier\n"
    assert stored == {path: path.read_bytes() for path in Path().rglob("*.parquet") if path.is_file()}

    for name in ("a.png", "broken.png"):
        shutil.copy(RECTANGLE, Path("ads", name))
    assert score("ads", "--out", OUT)[2] == "2 scored, 1 scored earlier\n"
    assert [row["width"] for row in rows_of()] == [300, 300, 728]
    assert "without --explain" in score("ads", "--out", OUT, "--explain", "--no-ocr")[2]
    assert score("ads/a.png", "--out", OUT, "--overwrite", "--explain", "--no-ocr")[2] == "1 scored\n"
    assert "with --explain" in score("ads", "--out", OUT)[2]
    assert len(rows_of()) == 1


@pytest.mark.parametrize("step", ["_save", "_write", "_remove"])
def test_a_job_that_is_killed_at_any_step_leaves_each_ad_once(expected, monkeypatch, step):
    monkeypatch.setattr(results, "PART_ROWS", 2)
    ads = [Ad(RECTANGLE, id=str(number)) for number in range(5)]

    def run_job(out):
        unscored = [ad for ad in ads if not out.claim_score(ad)]
        for ad in unscored:
            out.write(replace(expected[RECTANGLE], id=ad.id).to_dict())
        return len(unscored)

    def snapshot(*_):
        """What is on the disk as the job's end reaches this step."""
        if not os.path.exists("../killed"):
            shutil.copytree(".", "../killed")

    os.mkdir("job")
    os.chdir("job")
    with opened(expected[RECTANGLE].model) as out:
        run_job(out)
        original = getattr(out, step)
        is_due = lambda arguments: step != "_write" or arguments[0] == OUT  # noqa: E731
        setattr(out, step, lambda *arguments: (is_due(arguments) and snapshot(), original(*arguments)))
    os.chdir("../killed")
    with opened(expected[RECTANGLE].model) as out:
        assert run_job(out) == (step == "_save")
    assert (os.listdir(), [row["id"] for row in rows_of()]) == ([OUT], [ad.id for ad in ads])


@pytest.mark.parametrize("name", ["scores.jsonl", "scores.csv", OUT])
def test_rows_with_a_brief_resume_beside_plain_ones_but_a_forgotten_brief_loses_nothing(full, expected, name):
    def reopened():
        if name == OUT:
            return opened(full.model)
        return ResultFile(Path(name), full.model, ("ctr",), None, lambda _: "int8")

    with reopened() as out:
        out.write(full.to_dict())
    before = Path(name).read_bytes()
    with pytest.raises(AdsightError, match="it was scored with a brief"), reopened() as out:
        out.write(replace(expected[RECTANGLE], id=full.id).to_dict())
    assert Path(name).read_bytes() == before
    with reopened() as out:
        out.write(expected[LEADERBOARD].to_dict())
    with reopened() as out:
        assert out.claim_score(Ad(LEADERBOARD))
        assert out.has_score(Ad(RECTANGLE, id=full.id))


def test_a_file_or_folder_of_something_else_is_kept(score, ads):
    score("ads", "--out", "ours.parquet")
    pd.read_parquet("ours.parquet").assign(clicks=1).to_parquet("changed.parquet")
    parquet.write_table(pa.table({"clicks": [1]}), "theirs.parquet")
    Path("cut.parquet").write_bytes(Path("ours.parquet").read_bytes()[:-9])
    Path("folder.parquet").mkdir()
    shutil.copy("theirs.parquet", "folder.parquet")
    before = {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}
    causes = {"changed": "another program", "theirs": "not hold adsight's", "cut": "not a whole", "folder": "not write"}
    for name, cause in causes.items():
        status, _, err = score("ads", "--out", f"{name}.parquet")
        assert (status, cause in err) == (2, True)
    assert {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")} == before
    with pytest.raises(AdsightError, match="pass --mix-models"):
        opened("another", "ours.parquet")


def test_two_jobs_cannot_share_it(score, ads, expected):
    with opened("m"):
        assert "another job is writing" in score("ads", "--out", OUT)[2]
    # A bucket has no lock, so the other job gets as far as its file.
    out = opened(expected[RECTANGLE].model)
    out.write(expected[RECTANGLE].to_dict())
    Path(OUT).write_text("the other job's")
    with pytest.raises(AdsightError, match="another job has written"), out:
        pass
    assert (Path(OUT).read_text(), len(Disk().names_in(f"{OUT}.parts"))) == ("the other job's", 1)


def test_a_full_disk_is_named_and_loses_no_row(server, score, ads):
    score("ads", "--out", OUT)
    before = Path(OUT).read_bytes()
    full = run_on_a_full_disk(ADSIGHT, "score", RECTANGLE, "--out", OUT, "--server", server.address)
    assert (full.returncode, Path(OUT).read_bytes(), sorted(os.listdir())) == (2, before, ["ads", OUT])
    assert full.stderr.startswith(f"adsight: error: cannot write {OUT}: ")
    assert full.stderr.endswith("File too large\n")
