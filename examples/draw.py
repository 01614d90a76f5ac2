"""Draws the example ads. The brands are made up: `python examples/draw.py`."""

import math
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageFont

FOLDER = Path(__file__).parent / "ads"
VARIANTS = FOLDER.with_name("variants")
OVERSAMPLING = 2


class Sheet:
    """A drawing in pixels of the finished ad, made larger and then reduced for smooth edges."""

    def __init__(self, size: tuple[int, int], top: str, bottom: str) -> None:
        self.size = size
        fade = Image.linear_gradient("L").resize(_scaled_size(*size))
        self.image = Image.composite(Image.new("RGB", fade.size, bottom), Image.new("RGB", fade.size, top), fade)
        self.pen = ImageDraw.Draw(self.image)

    def text(self, x: float, y: float, words: str, height: float, colour: str, anchor: str = "lm") -> None:
        font = ImageFont.load_default(height * OVERSAMPLING)
        self.pen.text((x * OVERSAMPLING, y * OVERSAMPLING), words, colour, font, anchor, stroke_width=height * 0.04)

    def slab(self, x: float, y: float, width: float, height: float, radius: float, colour: str) -> None:
        corners = [OVERSAMPLING * value for value in (x, y, x + width, y + height)]
        self.pen.rounded_rectangle(corners, radius * OVERSAMPLING, colour)

    def star(self, x: float, y: float, radius: float, points: int, depth: float, colour: str) -> None:
        turns = [(math.pi * index / points, radius * (depth if index % 2 else 1)) for index in range(2 * points)]
        outline = [(x + reach * math.sin(angle), y - reach * math.cos(angle)) for angle, reach in turns]
        self.pen.polygon([(OVERSAMPLING * px, OVERSAMPLING * py) for px, py in outline], colour)

    def logo(self, x: float, y: float, name: str, height: float, colour: str) -> None:
        self.star(x + height / 2, y, height * 0.6, 8, 0.55, colour)
        self.text(x + height * 1.25, y, name, height * 0.85, colour)

    def button(self, x: float, y: float, words: str, height: float, fill: str, ink: str) -> None:
        width = height * (1.1 + 0.24 * len(words))
        self.slab(x, y, width, height, height / 4, fill)
        self.text(x + width / 2, y + height / 2, words, height * 0.42, ink, "mm")

    def badge(self, x: float, y: float, words: str, radius: float) -> None:
        self.star(x, y, radius, 18, 0.88, "#e02828")
        self.text(x, y, words, radius * 0.55, "white", "mm")

    def bottle(self, x: float, y: float, height: float, name: str, glass: str) -> None:
        """`x` is its middle and `y` its top."""
        width = height * 0.36
        layer = Sheet(self.size, "black", "black")
        parts = (
            (0.34, 0.05, 0.3, 0.02, glass),
            (1.0, 0.24, 0.76, 0.1, glass),
            (0.42, 0.0, 0.08, 0.015, "#d8d2c4"),
            (1.0, 0.46, 0.36, 0.0, "#fffaf0"),
        )
        for part_width, top, part_height, radius, colour in parts:
            left = x - width * part_width / 2
            layer.slab(left, y + top * height, width * part_width, part_height * height, radius * height, colour)
        outline = layer.image.convert("L").point(lambda value: 255 * (value > 0))
        layer.star(x, y + height * 0.56, width * 0.17, 8, 0.55, glass)
        layer.text(x, y + height * 0.7, name, width * 0.2, "#30261c", "mm")

        across = (np.arange(layer.image.width) / OVERSAMPLING - x) / (width / 2)
        light = 1 - 0.45 * across.clip(-1, 1) ** 2 + 0.3 * np.exp(-(((across + 0.45) / 0.12) ** 2))
        lit = Image.fromarray((np.asarray(layer.image) * light[:, None]).clip(0, 255).astype(np.uint8))
        shadow = outline.filter(ImageFilter.GaussianBlur(height * 0.05)).point(lambda value: value * 0.4)
        self.image.paste("black", (round(height * 0.05), round(height * 0.03)), shadow)
        self.image.paste(lit, mask=outline)

    def save(self, name: str, folder: Path = FOLDER) -> None:
        self.image.resize(self.size, Image.Resampling.LANCZOS).save(folder / name, quality=90)


