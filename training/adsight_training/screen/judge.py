"""Fits the judge of one defect's clues."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn
from torch.nn import functional

from adsight.explain.perceptron import Perceptron
from adsight.screen.clues import READER_CLUES

# A judge sees only what bears on its defect. With a handful of generators, it would learn their habits from the rest.
_SIZE = "is_line height length prominence area_share few_pixels characters in_logo in_product"
_DOUBT = "confidence doubt worst_doubt doubted_share frame_doubt letters_for_length chinese digits"
_SPELLING = (
    "words common_share rare compounds unknown unknown_share slips slip_commonness slip_length repeated_unknown"
    " doubled_word stray_chinese accents_and_symbols case_slips capitals"
    " likeness rare_likeness unknown_length echo broken_echo fragments mixed_with_digits"
)
_TURNING = "ad.mirrored ad.upside_down ad.sure_when_turned"
_PICTURE = "ad.detail ad.sharpest ad.unevenness ad.structure ad.text ad.logo ad.product ad.face"
_CLUES = {
    "blank": _PICTURE,
    "garbled_text": f"{_SIZE} {_DOUBT} {_SPELLING} {_TURNING} ad.confidence ad.all_slips ad.all_unknown ad.all_common"
    " ad.unknown_share ad.common_share ad.chinese ad.readable_lines ad.doubted_lines ad.text_unread reader",
    "placeholder_text": "is_line placeholder height ad.unknown_share",
    "cut_off": f"{_SIZE} past_end past_top ink_at_edge near_end doubted_ends confidence unknown_share rare fragments"
    " letters_for_length tilt ad.text_at_edge ad.text_crosses_edge ad.logo_at_edge ad.logo_crosses_edge",
    "overlap": f"{_SIZE} in_lines in_face covers_face on_skin busy_ground ink_at_rim doubt frame_doubt"
    " letters_for_length tilt"
    " ad.badge_count ad.badge_area ad.badges_collide ad.in_lines ad.face reader",
    "illegible_text": f"{_SIZE} contrast spread busy_ground doubt ad.tallest ad.tallest_free ad.contrast"
    " ad.readable_lines ad.text_unread",
    "distorted_subject": "ad.face ad.product",
    "stretched": f"{_TURNING} ad.upright ad.chinese ad.broad ad.narrow ad.wide_faces ad.narrow_faces ad.confidence"
    " ad.readable_lines ad.common_share ad.upright_lines ad.upright_free ad.stroke_shape ad.capitals"
    " is_line area_share broad narrow stroke_shape chinese capitals upright in_product reader",
    "no_message": "ad.readable_area ad.readable_lines ad.tallest ad.tallest_free ad.lines ad.logo ad.all_common",
}
HIDDEN_UNITS, STEPS = 16, 150
JUDGE_PENALTY, READER_PENALTY = 1e-3, 1e-2


def clues_for(defect: str) -> list[str]:
    return [each for clue in _CLUES[defect].split() for each in (READER_CLUES if clue == "reader" else [clue])]


def fit_judge(
    tables: Sequence[NDArray[np.float32]], truth: NDArray[np.float64], weights: NDArray[np.float64], names: list[str]
) -> Perceptron:
    """Only the ad has a label, so which of its lines is at fault is learnt along the way."""
    rows, owners = (
        torch.from_numpy(np.concatenate(tables)),
        torch.from_numpy(np.arange(len(tables)).repeat([*map(len, tables)])),
    )
    mean, spread = rows.mean(dim=0), rows.std(dim=0).clamp(min=0.1)
    rows, wanted, shares = (
        (rows - mean) / spread,
        torch.from_numpy(truth).float(),
        torch.from_numpy(weights / weights.sum()).float(),
    )
    penalties = torch.tensor([READER_PENALTY if name in READER_CLUES else JUDGE_PENALTY for name in names])
    torch.manual_seed(0)
    first, second = nn.Linear(len(names), HIDDEN_UNITS), nn.Linear(HIDDEN_UNITS, 1)
    second.bias.data.fill_(-4)
    optimiser = torch.optim.Adam([*first.parameters(), *second.parameters()], 0.05)
    for step in range(STEPS):
        optimiser.param_groups[0]["lr"] = 0.05 * min(1, 2 - 2 * step / STEPS)
        odds = second(first(rows).relu())[:, 0].clamp(-30, 30).exp()
        logits = torch.zeros(len(tables)).index_add(0, owners, odds).log()
        loss = functional.binary_cross_entropy_with_logits(logits, wanted, shares, reduction="sum")
        optimiser.zero_grad()
        (loss + (penalties * first.weight**2).sum() / 2 + JUDGE_PENALTY * second.weight.square().sum() / 2).backward()
        optimiser.step()
    on_clues = first.weight.T / spread[:, None]
    layers = [on_clues, second.weight.T], [first.bias - mean @ on_clues, second.bias]
    return Perceptron(*([each.detach().double().round(decimals=4).tolist() for each in part] for part in layers))
