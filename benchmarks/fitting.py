"""How well and how fast `adsight-train fit` learns: `python benchmarks/fitting.py DATA`."""

import argparse
import csv
import datetime
import functools
import json
import os
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ImageDraw, ImageEnhance
from scipy.stats import pearsonr, spearmanr

from adsight import Result, Scorer
from adsight.images.decoding import decode
from adsight.results import expect_result
from adsight.settings import Settings
from adsight.vocabulary import SCORE_RANGES
from adsight_training.fitting.folds import make_folds
from adsight_training.fitting.measurements import Measurer
from adsight_training.fitting.outcomes import read_outcomes
from adsight_training.fitting.table import read_export
from adsight_training.fitting.validation import validate
from harness import ADSIGHT, print_table, seconds

ADS, UNSEEN_ADS, ROWS, CAMPAIGN_SIZE = 3000, 1000, 100_000, 20
CAUSES = ("badge", "saturation")


def write_csv(path: Path, rows: list[dict[str, Any]]) -> Path:
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    return path


def fit(table: Path, name: str, model: str | Path, out: Path) -> bool:
    """Whether a bundle was written."""
    command = [f"{ADSIGHT}-train", "fit", table, "--name", name, "--model", model, "--out", out]
    return not subprocess.run([*map(str, command)], stdout=sys.stderr).returncode


def scored(model: Path, files: list[Path]) -> list[Result]:
    with Scorer(model) as scorer:
        return [*map(expect_result, scorer.stream(files))]


def opinions(ads: list[dict[str, Any]], model: str, folder: Path) -> None:
    train, val = (
        [ad for ad in ads if ad["source"] == "web_ads" and ad["split"] == split] for split in ("train", "val")
    )
    for name in ("clickbait", "politicized"):
        table = write_csv(
            folder / f"{name}.csv", [{"image": ad["file"], name: ad["human"]["opinions"][name]} for ad in train]
        )
        if not fit(table, name, model, folder / name):
            print(f"{name}: refused", flush=True)
            continue
        on_val, on_train = (agreements(folder / name, name, split) for split in (val, train))
        chosen, luckiest = best_built_in(on_train), best_built_in(on_val)
        rows = {
            "the fit": on_val[name],
            f"{chosen}, the best built-in score on train": np.sign(on_train[chosen][0]) * on_val[chosen],
            f"{luckiest}, the best on val itself": np.sign(on_val[luckiest][0]) * on_val[luckiest],
        }
        print_table([name, "SRCC on val", "PCC"], ([what, *map("{:.2f}".format, each)] for what, each in rows.items()))


def best_built_in(by_score: dict[str, np.ndarray]) -> str:
    return max(SCORE_RANGES, key=lambda score: abs(by_score[score][0]))


def agreements(model: Path, name: str, ads: list[dict[str, Any]]) -> dict[str, np.ndarray]:
    """Each score's SRCC and PCC with the opinion share `name`."""
    results, truth = scored(model, [ad["file"] for ad in ads]), [ad["human"]["opinions"][name] for ad in ads]
    columns = {score: [each.all_scores[score] for each in results] for score in results[0].all_scores}
    return {score: np.array([spearmanr(each, truth)[0], pearsonr(each, truth)[0]]) for score, each in columns.items()}


def shuffles(table: Path, model: str) -> None:
    outcomes = read_outcomes(read_export(table, table.stem, {}), None)[0]
    (scores, _, embeddings), _ = Measurer(Settings(model))([*outcomes.files])
    folds = make_folds(outcomes, embeddings)
    shuffled = (
        replace(outcomes, values=np.random.default_rng(seed).permutation(outcomes.values)) for seed in range(100)
    )
    refused = sum(not validate(each, scores, embeddings, folds).beats_chance for each in shuffled)
    print(f"Shuffled labels refused: {refused} of 100", flush=True)