def _scaled_size(width: int, height: int) -> tuple[int, int]:
    return width * OVERSAMPLING, height * OVERSAMPLING


def feed() -> None:
    ad = Sheet((1080, 1080), "#ffe9b0", "#ff9d4d")
    ad.logo(70, 100, "Sunpress", 70, "#5a2a00")
    for line, words in enumerate(("Squeezed", "this morning")):
        ad.text(70, 370 + 105 * line, words, 88, "#3b1d00")
    ad.text(70, 580, "Cold-pressed orange juice", 40, "#5a2a00")
    ad.bottle(820, 200, 780, "Sunpress", "#f57c00")
    ad.badge(950, 240, "-25%", 105)
    ad.button(70, 820, "Shop now", 110, "#14532d", "white")
    ad.save("feed-1080x1080.jpg")


def story() -> None:
    ad = Sheet((1080, 1920), "#0b2540", "#137a8c")
    ad.logo(330, 320, "Tidewell", 90, "white")
    ad.text(540, 500, "Sleep like the sea", 104, "white", "mm")
    ad.bottle(540, 620, 760, "Tidewell", "#3fb8c9")
    for index in range(5):
        ad.star(380 + 80 * index, 1450, 36, 5, 0.45, "#ffc933")
    ad.button(340, 1530, "Try it free", 108, "#ffc933", "#0b2540")
    ad.save("story-1080x1920.webp")


def rectangle() -> None:
    ad = Sheet((300, 250), "#f3f7ef", "#d5e8c8")
    ad.logo(14, 28, "Fernly", 26, "#1f5c2e")
    for line, words in enumerate(("Plant food", "that works")):
        ad.text(14, 95 + 32 * line, words, 29, "#15301b")
    ad.bottle(235, 35, 195, "Fernly", "#2f8f46")
    ad.button(14, 185, "Learn more", 38, "#1f5c2e", "white")
    ad.save("rectangle-300x250.png")


def leaderboard() -> None:
    ad = Sheet((728, 90), "#2a1457", "#45208c")
    ad.logo(18, 45, "Notewise", 30, "white")
    ad.text(205, 45, "Your taxes, done by lunch", 28, "#ffe27a")
    ad.button(572, 24, "Start now", 42, "#ffe27a", "#2a1457")
    ad.save("leaderboard-728x90.png")


def variant(
    headline: str = "Snack time,/made simple.",
    price: str = "$2.49",
    brand: str = "Sunpress",
    left: int = 66,
    button: bool = True,
) -> Sheet:
    ad = Sheet((1024, 1024), "#fff3d1", "#ffb866")
    ad.logo(66, 96, brand, 66, "#5a2a00")
    for line, words in enumerate(headline.split("/")):
        ad.text(left, 380 + 100 * line, words, 84, "#3b1d00")
    ad.bottle(790, 190, 740, brand, "#f57c00")
    ad.badge(890, 220, price, 112)
    if button:
        ad.button(66, 770, "Shop now", 104, "#14532d", "white")
    return ad


def variants() -> None:
    """What a generator might make of `brief.json`, and the logo that it names."""
    drawn = {
        "blank": Sheet((1024, 1024), "black", "black"),
        "clean": variant(),
        "cut-off": variant(left=-130),
        "misspelt": variant("Snakc tmie,/made simple."),
        "no-button": variant(button=False),
        "placeholder": variant("Lorem ipsum/{{headline}}"),
        "wrong-brand": variant(brand="Moonpip"),
        "wrong-price": variant(price="$24.90"),
    }
    for name, ad in drawn.items():
        ad.save(f"{name}.webp", VARIANTS)
    logo = Sheet((420, 110), "white", "white")
    logo.logo(20, 55, "Sunpress", 66, "black")
    logo.save("sunpress.png", FOLDER.parent)


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    VARIANTS.mkdir(exist_ok=True)
    for draw in (feed, story, rectangle, leaderboard, variants):
        draw()
