"""A verdict as text, as a plot and as the record that the new bundle keeps."""

from pathlib import Path
from typing import Any

from adsight_training.fitting.verdict import Verdict

_HEADINGS = {
    "pcc": "PCC",
    "srcc": "SRCC",
    "srcc_within_groups": "SRCC within groups",
    "top_fifth_lift": "top fifth's lift",
}


def verdict_lines(verdict: Verdict) -> list[str]:
    measures = [*verdict.figures["fit"]]
    rows = [["", *(_HEADINGS[measure] for measure in measures)]]
    rows += [[name, *(str(figures[measure]) for measure in measures)] for name, figures in verdict.figures.items()]
    rows += [["a constant", *("1" if measure == "top_fifth_lift" else "0" for measure in measures)]]
    return [
        f"Tested on {verdict.method}. Brackets are 95% intervals.",
        *("".join(f"{cell:<23}" for cell in row).rstrip() for row in rows),
        f"RMSE is {verdict.rmse['fit']:.3g}; a constant's is {verdict.rmse['constant']:.3g}.",
        "By fifths, predicted and observed: "
        + ", ".join(f"{guess:.3g} and {seen:.3g}" for guess, seen in verdict.calibration),
    ]


def agreement(verdict: Verdict) -> dict[str, Any]:
    """In the form of the figures that `adsight-train evaluate` records."""

    def flat(predictor: str) -> dict[str, Any]:
        estimates = verdict.figures[predictor].items()
        return {name: each.value for name, each in estimates} | {
            f"{name}_interval": [each.low, each.high] for name, each in estimates
        }

    _, built_in = verdict.figures
    return {
        "images": len(verdict.tested),
        "method": verdict.method,
        **flat("fit"),
        "rmse": verdict.rmse["fit"],
        "calibration": verdict.calibration,
        "baseline": {"score": built_in, **flat(built_in), "constant_rmse": verdict.rmse["constant"]},
    }


def draw_plot(verdict: Verdict, name: str, path: Path) -> None:
    from matplotlib.figure import Figure  # Slow to import, and not needed for a fit that is refused.

    axes = Figure(figsize=(6, 5), layout="tight").subplots()
    axes.plot(verdict.predicted, verdict.tested.values, ".", alpha=0.3, label="a held-out ad")
    axes.plot(*zip(*verdict.calibration, strict=True), "o-", label="the mean of each fifth")
    axes.axline((verdict.predicted.mean(),) * 2, slope=1, color="grey", linestyle=":", label="a perfect prediction")
    axes.set(xlabel=f"predicted {name}", ylabel=f"observed {name}", title=f"SRCC {verdict.figures['fit']['srcc']}")
    axes.legend()
    axes.get_figure(root=True).savefig(path, dpi=110)  # type: ignore[union-attr]
