"""Whether `rank` stops spoilt ads and picks the clean one: `python benchmarks/screening.py DATA`.

`adsight-train evaluate` measures the same on labelled ads. `reading.py` times it.
"""

import argparse
import random
import string
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps
from scipy.stats import binomtest

from adsight import Ad, Brief, Result, Scorer
from adsight.images.geometry import area, share_inside
from adsight.ranking import first_fall, rank
from adsight.results import expect_result
from adsight.system.command_line import add_settings_options, chosen_settings
from adsight_training.data.boxes import Boxes
from adsight_training.data.examples import GENERATED, Example, in_split
from adsight_training.data.manifest import load_examples, product_pictures
from adsight_training.data.text_boxes import with_text_boxes
from adsight_training.synthetic.composer import cut_out
from adsight_training.synthetic.fonts import Fonts
from harness import encode
from variant_sets import FAULTS, LAYOUTS, Design

PARTS = ("empty", "brief", "logo", "sets", "spoilt")


def report(check: str, outcomes: Sequence[bool]) -> None:
    low, high = binomtest(sum(outcomes), len(outcomes)).proportion_ci(method="wilson")
    print(f"| {check} | {np.mean(outcomes):.0%} ({low:.0%} to {high:.0%}) | {len(outcomes)} |", flush=True)


def screened(scorer: Scorer, images: Sequence[Image.Image | Ad]) -> list[Result]:
    return [*map(expect_result, scorer.stream(images, explain=True))]


def falls(result: Result) -> bool:
    return first_fall(result)[0] is not None


def meets_brief(result: Result) -> bool:
    return bool(result.explanation and result.explanation.brief and result.explanation.brief.met)


def empty_pictures(rng: np.random.Generator) -> Iterator[Image.Image]:
    for width, height in ((1024, 1024), (512, 512), (1080, 1920), (728, 90), (300, 250)):
        rows, columns = np.indices((height, width))[..., None] / max(width, height)
        shape, tint, other = (height, width, 3), rng.uniform(0, 255, 3), rng.uniform(0, 255, 3)
        glow = np.exp(-8 * ((rows - rows.mean()) ** 2 + (columns - columns.mean()) ** 2))
        spectrum = np.fft.rfft2(rng.normal(size=shape), axes=(0, 1))
        frequencies = np.hypot(np.fft.fftfreq(height)[:, None], np.fft.rfftfreq(width))[..., None] + 2e-3
        clouds = np.fft.irfft2(spectrum / frequencies, (height, width), axes=(0, 1))
        plain = (0, 255, tint, tint + (other - tint) * (rows + columns) / 2, tint + (other - tint) * glow)
        noisy = (
            rng.uniform(0, 255, shape),
            tint + rng.normal(0, 12, shape),
            255 * (rng.random((height, width, 1)) < 0.5),
            128 + 45 * clouds / clouds.std(),
        )
        yield from (
            Image.fromarray(np.broadcast_to(np.clip(each, 0, 255), shape).astype(np.uint8)) for each in (*plain, *noisy)
        )


def one_character_changed(text: str, rng: random.Random) -> str:
    at = rng.choice([place for place, each in enumerate(text) if each.isalnum()])
    pool = (
        string.digits
        if text[at].isdigit()
        else string.ascii_lowercase
        if text[at] < "\u3000"
        else "的一是在有人中大为上"
    )
    return text[:at] + rng.choice([each for each in pool if each != text[at].lower()]) + text[at + 1 :]


def check_brief(scorer: Scorer, examples: list[Example], rng: random.Random) -> None:
    ads = [each for each in examples if each.usable and any(map(str.isalnum, each.headline))]
    for what, worded in (
        ("its own headline", str),
        ("one character changed", lambda text: one_character_changed(text, rng)),
    ):
        # A headline in a script that cannot be read is an error, and counts as unmet.
        outcomes = scorer.score_many(Ad(each.path, brief=Brief([worded(each.headline)])) for each in ads)
        met = [isinstance(each, Result) and meets_brief(each) for each in outcomes]
        report(f"Usable ads meet a brief of {what}", met)
        for source in sorted({each.source for each in ads}):
            report(f"... {source}", [is_met for each, is_met in zip(ads, met, strict=True) if each.source == source])


def check_drawn_copy(scorer: Scorer, designs: list[Design], rng: random.Random) -> None:
    """Here the slip is in the ad, where a reader might mend it."""

    def with_a_slip(text: str) -> str:
        at = rng.choice([place for place in range(1, len(text) - 1) if text[place - 1 : place + 2].isalpha()])
        swapped = text[:at] + text[at + 1] + text[at] + text[at + 2 :]
        slips = {text[:at] + text[at + 1 :], text[: at + 1] + text[at:], swapped, one_character_changed(text, rng)}
        return rng.choice(sorted(slips - {text}))

    prices = [f"${rng.uniform(1, 200):.2f}" for _ in designs]
    headlines = [each.headline for each in designs]
    for what, wanted, drawn in (
        ("as drawn", headlines, headlines),
        ("drawn with a slip", headlines, [*map(with_a_slip, headlines)]),
        ("drawn with another digit", prices, [one_character_changed(price, rng) for price in prices]),
    ):
        triples = zip(designs, wanted, drawn, strict=True)
        ads = [Ad(replace(design, headline=has).ad(rng), brief=Brief([wants])) for design, wants, has in triples]
        report(f"Drawn ads meet a brief of their copy, {what}", [*map(meets_brief, screened(scorer, ads))])


