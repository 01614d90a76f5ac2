"""Draws each kind of element in a random design."""

import colorsys
import tomllib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageChops, ImageOps

from adsight_training.data.boxes import Boxes
from adsight_training.data.labelled import Labelled
from adsight_training.synthetic import stickers
from adsight_training.synthetic.fonts import Fonts
from adsight_training.synthetic.stickers import (
    CIRCLE,
    Colour,
    as_kind,
    column,
    fitted,
    padded,
    row,
    shape,
    slab,
    stacked,
)

PHRASES = tomllib.loads(Path(__file__).with_name("phrases.toml").read_text("utf-8"))
WHITE, BLACK, GOLD, GREY = (255, 255, 255), (20, 20, 20), (250, 185, 20), (200, 200, 200)
SEAL_COLOURS = ((200, 160, 50), (40, 140, 60), (20, 70, 150), (120, 170, 40), (180, 30, 30), BLACK)
CJK_SHARE = 0.3


def ink_on(background: Colour) -> Colour:
    return BLACK if np.dot(background[:3], (0.3, 0.59, 0.11)) > 140 else WHITE


class Designer:
    """Draws the elements of one ad, in one script. Each method takes the colour that lies behind the element."""

    def __init__(self, fonts: Fonts, faces: Sequence[Labelled], rng: np.random.Generator) -> None:
        self._fonts, self._faces, self._rng = fonts, faces, rng
        self._script = "cjk" if fonts.has("cjk") and rng.random() < CJK_SHARE else "latin"

    def pick[Option](self, options: Sequence[Option]) -> Option:
        return options[int(self._rng.integers(len(options)))]

    def colour(self, lightness: tuple[float, float] = (0.25, 0.6)) -> Colour:
        rgb = colorsys.hls_to_rgb(self._rng.random(), self._rng.uniform(*lightness), self._rng.uniform(0.3, 1))
        return tuple(round(255 * value) for value in rgb)

    def text(self, behind: Colour) -> Labelled:
        headline = self._lines(self._phrase("headline"), ink_on(behind))
        details = [self._lines(self._phrase("detail"), ink_on(behind)).scaled(0.6) for _ in range(self.pick((0, 1, 2)))]
        return column(headline, *details, align=self.pick((0, 0.5)))

    def logo(self, behind: Colour) -> Labelled:
        ink = self.pick((ink_on(behind), self._standing_out(behind)))
        name = self._lines("".join(self._phrase("syllable") for _ in range(self.pick((2, 2, 3)))).title(), ink)
        emblem = self._emblem(self._standing_out(behind), behind)
        badge = stacked(shape(CIRCLE, padded(name, 22, 20), ink), self._lines(self._phrase("syllable") * 2, behind))
        return as_kind("logo", self.pick((row(emblem, name), row(emblem, name), column(emblem, name), badge)))

    def cta(self, behind: Colour) -> Labelled:
        fill, hollow = self._standing_out(behind), self._rng.random() < 0.2
        words = self._lines(self._phrase("action"), fill if hollow else ink_on(fill))
        size = padded(words, self._rng.uniform(14, 44), self._rng.uniform(8, 20))
        return as_kind("cta", stacked(slab(size, self.pick((0, 0.3, 1)), None if hollow else fill, fill), words))

    def promo(self, behind: Colour) -> Labelled:
        fill = self.pick(((225, 35, 35), (255, 210, 0), (255, 110, 0), self._standing_out(behind)))
        words = self._lines(self._phrase("offer"), ink_on(fill))
        if words.image.width < 130:
            side = round(1.3 * max(words.image.size))
            ground = shape(self.pick((CIRCLE, stickers.star(self.pick((12, 18)), 0.8))), (side, side), fill)
        else:
            ground = shape(self.pick((stickers.TAG, stickers.RIBBON)), padded(words, 26, 8), fill)
        return as_kind("promo", stacked(ground, words))

    def certification(self, behind: Colour) -> Labelled:
        outline = self.pick((CIRCLE, stickers.SHIELD, stickers.star(24, 0.92), stickers.star(10, 0.9)))
        colour = self.pick([each for each in SEAL_COLOURS if np.abs(np.subtract(each, behind)).sum() > 150])
        middle, ink = self.pick(((colour, WHITE), (WHITE, colour)))
        rings = [shape(outline, (side, side), fill) for side, fill in ((120, colour), (102, WHITE), (94, middle))]
        sign = shape(self.pick((stickers.TICK, stickers.TICK, stickers.star(5, 0.45))), (36, 36), ink)
        word = Labelled(fitted(self._lines(self._phrase("seal"), ink), 80, 28).image, Boxes.of())
        return as_kind("certification", stacked(*rings, self.pick((column(sign, word), column(word, sign), sign))))

    def rating(self, behind: Colour) -> Labelled:
        colour = self.pick((GOLD, GOLD, (255, 130, 0), (0, 180, 120), ink_on(behind)))
        colour = colour if np.abs(np.subtract(colour, behind)).sum() > 150 else ink_on(behind)
        outline, tiled = stickers.star(5, self._rng.uniform(0.38, 0.55)), self._rng.random() < 0.15
        stars = [
            stacked(slab((36, 36), 0, fill), shape(outline, (28, 28), ink_on(fill)))
            if tiled
            else shape(outline, (36, 36), fill)
            for fill in (*[colour] * 4, self.pick((colour, colour, GREY)))
        ]
        count = [self._lines(self._phrase("reviews"), ink_on(behind)).scaled(0.7)] * self.pick((0, 1))
        return as_kind("rating", row(*stars, *count, gap=self.pick((1, 3, 7))))

    def avatar(self, behind: Colour) -> Labelled:
        size = (96, 96)
        if self._faces and self._rng.random() < 0.75:
            portrait = ImageOps.fit(self.pick(self._faces).image, size).convert("RGBA")
        else:
            portrait, figure = Image.new("RGBA", size, self._standing_out(behind)), self.pick((WHITE, GREY))
            portrait.alpha_composite(shape(CIRCLE, (36, 38), figure).image, (30, 16))
            portrait.alpha_composite(shape(CIRCLE, (68, 70), figure).image, (14, 58))
        portrait = ImageChops.multiply(portrait, shape(CIRCLE, size, WHITE).image)
        rim = shape(CIRCLE, (self.pick((96, 102, 106)),) * 2, self.pick((WHITE, self.colour())))
        avatar = as_kind("avatar", stacked(rim, Labelled(portrait, Boxes.of())))
        name = self._lines(self._phrase("name"), ink_on(behind))
        return self.pick((avatar, avatar, row(avatar, name), column(avatar, name.scaled(0.7))))

    def testimonial(self, behind: Colour) -> Labelled:
        card = self.pick((None, WHITE, self.colour((0.8, 0.95)), self.colour((0.1, 0.3))))
        ink, praise = ink_on(card or behind), self._phrase("praise")
        parts = [self._lines(f"“{praise}”", ink), self._lines(f"— {self._phrase('name')}", ink).scaled(0.7)]
        if self._rng.random() < 0.4:
            mark = stickers.lettering("“", self._fonts.pick("latin", self._rng), self._standing_out(card or behind))
            parts = [Labelled(mark.scaled(3).image, Boxes.of()), self._lines(praise, ink), parts[1]]
        quote = column(*parts, gap=0, align=self.pick((0, 0.5)))
        return as_kind("testimonial", stacked(slab(padded(quote, 16, 12), 0.25, card), quote) if card else quote)

    def _phrase(self, purpose: str) -> str:
        return self.pick(PHRASES[self._script][purpose]).replace("#", str(self._rng.integers(10, 100)))

    def _lines(self, words: str, ink: Colour) -> Labelled:
        font, words = self._fonts.pick(self._script, self._rng), self.pick((words, words, words.upper()))
        return column(*(stickers.lettering(line, font, ink) for line in words.split("|")), gap=0)

    def _standing_out(self, behind: Colour) -> Colour:
        return self.colour((0.2, 0.45) if ink_on(behind) == BLACK else (0.6, 0.85))

    def _emblem(self, colour: Colour, behind: Colour) -> Labelled:
        outer, inner = (stickers.star(self.pick((2, 3, 4, 6, 16)), self._rng.uniform(0.5, 1)) for _ in range(2))
        initial = fitted(self._lines(self._phrase("syllable")[0], behind), 30, 30)
        return stacked(shape(outer, (48, 48), colour), self.pick((shape(inner, (22, 22), behind), initial)))
