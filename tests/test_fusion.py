import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.ndimage import gaussian_filter

from adsight.images.letterbox import letterbox
from adsight.networks.detector import select_boxes
from adsight.networks.fusion import Fusion, position_weight, smooth_and_normalise, weight_by_elements
from adsight.networks.layers import content_mask
from adsight.vocabulary import KINDS, MEASURES

SIDE = 64
LEFT_HALF, WHOLE = (0, 0, 0.5, 1), (0, 0, 1, 1)


def frame_of(width, height):
    return torch.from_numpy(letterbox(Image.new("RGB", (1, 1)), 384, (width, height))[1][None])


def rows(*elements):
    table = torch.zeros(1, 8, 6)
    for index, (kind, box, confidence) in enumerate(elements):
        table[0, index] = torch.tensor([*box, confidence, KINDS.index(kind)])
    return table


def fuse(*detected, known=(), size=(100, 100), gaze=None, cover=0.0):
    frame = frame_of(*size)
    gaze = content_mask(frame, SIDE) * (1 if gaze is None else gaze)
    return Fusion(SIDE)(gaze / gaze.sum(), torch.ones_like(gaze) * cover, rows(*detected), rows(*known), frame)


def test_no_elements():
    fused = fuse()
    assert (fused.element_count.item(), fused.brand_attention.item()) == (0, 0)
    assert fused.attention_maps[0, 1].max() == 0


def test_presence_and_size_of_each_kind():
    fused = fuse(("logo", LEFT_HALF, 0.35), ("face", WHOLE, 0.9), known=[("cta", (0, 0, 0.5, 0.5), 1)])
    measured = dict(zip(MEASURES, fused.measures[0].tolist(), strict=True))
    assert [measured[f"{kind}.presence"] for kind in ("logo", "face", "cta", "text")] == pytest.approx([0.5, 1, 1, 0])
    assert [measured[f"{kind}.size"] for kind in ("logo", "cta", "text")] == pytest.approx([0.51, 0.51, 0.1], abs=1e-3)


def test_equation_1():
    assert weight_by_elements(torch.tensor(0.5), torch.tensor([1, 0, 0.5])).tolist() == pytest.approx(
        [0.5, 0.15, 0.325]
    )


def test_the_gaussian_has_a_13_cell_window():
    maps = torch.rand(1, SIDE, SIDE, generator=torch.Generator().manual_seed(0))
    blurred = gaussian_filter(maps[0].numpy(), 2.3, radius=6, mode="constant")
    assert smooth_and_normalise(maps)[0].numpy() == pytest.approx(blurred / blurred.max(), abs=1e-5)


@pytest.mark.parametrize(("size", "at_left_edge"), [((100, 100), 0.5), ((200, 100), 0), ((800, 100), 0)])
def test_equation_2(size, at_left_edge):
    weight = position_weight(frame_of(*size), SIDE)[0]
    assert weight[32, 32] == pytest.approx(1, abs=0.03)
    assert weight[32, 0] == pytest.approx(at_left_edge, abs=0.03)
    assert weight.min() >= 0


@pytest.mark.parametrize(
    ("kinds", "weight"),
    [(["logo"], 0), (["face"], 0.8), (["rating"], 0.65), (["avatar", "certification"], 0.7)],
)
def test_equation_3_keeps_the_largest_weight(kinds, weight):
    social = fuse(*((kind, WHOLE, 1) for kind in kinds)).attention_maps[0, 1]
    assert social.numpy() == pytest.approx(weight / 0.8 * position_weight(frame_of(100, 100), SIDE)[0].numpy())


def test_brand_attention_counts_overlap_once_and_text_not_at_all():
    fused = fuse(("logo", (0, 0, 0.25, 1), 1), ("product", LEFT_HALF, 1), ("text", WHOLE, 1))
    assert fused.brand_attention.item() == pytest.approx(0.5)
    assert fused.element_attention[0, :4].tolist() == pytest.approx([0.25, 0.5, 1, 0])