def planted(sources: list[Path], count: int, folder: Path, rng: np.random.Generator) -> tuple[list[Path], np.ndarray]:
    """Real ads with a red badge of random size and a random saturation, and those two causes from 0 to 1."""
    folder.mkdir()
    causes, files = rng.random((count, len(CAUSES))), [folder / f"{number}.jpg" for number in range(count)]
    for number, (badge, saturation) in enumerate(causes):
        image = decode(sources[number % len(sources)].read_bytes()).image
        image = ImageEnhance.Color(image).enhance(0.1 + 1.5 * saturation)
        radius = 0.22 * badge * min(image.size) + 1
        x, y = radius + rng.random(2) * np.subtract(image.size, 2 * radius)
        pen = ImageDraw.Draw(image)
        pen.circle((x, y), radius, "#e02020")
        pen.text((x, y), "-30%", "white", anchor="mm", font_size=0.6 * radius + 1)
        image.save(files[number], quality=90)
    return files, causes


def daily_counts(cause: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Clicks and impressions by ad and day: under one click a day, with cause and campaign about equally strong."""
    campaigns = rng.normal(0, 0.4, len(cause) // CAMPAIGN_SIZE).repeat(CAMPAIGN_SIZE)
    rates = 0.008 * np.exp(1.5 * (cause - 0.5) + campaigns)
    impressions = rng.poisson(rng.lognormal(4.2, 0.6, (len(cause), 1)), (len(cause), -(-ROWS // ADS)))
    return rng.binomial(impressions, rates[:, None]), impressions


def simulation(ads: list[dict[str, Any]], model: str, folder: Path) -> None:
    rng = np.random.default_rng(0)
    (files, causes), (unseen, unseen_causes) = (
        planted([ad["file"] for ad in ads if ad["split"] == split], count, folder / split, rng)
        for split, count in (("train", ADS), ("val", UNSEEN_ADS))
    )
    times = []
    for column, name in enumerate(CAUSES):
        clicks, impressions = daily_counts(causes[:, column], rng)
        rows = [
            {
                "Day": datetime.date(2026, 1, 1) + datetime.timedelta(ad // CAMPAIGN_SIZE + day),
                "Campaign": ad // CAMPAIGN_SIZE,
                "Image": files[ad],
                "Clicks": clicks[ad, day],
                "Impressions": impressions[ad, day],
            }
            for ad, day in np.ndindex(clicks.shape)
        ]
        table = write_csv(folder / "daily.csv", rows)
        times.append(seconds(functools.partial(fit, table, name, model, folder / name)))
        values, lows, highs = np.array(
            [[*vars(each.fitted[name]).values()] for each in scored(folder / name, unseen)]
        ).T
        observed = np.divide(*(each.sum(axis=1) for each in daily_counts(unseen_causes[:, column], rng)))
        covered = ((lows <= observed) & (observed <= highs)).mean()
        srcc = spearmanr(values, unseen_causes[:, column])[0]
        print(f"{name}, {len(rows)} rows: SRCC with the cause {srcc:.2f}; intervals cover {covered:.1%}", flush=True)
    scoring = seconds(
        lambda: subprocess.run([ADSIGHT, "score", files[0].parent, "--model", model], capture_output=True, check=True)
    )
    print(f"{ADS} ads: scoring {scoring:.1f} s, fitting {times[0]:.1f} s, fitting again {times[1]:.1f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA", help="the data folder of docs/training.md")
    parser.add_argument("--model", default=Settings.model)
    parser.add_argument("--opinions-only", action="store_true", help="skip the shuffles and the simulation")
    arguments = parser.parse_args()
    ads = [json.loads(line) for line in (arguments.data / "ads/manifest.jsonl").read_bytes().splitlines()]
    ads = [ad | {"file": (arguments.data / "ads" / ad["file"]).resolve()} for ad in ads]
    with tempfile.TemporaryDirectory() as folder:
        os.environ["XDG_CACHE_HOME"] = folder  # No embedding is cached at the start.
        opinions(ads, arguments.model, Path(folder))
        if not arguments.opinions_only:
            shuffles(Path(folder, "clickbait.csv"), arguments.model)
            simulation(ads, arguments.model, Path(folder))


if __name__ == "__main__":
    main()
