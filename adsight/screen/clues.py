"""What can be measured of an ad's defects: numbers for the whole ad, and for each line of text."""

import functools
import itertools
import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from rapidfuzz.distance import OSA

from adsight.brief import Brief
from adsight.explain.colour import contrast_within
from adsight.explain.traits import element_boxes
from adsight.images.geometry import area, share_inside
from adsight.screen.ocr import Line, Reading, Rgb, resized
from adsight.screen.ocr_graphs import FRAME_FEATURES, FRAME_WIDTH, LINE_HEIGHT
from adsight.screen.page import TURNED_WIDTH, Page, is_readable
from adsight.screen.placeholders import placeholder_in
from adsight.screen.words import COMMON, RARE, Lexicon, Word
from adsight.vocabulary import KINDS

PICTURE_SIDE = 128
READER_CLUES = tuple(f"reader.{index}" for index in range(FRAME_FEATURES))
HOLDERS = ("logo", "product", "face", "cta", "promo")
_WIDE_LETTER = re.compile("[\u3000-\u9fff\uff00-\uffef]")


@dataclass(frozen=True)
class Clues:
    of_ad: dict[str, float]
    """Their names start with `ad.`. Those of the text are missing if it was not read."""
    of_lines: list[dict[str, float]]
    """Each has the same names in the same order."""
    words: list[list[Word]]
    """For each line."""

    def table(self, names: Sequence[str]) -> NDArray[np.float32]:
        """A row for the whole ad, and then one for each line if any of the clues is a line's."""
        columns, rows = self._everything
        return rows[: None if "is_line" in names else 1, [columns.get(name, -1) for name in names]]

    @functools.cached_property
    def _everything(self) -> tuple[dict[str, int], NDArray[np.float32]]:
        """Each clue's column, and the rows. The last column is 0, for the clues of lines in an ad that has none."""
        of_a_line = self.of_lines[0] if self.of_lines else {}
        rows = [[*self.of_ad.values(), *each.values(), 0] for each in (dict.fromkeys(of_a_line, 0.0), *self.of_lines)]
        return {name: column for column, name in enumerate([*self.of_ad, *of_a_line])}, np.array(rows, np.float32)


def measure_clues(page: Page, layout: NDArray[np.float32], brief: Brief | None = None) -> Clues:
    """`layout` has the listed elements in the ad's pixels."""
    scale, brief = page.scale, brief or Brief()
    boxes = {kind: element_boxes(layout, kind) * scale for kind in KINDS}
    of_ad, of_lines, words = _of_picture(page.pixels, boxes), [], []
    if page.lines is not None:
        given = [*brief.copy, brief.brand or ""]
        lexicon = Lexicon([line.reading.text for line in page.readable], brief.languages, given)
        words = [lexicon.look_up(line.reading.text) for line in page.lines]
        counts = Counter(word.text for each in words for word in each)
        among_others = _among_others(page.lines, boxes) if page.lines else {}
        of_lines = [
            {
                "is_line": 1,
                "placeholder": bool(placeholder_in(line, given)),
                **_of_reading(line),
                **_of_spelling(each, counts, lexicon.stray_han(line.reading.text)),
                **_of_place(page, line),
                **{name: values[index] for name, values in among_others.items()},
                **_of_turning(line, page.turned.get(index)),
                **dict(zip(READER_CLUES, line.reading.features.mean(axis=0).tolist(), strict=True)),
            }
            for index, (line, each) in enumerate(zip(page.lines, words, strict=True))
        ]
        of_ad |= _of_text(of_lines) | _of_lettering(page, layout[layout[:, 4] > 0] * [*[scale] * 4, 1, 1])
    return Clues({f"ad.{name}": value for name, value in of_ad.items()}, of_lines, words)


