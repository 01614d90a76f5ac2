"""Shards and the web give the scores of the local file, and a URL's secrets go nowhere."""

import io
import json
import logging
import os
import shutil
import ssl
import tarfile
import threading
import zipfile
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import ClassVar

import pytest
import trustme

from adsight import Ad, ScoringError
from adsight.images.sources import ImageFinder
from adsight.scorer.prefetching import FETCHED_AHEAD, fetched_ahead
from adsight.sources import remote
from adsight.sources.limits import MAX_FILE_BYTES
from adsight.sources.locations import beside, public_name
from adsight.sources.reading import read_file
from adsight_client.cli import main
from adsight_client.inputs import list_ads, unpacked
from adsight_client.manifests import Manifests
from harness import ADSIGHT
from helpers import LEADERBOARD, RECTANGLE, records, run, wait_until
from services import Files, web_server

SECRET = "s3cr%2Fet%3D"
SIGNED = f"X-Amz-Credential={SECRET}&X-Amz-Date=20270101&X-Amz-Signature={SECRET}"
MEMBERS = {
    "./b/é 1.png": RECTANGLE.read_bytes(),
    "b/é 1.json": b"{}",
    "__MACOSX/b/._é 1.png": b"\0\5\26\7",
    "cut.jpg": b"no image",
    "download": LEADERBOARD.read_bytes(),
}


def write_shard(path, members=MEMBERS):
    if path.endswith(".zip"):
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in members.items():
                archive.writestr(name, content)
        return path
    with tarfile.open(path, "w:gz" if path.endswith("gz") else "w") as archive:
        for name, content in members.items():
            (entry := tarfile.TarInfo(name)).size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return path


def listed(*paths):
    with Manifests() as manifests:
        return [*unpacked(list_ads(paths, finder := ImageFinder(), manifests), finder)]


def outcome_of(location):
    try:
        return Ad(location).content() if isinstance(location, str) else location.content()
    except ScoringError as error:
        return str(error)


class Site(Files):
    """Files, and the ways in which a site misbehaves."""

    asked: ClassVar = Counter()
    released = threading.Event()

    def do_GET(self):  # noqa: N802
        self.asked[self.path] += 1
        path, _, query = self.path.partition("?")
        if path.startswith("/private/") and query != SIGNED:
            self.send_error(403)
        elif path == "/busy.png" and self.asked[self.path] == 1:
            self.send_error(503)
        elif path in ("/huge.png", "/endless.png", "/short.png"):
            self.send_response(200)
            if path != "/endless.png":
                self.send_header("Content-Length", MAX_FILE_BYTES + 1 if path == "/huge.png" else 9)
            self.end_headers()
            self.close_connection = True
            while path == "/endless.png":
                self.wfile.write(bytes(2**20))
        else:
            if path.startswith("/slow"):
                self.released.wait(60)
            super().do_GET()


