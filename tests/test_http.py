"""The HTTP API as a caller meets it."""

import base64
import json
import re
import shutil
import sys
from pathlib import Path

import jsonschema
import pytest
from aiohttp.test_utils import make_mocked_request
from PIL import Image, ImageDraw

from adsight import Ad, Brief, Explain
from adsight.ranking import rank
from adsight.triton.listener import Listener
from adsight_client.cli import main
from adsight_client.web.origins import objection
from harness import encode
from helpers import FEED, LEADERBOARD, RECTANGLE, ROOT, records, run
from over_http import http_for, images, refusal

AD = RECTANGLE.read_bytes()
BRIEF = {"brand": "Café Sunpress", "require": ["face"], "logo": "logo.png"}


@pytest.fixture
def http(server):
    with http_for(server) as caller:
        yield caller


@pytest.fixture
def campaign():
    """What a user has in the working folder."""
    shutil.copy(RECTANGLE, "ad.jpg")
    shutil.copy(LEADERBOARD, "other.png")
    Path("broken.png").write_bytes(AD[:200])
    Path("brief.json").write_text(json.dumps(BRIEF, ensure_ascii=False), "utf-8-sig")
    logo = Image.new("RGB", (600, 300), "white")
    ImageDraw.Draw(logo).ellipse((50, 50, 500, 250), "orange")
    Path("logo.png").write_bytes(encode(logo, "PNG"))
    return [*map(Path, ["ad.jpg", "broken.png", "other.png"])]


def saved_brief():
    return [(name, (file, Path(file).read_bytes())) for name, file in (("brief", "brief.json"), ("logo", "logo.png"))]


def check_against_the_description(http, name, record):
    components = http.get("/openapi.json").json()["components"]
    jsonschema.validate(record, {"$ref": f"#/components/schemas/{name}", "components": components})
    return components["schemas"][name]


def test_every_example_scores_as_its_local_file_does(http, expected):
    for path, result in expected.items():
        assert http.post("/v1/score", data=path.read_bytes()).json() == result.to_dict() | {"file": None}


def test_a_form_names_its_file_and_a_body_may_come_in_chunks(http, expected):
    record = expected[RECTANGLE].to_dict()
    name = 'a "b"; é.png'
    assert http.post("/v1/score", files={"image": (name, AD)}).json() == record | {"file": name}
    assert http.post("/v1/score", data=iter([AD[:99], AD[99:]])).json() == record | {"file": None}


def test_every_field_does_what_it_does_in_process_and_is_described(http, scorer, campaign):
    box, regions, thresholds = [10, 10, 90, 60], {"top": [0, 0, 1, 0.5]}, {"image_fidelity": 0.25}
    keys = Brief.read("brief.json").to_request()
    form = {"boxes": [{"kind": "logo", "box": box}], "regions": regions, "thresholds": thresholds, "brief": keys}
    query = {"id": "spring-17", "placement": "google-display", "saliency": "itti-koch", "ocr": True}
    files = {name: (None, json.dumps(value)) for name, value in form.items()} | {"image": ("ad.jpg", AD)}
    record = http.post("/v1/score", params=query, files=files).json()

    explain = Explain("itti-koch", True, thresholds, regions, Brief.from_request(keys))
    ad = Ad("ad.jpg", [("logo", box)], "spring-17", "google-display")
    assert record == scorer.score(ad, explain=explain).to_dict()
    assert record.keys() <= check_against_the_description(http, "Result", record)["properties"].keys()


@pytest.mark.parametrize(
    ("query", "explain"),
    [("explain&ocr=0", Explain(ocr=False)), ("ocr=false", False), ("explain=False&placement=", False)],
)
def test_a_query_says_whether_to_explain(http, scorer, query, explain):
    assert http.post(f"/v1/score?{query}", data=AD).json() == scorer.score(AD, explain=explain).to_dict()


def test_a_ranking_is_the_commands_with_a_saved_brief_and_a_broken_file(http, server, campaign, capsys):
    main(["rank", *map(str, campaign), "--brief=brief.json", "--by=memory", "--server", server.address])
    standings = http.post("/v1/rank?by=memory", files=images(*campaign) + saved_brief()).json()
    assert standings == records(capsys.readouterr().out)
    assert (standings[-1]["file"], standings[-1]["faults"]) == ("broken.png", ["unreadable_image"])
    for standing in standings:
        check_against_the_description(http, "Standing", standing)


def test_a_report_is_the_commands(http, server, campaign):
    main(["report", *map(str, campaign), "--no-ocr", "--placement=meta-feed", "--server", server.address])
    response = http.post("/v1/report?ocr=false&placement=meta-feed", files=images(*campaign))
    assert response.headers["Content-Type"] == "text/html; charset=utf-8"
    assert response.content == Path("report.html").read_bytes()


