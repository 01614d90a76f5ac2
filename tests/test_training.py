from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

from adsight import AdsightError
from adsight.networks.heads import HEAD_OUTPUTS
from adsight.networks.layers import content_mask
from adsight.networks.presets import COMPACT, PAPER
from adsight.vocabulary import KINDS
from adsight_training.data.augmentation import Crop
from adsight_training.data.boxes import Boxes
from adsight_training.data.examples import Example
from adsight_training.data.labelled import Labelled
from adsight_training.data.labels import SCORE_WIDTHS, multi_task_loss, targets_of
from adsight_training.data.pools import draw_from_pools
from adsight_training.data.views import View
from adsight_training.detector.collages import Collages
from adsight_training.loop import Schedule, Task, adamw, train
from adsight_training.schedules import schedule_for
from adsight_training.synthetic.composer import RARE_KINDS, TEMPLATES, UNSEEN_TEMPLATES, Composer
from adsight_training.synthetic.damages import DAMAGES
from adsight_training.synthetic.elements import Designer
from adsight_training.synthetic.fonts import Fonts
from helpers import RECTANGLE

SCHEDULE = Schedule(steps=30, batch_size=8, learning_rate=0.05, weight_decay=0.0, validate_every=10)


def line_fitting(stop_at=None):
    torch.manual_seed(0)
    network = torch.nn.Sequential(torch.nn.Dropout(0.1), torch.nn.Linear(2, 1))

    def loss(rng, share_done):
        if share_done == stop_at:
            raise KeyboardInterrupt
        points = torch.from_numpy(rng.normal(size=(8, 2))).float()
        return ((network(points) - points[:, :1]) ** 2).mean()

    return Task(network, adamw(network, SCHEDULE), loss, lambda fitted: -(fitted[1].weight[0, 0] - 1).abs().item())


def test_a_resumed_run_ends_exactly_like_an_unbroken_one():
    train(line_fitting(), SCHEDULE, Path("unbroken.safetensors"), {})
    with pytest.raises(KeyboardInterrupt):
        train(line_fitting(stop_at=0.5), SCHEDULE, Path("resumed.safetensors"), {})
    train(line_fitting(stop_at=0.1), SCHEDULE, Path("resumed.safetensors"), {})
    assert Path("resumed.safetensors").read_bytes() == Path("unbroken.safetensors").read_bytes()
    assert load_file("resumed.safetensors")["1.weight"][0, 0] > 0.5


def test_a_run_is_not_resumed_under_another_schedule_or_provenance():
    weights, made_from = Path("run.safetensors"), {"data": "a", "detector weights": "a"}
    train(line_fitting(), SCHEDULE, weights, made_from)
    with pytest.raises(AdsightError, match="was made with other settings"):
        train(line_fitting(), replace(SCHEDULE, steps=40), weights, made_from)
    for what in made_from:
        with pytest.raises(AdsightError, match=f"was made with other {what}"):
            train(line_fitting(), SCHEDULE, weights, made_from | {what: "b"})


def test_early_stopping_keeps_the_best_weights_and_holds_on_resuming():
    qualities, schedule = [1, 3, 2, 2, 9], replace(SCHEDULE, steps=50, patience=2, annealed=False)
    biases = []

    def validate(network):
        biases.append(network[1].bias.item())
        return qualities.pop(0)

    for _ in range(2):
        train(replace(line_fitting(), validate=validate), schedule, Path("run.safetensors"), {})
    assert qualities == [9]
    assert load_file("run.safetensors")["1.bias"].item() == biases[1]


def test_the_papers_recipe_and_sizes():
    schedule = schedule_for(PAPER, "ssat", image_count=320)
    assert (schedule.learning_rate, schedule.weight_decay, schedule.batch_size, schedule.steps) == (
        1e-4,
        1e-5,
        32,
        1000,
    )
    with torch.device("meta"):
        ssat = PAPER.ssat()
    assert [tuple(each.weight.shape[:2]) for each in ssat.projections] == [(1024, 1024), (1024, 2048)]
    assert (len(ssat.encoder.layers), ssat.regression[1].weight.shape) == (6, (1024, 2048))


def test_pools_get_their_shares_of_a_batch():
    drawn = draw_from_pools([("a", 0.6), ("", 0.2), ("b", 0.2)], np.random.default_rng(0), 16)
    assert (drawn.count("a"), drawn.count("b")) == (12, 4)


def test_missing_labels_add_no_loss_and_no_gradient():
    labelled = Example(Path(), "", "train", scores={"memory": 2.0}, attributes={"ad_type": "poster"})
    targets = torch.stack([targets_of(labelled), targets_of(Example(Path(), "", "train"))])
    logits = torch.zeros(targets.shape, requires_grad=True)
    loss = multi_task_loss(logits[:, :5], logits, targets, units=1 / SCORE_WIDTHS)
    loss.backward()
    assert loss.item() == pytest.approx(0.7 * 2**2 + 0.3 * np.log(5))
    assert ((logits.grad != 0) == targets.isfinite()).all()
    weighted = multi_task_loss(logits[:, :5], logits, targets, 1 / SCORE_WIDTHS, weights=torch.tensor([3.0, 1.0]))
    assert weighted.item() == pytest.approx(3 * loss.item())


