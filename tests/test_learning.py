"""Each real network, under its real loss and optimiser, learns one batch by heart."""

from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image

from adsight.bundle import open_bundle
from adsight.images.folding import tiles_of
from adsight.networks.encoder import WIDTH, EncoderSize, Features, build_encoder, encode
from adsight.networks.heads import HEAD_OUTPUTS, split_heads
from adsight.networks.presets import COMPACT, PAPER
from adsight.networks.rescoring import Rescorer
from adsight.networks.saliency import PaperSaliency, decode
from adsight.networks.weights import load_weights
from adsight.vocabulary import MEASURES
from adsight_training.data.boxes import Boxes
from adsight_training.data.examples import Example
from adsight_training.data.labelled import Labelled
from adsight_training.data.views import View
from adsight_training.detector.rescoring import candidates, fit_rescorer
from adsight_training.detector.task import detector_task
from adsight_training.encoder.compression import resampled
from adsight_training.encoder.distillation import DistillationSample, distillation_task
from adsight_training.loop import Schedule, train
from adsight_training.saliency.samples import GazeSample, target_maps
from adsight_training.saliency.task import saliency_task
from adsight_training.ssat.samples import Sample
from adsight_training.ssat.task import predicted_logits, predicted_shares, ssat_task
from helpers import noise

TINY_PAPER = replace(
    PAPER,
    shapes=replace(PAPER.shapes, canvas_side=64, map_side=64, feature_side=2, embedding_size=128),
    encoder="test_resnet",
    decoder_width=64,
    ssat_layers=1,
)


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def schedule(steps, learning_rate, batch_size=2):
    return Schedule(steps, batch_size, learning_rate, weight_decay=0, validate_every=steps)


def before_and_after(task, plan):
    """The task's own measure of the network."""
    qualities = []

    def validate(network):
        qualities.append(task.validate(network.eval()))
        return qualities[-1]

    with torch.no_grad():
        validate(task.network)
    train(replace(task, validate=validate), plan, Path("learnt.safetensors"), {})
    return qualities


def test_the_detector_finds_the_boxes():
    shapes, plan = replace(COMPACT.shapes, canvas_side=64), schedule(40, 0.005)
    ads = [
        Labelled(noise(4, 4, kind).resize((64, 64)), Boxes.of([(0.1 * kind, 0.2, 0.9, 0.7)], [kind])) for kind in (1, 2)
    ]
    turns = iter(ads * plan.steps)
    batch = SimpleNamespace(draw=lambda *_: next(turns).on_canvas(64, 1))
    load_weights(detector := COMPACT.detector(), "detector", open_bundle().folder)
    for layer in detector.modules():
        layer.momentum = 0.5  # Batch norms must keep up in so short a run.
    before, after = before_and_after(detector_task(detector, shapes, batch, ads, plan), plan)
    # The mean is over six kinds, of which the batch has two.
    assert before < 0.1
    assert after == pytest.approx(2 / 6)


@pytest.mark.parametrize("preset", [COMPACT, TINY_PAPER], ids=lambda preset: preset.name)
def test_the_u_net_draws_the_gaze(preset):
    checks, plan = [], schedule(50, 4e-3)
    for seed, point in enumerate([(0.25, 0.3), (0.7, 0.8)]):
        noise(64, 64, seed).save(path := Path(f"{seed}.png"))
        example = Example(path, "", "train", fixations=np.float32([point]))
        view = View.plain(example, preset.shapes)
        inputs = {"canvas": view.canvas, "frame": view.frame}
        if preset is COMPACT:
            features = {"patches": torch.randn(4, WIDTH, 10, 10), "detections": torch.zeros(64, 6)}
            inputs = {"frame": view.frame, "tiles": view.tiles, **features}
        checks.append((GazeSample(inputs, target_maps(example, view, preset.shapes.map_side)), example.gaze()))
    saliency = preset.saliency()
    network, predict = (saliency.decoders, decode) if preset is COMPACT else (saliency, PaperSaliency.decode)
    task = saliency_task(network, predict, lambda *_: [sample for sample, _ in checks], checks, plan)
    before, after = before_and_after(task, plan)
    assert before < 0.3
    assert after > 0.8