@pytest.fixture
def site(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setattr(remote, "RETRY_PAUSES_S", (0, 0))
    Path("private").mkdir()
    for name in ("private/a.png", "é #1.png", "busy.png", "slow.png"):
        shutil.copy(RECTANGLE, name)
    Site.asked.clear()
    Site.released.clear()
    with web_server(Path(), Site) as url:
        yield url
        Site.released.set()


@pytest.mark.parametrize("shard", ["ads.zip", "ads.tar", "ads.tar.gz"])
def test_a_shard_scores_as_its_files_and_is_not_unpacked(score, expected, shard):
    status, out, err = score(write_shard(shard))
    first, cut, last = records(out)
    assert first == expected[RECTANGLE].to_dict() | {"file": f"{shard}::b/é 1.png"}
    assert last == expected[LEADERBOARD].to_dict() | {"file": f"{shard}::download"}
    assert (status, cut["error"]["code"], os.listdir()) == (1, "unreadable_image", [shard])
    assert err.endswith(f"2 left out as hidden or not images: {shard}::b/é 1.json, {shard}::__MACOSX/b/._é 1.png\n")


def test_a_member_is_read_by_the_name_in_its_result():
    for shard in ("ads.zip", "ads.tar"):
        assert read_file(f"{write_shard(shard)}::b/é 1.png") == RECTANGLE.read_bytes()
        assert outcome_of(f"{shard}::other.png").endswith("the shard has no such member")
        assert read_file(f"{write_shard(shard, {'other.png': b'new'})}::other.png") == b"new"
    assert outcome_of(f"{write_shard('ads.tgz')}::download").endswith("name the shard itself")
    Path("a::b.png").write_bytes(b"plain")
    assert read_file("a::b.png") == b"plain"


@pytest.mark.parametrize("shard", ["ads.zip", "ads.tar", "ads.tgz"])
def test_a_shard_that_is_cut_anywhere_loses_no_ad_without_an_error(shard):
    members = {f"{number}.png": os.urandom(700) for number in range(3)}
    whole = Path(write_shard(shard, members)).read_bytes()
    for length in range(0, min(len(whole), 5200), 64):
        Path(shard).write_bytes(whole[:length])
        outcomes = [*map(outcome_of, listed(shard))]
        assert outcomes == [*members.values()] or outcomes[-1].startswith("unreadable_file"), length


def test_a_mended_shard_loses_its_error_and_resumes(score):
    whole = Path(write_shard("ads.tar", {"a.png": MEMBERS["download"], "b.png": MEMBERS["download"]})).read_bytes()
    Path("ads.tar").write_bytes(whole[: whole.index(b"b.png")])
    assert score("ads.tar", "--out", "out.jsonl")[2] == "1 scored, 1 failed\n"
    Path("ads.tar").write_bytes(whole)
    assert score("./ads.tar", "--out", "out.jsonl", "--heatmaps", "maps")[2] == "2 scored\n"
    assert score("./ads.tar", "--out", "out.jsonl", "--heatmaps", "maps")[2] == "2 scored earlier\n"
    assert [row["heatmap"] for row in records(Path("out.jsonl").read_text())] == ["maps/a.png", "maps/b.png"]


def test_a_member_over_the_limit_fails_alone():
    write_shard("ads.zip", {"bomb.png": bytes(MAX_FILE_BYTES + 1), "next.png": b"ad"})
    assert [*map(outcome_of, listed("ads.zip"))] == ["image_too_large: the file is over the limit of 64 MB", b"ad"]


def test_a_shard_without_images_is_a_wrong_call(score):
    status, _, err = score(write_shard("ads.zip", {"notes.txt": b"none"}))
    assert (status, "no images in ads.zip; 1 left out" in err) == (2, True)


def test_a_url_scores_as_its_file_in_python(scorer, expected, site):
    result = scorer.score(f"{site}/private/a.png?{SIGNED}")
    assert result == replace(expected[RECTANGLE], file=f"{site}/private/a.png")
    assert read_file(f"{site}/é %231.png") == read_file(f"{site}/%C3%A9%20%231.png") == RECTANGLE.read_bytes()


def test_https_needs_a_certificate_that_is_trusted(server, expected):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path("ca.pem")
    with web_server(RECTANGLE.parent, tls=context) as site:
        url = f"{site}/{RECTANGLE.name}"
        assert "certificate verify failed" in outcome_of(url)
        trusting = os.environ | {"SSL_CERT_FILE": "ca.pem", "no_proxy": "*"}
        scored = run(ADSIGHT, "score", url, "--server", server.address, env=trusting)
    assert (records(scored.stdout), scored.stderr) == ([expected[RECTANGLE].to_dict() | {"file": url}], "1 scored\n")


def test_each_failed_fetch_has_its_code_and_cause(site, monkeypatch):
    monkeypatch.setattr(remote, "DOWNLOAD_S", 0.2)
    assert outcome_of(f"{site}/slow.png") == "unreadable_file: cannot read the file: the server took too long"
    monkeypatch.setattr(remote, "DOWNLOAD_S", 60)
    assert outcome_of(f"{site}/absent.png") == "unreadable_file: cannot read the file: No such file or directory"
    assert outcome_of(f"{site}/private/a.png") == "unreadable_file: cannot read the file: the server answered 403"
    assert outcome_of(f"{site}/short.png").startswith("unreadable_file: cannot read the file: Response payload is not")
    assert (
        outcome_of(f"{site}/huge.png")
        == outcome_of(f"{site}/endless.png")
        == ("image_too_large: the file is over the limit of 64 MB")
    )
    assert outcome_of(f"{site}/busy.png") == RECTANGLE.read_bytes()
    assert [Site.asked[f"/{name}.png"] for name in ("absent", "short", "busy", "huge")] == [1, 3, 2, 1]


def test_downloads_run_side_by_side_and_only_so_far_ahead(site):
    urls = (f"{site}/slow.png?{number}" for number in range(1000))
    first = next(ahead := fetched_ahead(map(Ad, urls)))
    wait_until(lambda: len(Site.asked) == FETCHED_AHEAD)
    assert next(urls).endswith(f"?{FETCHED_AHEAD + 1}")
    Site.released.set()
    assert first.content() == next(ahead).content() == RECTANGLE.read_bytes()


def test_secrets_reach_no_result_message_or_log(server, site, capfd, caplog):
    caplog.set_level(logging.DEBUG)
    write_shard("private/ads.tgz")
    Path("private/bad.jsonl").write_text("{")
    with web_server(Path()) as gone:
        pass
    urls = [
        f"{site}/private/a.png?{SIGNED}",
        f"{site}/private/ads.tgz?{SIGNED}",
        f"{site.replace('//', f'//me:{SECRET}@')}/busy.png?key={SECRET}#{SECRET}",
        *(f"{root}/private/{name}?key={SECRET}" for name in ("a.png", "a.zip", "a.tar") for root in (site, gone)),
        f"http://127.0.0.1:port/a.png?key={SECRET}",
    ]
    calls = [
        (["score", *urls, "--out", "out.csv", "--heatmaps", "maps"], 1),
        (["report", *urls, "--no-ocr"], 1),
        (["score", f"{site}/private/bad.jsonl?{SIGNED}"], 2),
        (["score", f"{site}/private/bad.jsonl?key={SECRET}"], 2),
    ]
    for arguments, status in calls:
        assert main([*arguments, "--server", server.address]) == status
    printed = "".join(capfd.readouterr())
    assert "4 scored, 8 failed" in printed
    assert Path("report.html").read_text().count("data:image/jpeg") >= 4
    written = [printed, caplog.text, Path("out.csv").read_text(), Path("report.html").read_text(), *os.listdir("maps")]
    assert "s3cr" not in "".join(written)


@pytest.mark.parametrize(
    "signing",
    [
        SIGNED,
        "AWSAccessKeyId=A&Signature=B&Expires=1&x-amz-security-token=C",
        "X-Goog-Algorithm=A&X-Goog-Signature=B",
        "Policy=A&Signature=B&Key-Pair-Id=C",
        "sp=r&st=1&se=2&spr=https&sv=3&sr=b&sig=A",
    ],
)
def test_a_url_keeps_its_name_when_it_is_signed_again_and_a_query_tells_ads_apart(signing):
    assert public_name(f"https://cdn.test/a.png?{signing}") == "https://cdn.test/a.png"
    assert public_name(f"https://cdn.test/get?id=1&{signing}") == public_name("https://cdn.test/get?id=1")
    assert len({public_name(f"https://cdn.test/get?{query}") for query in ("id=1", "id=2", "st=1", "st=2")}) == 4


@pytest.mark.parametrize(
    ("manifest", "file", "location"),
    [
        ("job/m.jsonl", "a.zip::b/c.png", "job/a.zip::b/c.png"),
        ("job/m.jsonl", "", ""),
        ("job/m.jsonl", "s3://ads/a.png", "s3://ads/a.png"),
        ("s3://ads/job/m.jsonl", "../new/", "s3://ads/new/"),
        ("gs://ads/m.jsonl", "./a?.png", "gs://ads/a?.png"),
        ("s3://ads/job/m.jsonl", "/etc/a.png", "s3://ads/etc/a.png"),
        ("https://cdn.test/job/m.jsonl?sig=1", "/etc/a.zip::b.png", "https://cdn.test/etc/a.zip::b.png"),
        ("https://cdn.test/job/m.jsonl", "file:///a #1.png", "https://cdn.test/job/file%3A/a%20%231.png"),
    ],
)
def test_a_manifests_files_lie_beside_it_and_a_remote_one_names_no_local_file(manifest, file, location):
    assert beside(manifest, file) == location


def test_a_remote_manifest_and_its_logo_are_fetched_once(score, site):
    write_shard("ads.tar", {"a.png": MEMBERS["download"]})
    shutil.copy(LEADERBOARD, "logo.png")
    lines = [{"file": file, "id": "x", "brief": {"logo": "logo.png"}} for file in ("é #1.png", "ads.tar")]
    Path("ads.jsonl").write_text("\n".join(map(json.dumps, lines)))
    there, here = (records(score(manifest, "--no-ocr")[1]) for manifest in (f"{site}/ads.jsonl", "ads.jsonl"))
    assert [each.pop("file") for each in there] == [f"{site}/%C3%A9%20%231.png", f"{site}/ads.tar::a.png"]
    assert [each.pop("file") for each in here] == ["é #1.png", "ads.tar::a.png"]
    assert there == here
    assert [(each["id"], each["text"]) for each in here] == [("x", [])] * 2
    assert Site.asked["/logo.png"] == Site.asked["/ads.jsonl"] == 1

    os.remove("logo.png")
    status, _, err = score(f"{site}/ads.jsonl")
    assert (status, f"line 1: the brief: its logo {site}/logo.png: cannot read" in err) == (2, True)


def test_urls_resume_with_one_download_each_and_keep_their_scores_through_an_outage(score, site):
    job = (f"{site}/private/a.png?{SIGNED}", "--out", "out.jsonl")
    assert [score(*job)[2], score(*job)[2]] == ["1 scored\n", "1 scored earlier\n"]
    assert Site.asked.total() == 2
    assert score(f"{site}/private/a.png?X-Amz-Signature=expired", *job[1:])[2] == "1 failed\n"
    assert ["error" in row for row in records(Path("out.jsonl").read_text())] == [False, True]
