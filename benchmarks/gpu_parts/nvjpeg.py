"""nvJPEG against our decoder. The race that it can lose needs kernels that still wait to read freed memory."""

import itertools
import os
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from PIL import Image, ImageOps

from adsight import Ad, AdsightError
from adsight.bundle import open_bundle
from adsight.pipeline import run_steps
from adsight.runtimes.nvjpeg import DECODER_TOLERANCE, decode_plain_jpegs, decoder_fault, jpeg_canvases
from adsight.steps.base import RunStep, each_ad
from adsight.steps.preprocess import Preprocessor
from gpu_parts.trial import Trial, on_every_worker, print_rate
from harness import encode

SIZES = ((1080, 1080), (1200, 628), (1080, 1920), (601, 499))
SUBSAMPLINGS = ("4:2:0", "4:2:2", "4:4:4")
ROUNDING_LEVELS = 2


def check(trial: Trial) -> None:
    device, preprocessor = torch.device(trial.device), Preprocessor(open_bundle(trial.model).shapes)
    if fault := decoder_fault(device):
        raise AdsightError(fault)
    files = [
        encode(ImageOps.fit(Image.open(ad), size), "JPEG", quality=90, subsampling=subsampling)
        for (size, subsampling), ad in zip(itertools.product(SIZES, SUBSAMPLINGS), itertools.cycle(trial.ads))
    ]
    alone = jpeg_canvases(files, preprocessor.shapes.canvas_side, device)
    ours = np.concatenate([preprocessor(Ad(file).to_tensors())["canvas"] for file in files])
    gap = np.abs(alone.cpu().numpy().astype(int) - ours).mean(axis=(1, 2, 3)).max()
    print(f"Alone, the worst of {len(files)} JPEGs is on average {gap:.2f} levels from our decoder")
    spoilt, count = map(sum, zip(*on_every_worker(lambda seed: _spoilt(trial, files, alone, seed)), strict=True))
    print(f"From every worker at once on a busy device, {spoilt} of {count} differ from that")
    if spoilt or gap > DECODER_TOLERANCE:
        raise AdsightError(f"{device} decodes JPEGs wrongly")
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        _time(trial, f"Decoding on {device}", decode_plain_jpegs(preprocessor, device, pool))
        _time(trial, "Our decoder on every core", each_ad(preprocessor, pool))


def _spoilt(trial: Trial, files: list[bytes], alone: torch.Tensor, seed: int) -> tuple[int, int]:
    """Nothing is read back until the end, so the device falls behind, and the next batch finds freed blocks."""
    draw, spoilt, count = random.Random(seed), torch.zeros((), device=alone.device), 0
    ballast = torch.ones((8 if trial.rehearsal else 3072,) * 2, device=alone.device)
    for _ in trial.repeated([None]):
        rows = draw.choices(range(len(files)), k=draw.randint(1, trial.largest_batch))
        canvases = jpeg_canvases([files[row] for row in rows], alone.shape[1], torch.device(trial.device))
        for _ in rows:
            torch.mm(ballast, ballast)
        gaps = canvases.short() - torch.stack([alone[row] for row in rows])
        spoilt += (gaps.abs().flatten(1).amax(dim=1) > ROUNDING_LEVELS).sum()
        count += len(rows)
    return int(spoilt), count


def _time(trial: Trial, name: str, step: RunStep) -> None:
    ads = [Ad(file).to_tensors() for file in trial.files]

    def work(_: int) -> int:
        outcomes = (each for batch in trial.batches(ads, trial.largest_batch) for each in run_steps([step], batch))
        return sum(isinstance(each, dict) and "canvas" in each for each in outcomes)

    print_rate(name, lambda: sum(on_every_worker(work)))
