"""The ways to run the networks on a GPU, against the FP32 graphs."""

from adsight import Scorer
from adsight.bundle import open_bundle
from adsight.results import expect_result
from adsight.settings import Settings
from adsight_export.engines import cached_engines
from adsight_export.parity import runtime_gaps, within_tolerance
from adsight_export.probes import probe_tensors
from gpu_parts.answers import check_answers
from gpu_parts.trial import Trial, print_rate


def check_engines(trial: Trial) -> None:
    print(f"The engines are in {cached_engines(open_bundle(trial.model), 'fp16', [*map(str, trial.ads)])}")


def check_torch(trial: Trial) -> None:
    _check(trial, Settings(trial.model, "torch-cpu" if trial.rehearsal else "torch"))


def check_torch_tensorrt(trial: Trial) -> None:
    _check(trial, Settings(trial.model, "torch-tensorrt"))


def _check(trial: Trial, settings: Settings) -> None:
    """The rate comes before the verdicts, so that a failed run still tells as much as it can."""
    name = f"`{trial.model}` on `{settings.runtime}`, {settings.precision}"
    print(f"Loading {name}")
    with Scorer(**vars(settings)) as scorer, Scorer(trial.model, runtime="onnxruntime", precision="fp32") as fp32:
        files = trial.files
        scorer.score_many(next(trial.batches(files, trial.largest_batch)))
        print_rate(name, lambda: sum(1 for _ in map(expect_result, scorer.stream(trial.repeated(files)))))
        check_answers(scorer, fp32, trial.ads, 8 * trial.largest_batch)
    print("Loading it again, for every output on extreme images too")
    probes = probe_tensors(scorer.bundle, [*map(str, trial.ads)])
    gaps = runtime_gaps(scorer.bundle, settings, probes, [1, trial.largest_batch])
    print(*gaps, sep="\n")
    within_tolerance(gaps, f"{settings.runtime} disagrees with the FP32 graphs")
