import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from adsight.images.letterbox import PADDING_GREY, letterbox, to_canvas, to_image

sides = st.integers(1, 6000)


@pytest.mark.parametrize(
    ("size", "columns", "rows"),
    [((1, 1), 384, 384), ((728, 90), 384, 47), ((160, 600), 102, 384), ((5000, 1), 384, 1)],
)
def test_an_image_keeps_its_shape(size, columns, rows):
    canvas, frame = letterbox(Image.new("RGB", size, "red"), 384)
    red = canvas[..., 0] == 255
    assert (red.any(axis=0).sum(), red.any(axis=1).sum()) == (columns, rows)
    assert (canvas[~red] == PADDING_GREY).all()
    assert frame * [384, 384, 384, 384, 1, 1] == pytest.approx(
        [(384 - columns) // 2, (384 - rows) // 2, columns, rows, *size]
    )


def test_a_box_follows_its_pixels():
    image = Image.new("RGB", (768, 192))
    image.paste("white", (100, 40, 300, 120))
    canvas, frame = letterbox(image, 384)
    rows, columns = np.nonzero(canvas[..., 0] > 200)
    drawn = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
    assert to_canvas(np.array([[100, 40, 300, 120]]), frame)[0] * 384 == pytest.approx(drawn, abs=0.01)


@given(sides, sides, st.lists(st.floats(0, 1), min_size=4, max_size=4), st.sampled_from([np.asarray, torch.from_numpy]))
def test_the_inverse_restores_any_box(width, height, fractions, as_array):
    _, frame = letterbox(Image.new("RGB", (8, 8)), 384, (width, height))
    box = np.float32([fractions]) * np.float32([width, height] * 2)
    restored = to_image(to_canvas(as_array(box), as_array(frame)), as_array(frame))
    assert np.asarray(restored) == pytest.approx(box, abs=0.01)


def test_the_inverse_cuts_off_the_padding():
    _, frame = letterbox(Image.new("RGB", (728, 90)), 384)
    assert to_image(np.array([[0.0, 0, 1, 1]]), frame).tolist() == [[0, 0, 728, 90]]
