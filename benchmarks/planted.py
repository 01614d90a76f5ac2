"""Tidy composed ads, each with at most one planted fault."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageFilter

from adsight import Ad
from adsight.vocabulary import KINDS
from adsight_training.data.boxes import Boxes
from adsight_training.data.labelled import Labelled
from adsight_training.synthetic import stickers
from adsight_training.synthetic.elements import PHRASES, Designer, ink_on
from adsight_training.synthetic.fonts import Fonts
from harness import encode

# The advice that names each fault.
PLANTED_FAULTS = {
    "tiny logo": {"small_logo", "no_logo"},
    "faint button": {"faint_button"},
    "text in a covered zone": {"hidden_element"},
    "blur": {"image_fidelity"},
    "clashing colours": {"color_harmonization", "hue_adaptability"},
}
CLASHING = ((255, 0, 200), (0, 255, 0), (255, 240, 0), (0, 60, 255), (255, 40, 0), (0, 255, 255))


def planted_ad(seed: int, fault: str, products: Sequence[Labelled], mended: bool, with_boxes: bool) -> Ad:
    rng, fonts, story = np.random.default_rng(seed), Fonts(unseen=True), fault == "text in a covered zone"
    designer, planted = Designer(fonts, [], rng), "" if mended else fault
    width, height = (1080, 1920) if story else designer.pick(((1080, 1080), (1080, 1350)))
    ground = designer.colour(designer.pick(((0.1, 0.2), (0.88, 0.96))))
    page = Image.new("RGB", (width, height), ground)
    stripes = rng.permutation(CLASHING)[:4]
    if planted == "clashing colours":
        page = Image.fromarray(stripes[:, None].astype(np.uint8)).resize(page.size, Image.Resampling.NEAREST)

    ink, font = ink_on(ground), fonts.pick("latin", rng)
    fill = tuple(
        np.round(np.add(ground, np.subtract(ink, ground) * (0.06 if planted == "faint button" else 0.9))).astype(int)
    )
    label_ink = (
        tuple(np.round(np.add(ground, np.subtract(ink, ground) * 0.3)).astype(int))
        if planted == "faint button"
        else ground
    )
    label = stickers.lettering(designer.pick(PHRASES["latin"]["action"]), font, label_ink)
    button = stickers.as_kind("cta", stickers.stacked(stickers.slab(stickers.padded(label, 30, 14), 0.5, fill), label))
    top, room = (330, 1150) if story else (50, height - 100)
    parts = [
        (designer.logo(ground), (70, 26) if planted == "tiny logo" else (380, 0.11 * room), top),
        (
            stickers.lettering(designer.pick(PHRASES["latin"]["headline"]), font, ink),
            (880, 0.11 * room),
            80 if planted == fault and story else top + 0.15 * room,
        ),
        (designer.pick(products), (700, 0.52 * room), top + 0.3 * room),
        (button, (460, 0.11 * room), top + 0.87 * room),
    ]
    ad = Labelled(page, Boxes.of())
    for part, size, y in parts:
        sized = stickers.fitted(part, *size)
        ad = ad.covered_by(sized, (width - sized.image.width) // 2, int(y))
    image = ad.image.filter(ImageFilter.GaussianBlur(rng.uniform(4, 8))) if planted == "blur" else ad.image
    boxes = [(KINDS[kind], box.tolist()) for kind, box in zip(ad.boxes.kinds, ad.boxes.xyxy, strict=True)]
    return Ad(
        encode(image, "JPEG", quality=90), boxes if with_boxes else (), placement="meta-stories" if story else None
    )
