"""`adsight-train align`, `critique`, and `evaluate --critic`."""

import argparse
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from adsight import Explain, Scorer
from adsight.errors import AdsightError
from adsight.images.decoding import decode
from adsight.images.geometry import as_box
from adsight.images.sources import ImageFinder
from adsight.system.command_line import terminal_lines
from adsight_export.probes import EXAMPLE_ADS
from adsight_training.align.benching import critic_figures
from adsight_training.align.critic import Critic, picture
from adsight_training.align.protocol import TOPICS, UnparsedError, parse
from adsight_training.align.rewards import EQUAL_WEIGHTS
from adsight_training.align.tuning import Recipe, align
from adsight_training.data.boxes import Boxes
from adsight_training.data.examples import Example, in_split
from adsight_training.data.manifest import load_examples
from adsight_training.evaluation.a3_bench import Judgement
from adsight_training.evaluation.bootstrap import Figures

SMALL_BASE, PAPER_BASE = "HuggingFaceTB/SmolVLM-256M-Instruct", "Qwen/Qwen3-VL-8B-Instruct"


def train_critic(arguments: argparse.Namespace) -> None:
    if arguments.smoke == bool(arguments.data):
        raise AdsightError("give either --data or --smoke")
    _use_threads(arguments)
    base = arguments.base or (PAPER_BASE if arguments.device == "cuda" and not arguments.smoke else SMALL_BASE)
    weights = EQUAL_WEIGHTS | dict.fromkeys(arguments.without or (), 0.0)
    recipe = Recipe(str(Path(base).resolve()) if Path(base).is_dir() else base, arguments.device, weights)
    # With less fine-tuning no answer parses, so all get one reward and GRPO has nothing to learn from.
    recipe = replace(recipe, sft_steps=40, grpo_steps=4, batch_size=4) if arguments.smoke else recipe
    sizes = {name: getattr(arguments, name) for name in ("sft_steps", "grpo_steps", "batch_size")}
    recipe = replace(recipe, **{name: size for name, size in sizes.items() if size})
    examples = _example_ads() if arguments.smoke else in_split(load_examples(arguments.data), "train")
    align([example for example in examples if example.is_ad], recipe, arguments.out)
    print(f"the critic is in {arguments.out}")


def critique(arguments: argparse.Namespace) -> int:
    _use_threads(arguments)
    picture(arguments.ad)  # A bad file is reported before the model loads.
    size = decode(arguments.ad.read_bytes(), 1).size
    rollouts = Critic(arguments.critic, arguments.device).respond([(arguments.ad, topic) for topic in TOPICS])
    status = 0
    for topic, rollout in zip(TOPICS, rollouts, strict=True):
        try:
            response = parse(rollout.text, topic)
        except UnparsedError as error:
            sys.stderr.write(terminal_lines(f"adsight-train: error: {error}"))
            status = 1
            continue
        answer = response.answer
        lines = [f"{topic}: {answer.rating or ('pass' if answer.passed else 'fail')}"]
        lines += [f"  {response.tool}: {response.tool_result}"] * bool(response.tool)
        lines += [f"  {response.reasoning}", *(f"  box {[*as_box(np.tile(size, 2) * box)]}" for box in answer.boxes)]
        sys.stdout.write(terminal_lines(*lines))
    return status


def evaluate_critic(arguments: argparse.Namespace, ads: list[Example]) -> Figures:
    _use_threads(arguments)
    return {"critic": arguments.critic, **critic_figures(Critic(arguments.critic, arguments.device), ads)}


def _use_threads(arguments: argparse.Namespace) -> None:
    if arguments.threads:
        torch.set_num_threads(arguments.threads)


def _example_ads() -> list[Example]:
    """They have no labels, so the fast heads supply some."""
    if not EXAMPLE_ADS.is_dir():
        raise AdsightError('--smoke needs the example ads; run `pip install --editable ".[align]"` in a clone')
    examples = []
    with Scorer() as scorer:
        for path in ImageFinder().expand(str(EXAMPLE_ADS)):
            said = Judgement.of(scorer.score(path, explain=Explain(ocr=True)))
            failed = frozenset(rule for rule, passed in said.passed.items() if not passed)
            boxes = Boxes.of(said.detections[:, :4], said.detections[:, 5])
            examples.append(
                Example(Path(path), "examples", "train", scores=said.ratings, failed_rules=failed, boxes=boxes)
            )
    return examples
