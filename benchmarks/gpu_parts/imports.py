"""Lets a clone's adsight be imported where only PyTorch, torchvision and their dependencies are installed."""

import importlib.util
import sys
import zlib
from pathlib import Path
from types import ModuleType
from typing import Any

from PIL import Image

ROOT = Path(__file__).parents[2]


def make_adsight_importable() -> None:
    sys.path += [str(ROOT / folder) for folder in ("", "client", "export")]
    _if_absent("isal", isal_zlib=zlib)
    _if_absent("platformdirs", user_cache_path=_no_folders, user_data_path=_no_folders)
    _if_absent("pillow_heif", register_heif_opener=lambda **_: Image.register_open("HEIF", _no_heic, lambda _: False))


def _if_absent(name: str, **members: Any) -> None:
    """adsight imports these at once, but uses them only for faster PNGs, caches, `large` and HEIC files."""
    if name not in sys.modules and not importlib.util.find_spec(name):
        sys.modules[name] = ModuleType(name)
        vars(sys.modules[name]).update(members)


def _no_folders(*_: Any) -> Any:
    raise ModuleNotFoundError("this needs platformdirs", name="platformdirs")


def _no_heic(*_: Any) -> Any:
    raise ModuleNotFoundError("this needs pillow-heif", name="pillow_heif")