def _of_picture(pixels: Rgb, boxes: dict[str, NDArray[np.float32]]) -> dict[str, float]:
    small = cv2.cvtColor(resized(pixels, PICTURE_SIDE, PICTURE_SIDE), cv2.COLOR_RGB2GRAY).astype(np.float32)
    bends = abs(cv2.Laplacian(small, cv2.CV_32F))[1:-1, 1:-1]
    by_tile = bends[:120, :120].reshape(8, 15, 8, 15).mean(axis=(1, 3)) + 0.3
    coarse = cv2.resize(small, (16, 16), interpolation=cv2.INTER_AREA)
    whole, badges = math.prod(pixels.shape[:2]), np.concatenate([boxes["promo"], boxes["certification"]])
    faces = boxes["face"][np.argsort(-area(boxes["face"]))[:2]]
    face_shape = (
        float(np.log(np.divide(*(faces[:, 2:] - faces[:, :2]).clip(min=1).T) / 0.8).mean()) if len(faces) else 0
    )
    return {
        "detail": math.log(bends.mean() + 0.1),
        "sharpest": math.log(np.partition(bends, -20, axis=None)[-20] + 1),
        # Noise is as busy in one place as in another.
        "unevenness": math.log(np.log(by_tile).std() + 0.02),
        "structure": math.log(coarse.std() + 1),
        **{kind: math.log1p(len(boxes[kind])) for kind in ("text", *HOLDERS)},
        "badge_count": math.log1p(len(badges)),
        "badge_area": math.sqrt(area(badges).sum() / whole),
        "badges_collide": math.sqrt(max(0, float(share_inside(badges, badges).sum()) - len(badges))),
        "wide_faces": max(0, face_shape),
        "narrow_faces": max(0, -face_shape),
    }


def _of_lettering(page: Page, elements: NDArray[Any]) -> dict[str, float]:
    """The detector still sees lettering where too little of it is left for the reader."""
    size = np.array(page.pixels.shape[1::-1])
    side, read = math.sqrt(size.prod()), np.reshape([line.box for line in page.readable], (-1, 4))
    measures: dict[str, float] = {}
    for kinds in (("text",), ("logo", "cta", "promo")):
        found = elements[np.isin(elements[:, 5], [*map(KINDS.index, kinds)])]
        boxes, weights = found[:, :4], found[:, 4] * np.sqrt(area(found[:, :4])) / side
        unread = 1 - share_inside(boxes, read).sum(axis=1).clip(max=1)
        gaps = np.c_[boxes[:, :2], size - boxes[:, 2:]] / side
        crossings = [
            _strokes_at_edge(page.pixels, box, gap.argmin()) * (gap.min() < 0.012)
            for box, gap in zip(boxes, gaps, strict=True)
        ]
        measures |= {
            f"{kinds[0]}_unread": math.sqrt((weights * unread**2).sum()),
            f"{kinds[0]}_at_edge": math.sqrt((weights * (gaps.min(axis=1) < 0.006)).max(initial=0)),
            f"{kinds[0]}_crosses_edge": math.sqrt((weights * crossings).max(initial=0)),
        }
    return measures


def _of_reading(line: Line) -> dict[str, float]:
    reading, (length, height) = line.reading, line.size
    text, chances = reading.text, reading.confidences if reading.text else np.zeros(1)
    count, wide = max(1, len(text)), len(_WIDE_LETTER.findall(text))
    # Letters keep their distance whatever the line's margins, and so show stretching best.
    pitch = np.ptp(reading.frames[:, 0]) / (count - 1) * FRAME_WIDTH / LINE_HEIGHT if count > 3 else 0
    usual = (
        0.78 * wide + 0.52 * sum(map(str.isupper, text)) + 0.4 * (count - wide - sum(map(str.isupper, text)))
    ) / count
    breadth = math.log(pitch / usual) if pitch else 0
    return {
        "characters": math.log1p(len(text)),
        "readable": is_readable(line),
        "confidence": float(chances.mean()),
        "doubt": math.log(1.002 - chances.mean()),
        "worst_doubt": math.log(1.002 - chances.min()),
        "doubted_share": float((chances < 0.8).mean()),
        "doubted_ends": 1 - float(min(chances[0], chances[-1])),
        "frame_doubt": math.log(0.003 - reading.log_chances[:, 0].mean()),
        "letters_for_length": math.log((len(text) + 1) * height / length),
        "chinese": wide / count,
        "digits": sum(map(str.isdigit, text)) / count,
        "capitals": sum(map(str.isupper, text)) / count,
        "accents_and_symbols": (sum(not each.isascii() for each in text) - wide) / count,
        "case_slips": min(2, len(re.findall("[a-z][A-Z]|[A-Z]{2}[a-z]", text))),
        "fragments": len(re.findall(r"(?<!\S)[A-Za-z]{1,2}(?!\S)", text)) / len(text.split() or [""]),
        "mixed_with_digits": min(2, len(re.findall(r"[A-Za-z]\d+[A-Za-z]|\d[A-Za-z]+\d", text))),
        "broad": max(0, breadth),
        "narrow": max(0, -breadth),
    }


