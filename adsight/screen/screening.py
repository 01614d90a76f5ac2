"""Screens one ad: reads its text, looks for defects and checks its brief."""

import threading
from dataclasses import dataclass
from typing import Any

from adsight.brief import Brief
from adsight.duplicates import fingerprint_of
from adsight.ensemble import Tensors
from adsight.explain.explanation import BriefCheck, Defect, TextLine
from adsight.explain.options import Explain
from adsight.screen.brief_check import check_brief
from adsight.screen.clues import measure_clues
from adsight.screen.defects import find_defects
from adsight.screen.detection import look_of, read_detectors
from adsight.screen.ocr import Ocr, resized
from adsight.screen.page import Page
from adsight.settings import Settings


@dataclass(frozen=True)
class Screening:
    text: tuple[TextLine, ...] | None
    """None if it was not read."""
    defects: tuple[Defect, ...]
    probabilities: dict[str, float]
    brief: BriefCheck | None
    fingerprint: str


class Screen:
    """Threads may share it."""

    def __init__(self, settings: Settings, stored_detectors: dict[str, Any] | None) -> None:
        self._settings, self._detectors = settings, read_detectors(stored_detectors)
        self._loaded: Ocr | None = None
        self._loading = threading.Lock()

    def __call__(self, tensors: Tensors, options: Explain) -> Screening:
        page, layout = Page.of(tensors, self._ocr() if options.ocr else None), tensors["layout"][0]
        brief = options.brief or Brief()
        clues = measure_clues(page, layout, brief)
        return Screening(
            page.text() if options.ocr else None,
            *find_defects(self._detectors, clues, look_of(tensors), page, layout, brief),
            check_brief(brief, page, layout, self._ocr) if options.brief else None,
            # Unread, an ad with another price would look like a copy.
            fingerprint_of(resized(page.pixels, 128, 128)) if options.ocr else "",
        )

    def _ocr(self) -> Ocr:
        with self._loading:
            self._loaded = self._loaded or Ocr.load(self._settings)
        return self._loaded