@pytest.mark.parametrize(("given", "ids"), [([], ["1", "2"]), (["a", "b"], ["a", "b"])])
def test_ads_with_one_name_can_be_told_apart_in_a_ranking(http, given, ids):
    files = [("image", ("blob", b"\xff")), ("image", ("blob", AD))]
    standings = http.post("/v1/rank?ocr=false", data={"id": given}, files=files).json()
    assert [(each["id"], "error" in each) for each in standings] == [(ids[1], False), (ids[0], True)]


def form(**fields):
    parts = {name: value if isinstance(value, tuple) else (None, value) for name, value in fields.items()}
    return {"files": {"image": ("ad.png", AD)} | parts}


NO_LOGO = base64.b64encode(b"no picture").decode()
FAULTS = [
    ("score", {"data": b""}, "422 unreadable_image: the file is empty"),
    ("score", {"data": AD[:200]}, "422 unreadable_image"),
    ("score", {"data": b"GIF89a\xff\xff\xff\xff\0\0\0,\0\0\0\0\xff\xff\xff\xff\0\2\2D\1\0;"}, "413 image_too_large"),
    ("score", {"json": {"url": "ad.png"}}, "400 invalid_request: send the file itself"),
    ("score", {"data": AD, "headers": {"Content-Encoding": "gzip"}}, "400 .* without a Content-Encoding"),
    ("score", {"data": AD, "headers": {"Content-Type": "multipart/form-data"}}, "400 .* form cannot be read"),
    (
        "score",
        {"data": b"--b\r\n", "headers": {"Content-Type": "multipart/form-data; boundary=b"}},
        "400 .* form cannot",
    ),
    ("score", {"files": images(FEED, FEED)}, "400 .* takes one image"),
    ("score", form(image=str(FEED)), "400 .* image must be a file, not its path"),
    ("score", form(logo=str(FEED)), "400 .* logo must be a file, not its path"),
    ("score", form(logo=("logo.png", b"")), "400 .* logo's file is empty"),
    ("score", form(logo=("logo.svg", b"<svg/>")), "400 .* the brief: its logo: not a whole JPEG"),
    ("score", form(logo=("logo.png", bytes(2**22 + 1))), "400 .* logo is over the limit of 4 MB"),
    ("score", form(brief=json.dumps({"logo": str(FEED)})), "400 .* the brief names the logo .* add that file"),
    ("score", form(brief=json.dumps({"logo": "logo-file"})), "400 .* its logo must be the file in base64"),
    ("score", form(brief=json.dumps({"logo": NO_LOGO})), "400 .* the brief: its logo: not a whole JPEG"),
    ("score", form(brief='{"brnad": "x"}'), "400 .* the brief: unknown key 'brnad'"),
    ("score", form(brief="brief.json"), "400 .* brief must be JSON such as"),
    ("score", form(brief='{"brand": "Café"}'.encode("cp1252")), "400 .* save the brief as UTF-8"),
    ("score", form(brief="[" * 100_000), "400 .* brief must be JSON"),
    ("score", form(brief=" " * (2**20 + 1)), "400 .* over the limit of 1 MB"),
    ("score", form(breif="{}"), "400 .* unknown field 'breif'"),
    ("score", form(boxes="[[0, 0, 1, 1]]"), "400 .* boxes must be JSON such as"),
    ("score", form(boxes='[{"kind": "cat", "box": [0, 0, 1, 1]}]'), "400 .* kind 'cat' is not one of"),
    ("score", form(regions='{"a": ["0", "0", "1", "1"]}'), "400 .* regions must be JSON such as"),
    ("score", form(thresholds='{"image_fidelity": "high"}'), "400 .* thresholds must be JSON such as"),
    ("score?explain=maybe", {"data": AD}, "400 .* explain must be true or false"),
    ("score?placement=meta-feed", form(placement="meta-feed"), "400 .* placement is given twice"),
    ("score?placement=moon", {"data": AD}, "400 .* placement 'moon' is not one of"),
    ("rank?placement=moon", form(), "400 .* placement 'moon' is not one of"),
    ("rank?by=clicks&ocr=0", form(), "400 .* there is no score 'clicks'"),
    ("rank?id=a&id=b", form(), "400 .* one id for each image"),
    ("rank", {"files": {"by": (None, "memory")}}, "400 .* the form has no image"),
    ("rank", {"files": [("image", ("a", b"a"))] * 101}, "400 .* up to 100 ads"),
    ("scores", {}, "404 invalid_request: not found"),
]