def _of_spelling(words: Sequence[Word], counts: Counter[str], han: tuple[int, int]) -> dict[str, float]:
    strange = [word for word in words if not (word.zipf or word.is_compound)]
    slips = [word for word in words if word.slips == 1 and not word.zipf]
    near = [word for word in words if word.slips]
    return {
        "likeness": max((1 - word.slips / len(word.text) for word in near if not word.zipf), default=0),
        "rare_likeness": max(
            (word.nearest_zipf - word.zipf for word in near if word.zipf and word.slips == 1), default=0
        ),
        "unknown_length": math.log(max((len(word.text) - 2 for word in strange), default=1)),
        # Generators stutter: a word comes again, or again with a slip.
        "echo": any(counts[word.text] > 1 for word in words if word.zipf and len(word.text) > 3),
        "broken_echo": any(
            other != word.text and OSA.normalized_distance(word.text, other) < 0.3
            for word in words
            if word.zipf < RARE and len(word.text) > 3
            for other in counts
        ),
        "words": math.log1p(len(words)),
        "common_share": sum(word.zipf >= COMMON for word in words) / max(1, len(words)),
        "rare": min(2, sum(0 < word.zipf < RARE for word in words)),
        "compounds": min(2, sum(word.is_compound for word in words)),
        "unknown": min(3, len(strange)),
        "unknown_share": len(strange) / max(1, len(words)),
        "slips": min(3, len(slips)),
        "slip_commonness": max((word.nearest_zipf - 3 for word in slips), default=0),
        "slip_length": math.log(max((len(word.text) - 3 for word in slips), default=1)),
        # A name comes again, and a slip does not.
        "repeated_unknown": any(counts[word.text] > 1 for word in words if not word.zipf),
        "doubled_word": any(first.text == second.text for first, second in itertools.pairwise(words)),
        "stray_chinese": han[0] / (han[1] + 2),
    }


def _among_others(lines: list[Line], boxes: dict[str, NDArray[np.float32]]) -> dict[str, list[float]]:
    """Each line's size beside the others, and how it collides with them and with elements."""
    own, (lengths, heights) = np.array([line.box for line in lines]), np.array([line.size for line in lines]).T
    # The finder's boxes have margins, by which neighbours overlap though their letters do not.
    cores = own + 0.2 * heights[:, None].astype(np.float32) * np.array([1, 1, -1, -1], np.float32)
    # It also takes some large objects for one letter, and they must not dwarf the headline.
    lettered = np.array([len(line.reading.text) > 1 for line in lines]) | (lengths > 2 * heights)
    counted = lettered | ~lettered.any()
    measures = {
        "prominence": (heights / heights[counted].max()).clip(max=1),
        "area_share": lettered * lengths * heights / (lengths * heights)[counted].sum(),
        "in_lines": (share_inside(cores, own) * (1 - np.eye(len(lines)))).sum(axis=1).clip(max=1),
        **{f"in_{kind}": share_inside(own, boxes[kind]).max(axis=1, initial=0) for kind in HOLDERS},
        "covers_face": np.sqrt(share_inside(boxes["face"], cores).max(axis=0, initial=0)),
    }
    return {name: values.tolist() for name, values in measures.items()}


def _of_place(page: Page, line: Line) -> dict[str, float]:
    rows, columns = page.pixels.shape[:2]
    (length, height), side, box = line.size, math.sqrt(rows * columns), line.box
    along = (line.quad[1] - line.quad[0]) / length
    gaps = np.r_[box[:2], (columns, rows) - box[2:]] / height
    nearest = int(gaps.argmin())
    grey = cv2.cvtColor(line.pixels[::2, ::2], cv2.COLOR_RGB2GRAY)
    spread = float(grey[4:-4].std()) + 1
    return {
        "height": math.log(height / side),
        "length": math.log(length / side),
        "few_pixels": max(0, math.log(16 / height)),
        "tilt": min(abs(along)),
        "upright": abs(along[1]) > 0.7,
        "contrast": math.log(math.log(contrast_within(line.pixels[::2, ::2], (0, 3, grey.shape[1], 21))) + 0.05),
        "spread": math.log(spread),
        # Stretching thins strokes one way and thickens them the other. Spacing letters out does not.
        "stroke_shape": math.log(
            np.divide(*(abs(np.diff(grey.astype(np.int16), axis=axis)).mean() + 1 for axis in (1, 0)))
        ),
        "busy_ground": min(2, float(abs(np.diff(grey[[0, -1]].astype(np.int16))).mean()) * 4 / spread),
        "ink_at_rim": min(2, float(grey[[1, -2]].std(axis=1).max()) / spread),
        "past_end": float(np.clip(0.3 - gaps[::2].min(), 0, 1)),
        "past_top": float(np.clip(0.3 - gaps[1::2].min(), 0, 1)),
        "ink_at_edge": _strokes_at_edge(page.pixels, box, nearest) if gaps[nearest] < 0.15 else 0,
        "near_end": 1 / (1 + 4 * max(0, gaps[::2].min() + 0.2)),
        # The detector loses a face that is written over.
        "on_skin": _skin_share(line.pixels[::4, ::4]),
    }


