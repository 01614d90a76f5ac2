"""What the critic is asked, and the form that its responses must have."""

import re
from dataclasses import dataclass

from adsight.errors import AdsightError
from adsight.vocabulary import RATINGS, RULES

TOPICS = (*RULES, *RATINGS)
BOXED_RULE = "promotional_iconography"
TOOLS = {"hue_adaptability": "hues", "color_harmonization": "colourfulness", "copywriting_tone": "ocr"}

_QUESTIONS = {
    "image_fidelity": "Is this ad clear and undistorted?",
    "integration_realism": "Do light, shadow and perspective agree in this ad?",
    "professional_polish": "Is this ad cleanly finished, with legible details?",
    "hue_adaptability": "Are this ad's hues pleasant in strength and lightness?",
    "color_harmonization": "Is this ad's palette coherent?",
    "layout_adaptability": "Is this ad's layout balanced and uncluttered?",
    "copywriting_tone": "Is the tone of this ad's text fitting?",
    "promotional_iconography": "Are this ad's promotional icons fitting?",
    "aesthetic": "How good does this ad look?",
    "advertising": "How well does this ad persuade?",
}
_BOX = r"\[(\d{1,3}), ?(\d{1,3}), ?(\d{1,3}), ?(\d{1,3})\]"
_CALL = rf"<tool>({'|'.join(TOOLS.values())})</tool>"
_RESPONSE = re.compile(
    rf"<think>([^<>]*)(?:{_CALL}<result>([^<>]*)</result>([^<>]*))?</think>\s*<answer>([^<>]*)</answer>"
)
PENDING_CALL = re.compile(rf"{_CALL}$")
RESULT = re.compile(r"<result>[^<>]*</result>")

Fractions = tuple[float, ...]


class UnparsedError(AdsightError):
    pass


@dataclass(frozen=True)
class Answer:
    passed: bool | None = None
    rating: float | None = None
    boxes: tuple[Fractions, ...] = ()
    """Each promotional icon's `x1, y1, x2, y2`."""


@dataclass(frozen=True)
class Response:
    answer: Answer
    reasoning: str
    """What follows the tool's result, if a tool was called."""
    tool: str | None = None
    tool_result: str = ""
    preamble: str = ""

    def __str__(self) -> str:
        call = f"{self.preamble}<tool>{self.tool}</tool>{as_result(self.tool_result)}" if self.tool else ""
        if self.answer.rating is None:
            boxes = (f"[{','.join(f'{100 * side:.0f}' for side in box)}]" for box in self.answer.boxes)
            answer = " ".join(["pass" if self.answer.passed else "fail", *boxes])
        else:
            answer = f"{self.answer.rating:.1f}"
        return f"<think>{call}{plain(self.reasoning)}</think><answer>{answer}</answer>"


def instruction(topic: str) -> str:
    tool = f" First call <tool>{TOOLS[topic]}</tool>." if topic in TOOLS else ""
    answer = "a number from 1 to 5" if topic in RATINGS else "pass or fail"
    boxes = ", then each icon as [x1,y1,x2,y2] in percent" if topic == BOXED_RULE else ""
    return f"{_QUESTIONS[topic]}{tool} Reply <think>why</think><answer>{answer}{boxes}</answer>"


def parse(text: str, topic: str) -> Response:
    if match := _RESPONSE.fullmatch(text.strip()):
        before, tool, result, after, answer = (part and part.strip() for part in match.groups())
        if (reasoning := after if tool else before) and (parsed := _answer(answer, topic)):
            return Response(parsed, reasoning, tool, result or "", before if tool else "")
    raise UnparsedError(f"the critic's answer on {topic} does not parse: {text[:200]!r}")


def as_result(text: str) -> str:
    return f"<result>{plain(text)}</result>"


def plain(text: str) -> str:
    """An ad's words, or a user's, must not pass for a tag or for one of the model's special tokens."""
    return " ".join(text.replace("<", "(").replace(">", ")").split())


def _answer(text: str, topic: str) -> Answer | None:
    if topic in RATINGS:
        return Answer(rating=float(text)) if re.fullmatch(r"[1-4](\.\d+)?|5(\.0+)?", text) else None
    if not re.fullmatch("(pass|fail)" + (rf"( {_BOX})*" if topic == BOXED_RULE else ""), text):
        return None
    boxes = tuple(tuple(int(side) / 100 for side in box) for box in re.findall(_BOX, text))
    if all(x1 < x2 <= 1 and y1 < y2 <= 1 for x1, y1, x2, y2 in boxes):
        return Answer(text.startswith("pass"), boxes=boxes)
    return None
