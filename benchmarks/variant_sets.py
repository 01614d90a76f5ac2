"""Sets of one tidy ad and its spoilt variants. They share no drawing code with training."""

import colorsys
import random
from collections.abc import Sequence
from dataclasses import dataclass, replace

from PIL import Image, ImageDraw, ImageFont, ImageOps

Box = tuple[float, float, float, float]
Colour = tuple[int, ...]

FAULTS = (
    *("tiny headline", "faint headline", "no product", "no button", "no logo"),
    *("stickers", "cut-off text", "text on a face", "turned", "stretched"),
)
# Each shape's size, and in percent the places of its logo, headline, product, portrait and button.
LAYOUTS = {
    "story": ((1080, 1920), ((28, 6, 72, 11), (8, 15, 92, 29), (8, 38, 50, 76), (55, 42, 94, 70), (27, 83, 73, 90))),
    "square": ((1024, 1024), ((6, 5, 40, 13), (6, 18, 80, 38), (58, 43, 94, 93), (6, 43, 44, 78), (6, 83, 42, 94))),
    "banner": ((970, 250), ((3, 8, 20, 24), (3, 33, 42, 86), (45, 10, 60, 90), (62, 14, 79, 86), (81, 38, 97, 62))),
}
HEADLINES = (
    *(
        "Made for\nlong weekends",
        "Better mornings\nstart here",
        "Good things\ncome in small sizes",
        "Ready when\nyou are",
    ),
    *("Pack light,\ngo further", "The new\nseason is in", "Simple things,\ndone well", "Your everyday\nfavourite"),
)
ACTIONS = ("Shop now", "Order today", "See the range", "Get yours", "Buy now")
OFFERS = ("-30%", "NEW", "SALE", "2 for 1", "HOT", "$9.99", "WOW", "-50%", "FREE", "TOP")
SYLLABLES = ("nor", "vel", "ta", "mi", "ko", "lu", "bra", "zen", "pa", "ri", "do", "fen")


