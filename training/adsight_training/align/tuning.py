"""The paper's two phases, on a LoRA adapter: supervised fine-tuning, then GRPO. Each resumes from its checkpoint."""

import hashlib
import json
import os
import re
import shutil
import warnings
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch
from datasets import Dataset
from peft import LoraConfig, get_peft_model
from transformers import Trainer
from transformers.trainer_utils import get_last_checkpoint
from trl import GRPOConfig, GRPOTrainer, SFTConfig, SFTTrainer

from adsight.errors import AdsightError
from adsight_export.staging import check_free
from adsight_training.align.critic import ADAPTER_FILE, LONGEST_RESPONSE, Critic, conversation, picture
from adsight_training.align.pairs import Pair, drawn_pairs
from adsight_training.align.protocol import RESULT
from adsight_training.align.rewards import total_reward
from adsight_training.data.examples import Example
from adsight_training.devices import has_bfloat16

SAMPLES_PER_QUESTION = 4
SFT_FOLDER, RECIPE_FILE = "sft", "recipe.json"
IGNORED = -100
LORA = {"r": 16, "lora_alpha": 32, "target_modules": r".*(text|language)_model\..*\.(q|k|v|o|gate|up|down)_proj"}


@dataclass(frozen=True)
class Recipe:
    base: str
    device: str
    reward_weights: Mapping[str, float]
    sft_steps: int = 320
    grpo_steps: int = 40
    batch_size: int = 8
    """Responses in a step of either phase."""
    sft_rate: float = 6e-4
    grpo_rate: float = 3e-5

    def __post_init__(self) -> None:
        if self.batch_size % SAMPLES_PER_QUESTION:
            raise AdsightError(f"--batch-size must be a multiple of {SAMPLES_PER_QUESTION}, the samples for a question")