def test_no_score_jumps_with_confidence():
    shares = [fuse(("logo", WHOLE, confidence)).brand_attention.item() for confidence in np.linspace(0, 1, 101)]
    assert (shares[0], shares[-1]) == pytest.approx((0, 1), abs=1e-6)
    assert np.diff(shares).max() < 0.04
    assert np.diff(shares[20:]).max() < 0.0125


@pytest.mark.parametrize("size", [(100, 100), (728, 90)])
def test_captured_gaze_is_in_the_focal_tenth_and_on_an_element(size):
    stripe = 1 + 9 * (torch.arange(SIDE) < 6) + torch.linspace(1, 0, SIDE)
    in_focus = (stripe[:6].sum() / stripe.sum()).item()
    assert fuse(size=size, gaze=stripe).measures[0, 1] == 0
    assert fuse(size=size, gaze=stripe, known=[("text", (0.5, 0, 1, 1), 1)]).measures[0, 1] < 0.01
    assert fuse(size=size, gaze=stripe, known=[("text", LEFT_HALF, 1)]).measures[0, 1] == pytest.approx(
        in_focus, abs=0.04
    )
    assert fuse(("text", WHOLE, 1), size=size, cover=1).measures[0, 1] == pytest.approx(0.1, abs=1e-3)


def test_given_boxes_replace_detections_of_their_kind_only():
    fused = fuse(("logo", WHOLE, 0.9), ("text", WHOLE, 0.8), known=[("logo", LEFT_HALF, 1)])
    assert fused.element_count.item() == 2
    assert [KINDS[kind] for kind in fused.element_kinds[0, :2]] == ["logo", "text"]
    assert fused.element_boxes[0, 0].tolist() == [0, 0, 50, 100]


def test_a_box_in_the_padding_is_dropped():
    assert fuse(("logo", (0, 0, 1, 0.2), 1), size=(728, 90)).element_count.item() == 0


@given(st.integers(1, 4000), st.integers(1, 4000))
def test_even_gaze_is_an_even_heatmap_for_any_shape(width, height):
    fused = fuse(("product", WHOLE, 1), size=(width, height))
    assert fused.heatmap.numpy() == pytest.approx(1 / SIDE**2, rel=1e-3)
    assert fused.element_boxes[0, 0].tolist() == pytest.approx([0, 0, width, height], abs=0.1)
    assert (fused.element_attention[0, 0], fused.brand_attention.item()) == pytest.approx((1, 1), abs=1e-3)


@given(st.integers(1, 4000), st.integers(1, 4000), st.integers(0, 2**31))
def test_every_output_is_in_range_for_any_boxes(width, height, seed):
    rng = np.random.default_rng(seed)
    detected = [(rng.choice(KINDS), rng.uniform(-0.2, 1.2, 4), rng.random()) for _ in range(8)]
    fused = fuse(*detected, size=(width, height), gaze=torch.from_numpy(rng.random((SIDE, SIDE), np.float32) ** 4))
    for shares in (fused.attention_maps, fused.brand_attention, fused.heatmap, fused.element_attention):
        assert 0 <= shares.min() <= shares.max() <= 1.00001
    boxes = fused.element_boxes[0]
    assert (
        (boxes[:, :2] >= 0) & (boxes[:, :2] <= boxes[:, 2:]) & (boxes[:, 2:] <= torch.tensor([width, height]))
    ).all()


def test_selection_merges_doubles_of_one_kind_and_keeps_other_kinds():
    boxes = torch.tensor([[[0.1, 0.1, 0.5, 0.5], [0.11, 0.1, 0.51, 0.5], [0.6, 0.6, 0.9, 0.9]]])
    confidence, kind = torch.tensor([[0.8, 0.79, 0.7, 0.6]]), torch.tensor([[0.0, 0, 0, 1]])
    selected = select_boxes(boxes[:, [0, 1, 2, 1]], confidence, kind, 4)[0]
    assert selected[:, 4].tolist() == pytest.approx([0.8, 0.7, 0.6, 0])
    assert selected[:3, 5].tolist() == [0, 0, 1]
    assert selected[0, :4].tolist() == pytest.approx([0.105, 0.1, 0.505, 0.5], abs=1e-3)
