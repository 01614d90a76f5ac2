"""A trained detector's boxes, computed once for each view."""

import copy
from pathlib import Path

from adsight.ensemble import Shapes, graph_steps, join_ads
from adsight.networks.detector import Detector
from adsight.networks.eager import call_module
from adsight_training.data.cache import Cache, NamedTensors
from adsight_training.data.views import View
from adsight_training.devices import device_of


def detect(detector: Detector, shapes: Shapes, views: list[View]) -> NamedTensors:
    """In FP32, since bfloat16 is too coarse for boxes."""
    step = graph_steps(shapes)[0]
    return call_module(detector, step, join_ads([view.tensors() for view in views]), device_of(detector))


def cached_detections(detector: Detector, shapes: Shapes, cache: Path) -> Cache:
    """Presets that share a detector share these."""
    fused = copy.deepcopy(detector).eval()
    fused.yolo.fuse(verbose=False)
    return Cache(lambda views: detect(fused, shapes, views), detector, cache / "detections")