def _skin_share(pixels: Rgb) -> float:
    """By Chai and Ngan's bounds on chroma, and only as far as the skin is shaded, which a flat ground is not."""
    luma, red, blue = cv2.cvtColor(pixels, cv2.COLOR_RGB2YCrCb).reshape(-1, 3).T
    skin = (red >= 137) & (red <= 173) & (blue >= 77) & (blue <= 127) & (luma > 50)
    return float(skin.mean() * min(1, np.ptp(np.percentile(luma[skin], [25, 75])) / 25)) if skin.any() else 0


def _strokes_at_edge(pixels: Rgb, box: NDArray[np.float32], side: int) -> float:
    """How much the ad's outermost pixels vary beside a box, against those in it. `side` is an index into the box."""
    left, top, right, bottom = box.clip(min=0).astype(int)
    inside = pixels[top : bottom + 1 : 3, left : right + 1 : 3]
    if not inside.size:
        return 0
    band = pixels[:, left : right + 1] if side % 2 else pixels[top : bottom + 1].swapaxes(0, 1)
    outermost = (band if side < 2 else band[::-1])[:3]
    return min(1.5, float(outermost.std(axis=1).max() / (inside.std(axis=(0, 1)).max() + 8)))


def _of_turning(line: Line, turned: tuple[Reading, Reading] | None) -> dict[str, float]:
    def sure_letters(reading: Reading) -> float:
        return float((reading.confidences[reading.frames[:, 0] < TURNED_WIDTH // FRAME_WIDTH] ** 4).sum()) + 1

    gains = [math.log(sure_letters(each) / sure_letters(line.reading)) for each in turned] if turned else [-1, -1]
    best = turned[int(gains[1] > gains[0])].confidence if turned and max(gains) > 0 else 0
    return {"mirrored": max(0, gains[0]), "upside_down": max(0, gains[1]), "sure_when_turned": best**6}


def _of_text(lines: list[dict[str, float]]) -> dict[str, float]:
    def mean(name: str) -> float:
        return sum(line[name] * line["area_share"] for line in lines)

    readable = [line for line in lines if line["readable"] and line["characters"] > 1.3]
    free = [line for line in readable if max(line["in_logo"], line["in_product"]) < 0.5]
    return {
        "lines": math.log1p(len(lines)),
        "readable_lines": math.log1p(len(readable)),
        "readable_area": math.log(sum(math.exp(line["height"] + line["length"]) for line in readable) + 1e-3),
        "tallest": max((line["height"] for line in readable), default=-5),
        "tallest_free": max((line["height"] for line in free), default=-5),
        "upright_lines": sum(line["upright"] for line in readable) / (len(readable) + 1),
        "upright_free": sum(line["upright"] for line in free) / (len(free) + 1),
        "doubted_lines": math.log1p(sum(line["confidence"] < 0.85 and line["characters"] > 1.3 for line in lines)),
        "all_slips": math.log1p(sum(line["slips"] for line in lines)),
        "all_unknown": math.log1p(sum(line["unknown"] for line in lines)),
        "all_common": math.log1p(sum(line["common_share"] * math.expm1(line["words"]) for line in lines)),
        **{name: mean(name) for name in _AVERAGED},
        **{
            name: max((line[name] for line in lines), default=0)
            for name in ("mirrored", "upside_down", "sure_when_turned")
        },
    }


_AVERAGED = (
    "confidence",
    "doubted_share",
    "unknown_share",
    "common_share",
    "chinese",
    "broad",
    "narrow",
    "upright",
    "in_lines",
    "contrast",
    "stroke_shape",
    "capitals",
)
