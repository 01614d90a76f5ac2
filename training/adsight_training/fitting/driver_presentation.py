"""Drivers as text, and as a picture with example ads."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from adsight.explain.traits import TRAITS
from adsight.images.decoding import decode
from adsight_training.fitting.driver_search import Findings
from adsight_training.fitting.outcomes import Outcomes

EXAMPLES, THUMBNAIL_SIDE, GAP = 3, 220, 10
_CAVEAT = "These are associations, not proven causes: test a change before you rely on it."


def driver_lines(findings: Findings, name: str, outcomes: Outcomes) -> list[str]:
    if not findings.tested:
        return [f"No drivers were sought: too few of the ads differ{_scope(outcomes)}."]
    if not findings.drivers:
        return [f"No drivers: none of {findings.tested} traits clearly goes with {name}{_scope(outcomes)}."]
    return [
        _heading(findings, name, outcomes),
        *(
            f"{place}. {each.gain(name)} with {each.sides[0]}{each.levels and f': {each.levels}'}"
            for place, each in enumerate(findings.drivers, 1)
        ),
        _CAVEAT,
    ]


def draw_drivers(
    findings: Findings,
    name: str,
    outcomes: Outcomes,
    traits: NDArray[np.float32],
    creatives: NDArray[np.int64],
    path: Path,
) -> None:
    """A row for each driver: its effect, then ads on its better side and on its worse."""
    from matplotlib.figure import Figure  # Slow to import.

    drivers, columns = findings.drivers, dict(zip(TRAITS, traits.T, strict=True))
    figure = Figure(figsize=(14, 0.8 + 2.1 * len(drivers)), layout="constrained")
    figure.suptitle(f"{_heading(findings, name, outcomes)}\n{_CAVEAT}", x=0.005, ha="left")
    rows = figure.subplots(len(drivers), 3, squeeze=False, width_ratios=(4, 5, 5))
    for place, (driver, (bar, *sides)) in enumerate(zip(drivers, rows, strict=True), 1):
        bar.errorbar(driver.effect, 0, xerr=[[driver.effect - driver.low], [driver.high - driver.effect]], fmt="o")
        bar.set_title(f"{place}. {driver.sides[0].capitalize()}", loc="left", weight="bold")
        bar.text(0.02, 0.95, f"{driver.gain(name)}\n{driver.levels}", va="top", transform=bar.transAxes)
        bar.set(xlim=(0, 1.05 * max(each.high for each in drivers)), yticks=[])
        bar.spines[["top", "right"]].set_visible(False)
        if driver.is_relative:
            bar.xaxis.set_major_formatter(lambda gain, _: f"+{100 * gain:g}%")
            bar.locator_params("x", nbins=5)
        values = columns[driver.trait]
        # A thumbnail shows an element only if it is large.
        sizes = np.nan_to_num(columns.get(f"{driver.trait}_area", np.zeros(len(values))))
        for axes, title, level in zip(sides, driver.sides, (driver.better, driver.worse), strict=True):
            side = np.isfinite(values) & (driver.is_lacking(values) == (level == driver.worse))
            # Choosing by outcome would flatter the driver.
            order = np.lexsort((-outcomes.trials, -sizes, abs(values - level)))
            axes.imshow(_strip(outcomes.files[_distinct(order[side[order]], creatives)[:EXAMPLES]]))
            axes.set_title(f"With {title}: {side.sum()} ads", loc="left")
            axes.set_axis_off()
    figure.savefig(path, dpi=110)


def _heading(findings: Findings, name: str, outcomes: Outcomes) -> str:
    return (
        f"Drivers of {name}{_scope(outcomes)}, each with the others held equal. "
        f"Brackets are 95% intervals, widened for testing {findings.tested} traits."
    )


def _scope(outcomes: Outcomes) -> str:
    return " within groups" if np.ptp(outcomes.groups) else ""


def _distinct(ads: NDArray[np.int64], creatives: NDArray[np.int64]) -> NDArray[np.int64]:
    """The first ad of each creative, in order."""
    return ads[np.sort(np.unique(creatives[ads], return_index=True)[1])]


def _strip(files: NDArray[Any]) -> Image.Image:
    strip = Image.new("RGB", (EXAMPLES * (THUMBNAIL_SIDE + GAP), THUMBNAIL_SIDE), "white")
    for place, file in enumerate(files):
        image = decode(Path(file).read_bytes(), THUMBNAIL_SIDE).image
        image.thumbnail((THUMBNAIL_SIDE - 2,) * 2)
        framed = ImageOps.expand(image, 1, "grey")
        left, top = ((THUMBNAIL_SIDE - length) // 2 for length in framed.size)
        strip.paste(framed, (place * (THUMBNAIL_SIDE + GAP) + left, top))
    return strip
