"""Real results whose findings and scores are made up, so that tests of the report do not depend on the weights."""

import random
from dataclasses import replace

from adsight import Ad, Explain, Failure
from adsight.errors import ErrorCode
from adsight.explain.explanation import Advice, BriefCheck, BriefFault, Defect, TextLine
from adsight.results import Element, Scores
from adsight.vocabulary import SCORE_RANGES
from adsight_client.report.page import render_report
from helpers import FEED, LEADERBOARD, RECTANGLE, STORY

FOLDER = "/home/ann lee/secret launch"
HOSTILE = "<img src=x onerror=document.title=1>\"'&#a=b %41"
HEADLINE, BUTTON = (70, 330, 560, 520), (70, 820, 400, 930)
GARBLED = Defect("garbled_text", 0.93, HEADLINE, '"Snakc" is not a word.', gates=True)
NO_MESSAGE = Defect("no_message", 0.8, HEADLINE, "It has no words.", gates=False)
PRICE = BriefFault("copy_mismatch", "Only $2.49", "ONLY $24.90", BUTTON, "The price differs from the brief's.")
FAINT = Advice("faint_button", BUTTON, "button_contrast", 1.1, 3.2, "Make the button stand out.")
DRIVER = Advice("driver", HEADLINE, "face", 0, 1, "Try a face.")


class Campaign:
    def __init__(self, scorer):
        files = [FEED, LEADERBOARD, RECTANGLE, STORY]
        ads = [Ad(file, placement="meta-reels" if file == STORY else None) for file in files]
        results = scorer.score_many(ads, explain=Explain(ocr=False), heatmap=True)
        self.results = dict(zip(files, results, strict=True))
        self._files = {result.input_hash: file.read_bytes() for file, result in self.results.items()}

    def ad(self, name, like=FEED, defects=(), mismatches=(), advice=(), failed_rule=None, **explained):
        """Sound but for what is given. Its advice repeats its defects and mismatches, as real advice does."""
        result, dice = self.results[like], random.Random(name)
        repeats = [Advice(each.code, each.box or BUTTON, "", 1, 0, each.message) for each in (*defects, *mismatches)]
        rules = result.explanation.rules
        explanation = replace(
            result.explanation,
            rules={name: replace(rule, passed=name != failed_rule, gates=True) for name, rule in rules.items()},
            defects=tuple(defects),
            brief=BriefCheck(False, tuple(mismatches)) if mismatches else None,
            advice=(*repeats, *advice),
            **explained,
        )
        scores = Scores(**{score: round(dice.uniform(*span), 4) for score, span in SCORE_RANGES.items()})
        return replace(result, file=f"{FOLDER}/{name}", scores=scores, explanation=explanation)

    def outcomes(self, sound_count):
        clutter = Advice("layout_adaptability", HEADLINE, "element_count", 30, 7, "Remove some elements.")
        hidden = [each for each in self.results[STORY].explanation.advice if each.code == "hidden_element"]
        hostile = self.ad(
            f"{HOSTILE}.jpg",
            mismatches=[BriefFault("copy_mismatch", HOSTILE, f"</template></script>{HOSTILE}", None, HOSTILE)],
            text=(TextLine(HOSTILE, HEADLINE, 0.9),),
            element_gaze=self.results[FEED].explanation.element_gaze[:2],
        )
        return [
            self.ad("garbled.jpg", defects=[GARBLED, NO_MESSAGE], mismatches=[PRICE], advice=[FAINT, DRIVER]),
            self.ad("price.jpg", mismatches=[PRICE]),
            self.ad("cluttered.jpg", advice=[FAINT, clutter], failed_rule="layout_adaptability"),
            self.ad("story.webp", STORY, advice=hidden),
            self.ad("faint.jpg", advice=[FAINT]),
            self.ad("wordless.jpg", defects=[NO_MESSAGE]),
            self.ad("faceless.jpg", advice=[DRIVER]),
            self.ad("banner.png", LEADERBOARD),
            replace(hostile, elements=(Element("text", HEADLINE, 0.9, 0.4), Element("cta", BUTTON, 0.9, 0.1))),
            Failure(f"{FOLDER}/lost.png", None, ErrorCode.INVALID_REQUEST, f"cannot read its logo {FOLDER}/logo.png"),
            *(self.ad(f"sound-{number}.png", RECTANGLE) for number in range(sound_count)),
        ]

    def report(self, outcomes, **options):
        return render_report(outcomes, lambda index: self._files[outcomes[index].input_hash], **options)