def white_square():
    image = Image.new("RGB", (400, 300))
    image.paste("white", (100, 60, 200, 150))
    return Labelled(image, Boxes.of([(0.25, 0.2, 0.5, 0.5)], [1]))


@pytest.mark.parametrize("flipped", [False, True])
def test_a_crop_moves_boxes_with_their_pixels(flipped):
    cut = white_square().cropped(Crop(0.1, 0.1, 0.8, 0.5, flipped))
    assert cut.boxes.xyxy[0] * np.tile(cut.image.size, 2) == pytest.approx(cut.image.getbbox(), abs=2)


def test_each_strip_of_a_folded_banner_has_its_part_of_a_box():
    image = Image.new("RGB", (728, 90))
    image.paste("white", (150, 20, 420, 60))
    canvas, boxes = Labelled(image, Boxes.of([(150 / 728, 20 / 90, 420 / 728, 60 / 90)], [0])).on_canvas(384, 3)
    assert len(boxes.kinds) == 2
    assert np.mean(boxes.mask((384, 384)) != (canvas[..., 0] > 127)) < 0.005


def test_collage_boxes_lie_on_their_elements():
    collages, rng, brightness = Collages([([white_square()], 1)], [white_square()], 3), np.random.default_rng(0), []
    for _ in range(40):
        canvas, boxes = collages.draw(rng, 256, mosaic_chance=0.5)
        brightness += [canvas[y1:y2, x1:x2].mean() for x1, y1, x2, y2 in (boxes.xyxy * 256).round().astype(int)]
    assert np.median(brightness) > 170


@pytest.mark.parametrize("crop", [Crop(), Crop(0.1, 0.1, 0.8, 0.5, flipped=True)])
def test_a_map_follows_its_picture_onto_the_canvas(crop):
    (image := white_square().image).save(path := Path("square.png"))
    shapes = replace(COMPACT.shapes, canvas_side=128)
    view = View.varied(Example(path, "", "train"), shapes, crop, np.random.default_rng(0))
    on_square = view.follow(torch.from_numpy(np.asarray(image)[None, ..., 0] > 200), 128)[0].numpy() > 0.5
    moved = on_square & (content_mask(torch.from_numpy(view.frame[None]), 128)[0].numpy() > 0.5)
    assert (moved & (view.canvas[..., 0] > 160)).sum() > 0.9 * (view.canvas[..., 0] > 160).sum()
    assert moved.sum() < 1.2 * (view.canvas[..., 0] > 160).sum()


@pytest.mark.parametrize("kind", ["logo", "cta", "promo", *RARE_KINDS])
def test_a_drawn_element_is_boxed_exactly(kind):
    for seed in range(10):
        sticker = getattr(Designer(Fonts(unseen=False), [], np.random.default_rng(seed)), kind)((240, 240, 240))
        (box,) = sticker.boxes[sticker.boxes.are(kind)].in_pixels(sticker.image.size)
        drawn = sticker.image.crop(tuple(box.tolist()))
        assert drawn.getbbox() == pytest.approx((0, 0, *drawn.size), abs=1)


def test_composed_ads_hold_every_rare_kind_and_test_ones_are_unseen():
    composer, rng = Composer([white_square()], []), np.random.default_rng(0)
    boxes = Boxes.joined(composer.compose(rng).boxes for _ in range(20))
    assert {KINDS[kind] for kind in boxes.kinds} >= set(RARE_KINDS)
    assert -0.01 <= boxes.xyxy.min() <= boxes.xyxy.max() <= 1.01
    assert not {grid for _, grid in TEMPLATES} & {grid for _, grid in UNSEEN_TEMPLATES}


@pytest.mark.parametrize("damage", DAMAGES, ids=lambda damage: damage.paint.__name__)
def test_a_damage_changes_a_copy_and_lowers_its_labels(damage):
    places = {"text": (0.03, 0.3, 0.55, 0.6), "logo": (0.03, 0.04, 0.4, 0.18), "product": (0.66, 0.14, 0.9, 0.92)}
    ad = Labelled(Image.open(RECTANGLE).convert("RGB"), Boxes.of([*places.values()], [*map(KINDS.index, places)]))
    before = ad.image.tobytes()
    for seed in range(6):
        assert damage.paint(ad, [ad], np.random.default_rng(seed)).tobytes() != before
    assert ad.image.tobytes() == before
    targets = dict(zip(HEAD_OUTPUTS, damage.applied_to(torch.full([len(HEAD_OUTPUTS)], 0.5)), strict=True))
    assert targets["conversion_intent"] < 0.5 < targets.get(damage.rule, 1)
