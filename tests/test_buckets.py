"""Ads and results in an S3-compatible server and in an emulator of Google Cloud Storage."""

import io
import json
import os
import shutil
import sys
import urllib.request
from dataclasses import replace
from pathlib import Path
from urllib.parse import quote

import boto3
import pytest
from pyarrow import parquet

from adsight.sources import remote
from adsight.sources.limits import MAX_FILE_BYTES
from adsight_client.cli import main
from harness import ADSIGHT
from helpers import LEADERBOARD, RECTANGLE, records, run
from services import gcs_server, s3_server
from test_sources import listed, outcome_of, write_shard

pytestmark = pytest.mark.full


@pytest.fixture(scope="module")
def _s3():
    with s3_server() as environment, pytest.MonkeyPatch.context() as patch:
        for name, value in environment.items():
            patch.setenv(name, value)
        remote._filesystem.cache_clear()
        yield boto3.client("s3")
    remote._filesystem.cache_clear()


class Bucket:
    def __init__(self, s3, name):
        self.s3, self.name, self.url = s3, name, f"s3://{name}"
        s3.create_bucket(Bucket=name)

    def put(self, key, content):
        self.s3.put_object(
            Bucket=self.name, Key=key, Body=content.read_bytes() if isinstance(content, Path) else content
        )

    def get(self, key):
        return self.s3.get_object(Bucket=self.name, Key=key)["Body"].read()

    def names(self):
        return [each["Key"] for each in self.s3.list_objects_v2(Bucket=self.name)["Contents"]]


@pytest.fixture
def bucket(_s3):
    return Bucket(_s3, f"ads-{os.urandom(4).hex()}")


def test_a_prefix_scores_as_the_local_files(score, expected, bucket):
    objects = {"[a] é?*.PNG": RECTANGLE, "deeper/": b"", "deeper/download": LEADERBOARD, "empty.png": b""}
    for key, content in (objects | {"_SUCCESS": b"", "a.json": b"{}", ".cache/a.png": RECTANGLE}).items():
        bucket.put(f"new/{key}", content)
    bucket.put("newer/a.png", RECTANGLE)
    status, out, err = score(f"{bucket.url}/new")
    first, second, empty = records(out)
    assert first == expected[RECTANGLE].to_dict() | {"file": f"{bucket.url}/new/[a] é?*.PNG"}
    assert second == expected[LEADERBOARD].to_dict() | {"file": f"{bucket.url}/new/deeper/download"}
    assert empty["error"] == {"code": "unreadable_image", "message": "the file is empty"}
    assert (status, err.startswith("2 scored, 1 failed; 3 left out")) == (1, True)
    assert records(score(second["file"])[1]) == [second]
    assert len(listed(bucket.url)) == 4


def test_a_long_prefix_is_listed_to_its_end(bucket, monkeypatch):
    for number in range(5):
        bucket.put(f"{number}.png", b"ad")
    files = remote.filesystem(bucket.url)
    call = files.call_s3
    monkeypatch.setattr(files, "call_s3", lambda *arguments, **options: call(*arguments, MaxKeys=2, **options))
    assert [ad.file for ad in listed(f"{bucket.url}/")] == [f"{bucket.url}/{number}.png" for number in range(5)]


def test_shards_and_manifests_in_a_bucket(score, scorer, expected, bucket):
    for shard in ("a.zip", "b.tar", "c.tgz"):
        bucket.put(f"job/shards/{shard}", Path(write_shard(shard, {"ad.png": RECTANGLE.read_bytes()})))
    bucket.put("logo.png", LEADERBOARD)
    lines = [
        {"file": "shards/", "id": "all"},
        {"file": "shards/a.zip::ad.png"},
        {"file": "shards/b.tar::ad.png", "brief": {"logo": "../logo.png"}},
    ]
    bucket.put("job/ads.jsonl", "\n".join(map(json.dumps, lines)).encode())
    status, out, _ = score(f"{bucket.url}/job/ads.jsonl", "--no-ocr")
    assert [each["scores"] for each in records(out)] == [expected[RECTANGLE].to_dict()["scores"]] * 5
    assert (status, [each.get("id") for each in records(out)]) == (0, ["all"] * 3 + [None] * 2)
    member = f"{bucket.url}/job/shards/a.zip::ad.png"
    assert scorer.score(member) == replace(expected[RECTANGLE], file=member)


