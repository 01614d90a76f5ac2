"""Builds a bundle from trained weights."""

import shutil
from collections.abc import Sequence
from pathlib import Path

import onnx
from tqdm import tqdm

from adsight.bundle import MANIFEST, NORMS_FILE, open_bundle, seal_bundle
from adsight.ensemble import graph_steps
from adsight.errors import AdsightError
from adsight.networks.eager import module_step
from adsight.networks.encoder import EncoderSize
from adsight.networks.presets import Preset
from adsight.networks.weights import load_weights
from adsight.pipeline import run_one
from adsight.vocabulary import SCORE_RANGES
from adsight_export.calibration import Calibration
from adsight_export.graphs import export_graph
from adsight_export.parity import Gap, check_parity
from adsight_export.probes import preprocessed

MAX_ADS = 256
CHECKED_EVERY = 4


def build_bundle(preset: Preset, weights: Path, ads: Sequence[str], folder: Path) -> list[Gap]:
    """Calibrates on three quarters of `ads`, and raises unless the graphs agree with PyTorch on the rest."""
    if len(ads) < 2:
        raise AdsightError("calibrating and checking a bundle takes at least two real ads; name them with --ads")
    networks = preset.networks()
    for name, network in networks.items():
        load_weights(network, name, weights)
        # Rounded as the graphs store them, so that the comparison sees the export's faults alone.
        network.half().float().eval()
    steps = graph_steps(preset.shapes)
    eager = [module_step(networks[step.name], step) for step in steps]

    samples = [preprocessed(ad, preset.shapes) for ad in ads[:: -(-len(ads) // MAX_ADS)]]
    checked = [run_one(eager, sample) for sample in samples[::CHECKED_EVERY]]
    del samples[::CHECKED_EVERY]
    # Fixed scales would triple the whole encoder's int8 error. The small one bears them well.
    calibration = Calibration(networks, with_matrices=preset.encoder != EncoderSize())
    with calibration.watching():
        for sample in tqdm(samples, "calibration", mininterval=5):
            run_one(eager, sample)

    for step in tqdm(steps, "export"):
        graph = export_graph(networks[step.name], step, checked[0], calibration)
        onnx.save(graph, folder / f"{step.name}.onnx")
    quantiles = networks["ssat"].get_buffer("quantiles").double().round(decimals=4).tolist()
    percentiles = dict(zip(SCORE_RANGES, quantiles, strict=True))
    fitted = open_bundle(weights.resolve()).fitted if (weights / MANIFEST).exists() else ()
    if (weights / NORMS_FILE).exists():
        shutil.copyfile(weights / NORMS_FILE, folder / NORMS_FILE)
    return check_parity(seal_bundle(folder, preset.name, preset.shapes, percentiles, fitted), checked)