def check_logos(scorer: Scorer, designs: list[Design], examples: list[Example], rng: random.Random) -> None:
    def met(ads: list[tuple[Image.Image, Image.Image]]) -> list[bool]:
        briefed = [Ad(encode(ad, "JPEG", quality=85), brief=Brief(logo=encode(logo, "PNG"))) for ad, logo in ads]
        return [*map(meets_brief, screened(scorer, briefed))]

    # The file is black on nothing, whatever the colours of the ad.
    report(
        "Drawn logo: false alarms",
        [not each for each in met([(each.ad(rng), each.logo((0, 0, 0))) for each in designs])],
    )
    swapped = [(each.rebranded(rng).ad(rng), each.logo((0, 0, 0))) for each in designs]
    report("Drawn logo: a swap is caught", [not each for each in met(swapped)])
    # One from each ad. Two ads of one brand make a swap that is none, so the figure is a floor.
    logos = [
        found[0].image
        for each in examples
        if (found := each.labelled(None).elements("logo", margin=0.05)) and min(found[0].image.size) > 30
    ]
    pairs = [(design, one, other) for design in designs for one, other in [rng.sample(logos, 2)]]
    report(
        "Real logo: false alarms",
        [not each for each in met([(design.ad(rng, logo=one), one) for design, one, _ in pairs])],
    )
    report(
        "Real logo: a swap is caught",
        [not each for each in met([(design.ad(rng, logo=other), one) for design, one, other in pairs])],
    )


def check_sets(scorer: Scorer, designs: list[Design], rng: random.Random) -> None:
    firsts, beaten_by = defaultdict(list), Counter[str]()
    for design in designs:
        # The clean one goes last, so that no tie favours it.
        results = screened(scorer, [Ad(design.ad(rng, fault), id=fault) for fault in (*FAULTS, "")])
        order = [standing.outcome.id or "" for standing in rank(results)]
        firsts[design.shape].append(not order[0])
        beaten_by.update(order[: order.index("")])
    report("The clean ad is first of eleven", [each for shape in firsts.values() for each in shape])
    for shape, outcomes in firsts.items():
        report(f"... {shape}", outcomes)
    print(f"| It was beaten by | {', '.join(f'{fault} {count}' for fault, count in beaten_by.most_common())} | |")


def copy_lines(example: Example) -> Boxes:
    """Those that are not print on a product, which may bleed."""
    boxes = example.boxes or Boxes.of()
    on_product = share_inside(boxes.xyxy, boxes.xyxy[boxes.are("product")]).max(axis=1, initial=0) > 0.5
    return boxes[boxes.are("text") & ~on_product]


def check_spoilt(scorer: Scorer, examples: list[Example], rng: random.Random) -> None:
    def through_its_text(example: Example) -> Image.Image:
        """A fifth to two fifths of the largest line is lost, at the side that is nearer."""
        image, lines = example.image(None), copy_lines(example)
        left, _, right, _ = lines.in_pixels(image.size)[area(lines.xyxy).argmax()].tolist()
        lost = round(rng.uniform(0.2, 0.4) * (right - left))
        return image.crop(
            (left + lost, 0, image.width, image.height)
            if left < image.width - right
            else (0, 0, right - lost, image.height)
        )

    for what, spoil in (
        ("mirrored", lambda each: ImageOps.mirror(each.image(None))),
        ("upside down", lambda each: each.image(None).rotate(180)),
        ("cropped through their text", through_its_text),
    ):
        report(f"Real ads with text fall when {what}", [*map(falls, screened(scorer, [*map(spoil, examples)]))])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA", help="the data folder of docs/training.md")
    parser.add_argument("--split", choices=("val", "holdout"), default="val")
    parser.add_argument("--count", type=int, default=60, help="sets and real ads to draw (default: %(default)s)")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--cache", type=Path, default=Path("runs/cache"), help="for OCR (default: %(default)s)")
    add_settings_options(parser)
    arguments = parser.parse_args()
    seed = int(arguments.split != "val")
    rng, generator, fonts = random.Random(seed), np.random.default_rng(seed), Fonts(unseen=True)
    examples = [each for each in in_split(load_examples(arguments.data), arguments.split) if each.boxes]
    real = with_text_boxes([each for each in examples if each.source != GENERATED and each.usable], arguments.cache)
    products = [each.image for each in map(cut_out, product_pictures(arguments.data)) if each]
    faces = [face for each in real for face in each.labelled(None).elements("face", margin=0.4, largest=0.5)]
    portraits = sorted((face.image for face in faces if len(face.boxes.kinds) == 1), key=lambda face: -min(face.size))[
        :15
    ]
    designs = [
        Design.drawn(
            rng, [*LAYOUTS][number % 3], fonts.pick("latin", generator), rng.choice(products), rng.choice(portraits)
        )
        for number in range(arguments.count)
    ]
    with Scorer(**chosen_settings(arguments)) as scorer:
        print(f"| {scorer.model_id} | Share (95% interval) | Of |\n|---|---|---|")
        if "empty" in arguments.parts:
            report("Blank and noise pictures fall", [*map(falls, screened(scorer, [*empty_pictures(generator)]))])
        if "brief" in arguments.parts:
            check_brief(scorer, examples, rng)
            check_drawn_copy(scorer, designs, rng)
        if "logo" in arguments.parts:
            check_logos(scorer, designs, examples, rng)
        if "sets" in arguments.parts:
            check_sets(scorer, designs, rng)
        if "spoilt" in arguments.parts:
            worded = [each for each in real if len(copy_lines(each).kinds)]
            check_spoilt(scorer, rng.sample(worded, min(len(worded), 2 * arguments.count)), rng)


if __name__ == "__main__":
    main()
