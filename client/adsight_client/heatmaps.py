"""Writes heatmaps as grey PNGs the size of their ads."""

import hashlib
import itertools
import os
from pathlib import Path
from typing import Any

from PIL import Image
from PIL.PngImagePlugin import PngImageFile, PngInfo

from adsight.results import Result
from adsight.sources.locations import absolute, base_name
from adsight.system.files import atomic_write, write_errors_naming

_OWNER_KEY, _INPUT_KEY = "adsight-source", "adsight-input"
_LONGEST_STEM_BYTES = 200


def save_heatmap(result: Result, folder: Path) -> Path:
    """Writes `NAME.png`, or `NAME-HASH.png` where another ad's heatmap or any other file has that name."""
    assert result.heatmap is not None
    assert result.file is not None
    owner = hashlib.sha256(ascii((absolute(result.file), result.id)).encode()).hexdigest()[:16]
    stem = os.fsencode(Path(base_name(result.file)).stem)[:_LONGEST_STEM_BYTES].decode(errors="ignore")
    names = itertools.chain(
        [stem, f"{stem}-{owner[:8]}"], (f"{stem}-{owner[:8]}-{number}" for number in itertools.count(2))
    )
    path = next(path for name in names if _is_free_for(owner, path := folder / f"{name}.png"))

    grey = Image.fromarray((result.heatmap * (255 / result.heatmap.max())).round().astype("uint8"))
    label = PngInfo()
    label.add_text(_OWNER_KEY, owner)
    label.add_text(_INPUT_KEY, result.input_hash)
    with write_errors_naming(folder):
        folder.mkdir(parents=True, exist_ok=True)
    with atomic_write(path) as partial:
        grey.resize((result.width, result.height), Image.Resampling.BILINEAR).save(
            partial, "PNG", pnginfo=label, compress_level=1
        )
    return path


def has_heatmap(folder: Path, name: str | None, input_hash: str | None) -> bool:
    """Whether a record's heatmap is in `folder`, and has not been replaced. Those of 0.1.0 bear no input's hash."""
    if not name or Path(name).parent.resolve() != folder.resolve():
        return False
    label = _label(Path(name))
    return _OWNER_KEY in label and label.get(_INPUT_KEY, input_hash) == input_hash


def _is_free_for(owner: str, path: Path) -> bool:
    return not os.path.lexists(path) or _label(path).get(_OWNER_KEY) == owner


def _label(path: Path) -> dict[Any, Any]:
    try:
        with PngImageFile(path) as existing:
            return existing.info
    except (OSError, SyntaxError, ValueError):
        return {}