@pytest.mark.parametrize(("path", "request_", "message"), FAULTS, ids=[each[2][:50] for each in FAULTS])
def test_a_wrong_request_is_told_why(http, path, request_, message):
    response = http.post(f"/v1/{path}", **request_)
    assert re.match(message, refusal(response))
    check_against_the_description(http, "Failure", response.json())


def test_a_wrong_method_is_told_the_right_one(http):
    response = http.get("/v1/score")
    assert (response.status_code, response.headers["Allow"]) == (405, "POST")


@pytest.mark.parametrize(
    ("names", "host", "origin", "status"),
    [
        ((), "localhost:8000", None, 200),
        ((), "LOCALHOST", "http://localhost", 200),
        ((), "[::1]:9000", "http://[::1]:9000", 200),
        ((), "rebound.test:8000", None, 403),
        ((), "rebound.test:8000", "http://rebound.test:8000", 403),
        ((), "127.0.0.1.rebound.test", None, 403),
        ((), "[", None, 403),
        ((), "localhost:8000", "http://localhost:3000", 403),
        ((), "localhost:8000", "https://site.test", 403),
        ((), "localhost:8000", "null", 403),
        (("Ads.test",), "ads.test", "https://ads.test", 200),
        (("ads.test",), "ads.test", "https://site.test", 403),
        (("ads.test",), "127.0.0.1:8000", None, 200),
    ],
)
def test_other_hosts_names_and_origins_are_refused(server, names, host, origin, status):
    """The names are only headers: every call goes to this server."""
    with http_for(server, http_names=names) as http:
        headers = {"Host": host, "Origin": origin}
        assert [http.get(path, headers=headers).status_code for path in ("/", "/health")] == [status] * 2
        assert http.post("/v1/score", headers=headers).status_code == (422 if status == 200 else status)


@pytest.mark.parametrize(
    ("names", "headers", "is_refused"),
    [((), {}, False), ((), {"Origin": "http://site.test"}, True), (("localhost",), {}, True)],
)
def test_off_loopback_any_name_will_do_unless_some_are_given(names, headers, is_refused):
    request = make_mocked_request("GET", "/", {"Host": "adsight.cluster.test", **headers})
    assert bool(objection(request, Listener("0.0.0.0", http_names=names))) == is_refused


def printed(language, http):
    example = re.search(rf"```{language}\n(.*?)```", (ROOT / "docs/serving.md").read_text(), re.DOTALL)[1]
    return example.replace("http://127.0.0.1:8000", http.url)


def test_the_curl_examples_work_as_printed(http, campaign, expected, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    scored, ranked = (json.loads(run("sh", "-c", line).stdout) for line in printed("sh", http).splitlines())
    assert scored["scores"] == expected[RECTANGLE].all_scores
    assert scored["placement"]["name"] == "meta-feed"
    assert {each["file"]: each["scores"] for each in ranked} == {
        "ad.jpg": expected[RECTANGLE].all_scores,
        "other.png": expected[LEADERBOARD].all_scores,
    }


@pytest.mark.full
def test_the_node_example_works_as_printed(http, scorer, campaign):
    Path("rank.mjs").write_text(printed("js", http))
    finished = run("node", "rank.mjs")
    best, _ = rank(scorer.score_many(["ad.jpg", "other.png"], explain=Explain(brief={"forbid": ["guaranteed"]})))
    assert finished.stdout.split() == [best.outcome.file, json.dumps(best.fell_at is None)], finished.stderr


@pytest.mark.full
def test_schemathesis_finds_no_server_error_and_no_answer_outside_the_description(http, campaign, monkeypatch, caplog):
    """Random bytes are no picture, so most forms get a real one, which takes their other fields to the steps."""
    Path("hooks.py").write_text(WITH_A_REAL_AD)
    monkeypatch.setenv("SCHEMATHESIS_HOOKS", "hooks")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{http.url}/openapi.json", f"--checks={checks}"]
    finished = run(*command, "--max-examples=40", "--seed=0", "--phases=coverage,fuzzing", "--request-timeout=120")
    assert finished.returncode == 0, finished.stdout + finished.stderr
    assert "Traceback" not in caplog.text
    assert {"/v1/score 200", "/v1/rank 200", "/v1/report 200"} <= {*Path("answers").read_text().splitlines()}


WITH_A_REAL_AD = """
import itertools, pathlib, schemathesis
turns, ad = itertools.count(), pathlib.Path("other.png").read_bytes()

@schemathesis.hook
def before_call(context, case, kwargs):
    if isinstance(case.body, dict) and "image" in case.body and next(turns) % 4:
        case.body["image"] = [ad] if isinstance(case.body["image"], list) else ad

@schemathesis.hook
def after_call(context, case, response):
    with open("answers", "a") as answers:
        print(case.path, response.status_code, file=answers)
"""
