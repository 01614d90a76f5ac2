"""The machine's fonts, with every third family kept for testing."""

import contextlib
import functools
from collections import defaultdict
from pathlib import Path

import numpy as np
from PIL import ImageFont
from platformdirs import site_data_dir, user_data_dir

TYPE_SIZE = 32
SCRIPT_SAMPLES = {"latin": "a€“", "cjk": "优惠证", "cyrillic": "ждї", "arabic": "شق", "hebrew": "של", "hangul": "한글"}


class Fonts:
    def __init__(self, unseen: bool) -> None:
        kept_for_tests = sorted({family for families in _families().values() for family in families})[2::3]
        self._families = {
            script: [styles for family, styles in families.items() if (family in kept_for_tests) == unseen]
            for script, families in _families().items()
        }
        if not self._families["latin"]:
            self._families["latin"] = [[ImageFont.load_default(TYPE_SIZE)]]  # type: ignore[list-item]

    def has(self, script: str) -> bool:
        return bool(self._families[script])

    def pick(self, script: str, rng: np.random.Generator) -> ImageFont.FreeTypeFont:
        styles = self._families[script][rng.integers(len(self._families[script]))]
        return styles[rng.integers(len(styles))]


@functools.cache
def _families() -> dict[str, dict[str, list[ImageFont.FreeTypeFont]]]:
    """By script and then by family, whose widths and weights count as one."""
    found: dict[str, dict[str, list[ImageFont.FreeTypeFont]]] = {script: defaultdict(list) for script in SCRIPT_SAMPLES}
    folders = [user_data_dir("fonts"), *site_data_dir("fonts", multipath=True).split(":")]
    for path in sorted(path for folder in folders for path in Path(folder).rglob("*.[ot]t[fc]")):
        with contextlib.suppress(OSError):  # Bitmap fonts come in their own sizes only.
            font = ImageFont.truetype(path, TYPE_SIZE, layout_engine=ImageFont.Layout.BASIC)
            missing = bytes(font.getmask("\U0010ffff"))
            for script, sample in SCRIPT_SAMPLES.items():
                if all(bytes(font.getmask(letter)) != missing for letter in sample):
                    found[script][str(font.getname()[0]).split()[0]].append(font)
    return found
