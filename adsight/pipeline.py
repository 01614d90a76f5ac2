"""The chain of steps, and the executor that runs it: in process, in Triton, in export and in training.

image → preprocess → detector → saliency → fusion → ssat → explain, if asked for
"""

from collections.abc import Iterable, Sequence
from concurrent.futures import Executor

from adsight.bundle import Bundle
from adsight.ensemble import GRAPH_STEPS, Step, Tensors, describe_steps
from adsight.errors import ScoringError
from adsight.explain.step import Explainer
from adsight.placements import load_placements
from adsight.runtimes import load_graph, require_runtime
from adsight.settings import Settings
from adsight.steps.base import Outcome, RunStep, as_batch, attempt, each_ad, only_if
from adsight.steps.preprocess import Preprocessor


def load_pipeline(bundle: Bundle, settings: Settings, pool: Executor) -> list[RunStep]:
    """`pool` loads the graphs, and then shares out the ads of a batch."""
    *scoring, explain = describe_steps(bundle.shapes)
    if settings.runs_batches:
        require_runtime(settings)
        from adsight.runtimes.nvjpeg import decode_plain_jpegs
        from adsight.runtimes.pytorch import device_for, load_networks

        preprocessor = _preprocessor(bundle, settings)
        steps = [
            decode_plain_jpegs(preprocessor, device_for(settings), pool),
            only_if(lambda ad: "canvas" not in ad, each_ad(preprocessor, pool)),
            load_networks(bundle, settings),
        ]
    else:
        steps = [*pool.map(lambda step: load_step(bundle, step, settings, pool), scoring)]
    return [*steps, only_if(lambda ad: "explain_options" in ad, load_step(bundle, explain, settings, pool))]


def load_step(bundle: Bundle, step: Step, settings: Settings, pool: Executor | None = None) -> RunStep:
    """One step by itself, as a Triton model runs it."""
    if step.name in GRAPH_STEPS:
        graph = load_graph(bundle, step, settings)
        return as_batch(graph) if settings.runs_batches else each_ad(graph, pool)
    if step.name == "explain":
        return each_ad(Explainer(bundle, settings), pool)
    return each_ad(_preprocessor(bundle, settings), pool)


def run_steps(steps: Iterable[RunStep], ads: Sequence[Outcome]) -> list[Outcome]:
    """For each ad, every tensor made on the way, or the error that stopped it and no other."""
    outcomes = [*ads]
    for step in steps:
        sound = {row: ad for row, ad in enumerate(outcomes) if not isinstance(ad, ScoringError)}
        for (row, ad), made in zip(sound.items(), _run_step(step, [*sound.values()]), strict=True):
            outcomes[row] = made if isinstance(made, ScoringError) else ad | made
    return outcomes


def run_one(steps: Iterable[RunStep], ad: Tensors) -> Tensors:
    """`run_steps` for one ad, whose error is raised."""
    [outcome] = run_steps(steps, [ad])
    if isinstance(outcome, ScoringError):
        raise outcome
    return outcome


def _run_step(step: RunStep, ads: list[Tensors]) -> list[Outcome]:
    """If a whole batch fails, its ads run again one by one, to find whose fault it was."""
    outcomes = attempt(step, ads) if ads else []
    if not isinstance(outcomes, ScoringError):
        return outcomes
    return [outcomes] if len(ads) == 1 else [_run_step(step, [ad])[0] for ad in ads]


def _preprocessor(bundle: Bundle, settings: Settings) -> Preprocessor:
    return Preprocessor(
        bundle.shapes, bundle.id, load_placements(settings.placements), bundle.fitted, settings.precision
    )
