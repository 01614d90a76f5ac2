"""How far scores move when an ad is saved again: `python benchmarks/stability.py ADS...`."""

from collections.abc import Callable, Iterable

import numpy as np
from PIL import ExifTags, Image

from adsight import Scorer
from adsight.ads import ImageFile
from adsight.images.decoding import decode
from adsight.results import expect_result
from adsight.system.command_line import add_settings_options, chosen_settings
from adsight.vocabulary import SCORE_RANGES
from harness import ads_parser, chosen_ads, encode

TOLERANCE = 0.04


def rotated_jpeg(image: Image.Image) -> bytes:
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    return encode(image.transpose(Image.Transpose.ROTATE_90), "JPEG", quality=85, exif=exif)


def transparent_png(image: Image.Image) -> bytes:
    """White becomes transparent black, as in an ad that was exported without its background."""
    pixels = np.array(image.convert("RGBA"))
    pixels[pixels[..., :3].min(axis=2) >= 250] = 0
    return encode(Image.fromarray(pixels), "PNG", compress_level=1)


def tripled(image: Image.Image) -> Image.Image:
    return image.resize((3 * image.width, 3 * image.height), Image.Resampling.LANCZOS)


COPIES: dict[str, Callable[[Image.Image], bytes]] = {
    "PNG": lambda image: encode(image, "PNG", compress_level=1),
    "rotated JPEG, quality 85": rotated_jpeg,
    "CMYK JPEG, quality 85": lambda image: encode(image.convert("CMYK"), "JPEG", quality=85),
    "WebP, quality 85": lambda image: encode(image, "WEBP", quality=85),
    "AVIF, quality 85": lambda image: encode(image, "AVIF", quality=85, speed=9),
    "transparent PNG": transparent_png,
    "3x size, PNG": lambda image: encode(tripled(image), "PNG", compress_level=0),
    "3x size, JPEG, quality 85": lambda image: encode(tripled(image), "JPEG", quality=85),
}


def shares_of_range(scorer: Scorer, images: Iterable[ImageFile]) -> np.ndarray:
    results = map(expect_result, scorer.stream(images))
    return np.array(
        [
            [getattr(result.scores, name) / (high - low) for name, (low, high) in SCORE_RANGES.items()]
            for result in results
        ]
    )


def main() -> None:
    parser = ads_parser(__doc__, count=300)
    add_settings_options(parser)
    arguments = parser.parse_args()
    ads = chosen_ads(arguments)
    pictures = [decode(ad.read_bytes()).image for ad in ads]
    with Scorer(**chosen_settings(arguments)) as scorer:
        original = shares_of_range(scorer, ads)
        print(f"{scorer.model_id}, {len(ads)} ads\n")
        print(f"| Saved as | Ads with every score within {TOLERANCE:.0%} | Least steady score | Its 95th percentile |")
        print("|---|---|---|---|")
        for name, save in COPIES.items():
            moved = np.abs(shares_of_range(scorer, map(save, pictures)) - original)
            steady, tails = (moved.max(axis=1) <= TOLERANCE).mean(), np.percentile(moved, 95, axis=0)
            print(f"| {name} | {steady:.1%} | `{list(SCORE_RANGES)[tails.argmax()]}` | {tails.max():.1%} |", flush=True)


if __name__ == "__main__":
    main()
