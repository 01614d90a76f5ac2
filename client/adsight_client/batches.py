"""Which of the ads that are waiting share a request, and their inputs as one."""

from dataclasses import dataclass, field

import numpy as np

from adsight.ensemble import IMAGE, PUBLIC_INPUTS, Tensors
from adsight.steps.base import WANTED

FILE = "file"
"""Travels with an ad's tensors, and is what goes to the server as its `image`."""
# A request over 8 MB would queue with the largest files, and its inputs besides files may total 1 MB.
MAX_FILE_BYTES, MAX_OPTION_BYTES = 7 * 2**20, 2**19


@dataclass
class _Batch:
    rows: list[int] = field(default_factory=list)
    file_bytes: int = 0
    option_bytes: int = 0


def batched_rows(ads: list[Tensors]) -> list[list[int]]:
    """Ads go together if they want the same outputs and are not too large."""
    batches: dict[tuple[str, ...], list[_Batch]] = {}
    for row, ad in enumerate(ads):
        alike = batches.setdefault(tuple(ad[WANTED][0].tolist()), [_Batch()])
        file_bytes = len(ad[FILE].item())
        option_bytes = len(ad["explain_options"].item()) if "explain_options" in ad else 0
        last = alike[-1]
        if last.rows and (
            last.file_bytes + file_bytes > MAX_FILE_BYTES or last.option_bytes + option_bytes > MAX_OPTION_BYTES
        ):
            alike.append(last := _Batch())
        last.rows.append(row)
        last.file_bytes += file_bytes
        last.option_bytes += option_bytes
    return [batch.rows for alike in batches.values() for batch in alike]


def joined_inputs(ads: list[Tensors]) -> Tensors:
    """An ad that lacks an input, or has fewer boxes than another, is padded with zeros and empty strings."""
    inputs = {IMAGE.name: np.concatenate([ad[FILE] for ad in ads])}
    for name in (tensor.name for tensor in PUBLIC_INPUTS if tensor.optional):
        if given := {row: ad[name][0] for row, ad in enumerate(ads) if name in ad}:
            longest = max(given.values(), key=len)
            inputs[name] = np.full((len(ads), *longest.shape), b"" if longest.dtype == object else 0, longest.dtype)
            for row, values in given.items():
                inputs[name][row, : len(values)] = values
    return inputs
