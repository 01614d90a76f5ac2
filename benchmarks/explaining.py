"""Whether explanations notice faults that are made on purpose: `python benchmarks/explaining.py DATA`."""

import argparse
import random
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

import faults
from adsight import Ad, Advice, Explanation, Result, Scorer
from adsight.ranking import rank
from adsight.results import expect_result
from adsight.system.command_line import add_settings_options, chosen_settings
from adsight_training.data.examples import in_split
from adsight_training.data.labelled import Labelled
from adsight_training.data.manifest import load_examples, product_pictures
from adsight_training.data.text_boxes import with_text_boxes
from adsight_training.synthetic.composer import cut_out
from harness import encode
from planted import PLANTED_FAULTS, planted_ad


def explained(scorer: Scorer, images: Iterable[Image.Image | Ad | bytes]) -> list[Result]:
    files = (encode(each, "BMP") if isinstance(each, Image.Image) else each for each in images)
    return [*map(expect_result, scorer.stream(files, explain=True))]


def explanation_of(result: Result) -> Explanation:
    assert result.explanation
    return result.explanation


def with_fault(ad: Labelled, fault: faults.Fault, kind: str, seed: int) -> Image.Image:
    boxes = ad.boxes[ad.boxes.are(kind)].in_pixels(ad.image.size).tolist()
    return Image.fromarray(fault(np.asarray(ad.image), boxes, np.random.default_rng(seed)))


def report(check: str, outcomes: list[bool]) -> None:
    print(f"| {check} | {np.mean(outcomes):.0%} of {len(outcomes)} |", flush=True)


def check_fidelity(scorer: Scorer, ads: list[Labelled]) -> None:
    flaws = (faults.blurred, faults.pixelated, faults.over_compressed)
    enlarged = [Labelled(ImageOps.contain(ad.image, (1080, 1080), Image.Resampling.LANCZOS), ad.boxes) for ad in ads]
    for size, clean in (("their own size", ads), ("1080 px", enlarged)):
        spoilt = (with_fault(ad, flaws[seed % 3], "text", seed) for seed, ad in enumerate(clean))
        passed = [
            explanation_of(each).rules["image_fidelity"].passed
            for each in explained(scorer, [*(ad.image for ad in clean), *spoilt])
        ]
        right = [is_passed == (index < len(ads)) for index, is_passed in enumerate(passed)]
        report(f"`image_fidelity` is right on clean and flawed ads at {size}", right)


def check_generator_faults(scorer: Scorer, ads: list[Labelled], originals: list[Result]) -> None:
    everything = []
    for fault, (kind, rule) in faults.GENERATOR_FAULTS.items():
        usable = [index for index, ad in enumerate(ads) if ad.boxes.are(kind).any()]
        copies = explained(scorer, (with_fault(ads[index], fault, kind, index) for index in usable))
        chances = [
            [explanation_of(each).rules[rule].probability or 0 for each in pair]
            for pair in zip((originals[index] for index in usable), copies, strict=True)
        ]
        everything += (worse := [after > before for before, after in chances])
        report(f"`{rule}` ranks a copy with a {fault.__name__.replace('_', ' ')} worse", worse)
    report("All generator faults", everything)


def check_ranking(scorer: Scorer, ads: list[Labelled], originals: list[Result]) -> None:
    resaved = explained(
        scorer, (encode(ad.image, ("JPEG", "WEBP")[index % 2], quality=85) for index, ad in enumerate(ads))
    )
    report(
        "A copy saved at quality 85 ties with its original",
        [rank(pair)[0].tied for pair in zip(originals, resaved, strict=True)],
    )
    for kind in ("logo", "product"):
        usable = [index for index, ad in enumerate(ads) if ad.boxes.are(kind).any()]
        copies = explained(scorer, (with_fault(ads[index], faults.hidden, kind, index) for index in usable))
        firsts = [
            (rank([copy, originals[index]])[0], originals[index]) for index, copy in zip(usable, copies, strict=True)
        ]
        report(f"An ad is listed above its copy with the {kind} hidden", [first.outcome is ad for first, ad in firsts])
        report("... and not as a tie", [first.outcome is ad and not first.tied for first, ad in firsts])


def check_advice(scorer: Scorer, products: list[Labelled], seeds: range) -> None:
    def advice_on(fault: str, mend: bool, with_boxes: bool) -> list[tuple[Advice, ...]]:
        ads = (planted_ad(seed, fault, products, mend, with_boxes) for seed in seeds)
        return [explanation_of(each).advice for each in explained(scorer, ads)]

    for with_boxes in (True, False):
        mended_away = []
        for fault, codes in PLANTED_FAULTS.items():
            faulty, mended = (advice_on(fault, mend, with_boxes) for mend in (False, True))
            mended_away += [not codes & {each.code for each in advice} for advice in mended]
            report(
                f"Advice names {fault} first, {'given' if with_boxes else 'detecting'} the boxes",
                [bool(advice) and advice[0].code in codes for advice in faulty],
            )
        report("Mending the fault removes that advice", mended_away)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA", help="the data folder of docs/training.md")
    parser.add_argument("--split", choices=("val", "holdout"), default="val")
    parser.add_argument("--count", type=int, default=120, help="real ads to draw (default: %(default)s)")
    parser.add_argument("--cache", type=Path, default=Path("runs/cache"), help="for OCR (default: %(default)s)")
    add_settings_options(parser)
    arguments = parser.parse_args()
    examples = [each for each in in_split(load_examples(arguments.data), arguments.split) if each.boxes]
    examples = with_text_boxes(random.Random(0).sample(examples, min(arguments.count, len(examples))), arguments.cache)
    ads = [each.labelled(None) for each in examples]
    with Scorer(**chosen_settings(arguments)) as scorer:
        print(f"| {scorer.model_id} | Share |\n|---|---|")
        originals = explained(scorer, (ad.image for ad in ads))
        check_fidelity(
            scorer,
            [ad for ad, each in zip(ads, examples, strict=True) if "image_fidelity" not in (each.failed_rules or ())],
        )
        check_generator_faults(scorer, ads, originals)
        check_ranking(scorer, ads, originals)
        first_seed = 0 if arguments.split == "val" else 1000
        products = [*filter(None, map(cut_out, product_pictures(arguments.data)))]
        check_advice(scorer, products, range(first_seed, first_seed + arguments.count // 5))


if __name__ == "__main__":
    main()
