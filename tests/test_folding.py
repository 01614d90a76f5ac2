import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw

from adsight.images.folding import fold, plan_folding, tiles_of
from adsight.images.letterbox import frame_of, letterbox, to_canvas
from adsight.networks.layers import content_mask
from adsight.networks.unfolding import unfold_boxes, unfold_grid, unfolding_weights
from helpers import noise

SIDE, TILES = 384, 3
sizes = st.tuples(st.integers(1, 5000), st.integers(1, 5000))


@pytest.mark.parametrize(
    ("size", "strips", "zoom"),
    [((1080, 1080), 1, 1), ((1200, 628), 1, 1), ((970, 250), 2, 1.85), ((728, 90), 3, 2.696), ((160, 600), 2, 1.85)],
)
def test_only_long_ads_are_folded(size, strips, zoom):
    assert plan_folding(size, TILES) == (strips, pytest.approx(zoom, abs=1e-3))
    assert plan_folding(size, 1) == (1, 1)


def test_any_other_ad_is_its_own_letterbox():
    image = noise(301, 250)
    canvas, tiles = fold(image, SIDE, TILES)
    assert np.array_equal(canvas, letterbox(image, SIDE)[0])
    assert tiles[:, :4] == pytest.approx(tiles[:, 4:])


@given(sizes)
def test_the_strips_span_the_image_and_share_no_place(size):
    tiles, (left, top, width, height) = np.unique(tiles_of(size, SIDE, TILES), axis=0), frame_of(size, SIDE)[:4]
    assert [*tiles[0, :2], *tiles[-1, 2:4]] == pytest.approx([left, top, left + width, top + height], abs=1e-6)
    assert (tiles[1:, :2] < tiles[:-1, 2:4]).all()
    assert (tiles[1:, 4:6] >= tiles[:-1, 6:]).any(axis=1).all()
    assert ((tiles >= 0) & (tiles <= 1 + 1e-6)).all()


@given(sizes)
def test_unfolded_features_fill_the_image_and_no_padding(size):
    tiles, frame = (torch.from_numpy(each[None]) for each in (tiles_of(size, SIDE, TILES), frame_of(size, SIDE)))
    grid, mask = unfold_grid(torch.ones(1, 1, 10, 10), unfolding_weights(tiles, 10, 7))[:, 0], content_mask(frame, 7)
    assert grid[mask > 0.002].numpy() == pytest.approx(1, abs=1e-4)
    assert grid[mask == 0].numpy() == pytest.approx(0, abs=0.01)


@pytest.mark.parametrize("turned", [False, True])
@pytest.mark.parametrize("box", [(20, 20, 90, 70), (235, 10, 262, 40), (200, 30, 420, 60), (40, 30, 700, 60)])
def test_an_element_comes_back_once_and_whole_wherever_the_folds_cut_it(box, turned):
    size, box = ((90, 728), np.array(box)[[1, 0, 3, 2]]) if turned else ((728, 90), np.array(box))
    image = Image.new("RGB", size)
    ImageDraw.Draw(image).rectangle((*box[:2], *box[2:] - 1), "white")
    canvas, tiles = fold(image, SIDE, TILES)
    parts = np.zeros((8, 6), np.float32)
    for row, (x1, y1, x2, y2) in enumerate((tiles[:, 4:] * SIDE).round().astype(int)):
        if found := Image.fromarray(canvas[y1:y2, x1:x2, 0] > 127).getbbox():
            parts[row] = *np.add(found, (x1, y1) * 2) / SIDE, (0.9, 0.7, 0.8)[row], 2
    parts = parts[np.argsort(-parts[:, 4])]

    rows = unfold_boxes(torch.from_numpy(parts[None]), torch.from_numpy(tiles[None]))[0].numpy()
    assert rows[0, :4] == pytest.approx(to_canvas(box[None], frame_of(size, SIDE))[0], abs=1.5 / SIDE)
    assert rows[:, 4].tolist() == [parts[0, 4], *[0] * 7]

    white = torch.from_numpy(canvas[None, None, ..., 0] > 127).float()
    grid = unfold_grid(torch.nn.functional.avg_pool2d(white, 8), unfolding_weights(torch.tensor(tiles[None]), 48, 48))
    along = grid[0, 0].amax(dim=int(turned)).numpy()
    middle = np.average((np.arange(48) + 0.5) / 48, weights=along)
    assert middle == pytest.approx(box[int(turned) :: 2].mean() / 728, abs=0.01)
