import json
import shutil
from pathlib import Path

import pytest
from PIL import Image

from adsight import AdsightError
from adsight.networks.heads import HEAD_OUTPUTS
from adsight_training.data.labels import targets_of
from adsight_training.data.manifest import data_digest, load_examples
from helpers import RECTANGLE


def load(*rows, line_end="\n", encoding="utf-8"):
    Path("ads").mkdir(exist_ok=True)
    shutil.copy(RECTANGLE, "ads/é.png")
    lines = [
        row if isinstance(row, str) else json.dumps({"file": "ads/é.png"} | row, ensure_ascii=False) for row in rows
    ]
    Path("mine.jsonl").write_bytes(line_end.join(lines).encode(encoding))
    return load_examples(Path("mine.jsonl"))


def test_labels_may_stand_alone_or_in_groups():
    labels = {
        "liking": 7,
        "elements": [{"kind": "rating", "box": [0, 0, 0.5, 0.5]}],
        "failed_rules": [],
        "memory": None,
    }
    for row in (labels, {"human": labels}, {"model_labelled": labels}):
        (example,) = load(row)
        assert (example.scores, example.attributes) == ({"conversion_intent": 5}, {"social_type": "rating"})
        assert example.failed_rules == frozenset()


def test_a_forecast_of_liking_teaches_conversion_intent_and_is_no_label_of_it():
    (example,) = load({"model_labelled": {"liking_forecast": 4}})
    assert example.scores == {}
    assert targets_of(example)[HEAD_OUTPUTS.index("conversion_intent")] == 0.5


def test_salecis_gaze_is_raised_in_the_map_the_fixations_and_attention_capture():
    gaze = Image.new("L", (100, 100))
    gaze.paste(255, (0, 40, 100, 50))
    gaze.save("gaze.png")
    elements = [{"kind": "logo", "box": [0, 0.38, 1, 0.48]}]
    row = {"gaze_map": "gaze.png", "fixations": [[0.5, 0.45]], "elements": elements, "attention_capture": 0.8}
    (other,), (saleci,) = load(row), load(row | {"source": "saleci"})
    assert [each.gaze().getbbox()[1::2] for each in (other, saleci)] == [(40, 50), (38, 48)]
    assert [each.fixations[0, 1] for each in (other, saleci)] == pytest.approx([0.45, 0.43])
    assert [each.scores["attention_capture"] for each in (other, saleci)] == pytest.approx([0.8, 1])


def test_the_digest_follows_labels_and_pixels():
    digests = [data_digest(Path("mine.jsonl"), load({"memory": memory})) for memory in (1, 2, 2)]
    Image.new("RGB", (9, 9)).save("ads/é.png")
    assert digests[0] != digests[1] == digests[2] != data_digest(Path("mine.jsonl"), load_examples(Path("mine.jsonl")))


def test_a_manifest_from_windows_reads_the_same():
    (example,) = load("", {"file": "ads\\é.png", "memory": "3.5"}, " ", line_end="\r\n", encoding="utf-8-sig")
    assert (example.path, example.scores) == (Path("ads/é.png"), {"memory": 3.5})


def test_fixations_alone_give_a_gaze_map():
    gaze = load({"fixations": [[0.25, 0.75]]})[0].gaze()
    assert gaze.size == (128, 107)
    assert gaze.getpixel((32, 80)) == gaze.getextrema()[1]


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (["{"], "line 1: Expecting"),
        (["{}"], "line 1: 'file' is missing"),
        ([{"file": "absent.png"}], "there is no file absent.png"),
        ([{}, {"split": "val"}], "line 2: é.png is also on line 1"),
        ([{"split": "test"}], "split must be one of train, val"),
        ([{"attention_capture": 61}], "attention_capture must be from 0 to 1, not 61"),
        ([{"ad_type": "flyer"}], "ad_type must be one of"),
        ([{"failed_rules": ["blur"]}], "a failed rule must be one of"),
        ([{"elements": [{"kind": "logo", "box": [10, 10, 90, 40]}]}], "in fractions"),
        ([{"elements": [{"kind": "logo", "box": [0.5, 0.5, 0.1, 0.1]}]}], "x2 past x1"),
        ([{"elements": [{"kind": "button", "box": [0, 0, 1, 1]}]}], "kind must be one of"),
        ([{"memmory": 3}], "'memmory' is not a label; did you mean memory"),
    ],
)
def test_a_fault_is_named_with_its_line(rows, cause):
    with pytest.raises(AdsightError, match=cause):
        load(*rows)