def test_a_presigned_url_and_a_zip_behind_one(score, expected, bucket):
    bucket.put("é a.png", RECTANGLE)
    bucket.put("big.zip", Path(write_shard("big.zip", {"filler.bin": os.urandom(9 * 2**20), "a.png": b"ad"})))
    image, shard = (
        bucket.s3.generate_presigned_url("get_object", {"Bucket": bucket.name, "Key": key})
        for key in ("é a.png", "big.zip")
    )
    assert records(score(image)[1]) == [expected[RECTANGLE].to_dict() | {"file": image.partition("?")[0]}]
    assert [(ad.file, ad.content()) for ad in listed(shard)] == [(f"{shard.partition('?')[0]}::a.png", b"ad")]


def test_rank_and_report_take_a_bucket(server, bucket, capfd):
    bucket.put("a.png", RECTANGLE)
    bucket.put("b.tgz", Path(write_shard("b.tgz", {"b.png": LEADERBOARD.read_bytes()})))
    main(["rank", bucket.url, "--no-ocr", "--server", server.address])
    assert {each["file"] for each in records(capfd.readouterr().out) if each["rank"]} == {
        f"{bucket.url}/a.png",
        f"{bucket.url}/b.tgz::b.png",
    }
    assert main(["report", bucket.url, "--no-ocr", "--server", server.address]) == 0
    assert Path("report.html").read_text().count("data:image/jpeg") >= 2


def test_what_is_absent_or_too_large(score, bucket):
    bucket.put("huge.png", bytes(MAX_FILE_BYTES + 9))
    assert outcome_of(f"{bucket.url}/huge.png").startswith("image_too_large")
    assert outcome_of(f"{bucket.url}/a.png") == "unreadable_file: cannot read the file: No such file or directory"
    for arguments, cause in [
        ([f"{bucket.url}/nothing/"], "no images in"),
        (["s3://no-such-bucket/ads/"], "cannot list s3://no-such-bucket/ads/"),
        ([f"{bucket.url}/a.jsonl"], "cannot read"),
        ([RECTANGLE, "--out", "s3://no-such-bucket/a.parquet"], "cannot write s3://no-such-bucket/a.parquet"),
    ]:
        status, _, err = score(*arguments)
        assert (status, cause in err) == (2, True), err


def test_a_missing_extra_is_named():
    hidden = "import sys; sys.modules['s3fs'] = None; from adsight_client.cli import main; sys.exit(main())"
    refused = run(sys.executable, "-c", hidden, "score", "s3://ads/new")
    assert (refused.returncode, 'pip install ".[s3]"' in refused.stderr) == (2, True)


@pytest.mark.parametrize("out", ["scores.parquet", "scores.parquet/"])
def test_results_in_a_bucket_resume(score, bucket, out):
    bucket.put("ads/a.png", RECTANGLE)
    bucket.put("ads/b.png", RECTANGLE)
    job = (f"{bucket.url}/ads", "--out", f"{bucket.url}/{out}")
    assert [score(*job)[2], score(*job)[2]] == ["2 scored\n", "2 scored earlier\n"]
    bucket.put("ads/b.png", LEADERBOARD)
    assert score(*job)[2] == "1 scored, 1 scored earlier\n"
    files = bucket.names()[2:]
    assert len(files) == 1 + out.endswith("/")
    assert [row["width"] for key in files for row in parquet.read_table(io.BytesIO(bucket.get(key))).to_pylist()] == [
        300,
        728,
    ]


def test_google_cloud_storage(server, expected):
    shutil.copy(RECTANGLE, "é a.png")
    with gcs_server("ads") as environment:
        root, opener = (
            environment["STORAGE_EMULATOR_HOST"],
            urllib.request.build_opener(urllib.request.ProxyHandler({})),
        )
        for name in ("é a.png", write_shard("b.zip", {"b.png": LEADERBOARD.read_bytes()})):
            upload = f"{root}/upload/storage/v1/b/ads/o?uploadType=media&name={quote(f'new/{name}', '')}"
            opener.open(urllib.request.Request(upload, Path(name).read_bytes(), {"Content-Type": "image/png"}))
        job = [ADSIGHT, "score", "gs://ads/new", "--out", "gs://ads/scores.parquet", "--server", server.address]
        assert [run(*job, env=os.environ | environment).stderr for _ in range(2)] == [
            "2 scored\n",
            "2 scored earlier\n",
        ]
        stored = opener.open(f"{root}/download/storage/v1/b/ads/o/scores.parquet?alt=media").read()
    assert {row["file"]: row["scores"] for row in parquet.read_table(io.BytesIO(stored)).to_pylist()} == {
        "gs://ads/new/é a.png": vars(expected[RECTANGLE].scores),
        "gs://ads/new/b.zip::b.png": vars(expected[LEADERBOARD].scores),
    }
