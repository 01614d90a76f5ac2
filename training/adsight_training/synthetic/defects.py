"""Sound ads given one defect on purpose, and changed in like ways that are no defect."""

import functools
import itertools
import string
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import wordfreq
from PIL import Image, ImageEnhance, ImageOps

from adsight.images.geometry import Box, as_box, share_inside
from adsight.screen.ocr import Line
from adsight.screen.words import SPELT_LANGUAGES
from adsight_training.data.boxes import Boxes
from adsight_training.data.labelled import Labelled
from adsight_training.synthetic import damages, non_ads
from adsight_training.synthetic.elements import ink_on
from adsight_training.synthetic.fonts import Fonts
from adsight_training.synthetic.stickers import fitted, lettering

Generator = np.random.Generator
UNREAD_SCRIPTS = {"ru": "cyrillic", "uk": "cyrillic", "ar": "arabic", "he": "hebrew", "ko": "hangul"}
PLACEHOLDERS = ("Lorem ipsum dolor sit amet", "Your text here", "Company name", "{{headline}}", "[Insert offer]")


@dataclass(frozen=True)
class SoundAd:
    labelled: Labelled
    lines: Sequence[Line]
    """All that were found."""
    copy: Sequence[Line]
    """The level, clearly read ones outside logos and products, tallest first."""

    @classmethod
    def of(cls, labelled: Labelled, lines: Sequence[Line]) -> "SoundAd":
        brand = labelled.boxes[labelled.boxes.are("logo", "product")].in_pixels(labelled.image.size).astype(np.float32)
        copy = [
            line
            for line in lines
            if line.reading.confidence > 0.9
            and len(line.reading.text) > 3
            and np.ptp(line.quad[:, 1]) < 1.4 * line.size[1]
            and share_inside(line.box[None], brand).max(initial=0) < 0.5
        ]
        return cls(labelled, lines, sorted(copy, key=lambda line: -line.size[1]))

    @property
    def image(self) -> Image.Image:
        return self.labelled.image

    def box(self, line: Line) -> Box:
        return as_box(line.box.clip(0, self.image.size * 2))


@dataclass(frozen=True)
class Change:
    paint: Callable[[SoundAd, Sequence[Labelled], Generator], Image.Image | None]
    """Takes the ad, and others to cut pieces from. Gives None if the ad does not lend itself."""
    defect: str | None
    perhaps: tuple[str, ...] = ()
    """Other defects that it may cause."""
    share: int = 1


def changed(ad: SoundAd, donors: Sequence[Labelled], rng: Generator) -> tuple[Image.Image, Change]:
    shares = np.array([change.share for change in CHANGES])
    while True:
        change = CHANGES[rng.choice(len(CHANGES), p=shares / shares.sum())]
        if image := change.paint(ad, donors, rng):
            return image, change


def _misspelt(ad: SoundAd, _: Sequence[Labelled], rng: Generator) -> Image.Image | None:
    lines = [line for line in ad.copy[:3] if line.reading.text.isascii() and _long_words(line.reading.text)]
    slipped = {id(line): _with_slips(line.reading.text, rng) for line in lines[: rng.choice([1, 1, 2])]}
    return _rewritten(ad, lines, lambda line: slipped.get(id(line), line.reading.text), rng)


def _reset(ad: SoundAd, _: Sequence[Labelled], rng: Generator) -> Image.Image | None:
    """The same words in another typeface."""
    lines = [line for line in ad.copy[:3] if line.reading.text.isascii()]
    return _rewritten(ad, lines, lambda line: line.reading.text, rng)


def _translated(ad: SoundAd, _: Sequence[Labelled], rng: Generator) -> Image.Image | None:
    language = str(rng.choice([*UNREAD_SCRIPTS] if rng.random() < 0.65 else SPELT_LANGUAGES[:-2]))
    if not _fonts().has(script := UNREAD_SCRIPTS.get(language, "latin")):
        return None
    words, case = _common_words(language), (str.capitalize, str.upper)[rng.integers(2)]

    def phrase(line: Line) -> str:
        count = max(1, round(line.size[0] / line.size[1] / 3))
        return case(" ".join(words[int(len(words) ** rng.uniform(0.3, 1)) - 1] for _ in range(count)))

    return _rewritten(ad, ad.copy, phrase, rng, script)


def _left_as_template(ad: SoundAd, _: Sequence[Labelled], rng: Generator) -> Image.Image | None:
    return _rewritten(ad, ad.copy[:1], lambda _: str(rng.choice(PLACEHOLDERS)), rng)


def _scrambled(ad: SoundAd, donors: Sequence[Labelled], rng: Generator) -> Image.Image | None:
    boxes = [np.divide(ad.box(line), ad.image.size * 2) for line in ad.copy[: int(rng.choice([1, 3, 10]))]]
    lettered = Labelled(ad.image, Boxes.all_of_kind("text", boxes))
    return damages.scrambled_lettering(lettered, donors, rng) if boxes else None


