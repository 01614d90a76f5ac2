"""From labels to a bundle: each network's recipe in turn, then export and calibration."""

import shutil
from pathlib import Path

import numpy as np

from adsight.bundle import open_bundle
from adsight.settings import Settings
from adsight_export import CALIBRATION_FOLDER
from adsight_export.bundles import build_bundle
from adsight_training.data.examples import in_split
from adsight_training.data.manifest import product_pictures
from adsight_training.detector.recipe import train_detector
from adsight_training.encoder.recipe import train_encoder
from adsight_training.loop import save_weights
from adsight_training.norms.calibration import calibrate
from adsight_training.run import Run
from adsight_training.saliency.recipe import train_saliency
from adsight_training.ssat.recipe import train_ssat, unlearnt_outputs

CALIBRATION_ADS = 256


def train_bundle(run: Run, folder: Path, threads: int | None) -> None:
    # What the last network would lack is found before hours go into the first.
    for step in ("saliency", "ssat") if run.detector_from else ("detector", "saliency", "ssat"):
        run.labelled_for(step)
    unlearnt_outputs(in_split(run.examples, "train"))
    if run.start_from:
        run.started(run.preset.saliency(), "saliency")

    if not run.detector_from:
        train_detector(run)
    train_saliency(run)
    train_heads(run)
    build_bundle(run.preset, run.folder, sorted(map(str, (run.folder / CALIBRATION_FOLDER).iterdir())), folder)
    calibrate(open_bundle(folder), run.examples, Settings(str(folder), threads=threads), product_pictures(run.data))


def train_heads(run: Run) -> None:
    """Trains SSAT, and leaves in the run's folder all that `adsight-export bundle --weights` needs."""
    train_ssat(run)
    if run.detector_from:
        detector = run.loaded(run.preset.detector(), "detector", run.detector_from)
        save_weights(detector.state_dict(), run.weights_path("detector"))
    # These are certain not to be from val.
    ads, folder = [example for example in run.examples if example.is_ad], run.folder / CALIBRATION_FOLDER
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    for number, index in enumerate(np.random.default_rng(0).permutation(len(ads))[:CALIBRATION_ADS]):
        shutil.copyfile(ads[index].path, folder / f"{number:03}{ads[index].path.suffix}")


RECIPES = {"detector": train_detector, "encoder": train_encoder, "saliency": train_saliency, "ssat": train_heads}
