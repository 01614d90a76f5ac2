"""A validation as text, as a plot and as the record that the new bundle keeps."""

from pathlib import Path
from typing import Any

from adsight_training.fitting.validation import Validation

_HEADINGS = {
    "pcc": "PCC",
    "srcc": "SRCC",
    "srcc_within_groups": "SRCC within groups",
    "top_fifth_lift": "top fifth's lift",
}


def validation_lines(validation: Validation) -> list[str]:
    measures = [*validation.figures["fit"]]
    rows = [["", *(_HEADINGS[measure] for measure in measures)]]
    rows += [[name, *(str(figures[measure]) for measure in measures)] for name, figures in validation.figures.items()]
    rows += [["a constant", *("1" if measure == "top_fifth_lift" else "0" for measure in measures)]]
    return [
        f"Tested on {validation.method}. Brackets are 95% intervals.",
        *("".join(f"{cell:<23}" for cell in row).rstrip() for row in rows),
        f"RMSE is {validation.rmse['fit']:.3g}; a constant's is {validation.rmse['constant']:.3g}.",
        "By fifths, predicted and observed: "
        + ", ".join(f"{guess:.3g} and {seen:.3g}" for guess, seen in validation.calibration),
    ]


def agreement(validation: Validation) -> dict[str, Any]:
    """In the form of the figures that `adsight-train evaluate` records."""

    def flat(predictor: str) -> dict[str, Any]:
        estimates = validation.figures[predictor].items()
        return {name: each.value for name, each in estimates} | {
            f"{name}_interval": [each.low, each.high] for name, each in estimates
        }

    _, built_in = validation.figures
    return {
        "images": len(validation.tested),
        "method": validation.method,
        **flat("fit"),
        "rmse": validation.rmse["fit"],
        "calibration": validation.calibration,
        "baseline": {"score": built_in, **flat(built_in), "constant_rmse": validation.rmse["constant"]},
    }


def draw_plot(validation: Validation, name: str, path: Path) -> None:
    from matplotlib.figure import Figure  # Slow to import, and not needed for a fit that is refused.

    axes = Figure(figsize=(6, 5), layout="tight").subplots()
    axes.plot(validation.predicted, validation.tested.values, ".", alpha=0.3, label="a held-out ad")
    axes.plot(*zip(*validation.calibration, strict=True), "o-", label="the mean of each fifth")
    axes.axline((validation.predicted.mean(),) * 2, slope=1, color="grey", linestyle=":", label="a perfect prediction")
    axes.set(xlabel=f"predicted {name}", ylabel=f"observed {name}", title=f"SRCC {validation.figures['fit']['srcc']}")
    axes.legend()
    axes.get_figure(root=True).savefig(path, dpi=110)  # type: ignore[union-attr]
