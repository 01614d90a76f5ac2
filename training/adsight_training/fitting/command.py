"""`adsight-train fit`."""

import argparse
import re
import sys
from contextlib import closing
from pathlib import Path

import numpy as np

from adsight.bundle import Bundle, open_bundle
from adsight.ensemble import FITTED_SLOTS
from adsight.errors import AdsightError
from adsight.settings import Settings
from adsight.system.command_line import chosen_settings, terminal_lines
from adsight.vocabulary import ATTRIBUTE_LABELS, EVIDENCE, RECORD_FIELDS
from adsight_export.staging import check_free, staged
from adsight_training.fitting.driver_presentation import draw_drivers, driver_lines
from adsight_training.fitting.driver_search import find_drivers
from adsight_training.fitting.fitted_bundle import write_fitted
from adsight_training.fitting.folds import make_folds
from adsight_training.fitting.head import fit_head
from adsight_training.fitting.measurements import Measurer
from adsight_training.fitting.outcomes import Outcomes, read_outcomes
from adsight_training.fitting.presentation import agreement, draw_plot, validation_lines
from adsight_training.fitting.table import HEADERS, Table, read_export
from adsight_training.fitting.validation import validate
from adsight_training.norms.noise import resave_noise

FEWEST_ADS, MOST_ADS = 30, 50_000
RESAVED_ADS = 40


def fit(arguments: argparse.Namespace) -> int:
    settings, name = Settings(**chosen_settings(arguments)), arguments.name
    source = open_bundle(settings.model)
    _check_destination(source, name, arguments.out)
    export = read_export(
        arguments.table, name, {role: header for role in HEADERS if (header := getattr(arguments, role))}
    )
    day_first = arguments.date_order and arguments.date_order == "day-first"
    outcomes, omissions = read_outcomes(export, arguments.images, arguments.decimal, day_first)
    sys.stderr.write(terminal_lines(*omissions.lines))
    _check_size(outcomes)

    with closing(Measurer(settings)) as measure:
        files, file_of_ad = np.unique(outcomes.files, return_inverse=True)
        measured, faults = measure([*files])
        lines = [omissions.leave_out_file(files[index], fault) for index, fault in sorted(faults.items())]
        sys.stderr.write(terminal_lines(*lines))
        readable = ~np.isin(file_of_ad, [*faults])
        outcomes, kept = outcomes[readable], file_of_ad[readable]
        scores, traits, embeddings = (each[kept] for each in measured)
        _check_size(outcomes)

        folds = make_folds(outcomes, embeddings)
        validation, meaning = validate(outcomes, scores, embeddings, folds), _meaning(omissions.table)
        heading = f"{name} is {meaning}, for {len(outcomes)} {_ads_from(omissions.table)}. {omissions.summary()}"
        sys.stdout.write(terminal_lines(heading.rstrip(), *validation_lines(validation)))
        findings = find_drivers(outcomes, traits, folds.creatives)
        sys.stdout.write(terminal_lines(*driver_lines(findings, name, outcomes)))
        if not validation.beats_chance:
            print("The fit is no better than chance, so no bundle was written.")
            return 1
        head = fit_head(outcomes, embeddings, folds.units)
        paths = [*map(Path, outcomes.files)]
        noise = resave_noise(paths, lambda images: head(measure(images)[0].embeddings), RESAVED_ADS).item()

    evidence = {
        "labels": f"Fitted to {meaning}.",
        "trained_on": {"own": len(outcomes)},
        "agreement_on_val": agreement(validation),
        "drivers": [*map(vars, findings.drivers)],
    }
    with staged(arguments.out) as folder:
        bundle = write_fitted(source, folder, name, head, validation, noise, evidence)
        draw_plot(validation, name, folder / f"{name}.png")
        picture = folder / f"{name}-drivers.png"
        picture.unlink(missing_ok=True)  # The source's, where a score is replaced.
        if findings.drivers:
            draw_drivers(findings, name, outcomes, traits, folds.creatives, picture)
    drawn = f" and its drivers in {arguments.out / picture.name}" if findings.drivers else ""
    print(f"{bundle.id} is in {arguments.out}, with its plot in {arguments.out / name}.png{drawn}")
    return 0


def _check_destination(source: Bundle, name: str, out: Path) -> None:
    if not re.fullmatch(r"[A-Za-z]\w{0,31}", name, re.ASCII):
        raise AdsightError(f"--name must be a letter and up to 31 letters, digits or underscores, not {name!r}")
    if name in {*EVIDENCE, *ATTRIBUTE_LABELS, *RECORD_FIELDS} or name.endswith(
        ("_low", "_high", "_percentile", "_probability")
    ):
        raise AdsightError(f"results already use the name {name}; choose another")
    if name not in source.fitted and len(source.fitted) == FITTED_SLOTS:
        raise AdsightError(
            f"{source.id} holds {FITTED_SLOTS} fitted scores, which is the limit; start from another --model"
        )
    if out.resolve().is_relative_to(source.folder):
        raise AdsightError("--out must lie outside the bundle that is fitted, which is never changed")
    check_free(out)


def _check_size(outcomes: Outcomes) -> None:
    if not FEWEST_ADS <= len(outcomes) <= MOST_ADS:
        raise AdsightError(
            f"{len(outcomes)} ads have an image and an outcome; fitting takes {FEWEST_ADS} to {MOST_ADS:,}"
        )
    if np.ptp(outcomes.values) == 0:
        raise AdsightError(f"every ad's outcome is {outcomes.values[0]:g}, so there is nothing to learn")


def _meaning(table: Table) -> str:
    headers = {role: repr(column.header) for role, column in table.columns.items()}
    if "successes" in headers:
        outcome = f"{headers['successes']} over {headers['trials']}"
    else:
        outcome = f"the mean of {headers['value']}" + (
            f" weighted by {headers['trials']}" if "trials" in headers else ""
        )
    return outcome + "".join(f", with {role}s from {headers[role]}" for role in ("group", "date") if role in headers)


def _ads_from(table: Table) -> str:
    sheets = ", ".join(repr(sheet) for sheet in dict.fromkeys(table.sheets) if sheet)
    return f"ads named by {table.columns['image'].header!r}" + (f" in {sheets}" if sheets else "")
