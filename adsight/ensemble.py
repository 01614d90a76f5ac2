"""The one description of the pipeline's steps and tensors.

The in-process scorer, the exported graphs' signatures and every Triton config come from here.

The steps form a chain, each needing an output of the one before: parallel branches crash Triton
2.51 when a caller gives up. An output is public exactly when no later step reads it, because
Triton deadlocks on a request for some outputs if one of them also feeds a step.
"""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from adsight.images.folding import TILE_FIELDS
from adsight.images.letterbox import FRAME_FIELDS
from adsight.vocabulary import ATTRIBUTE_LABELS, LEARNT_SCORES, MEASURES, RULE_STAGES, RULES, SCORE_RANGES

ENSEMBLE_NAME = "adsight"
GRAPH_STEPS = ("detector", "saliency", "fusion", "ssat")
ELEMENT_FIELDS = 6
FIXATIONS = 20
MAX_ADVICE = 3
FITTED_SLOTS = 4
PAGE_PIXELS = 2048 * 2048
"""A larger ad is reduced to this area before its text is read."""
# The batch sizes that get a CUDA graph. TensorRT's profiles run from the first to the last.
GPU_BATCHES = (1, 2, 4, 8, 16, 32, 64)
MAX_REQUEST_ADS = 32
FAIL_ALONE = "fail_alone"
"""The request parameter with which a failed ad gets a status, and does not fail its request."""
REFUSAL = "adsight_refusal"
"""The one in which the gate tells preprocess why it must not decode a request's only ad."""

type Tensors = dict[str, NDArray[Any]]
"""Tensors by name, each with a leading batch axis, which is 1 long for one ad."""


def join_ads(ads: list[Tensors]) -> Tensors:
    return {name: np.concatenate([ad[name] for ad in ads]) for name in ads[0]}


def one_ad(batch: Tensors, row: int) -> Tensors:
    return {name: values[row : row + 1] for name, values in batch.items()}


@dataclass(frozen=True)
class Shapes:
    canvas_side: int
    """The letterboxed image, in pixels."""
    map_side: int
    """The gaze and attention maps, in cells."""
    max_elements: int
    feature_side: int
    """The grid on which the image encoder's last two stages reach SSAT."""
    stage3_channels: int
    stage4_channels: int
    """Both are 0 where SSAT has an image branch of its own, and reads the canvas."""
    embedding_size: int
    max_tiles: int = 1
    """The strips into which a long ad may be folded. With 1, as in `paper` and format 1, the networks
    read the letterbox, and the encoder does not correct the detector."""
    heatmap_side: int | None = None
    """The heatmap that callers get, in cells, if it is not `map_side`."""


@dataclass(frozen=True)
class Tensor:
    name: str
    dtype: str
    """As Triton's configs name it, less the TYPE_ prefix."""
    shape: tuple[int, ...]
    """Without the batch axis; -1 is any length."""
    optional: bool = False


@dataclass(frozen=True)
class Step:
    name: str
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]


IMAGE = Tensor("image", "STRING", (1,))
PUBLIC_INPUTS = (
    IMAGE,
    Tensor("boxes", "FP32", (-1, 4), optional=True),
    Tensor("box_kinds", "STRING", (-1,), optional=True),
    Tensor("placement", "STRING", (1,), optional=True),
    Tensor("explain_options", "STRING", (1,), optional=True),
)
STATUS, EXPLAIN_STATUS = Tensor("status", "STRING", (1,)), Tensor("explain_status", "STRING", (1,))
FAULT = Tensor("fault", "STRING", (1,))
"""`status` again, for explain to read."""
UNFOLDED = Tensor("unfolded", "STRING", (1,))
"""The bytes of `canvas`, or none where `folded` is the same, as it is for most ads."""


