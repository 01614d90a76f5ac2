"""A vision-language model, and the loop that answers its calls to tools."""

import functools
import hashlib
import re
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers
from peft import PeftConfig, PeftModel
from PIL import Image
from torch import Tensor
from transformers import AutoModelForImageTextToText, AutoProcessor, LogitsProcessor, StoppingCriteria
from transformers.modeling_outputs import BaseModelOutput

from adsight.errors import AdsightError, ScoringError
from adsight.images.decoding import decode
from adsight_training.align.protocol import PENDING_CALL, as_result, instruction
from adsight_training.align.tools import call_tool
from adsight_training.devices import has_bfloat16

ADAPTER_FILE = "adapter_config.json"
IMAGE_SIDE = 512
OPENING_TOKENS, LONGEST_RESPONSE = 12, 256
CACHED_IMAGES = 1024


@dataclass(frozen=True)
class Rollout:
    text: str
    prompt_ids: list[int]
    response_ids: list[int]
    is_own: list[int]
    """For each token of the response, 0 if it came from a tool."""


class Critic:
    def __init__(self, source: str, device: str = "cpu") -> None:
        """`source` is an adapter's folder, or an untuned model's folder or name on the hub."""
        if device == "cuda" and not torch.cuda.is_available():
            raise AdsightError("--device cuda: PyTorch sees no GPU")
        transformers.logging.set_verbosity_error()
        # A mistyped folder should not be looked up on the hub.
        if not (Path(source).is_dir() or re.fullmatch(r"[\w-]+/[\w.-]+", source)):
            raise AdsightError(f"there is no folder {source}")
        is_adapter = Path(source, ADAPTER_FILE).is_file()
        base = str(PeftConfig.from_pretrained(source).base_model_name_or_path) if is_adapter else source
        try:
            self.processor = AutoProcessor.from_pretrained(base, padding_side="left")
            precision = torch.bfloat16 if has_bfloat16(device) else torch.float32
            model = AutoModelForImageTextToText.from_pretrained(base, dtype=precision).to(device)
        except (OSError, ValueError) as error:
            raise AdsightError(f"{base} is neither a critic's folder nor a vision-language model: {error}") from error
        if model.config.model_type in ("idefics3", "smolvlm"):
            # It would enlarge each ad and read it in 17 tiles.
            self.processor.image_processor.do_image_splitting = False
            self.processor.image_processor.size = {"longest_edge": IMAGE_SIDE}
            _cache_encodings(model.model.vision_model)
            if device == "cpu":  # There the fused kernel takes three times as long for one new token.
                model.set_attn_implementation({"text_config": "eager"})
        self.model: Any = PeftModel.from_pretrained(model, source) if is_adapter else model

    def encode(self, questions: Sequence[tuple[Path, str]]) -> Any:
        """The model's inputs for each ad and topic."""
        prompts = [conversation(topic) for _, topic in questions]
        return self.processor(
            text=self.processor.apply_chat_template(prompts, add_generation_prompt=True),
            images=[[picture(ad)] for ad, _ in questions],
            padding=True,
            add_special_tokens=False,
            return_tensors="pt",
        )

    @torch.no_grad()
    def respond(self, questions: Sequence[tuple[Path, str]], sample: bool = False) -> list[Rollout]:
        """One response to each ad and topic."""
        tokenizer, was_training = self.processor.tokenizer, self.model.training
        inputs = self.encode(questions).to(self.model.device)
        start = inputs["input_ids"].shape[1]
        tools = ToolLoop(tokenizer, [ad for ad, _ in questions], start)
        generated = self.model.eval().generate(
            **inputs,
            **({"do_sample": True, "temperature": 1.0, "top_k": 0, "top_p": 1.0} if sample else {"do_sample": False}),
            max_new_tokens=LONGEST_RESPONSE,
            logits_processor=[tools],
            stopping_criteria=[_StopUnparsable(tokenizer, start)],
            eos_token_id=tokenizer.eos_token_id,
            pad_token_id=tokenizer.pad_token_id,
            use_cache=True,
        )
        self.model.train(was_training)
        rollouts = []
        for row, mask, inserted in zip(generated, inputs["attention_mask"], tools.inserted, strict=True):
            ids = row[start:].tolist()
            ends = (
                place for place, token in enumerate(ids, 1) if token in (tokenizer.eos_token_id, tokenizer.pad_token_id)
            )
            ids = ids[: next(ends, None)]
            is_own = [int(place not in inserted) for place in range(len(ids))]
            text = tokenizer.decode(ids, skip_special_tokens=True)
            rollouts.append(Rollout(text, row[:start][mask.bool()].tolist(), ids, is_own))
        return rollouts


class ToolLoop(LogitsProcessor):
    """When a response ends in a call, its next tokens are the tool's result. A batch so needs only one pass."""

    def __init__(self, tokenizer: Any, ads: list[Path], start: int) -> None:
        self._tokenizer, self._ads, self._start = tokenizer, ads, start
        self._pending: list[deque[int]] = [deque() for _ in ads]
        self.inserted: list[set[int]] = [set() for _ in ads]

    def __call__(self, input_ids: Any, scores: Any) -> Any:
        responses = input_ids[:, self._start :]
        for row, ending in enumerate(self._tokenizer.batch_decode(responses[:, -16:])):
            pending = self._pending[row]
            if not pending and (call := PENDING_CALL.search(ending)):
                result = as_result(call_tool(call[1], self._ads[row]))
                pending += self._tokenizer.encode(result, add_special_tokens=False)
            if pending:
                scores[row] = -torch.inf
                scores[row, pending.popleft()] = 0
                self.inserted[row].add(responses.shape[1])
        return scores


class _StopUnparsable(StoppingCriteria):
    """Ends a response that has begun wrongly. An untuned model would otherwise keep its whole batch waiting."""

    def __init__(self, tokenizer: Any, start: int) -> None:
        self._tokenizer, self._start = tokenizer, start

    def __call__(self, input_ids: Any, scores: Any, **_: Any) -> Any:
        texts = self._tokenizer.batch_decode(input_ids[:, self._start :][:, :OPENING_TOKENS])
        has_opened = input_ids.shape[1] - self._start >= OPENING_TOKENS
        return input_ids.new_tensor([has_opened and not text.lstrip().startswith("<think>") for text in texts]).bool()


def conversation(topic: str) -> list[dict[str, Any]]:
    return [{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": instruction(topic)}]}]


@functools.lru_cache(maxsize=64)
def picture(ad: Path) -> Image.Image:
    try:
        return decode(ad.read_bytes(), IMAGE_SIDE).image
    except ScoringError as error:
        raise AdsightError(f"{ad}: {error.message}") from error


def _cache_encodings(encoder: Any) -> None:
    """The frozen encoder costs more than the rest of the model, and ten questions are asked of each ad."""
    encode, encoded = encoder.forward, dict[bytes, Tensor]()

    @torch.no_grad()
    def forward(pixel_values: Tensor, patch_attention_mask: Tensor, **_: Any) -> BaseModelOutput:
        states = []
        for pixels, mask in zip(pixel_values, patch_attention_mask, strict=True):
            key = hashlib.sha256(pixels.view(torch.uint8).cpu().numpy()).digest()
            state = encoded.pop(key, None)
            encoded[key] = encode(pixels[None], mask[None]).last_hidden_state if state is None else state
            states.append(encoded[key])
            if len(encoded) > CACHED_IMAGES:
                del encoded[next(iter(encoded))]
        return BaseModelOutput(last_hidden_state=torch.cat(states))

    encoder.forward = forward
