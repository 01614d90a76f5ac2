import json

import numpy as np
import pytest
from PIL import Image

from adsight.screen.clues import Clues, measure_clues
from adsight.screen.detection import read_detectors
from adsight.screen.ocr import Ocr
from adsight.screen.page import Page
from adsight.settings import Settings
from adsight.vocabulary import DEFECTS, KINDS
from adsight_training.data.boxes import Boxes
from adsight_training.data.labelled import Labelled
from adsight_training.screen.detectors import fit_detectors
from adsight_training.screen.judge import clues_for
from adsight_training.screen.samples import Labels, Sample
from adsight_training.synthetic.defects import CHANGES, UNREAD_SCRIPTS, SoundAd
from helpers import FEED

# A clue that each defect's judge reads. Nothing shows a distorted subject.
TELLING = {name: clues_for(name)[1] for name in DEFECTS if name != "distorted_subject"}


@pytest.fixture(scope="module")
def page():
    pixels = np.asarray(Image.open(FEED).convert("RGB").reduce(2))
    return Page.read(pixels, pixels.shape[1::-1], Ocr.load(Settings(threads=1)))


def test_every_clue_that_a_judge_reads_is_measured(page):
    clues = measure_clues(page, np.zeros((0, 6), np.float32))
    shipped = {clue for detector in read_detectors().values() for clue in detector.clues}
    assert shipped == {clue for name in DEFECTS for clue in clues_for(name)} <= {*clues.of_ad, *clues.of_lines[0]}


@pytest.mark.parametrize("change", CHANGES, ids=lambda change: change.paint.__name__)
def test_each_change_alters_an_ad_and_leaves_the_original(page, change):
    boxes = Boxes.of([(0.6, 0.3, 0.9, 0.7), (0.78, 0.12, 0.98, 0.32)], [*map(KINDS.index, ("face", "promo"))])
    ad = SoundAd.of(Labelled(Image.fromarray(page.pixels), boxes), page.lines)
    # A script may lack its font.
    painted = (change.paint(ad, [ad.labelled], np.random.default_rng(seed)) for seed in range(4 * len(UNREAD_SCRIPTS)))
    assert not np.array_equal(next(filter(None, painted)), page.pixels)
    assert np.array_equal(ad.image, page.pixels)


def planted(rng, number):
    has = {name: rng.random() < 0.12 for name in DEFECTS}
    lines = [{"is_line": 1} | {clue: 0 for clue in TELLING.values() if not clue.startswith("ad.")} for _ in range(3)]
    of_ad = {}
    for name, clue in TELLING.items():
        where = of_ad if clue.startswith("ad.") else lines[2]
        where[clue] = where.get(clue, 0) + 3 * has[name] + rng.normal(0, 0.2)
    labels = Labels("ads", f"group {number % 20}", tuple(map(float, has.values())), not any(has.values()))
    return Sample(labels, Clues(of_ad, lines, []), rng.normal(size=8).astype(np.float32))


def test_detectors_learn_a_planted_clue_point_to_its_line_and_gate_only_what_beats_chance(monkeypatch):
    monkeypatch.setattr("adsight_training.screen.detectors.FOLDS", 2)
    rng = np.random.default_rng(0)
    samples = [planted(rng, number) for number in range(400)]
    detectors = read_detectors(json.loads(json.dumps(fit_detectors(samples).stored())))
    assert [name for name, each in detectors.items() if each.gate is None] == ["distorted_subject", "no_message"]
    detector, column = detectors["placeholder_text"], DEFECTS.index("placeholder_text")
    for sample in (planted(rng, number) for number in range(40)):
        chance, row = detector.assess(sample.clues.table(detector.clues), sample.look)
        assert (chance > 0.5) == bool(sample.labels.defects[column])
        assert row == 3 or chance < 0.5
    assert fit_detectors(samples[:60]) is None