def describe_steps(shapes: Shapes) -> tuple[Step, ...]:
    count, grid, features = shapes.max_elements, (shapes.map_side,) * 2, (shapes.feature_side,) * 2
    heatmap = (shapes.heatmap_side or shapes.map_side,) * 2
    canvas = Tensor("canvas", "UINT8", (shapes.canvas_side, shapes.canvas_side, 3))
    frame = Tensor("frame", "FP32", (FRAME_FIELDS,))
    folded = Tensor("folded", "UINT8", canvas.shape)
    tiles = Tensor("tiles", "FP32", (shapes.max_tiles, TILE_FIELDS))
    folding = (folded, tiles) if shapes.max_tiles > 1 else ()
    pixels = folding or (canvas,)
    given = Tensor("given", "FP32", (count, ELEMENT_FIELDS))
    detections = Tensor("detections", "FP32", (count, ELEMENT_FIELDS))
    rescored = (Tensor("rescored", "FP32", detections.shape),) if folding else ()
    gaze = Tensor("gaze", "FP32", grid)
    cover = Tensor("cover", "FP32", grid)
    stage3 = Tensor("stage3", "FP32", (shapes.stage3_channels, *features))
    stage4 = Tensor("stage4", "FP32", (shapes.stage4_channels, *features))
    stages = (stage3, stage4) if shapes.stage4_channels else ()
    attention_maps = Tensor("attention_maps", "FP32", (2, *grid))
    measures = Tensor("measures", "FP32", (len(MEASURES),))

    # For explain alone. Some repeat a public tensor, which no step may read.
    asked = tuple(Tensor(name, "STRING", (1,)) for name in ("placement_name", "options", "crops"))
    observed = (Tensor("gaze_map", "FP32", heatmap), Tensor("layout", "FP32", (count, ELEMENT_FIELDS)))
    rule_failure = Tensor("rule_failure", "FP32", (len(RULES),))

    about_the_file = (
        Tensor("model", "STRING", (1,)),
        Tensor("fitted_names", "STRING", (FITTED_SLOTS,)),
        Tensor("size", "INT32", (2,)),
        Tensor("first_frame_only", "BOOL", (1,)),
        Tensor("frame_number", "INT32", (1,)),
        Tensor("scored_with", "STRING", (1,)),
        Tensor("size_ok", "BOOL", (1,)),
        Tensor("weight_ok", "BOOL", (1,)),
        Tensor("safe_area", "FP32", (4,)),
    )
    about_gaze = (
        Tensor("brand_attention", "FP32", (1,)),
        Tensor("heatmap", "FP32", heatmap),
        Tensor("element_count", "INT32", (1,)),
        Tensor("element_kinds", "INT32", (count,)),
        Tensor("element_boxes", "FP32", (count, 4)),
        Tensor("element_confidences", "FP32", (count,)),
        Tensor("element_attention", "FP32", (count,)),
    )
    about_the_ad = (
        *(Tensor(name, "FP32", (1,)) for name in LEARNT_SCORES),
        *(Tensor(name, "FP32", (len(labels),)) for name, labels in ATTRIBUTE_LABELS.items()),
        Tensor("percentiles", "FP32", (len(SCORE_RANGES),)),
        Tensor("fitted_scores", "FP32", (FITTED_SLOTS, 3)),
        Tensor("embedding", "FP32", (shapes.embedding_size,)),
    )
    explained = (
        Tensor("scanpath", "FP32", (FIXATIONS, 2)),
        Tensor("scanpath_heatmap", "FP32", heatmap),
        Tensor("rule_probabilities", "FP32", (len(RULES),)),
        Tensor("rules_passed", "INT32", (len(RULES),)),
        Tensor("stages_passed", "BOOL", (len(RULE_STAGES),)),
        Tensor("advice_codes", "STRING", (MAX_ADVICE,)),
        Tensor("explanation", "STRING", (1,)),
    )
    return (
        Step("preprocess", PUBLIC_INPUTS, (canvas, *folding, frame, given, *asked, *about_the_file)),
        Step("detector", pixels, (detections,)),
        Step("saliency", (*pixels, frame, detections), (gaze, cover, *stages, *rescored)),
        Step(
            "fusion",
            (gaze, cover, *(rescored or [detections]), given, frame),
            (attention_maps, measures, *observed, *about_gaze),
        ),
        Step("ssat", (*(stages or (canvas,)), attention_maps, measures, frame), (*about_the_ad, rule_failure)),
        Step("explain", (IMAGE, canvas, frame, *asked, gaze, *stages, *observed, rule_failure), explained),
    )


def served_steps(shapes: Shapes) -> tuple[Step, ...]:
    """As Triton chains them: the first and last give each ad a status, and no picture crosses twice."""
    first, *graphs, last = describe_steps(shapes)
    outputs, inputs = first.outputs, last.inputs
    if shapes.max_tiles > 1:
        canvas, folded = (next(each for each in outputs if each.name == name) for name in ("canvas", "folded"))
        outputs = tuple(UNFOLDED if each == canvas else each for each in outputs)
        inputs = (*(each for each in inputs if each != canvas), folded, UNFOLDED)
    return (
        Step(first.name, first.inputs, (*outputs, FAULT, STATUS)),
        *graphs,
        Step(last.name, (*inputs, FAULT), (*last.outputs, EXPLAIN_STATUS)),
    )


def graph_steps(shapes: Shapes) -> list[Step]:
    return [step for step in describe_steps(shapes) if step.name in GRAPH_STEPS]


def public_outputs(steps: tuple[Step, ...]) -> tuple[Tensor, ...]:
    private = {tensor for step in steps for tensor in step.inputs}
    return tuple(tensor for step in steps for tensor in step.outputs if tensor not in private)


# The names are the same for every bundle, so a client needs none.
_ANY_STEPS = describe_steps(Shapes(0, 0, 0, 0, 0, 0, 0))
PUBLIC_OUTPUT_NAMES = tuple(tensor.name for tensor in public_outputs(_ANY_STEPS))
EXPLAIN_OUTPUT_NAMES = tuple(tensor.name for tensor in _ANY_STEPS[-1].outputs)


def status_name(output_names: Collection[str]) -> str:
    """The output that tells of every failure on the way to these."""
    explains = any(name in output_names for name in (*EXPLAIN_OUTPUT_NAMES, EXPLAIN_STATUS.name))
    return (EXPLAIN_STATUS if explains else STATUS).name