def _cut(ad: SoundAd, _: Sequence[Labelled], rng: Generator) -> Image.Image | None:
    """An edge of the ad, or the line itself, is moved so that the one runs through the other."""
    if not ad.copy:
        return None
    box = ad.box(ad.copy[int(rng.integers(min(2, len(ad.copy))))])
    side = int(rng.choice([0, 2, 0, 2, 1, 3]))
    lost = rng.uniform(0.3, 0.6) if side % 2 else rng.uniform(0.08, 0.55)
    at, window = round(box[side] + lost * (box[side - 2] - box[side])), [0, 0, *ad.image.size]
    if abs(at - window[side]) < 0.4 * ad.image.size[side % 2] and rng.random() < 0.65:
        window[side] = at
        return ad.image.crop(tuple(window))  # type: ignore[arg-type]
    corner = [*box[:2]]
    corner[side % 2] += window[side] - at
    (image := _erased(ad.image, [box])).paste(ad.image.crop(box), tuple(corner))  # type: ignore[arg-type]
    return image


def _trimmed(ad: SoundAd, _: Sequence[Labelled], rng: Generator) -> Image.Image | None:
    """Narrow margins, with nothing lost."""
    if not ad.copy:
        return None
    kept = ad.labelled.boxes[ad.labelled.boxes.are("logo", "cta", "promo")].in_pixels(ad.image.size)
    boxes, whole = np.r_[kept, [*map(ad.box, ad.lines)]], np.array([0, 0, *ad.image.size])
    tight = np.r_[boxes[:, :2].min(axis=0), boxes[:, 2:].max(axis=0)]
    return ad.image.crop(
        as_box(whole + ((tight - whole) * rng.uniform(0.6, 1, 4)).clip(-whole[2:].min() / 4, whole[2:].min() / 4))
    )


def _collided(ad: SoundAd, _: Sequence[Labelled], rng: Generator) -> Image.Image | None:
    if not ad.copy:
        return None
    box = np.array(ad.box(ad.copy[int(rng.integers(min(2, len(ad.copy))))]), np.float64)
    box += np.tile((box[2:] - box[:2]) * rng.uniform((-0.2, -0.45), (0.2, 0.45)), 2)
    return _written(ad.image, as_box(box), _english(max(1, round((box[2] - box[0]) / (box[3] - box[1]) / 3)), rng), rng)


def _face_covered(ad: SoundAd, _: Sequence[Labelled], rng: Generator) -> Image.Image | None:
    faces = ad.labelled.boxes[ad.labelled.boxes.are("face")].in_pixels(ad.image.size)
    left, top, right, bottom = max(faces, key=lambda face: face[3] - face[1], default=(0, 0, 0, 0))
    if (height := bottom - top) < 40:
        return None
    line_height, reach = max(18, height * rng.uniform(0.15, 0.45)), (right - left) * rng.uniform(0, 0.8)
    image, count = ad.image, int(rng.integers(1, 3))
    for y in top + (height - count * line_height) * rng.uniform(0.25, 0.75) + line_height * np.arange(count):
        box = np.array([max(4, left - reach), y, min(image.width - 4, right + reach), y + line_height])
        image = _written(image, as_box(box), _english(max(1, round((box[2] - box[0]) / line_height / 3)), rng), rng)
    return image


def _stickered(ad: SoundAd, donors: Sequence[Labelled], rng: Generator) -> Image.Image | None:
    stickers = damages.pieces(donors, rng, int(rng.integers(8, 15)), "promo", "certification")
    return damages.scattered(ad.image, stickers, rng, (0.14, 0.3))


def _faded(ad: SoundAd, _: Sequence[Labelled], rng: Generator) -> Image.Image | None:
    tallest = [ad.box(line) for line in ad.copy if line.size[1] > rng.choice([0, 0.8]) * ad.copy[0].size[1]]
    return Image.blend(_erased(ad.image, tallest), ad.image, rng.uniform(0.06, 0.2)) if tallest else None


def _shrunk(ad: SoundAd, _: Sequence[Labelled], rng: Generator) -> Image.Image | None:
    if not ad.copy:
        return None
    image = _erased(ad.image, [*map(ad.box, ad.copy)])
    height = rng.uniform(0.014, 0.022) * np.sqrt(np.prod(image.size))
    for box in map(ad.box, ad.copy):
        image.paste(ImageOps.scale(ad.image.crop(box), min(1, height / (box[3] - box[1]))), box[:2])
    return image


def _stretched(ad: SoundAd, _: Sequence[Labelled], rng: Generator) -> Image.Image | None:
    factor = rng.uniform(1.55, 2.4) ** rng.choice([0.5, -0.5])
    return ad.image.resize((round(ad.image.width * factor), round(ad.image.height / factor))) if ad.copy else None