def align(examples: list[Example], recipe: Recipe, out: Path) -> None:
    """Leaves the adapter in `out`, and the one from before GRPO in its `sft` folder."""
    # Only the run that began a folder may resume it.
    stored, ads = out / RECIPE_FILE, "\n".join(str(example.path.resolve()) for example in examples)
    description = json.dumps({**asdict(recipe), "ads": hashlib.sha256(os.fsencode(ads)).hexdigest()}, indent=2)
    if not stored.exists():
        check_free(out)
    elif stored.read_text() != description:
        raise AdsightError(f"{out} holds a run with other ads or options, as {stored} says; name a new --out")
    elif (out / ADAPTER_FILE).exists():
        return
    torch.manual_seed(0)
    sft_pairs = drawn_pairs(examples, recipe.sft_steps * recipe.batch_size, seed=0)
    is_tuned = (out / SFT_FOLDER / ADAPTER_FILE).exists()
    critic = Critic(str(out / SFT_FOLDER) if is_tuned else recipe.base, recipe.device)
    out.mkdir(parents=True, exist_ok=True)
    stored.write_text(description)
    if not is_tuned:
        critic.model = get_peft_model(critic.model, LoraConfig(**LORA))  # type: ignore[arg-type]
        _train(_sft_trainer(critic, sft_pairs, recipe, out / SFT_FOLDER), out / SFT_FOLDER)
    critic.model.set_requires_grad("default")
    questions = drawn_pairs(examples, recipe.grpo_steps * recipe.batch_size // SAMPLES_PER_QUESTION, seed=1)
    _train(_grpo_trainer(critic, questions, recipe, out), out)


def supervised_batch(critic: Critic, pairs: list[Pair]) -> dict[str, torch.Tensor]:
    """Only the model's own words are labels: neither the question nor a tool's result."""
    tokenizer, batch = critic.processor.tokenizer, critic.encode([(pair.example.path, pair.topic) for pair in pairs])
    responses: list[list[tuple[int, int]]] = []
    for pair in pairs:
        # Piece by piece, as the tool loop puts a response together.
        pieces = re.split(f"({RESULT.pattern})", f"{pair.response()}{tokenizer.eos_token}")
        tokens = ((piece, token) for piece in pieces for token in tokenizer.encode(piece, add_special_tokens=False))
        responses.append([(token, IGNORED if RESULT.fullmatch(piece) else token) for piece, token in tokens])
    longest = max(map(len, responses))
    padded = torch.tensor([row + [(tokenizer.pad_token_id, IGNORED)] * (longest - len(row)) for row in responses])
    present = (torch.arange(longest) < torch.tensor([*map(len, responses)])[:, None]).long()
    batch["labels"] = torch.full_like(batch["input_ids"], IGNORED)
    endings = {
        "input_ids": padded[..., 0],
        "labels": padded[..., 1],
        "attention_mask": present,
        "mm_token_type_ids": 0 * present,  # Qwen marks the tokens of images.
    }
    return {name: torch.cat([each, endings[name]], dim=1) if name in endings else each for name, each in batch.items()}


def _sft_trainer(critic: Critic, pairs: list[Pair], recipe: Recipe, folder: Path) -> Trainer:
    return SFTTrainer(
        critic.model,
        SFTConfig(
            **_settings(recipe, recipe.sft_steps, recipe.sft_rate, folder),
            dataset_kwargs={"skip_prepare_dataset": True},
            max_length=None,
        ),
        data_collator=lambda rows: supervised_batch(critic, [pairs[row["pair"]] for row in rows]),
        train_dataset=Dataset.from_dict({"pair": range(len(pairs))}),
        processing_class=critic.processor,
    )


def _grpo_trainer(critic: Critic, pairs: list[Pair], recipe: Recipe, folder: Path) -> Trainer:
    def rows(batch: dict[str, list[int]]) -> dict[str, Any]:
        chosen = [pairs[index] for index in batch["pair"]]
        # TRL hands a rollout nothing but the prompts, so each carries its pair's number.
        prompts = [[conversation(pairs[index].topic)[0] | {"pair": index}] for index in batch["pair"]]
        return {**batch, "prompt": prompts, "image": [picture(pair.example.path) for pair in chosen]}

    def roll_out(prompts: list[Any], _: Trainer) -> dict[str, Any]:
        chosen = [pairs[prompt[0]["pair"]] for prompt in prompts]
        rollouts = critic.respond([(pair.example.path, pair.topic) for pair in chosen], sample=True)
        return {
            "prompt_ids": [each.prompt_ids for each in rollouts],
            "completion_ids": [each.response_ids for each in rollouts],
            "env_mask": [each.is_own for each in rollouts],
            "text": [each.text for each in rollouts],
            "logprobs": None,
        }

    def a3_reward(pair: list[int], text: list[str], **_: Any) -> list[float | None]:
        return [
            total_reward(each, pairs[index].topic, pairs[index].truth, recipe.reward_weights)
            for index, each in zip(pair, text, strict=True)
        ]

    settings = GRPOConfig(
        **_settings(recipe, recipe.grpo_steps, recipe.grpo_rate, folder),
        num_generations=SAMPLES_PER_QUESTION,
        max_completion_length=LONGEST_RESPONSE,
    )
    with warnings.catch_warnings(action="ignore"):  # That `rollout_func` may change; the extra pins TRL for that.
        return GRPOTrainer(
            critic.model,
            a3_reward,
            settings,
            Dataset.from_dict({"pair": range(len(pairs))}).with_transform(rows),
            processing_class=critic.processor,
            rollout_func=roll_out,
        )


def _settings(recipe: Recipe, steps: int, rate: float, folder: Path) -> dict[str, Any]:
    return {
        "output_dir": str(folder / "checkpoints"),
        "max_steps": steps,
        "per_device_train_batch_size": recipe.batch_size,
        "learning_rate": rate,
        "warmup_steps": steps // 20,
        "bf16": has_bfloat16(recipe.device),
        "use_cpu": recipe.device == "cpu",
        "activation_checkpointing": recipe.device != "cpu",
        "remove_unused_columns": False,
        "logging_steps": 10,
        "save_steps": 20,
        "save_total_limit": 1,
        "report_to": "none",
    }


def _train(trainer: Trainer, folder: Path) -> None:
    checkpoints = Path(str(trainer.args.output_dir))
    checkpoints.mkdir(parents=True, exist_ok=True)
    trainer.train(resume_from_checkpoint=get_last_checkpoint(checkpoints))
    trainer.model.save_pretrained(folder)  # type: ignore[operator, union-attr]
    shutil.rmtree(checkpoints)