@dataclass(frozen=True)
class Design:
    shape: str
    headline: str
    action: str
    brand: str
    emblem: int
    ground: Colour
    ink: Colour
    accent: Colour
    font: ImageFont.FreeTypeFont
    product: Image.Image
    portrait: Image.Image

    @classmethod
    def drawn(
        cls, rng: random.Random, shape: str, font: ImageFont.FreeTypeFont, product: Image.Image, portrait: Image.Image
    ) -> "Design":
        hue, is_dark = rng.random(), rng.random() < 0.4
        ground, ink = (_colour(hue, lightness, 0.45) for lightness in ((0.15, 0.96) if is_dark else (0.91, 0.13)))
        accent = _colour(hue + rng.choice((0, 0.5)), 0.7 if is_dark else 0.32, 0.65)
        return cls(
            shape,
            rng.choice(HEADLINES),
            rng.choice(ACTIONS),
            *_brand(rng),
            ground,
            ink,
            accent,
            font,
            product,
            portrait,
        )

    def rebranded(self, rng: random.Random) -> "Design":
        """In the same typeface and colours."""
        while (other := _brand(rng))[0] == self.brand or other[1] == self.emblem:
            pass
        return replace(self, brand=other[0], emblem=other[1])

    def logo(self, colour: Colour) -> Image.Image:
        name = _lettering(self.brand, self.font, colour)
        logo = Image.new("RGBA", (name.width + 130, 110), (*colour, 0))
        ImageDraw.Draw(logo).regular_polygon((55, 55, 52), self.emblem, 15 * self.emblem, colour)
        ImageDraw.Draw(logo).circle((55, 55), 17, (*colour, 0))
        logo.alpha_composite(name, (125, (110 - name.height) // 2))
        return logo

    def ad(self, rng: random.Random, fault: str = "", logo: Image.Image | None = None) -> Image.Image:
        size, places = LAYOUTS[self.shape]
        across, down = size[0] / 100, size[1] / 100
        mark = logo.convert("RGBA") if logo else self.logo(self.accent)
        corner, headline, product, portrait, button = (
            (x1 * across, y1 * down, x2 * across, y2 * down) for x1, y1, x2, y2 in places
        )
        ad = Image.new("RGB", size, self.ground)
        ad.paste(ImageOps.fit(self.portrait, _size(portrait)), (int(portrait[0]), int(portrait[1])))
        for name, part, box in (
            ("logo", mark, corner),
            ("product", self.product, product),
            ("button", self._button(), button),
        ):
            if fault != f"no {name}":
                _place(ad, part, box)
        self._headline(ad, headline, portrait, fault, rng)
        for _ in range(12 * (fault == "stickers")):
            side = rng.uniform(0.13, 0.2) * (size[0] * size[1]) ** 0.5
            left, top = (rng.uniform(0, length - side) for length in size)
            _place(ad, self._sticker(rng), (left, top, left + side, top + side))
        if fault == "stretched":
            return ad.resize(
                rng.choice(
                    ((round(size[0] * rng.uniform(1.6, 2)), size[1]), (size[0], round(size[1] * rng.uniform(1.6, 2))))
                )
            )
        return ad.rotate(rng.choice((90, 180, 270)), expand=True) if fault == "turned" else ad

    def _headline(self, ad: Image.Image, box: Box, portrait: Box, fault: str, rng: random.Random) -> None:
        strength = rng.uniform(0.1, 0.16) if fault == "faint headline" else 1
        ink = tuple(
            round(behind + strength * (front - behind)) for behind, front in zip(self.ground, self.ink, strict=True)
        )
        words = ImageOps.contain(_lettering(self.headline, self.font, ink), _size(box))
        left, top = box[:2]
        if fault == "tiny headline":
            words = ImageOps.scale(words, rng.uniform(0.2, 0.28))
        elif fault == "cut-off text":
            left = -rng.uniform(0.15, 0.35) * words.width
        elif fault == "text on a face":
            words = ImageOps.contain(words, (round(1.3 * (portrait[2] - portrait[0])), words.height))
            left, top = ((portrait[axis] + portrait[axis + 2] - words.size[axis]) / 2 for axis in (0, 1))
            left = min(max(left, 0.02 * ad.width), 0.98 * ad.width - words.width)
        ad.paste(words, (int(left), int(top)), words)

    def _button(self) -> Image.Image:
        label = _lettering(self.action, self.font, self.ground)
        button = Image.new("RGBA", (label.width + 220, 210))
        ImageDraw.Draw(button).rounded_rectangle((0, 0, *button.size), 12 * self.emblem, self.accent)
        button.alpha_composite(label, (110, (210 - label.height) // 2))
        return button

    def _sticker(self, rng: random.Random) -> Image.Image:
        sticker = Image.new("RGBA", (240, 240))
        ImageDraw.Draw(sticker).regular_polygon(
            (120, 120, 120), rng.choice((6, 8, 40)), 0, _colour(rng.random(), 0.45, 0.9)
        )
        _place(sticker, _lettering(rng.choice(OFFERS), self.font, (255, 255, 255)), (35, 80, 205, 160))
        return sticker.rotate(rng.uniform(-20, 20), Image.Resampling.BICUBIC)


def _brand(rng: random.Random) -> tuple[str, int]:
    """A name, and the number of its emblem's corners."""
    return "".join(rng.sample(SYLLABLES, rng.choice((2, 3)))).capitalize(), rng.choice((3, 4, 5, 6, 8))


def _colour(hue: float, lightness: float, saturation: float) -> Colour:
    return tuple(round(255 * each) for each in colorsys.hls_to_rgb(hue % 1, lightness, saturation))


def _lettering(words: str, font: ImageFont.FreeTypeFont, colour: Colour) -> Image.Image:
    sheet = Image.new("RGBA", (1600, 400), (*colour, 0))
    ImageDraw.Draw(sheet).multiline_text((20, 20), words, colour, font.font_variant(size=90), spacing=24)
    return sheet.crop(sheet.getbbox())


def _size(box: Sequence[float]) -> tuple[int, int]:
    return round(box[2] - box[0]), round(box[3] - box[1])


def _place(ad: Image.Image, part: Image.Image, box: Box) -> None:
    part = ImageOps.contain(part, _size(box), Image.Resampling.LANCZOS)
    ad.paste(part, (int(box[0] + box[2] - part.width) // 2, int(box[1] + box[3] - part.height) // 2), part)