def _turned(ad: SoundAd, _: Sequence[Labelled], rng: Generator) -> Image.Image | None:
    ways = ("FLIP_LEFT_RIGHT", "FLIP_LEFT_RIGHT", "ROTATE_180", "ROTATE_180", "ROTATE_90", "ROTATE_270")
    return ad.image.transpose(Image.Transpose[rng.choice(ways)]) if ad.lines else None


def _emptied(ad: SoundAd, _: Sequence[Labelled], rng: Generator) -> Image.Image:
    if rng.random() < 0.35:  # Blobs, soft or burnt out.
        blobs = ad.image.resize((int(rng.integers(2, 12)),) * 2).resize(ad.image.size, Image.Resampling.BICUBIC)
        return ImageEnhance.Contrast(blobs).enhance(float(rng.choice([1, rng.uniform(3, 12)])))
    return (non_ads.blank, non_ads.gradient, non_ads.noise, non_ads.noise)[rng.integers(4)](ad.labelled, rng)


CHANGES = (
    Change(_misspelt, "garbled_text", share=5),
    Change(_scrambled, "garbled_text", ("illegible_text", "overlap"), 2),
    Change(_reset, None, share=3),
    Change(_translated, None, share=5),
    Change(_left_as_template, "placeholder_text"),
    Change(_cut, "cut_off", ("garbled_text",), 9),
    Change(_trimmed, None, share=2),
    Change(_collided, "overlap", ("garbled_text", "illegible_text"), 3),
    Change(_face_covered, "overlap", ("illegible_text",), 30),
    Change(_stickered, "overlap", ("garbled_text", "illegible_text", "cut_off"), 2),
    Change(_faded, "illegible_text", ("no_message",), 3),
    Change(_shrunk, "illegible_text", ("no_message", "garbled_text"), 2),
    Change(_stretched, "stretched", share=5),
    Change(_turned, "stretched", share=4),
    Change(_emptied, "blank", ("no_message",), 2),
)


def _rewritten(
    ad: SoundAd, lines: Sequence[Line], words: Callable[[Line], str], rng: Generator, script: str = "latin"
) -> Image.Image | None:
    image = _erased(ad.image, [*map(ad.box, lines)])
    for line in lines:
        image = _written(image, ad.box(line), words(line), rng, script)
    return image if lines else None


def _written(image: Image.Image, box: Box, words: str, rng: Generator, script: str = "latin") -> Image.Image:
    behind = image.crop(box).resize((1, 1), Image.Resampling.BOX).getpixel((0, 0))
    font = _fonts().pick(script, rng).font_variant(size=64, layout_engine=None)  # With the shaping that Arabic needs.
    line = fitted(lettering(words, font, ink_on(behind)), box[2] - box[0], 0.9 * (box[3] - box[1]))  # type: ignore[arg-type]
    corner = (np.add(box[:2], box[2:]) - line.image.size) // 2
    return Labelled(image, Boxes.of()).covered_by(line, *corner.tolist()).image


def _erased(image: Image.Image, boxes: Sequence[Box]) -> Image.Image:
    """Each box fades from the colour above it to the colour below."""
    pixels = np.array(image)
    for left, top, right, bottom in boxes:
        if right > left and bottom > top:
            rims = Image.fromarray(pixels[[max(0, top - 1), min(bottom, len(pixels) - 1)], left:right])
            smooth = rims.resize((max(1, (right - left) // 24), 2), Image.Resampling.BOX)
            pixels[top:bottom, left:right] = smooth.resize((right - left, bottom - top), Image.Resampling.BILINEAR)
    return Image.fromarray(pixels)


def _long_words(text: str) -> list[int]:
    return [place for place, word in enumerate(text.split()) if len(word) > 3 and word.isalpha()]


def _with_slips(text: str, rng: Generator) -> str:
    words = text.split()
    for place in rng.permutation(_long_words(text))[: rng.choice([1, 1, 2, 3])]:
        for _ in range(20):  # A slip may make another word.
            if wordfreq.zipf_frequency(slipped := _slip(words[place], rng), "en") < 2:
                words[place] = slipped
                break
    return " ".join(words)


def _slip(word: str, rng: Generator) -> str:
    at = int(rng.integers(1, len(word) - 1))
    head, letter, tail = word[:at], word[at], word[at + 1 :]
    other = str(rng.choice([*(string.ascii_uppercase if letter.isupper() else string.ascii_lowercase)]))
    return head + str(rng.choice([tail, other + tail, 2 * letter + tail, tail[0] + letter + tail[1:]]))


def _english(count: int, rng: Generator) -> str:
    return " ".join(rng.choice(_common_words("en")[:1500], count)).capitalize()


@functools.cache
def _common_words(language: str) -> list[str]:
    return [*itertools.islice(filter(str.isalpha, wordfreq.iter_wordlist(language, "small")), 15_000)]


@functools.cache
def _fonts() -> Fonts:
    return Fonts(unseen=False)
