"""The last step, which runs only when one of its outputs is asked for."""

import functools
import threading
from typing import TYPE_CHECKING

import numpy as np

from adsight.bundle import NORMS_FILE, Bundle
from adsight.ensemble import MAX_ADVICE, Tensors
from adsight.errors import ErrorCode, ScoringError
from adsight.explain.advice import advise
from adsight.explain.drivers import cite_drivers, cite_styles, read_drivers
from adsight.explain.explanation import Explanation
from adsight.explain.norms import Norms
from adsight.explain.observation import Observation, observe
from adsight.explain.options import Explain
from adsight.explain.rules import judge_rules
from adsight.placements import load_placements
from adsight.settings import Settings

if TYPE_CHECKING:
    from adsight.screen.screening import Screen

# Twenty fixations reach nearly everything; the salient regions are those of the first half.
SALIENT_FIXATIONS = 10


class Explainer:
    def __init__(self, bundle: Bundle, settings: Settings) -> None:
        self._norms = Norms.read(bundle.folder) if (bundle.folder / NORMS_FILE).exists() else None
        self._agreement, self._placements = bundle.agreement(), load_placements(settings.placements)
        self._drivers = read_drivers(bundle)
        self._settings, self._loading = settings, threading.Lock()

    def __call__(self, tensors: Tensors) -> Tensors:
        if not self._norms:
            raise ScoringError(
                ErrorCode.INVALID_REQUEST, "this bundle cannot explain yet; run `adsight-train calibrate` on it"
            )
        options, placement = Explain.decoded(tensors["options"].item()), tensors["placement_name"].item().decode()
        with self._loading:
            screen = self._screen
        screened = screen(tensors, options)
        observed = observe(tensors, options, screened.text)
        rules = judge_rules(observed, self._norms, options.thresholds)
        slot = (placement, self._placements[placement]) if placement else None
        explanation = Explanation(
            tuple((int(x), int(y)) for x, y in observed.path),
            tuple(element.gaze for element in observed.elements),
            observed.regions,
            {kind: _is_salient(observed, kind) for kind in ("product", "logo")},
            rules,
            advise(observed, rules, screened.defects, screened.brief, self._norms, slot, len(tensors["image"].item()))
            + cite_drivers(self._drivers, tensors),
            screened.text or (),
            screened.defects,
            screened.probabilities,
            screened.brief,
            screened.fingerprint,
            self._norms.noise,
            self._agreement,
            cite_styles(self._drivers, tensors),
        )
        codes = [advice.code.encode() for advice in explanation.advice[:MAX_ADVICE]]
        return {
            "scanpath": np.array([explanation.scanpath], np.float32),
            "scanpath_heatmap": observed.heatmap[None].astype(np.float32),
            "rule_probabilities": np.array([[rule.probability for rule in rules.values()]], np.float32),
            "rules_passed": np.array(
                [[-1 if rule.passed is None else rule.passed for rule in rules.values()]], np.int32
            ),
            "stages_passed": np.array([[*explanation.stages.values()]]),
            "advice_codes": np.array([codes + [b""] * (MAX_ADVICE - len(codes))], object),
            "explanation": np.array([[explanation.encoded()]], object),
        }

    @functools.cached_property
    def _screen(self) -> "Screen":
        from adsight.screen.screening import Screen  # Spares plain scoring the import of OpenCV and the word lists.

        return Screen(self._settings, self._norms.defects if self._norms else None)


def _is_salient(observed: Observation, kind: str) -> bool | None:
    ranks = [element.gaze.first_fixation for element in observed.elements if element.kind == kind]
    return any(rank and rank <= SALIENT_FIXATIONS for rank in ranks) if ranks else None