@pytest.mark.parametrize("preset", [COMPACT, TINY_PAPER], ids=lambda preset: preset.name)
def test_ssat_gives_the_scores_and_classes(preset):
    shapes, plan, samples = preset.shapes, schedule(80, 2e-3, batch_size=4), []
    for seed, (share, ad_type) in enumerate([(0.2, "ad_type.poster"), (0.8, "ad_type.banner")]):
        inputs = {
            "attention_maps": torch.rand(2, shapes.map_side, shapes.map_side),
            "measures": torch.zeros(len(MEASURES)),
            "frame": torch.tensor([0.0, 0, 1, 1, 64, 64]),
        }
        if preset is COMPACT:
            sizes = {"stage3": shapes.stage3_channels, "stage4": shapes.stage4_channels}
            inputs |= {name: torch.randn(size, 1, 1).expand(-1, 7, 7) for name, size in sizes.items()}
        else:
            inputs["canvas"] = np.array(Image.new("RGB", (64, 64), ("red", "blue")[seed]))
        targets = torch.tensor([float(name == ad_type) for name in HEAD_OUTPUTS])
        split_heads(targets)[0].fill_(share)
        samples.append(Sample("ads", Example(Path(), "", "train"), targets, inputs))
    ssat = preset.ssat()
    if preset is COMPACT:
        ssat.shortcut.requires_grad_(False).weight.zero_()  # Or it alone could learn the batch.
    before_and_after(ssat_task(ssat, samples, samples, plan), plan)
    load_weights(ssat, "learnt", Path())
    assert predicted_shares(ssat, samples).numpy() == pytest.approx(np.repeat([[0.2], [0.8]], 5, axis=1), abs=0.15)
    assert split_heads(predicted_logits(ssat, samples))[1][0].argmax(dim=1).tolist() == [2, 3]


def test_the_rescorer_learns_which_boxes_the_encoder_confirms_and_revives_none():
    tiles, ads = torch.from_numpy(tiles_of((64, 64), 384, 3)), []
    detections = torch.tensor(
        [[0, 0, 0.5, 1, 0.5, 1], [0.5, 0, 1, 1, 0.5, 1], [0, 0, 1, 1, 0.4, 7], [0, 0, 1, 1, 0, 1]]
    )
    for number in range(40):
        patches = torch.randn(4, WIDTH, 2, 2).half()
        patches[1, :200, :, number % 2] += 2
        ads.append((detections, patches, torch.randn(WIDTH).half(), tiles))
    rescorer, batch = Rescorer(), [*map(torch.stack, zip(*ads, strict=True))]
    assert rescorer(*batch).numpy() == pytest.approx(batch[0].numpy(), abs=1e-6)

    truth = [Boxes.of(detections[number % 2, :4], [1]) for number in range(len(ads))]
    fit_rescorer(rescorer, [candidates(*ad, boxes) for ad, boxes in zip(ads, truth, strict=True)])
    confidences = rescorer(*batch)[:2, :, 4].numpy()
    assert confidences[:, :2] == pytest.approx(np.eye(2), abs=0.2)
    assert confidences[:, 2:] == pytest.approx(np.tile([0.4, 0], (2, 1)))


def test_the_small_encoder_imitates_and_its_adapters_merge():
    shipped = COMPACT.saliency()
    load_weights(shipped, "saliency", open_bundle().folder)
    size, plan = EncoderSize(32, COMPACT.encoder.mlp_width), schedule(20, 1e-3)
    pixels = torch.from_numpy(np.stack([noise(2, 2, seed).resize((32, 32)) for seed in (0, 1)]))
    wanted = [*map(Features, *encode(shipped.encoder, pixels))]
    samples = [*map(DistillationSample, pixels, wanted)]
    task = distillation_task(
        resampled(shipped.encoder, size.input_side), [(samples[:1], 1), (samples[1:], 1)], samples, plan
    )
    before, after = before_and_after(task, plan)
    assert -after < 0.3 * -before

    load_weights(merged := build_encoder(size), "learnt", Path())
    assert task.validate(merged) == pytest.approx(after, rel=0.1)
