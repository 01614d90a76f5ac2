"""One ad's tensors as they cross Triton (`served_steps`), and as a step takes and gives them (`describe_steps`)."""

import numpy as np

from adsight.ensemble import EXPLAIN_STATUS, FAULT, STATUS, UNFOLDED, Step, Tensors
from adsight.errors import ScoringError
from adsight.steps.base import Outcome

_DTYPES = {"FP32": np.float32, "INT32": np.int32, "BOOL": bool}


class EarlierError(ScoringError):
    """One that preprocess has met, and counted."""


def has_status(step: Step) -> bool:
    return STATUS in step.outputs or EXPLAIN_STATUS in step.outputs


def unpacked(ad: Tensors, is_padded: bool) -> Outcome:
    """`is_padded`: boxes with no kind only fill the rows that the request's other ads need."""
    if FAULT.name in ad and (fault := ad[FAULT.name].item()):
        return EarlierError.parsed(fault.decode())
    if UNFOLDED.name in ad:
        pixels, folded = ad[UNFOLDED.name].item(), ad["folded"]
        ad["canvas"] = np.frombuffer(pixels, np.uint8).reshape(folded.shape) if pixels else folded
    if is_padded and {"boxes", "box_kinds"} <= ad.keys() and ad["boxes"].shape[1] == ad["box_kinds"].shape[1]:
        used = ad["box_kinds"][0] != b""
        ad["boxes"], ad["box_kinds"] = ad["boxes"][:, used], ad["box_kinds"][:, used]
    return ad


def packed(step: Step, ad: Tensors, error: ScoringError | None = None) -> Tensors:
    """The step's outputs. With `error`, `ad` stands in for the one that failed."""
    if has_status(step):
        status = np.array([[str(error or "").encode(errors="replace")]], object)
        ad = ad | dict.fromkeys((STATUS.name, FAULT.name, EXPLAIN_STATUS.name), status)
        if UNFOLDED in step.outputs:
            ad[UNFOLDED.name] = np.array([[b"" if ad["canvas"] is ad["folded"] else ad["canvas"].tobytes()]], object)
    return {tensor.name: ad[tensor.name] for tensor in step.outputs}


def blank(step: Step) -> Tensors:
    return {
        tensor.name: np.full((1, *tensor.shape), 0 if tensor.dtype in _DTYPES else b"", _DTYPES.get(tensor.dtype, "O"))
        for tensor in step.outputs
    }
