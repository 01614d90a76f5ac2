"""A bundle: a folder of ONNX graphs and the `bundle.json` that describes them."""

import hashlib
import json
import os
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from platformdirs import user_data_path

from adsight.ensemble import GRAPH_STEPS, Shapes
from adsight.errors import AdsightError
from adsight.system.files import atomic_write
from adsight.vocabulary import ATTRIBUTE_LABELS, KINDS, RULES

# Format 2 added the fields of `Shapes` that have defaults, and weights stored in 4 bits.
FORMAT_VERSION = 2
DEFAULT_MODEL = "compact"
PRESET_NAMES = (DEFAULT_MODEL, "large", "paper")
ENCODER = "google/siglip2-base-patch16-224"
SHIPPED = Path(__file__).parent / "bundles"
MANIFEST = "bundle.json"
NORMS_FILE = "norms.json"
EVALUATION_FILE = "evaluation.json"
CLASSES = {
    "element_kinds": list(KINDS),
    "rules": list(RULES),
    **{name: list(labels) for name, labels in ATTRIBUTE_LABELS.items()},
}


@dataclass(frozen=True)
class Bundle:
    folder: Path
    preset: str
    shapes: Shapes
    content_hash: str
    percentiles: dict[str, list[float]]
    """Each score over real ads, at the 0th, 5th and so on to the 100th percentile."""
    fitted: tuple[str, ...]
    """The names of the scores that `adsight-train fit` has added, by slot."""

    @property
    def id(self) -> str:
        return f"{self.preset}-{self.content_hash[:6]}"

    def graph_path(self, step: str) -> Path:
        return self.folder / f"{step}.onnx"

    def graph_hash(self, step: str) -> str:
        return _file_hash(self.graph_path(step)).hex()

    def evidence(self) -> dict[str, Any]:
        return _read_manifest(self.folder)["outputs"]

    def agreement(self) -> dict[str, str]:
        """For each score that has been evaluated, one line on how well it agreed with its labels."""
        figures = {name: each["agreement_on_val"] for name, each in self.evidence().items()}
        return {
            name: "SRCC {:.2f} ({:.2f} to {:.2f}) on {} held-out images".format(
                each["srcc"], *each["srcc_interval"], each["images"]
            )
            for name, each in figures.items()
            if each and "srcc" in each
        }

    def record_evidence(self, outputs: dict[str, Any]) -> None:
        """Stores what each output was trained on and how well it agreed with people. The id stays the same."""
        _write_manifest(self.folder, {**_read_manifest(self.folder), "outputs": outputs})


def open_bundle(model: str | os.PathLike[str] = DEFAULT_MODEL) -> Bundle:
    """Opens a shipped preset by name, or a bundle folder, and checks it against its hash."""
    if model in PRESET_NAMES and model not in shipped_presets() and not Path(model).exists():
        raise AdsightError(f"{model} ships no weights; train it with `adsight-train all --preset {model}`")
    folder = preset_folder(os.fspath(model)) if model in shipped_presets() else Path(model).resolve()
    if not (folder / MANIFEST).is_file():
        if model in shipped_presets():
            raise AdsightError(f"{model} needs its encoder, a download of 1.5 GB; run `adsight-export bundle {model}`")
        presets = ", ".join(shipped_presets())
        raise AdsightError(f"model {os.fspath(model)!r} is not a preset ({presets}) or a folder with a {MANIFEST}")
    try:
        manifest = _read_manifest(folder)
        if manifest["format_version"] not in range(1, FORMAT_VERSION + 1):
            raise AdsightError(f"bundle {folder} has format {manifest['format_version']}; upgrade adsight to open it")
        bundle = Bundle(
            folder,
            manifest["preset"],
            Shapes(**manifest["shapes"]),
            manifest["content_hash"],
            manifest["percentiles"],
            tuple(manifest["fitted"]),
        )
        intact = (
            _content_hash(folder, manifest["shapes"], bundle.fitted) == bundle.content_hash
            and manifest["classes"] == CLASSES
        )
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise AdsightError(f"bundle {folder} is damaged ({type(error).__name__}: {error})") from error
    if not intact:
        raise AdsightError(f"bundle {folder} does not match its hash; copy or export it again")
    return bundle


def shipped_presets() -> list[str]:
    return sorted(path.parent.name for path in SHIPPED.glob(f"*/{MANIFEST}"))


def ships_whole(preset: str) -> bool:
    """Otherwise only its heads ship (see `adsight_export.heads`)."""
    return (SHIPPED / preset / "detector.onnx").is_file()


def preset_folder(preset: str) -> Path:
    """Where a preset's bundle is, or will be once it has been built."""
    if ships_whole(preset):
        return SHIPPED / preset
    # With the hash in the name, an upgrade never picks up a bundle that was built from older heads.
    return user_data_path("adsight") / f"{preset}-{_read_manifest(SHIPPED / preset)['content_hash'][:12]}"


def seal_bundle(
    folder: Path, preset: str, shapes: Shapes, percentiles: dict[str, list[float]], fitted: tuple[str, ...] = ()
) -> Bundle:
    """Writes the manifest for the graphs in `folder`. `percentiles` repeats the table in the ssat graph."""
    manifest = {
        "format_version": FORMAT_VERSION,
        "preset": preset,
        "content_hash": _content_hash(folder, asdict(shapes), fitted),
        "shapes": asdict(shapes),
        "classes": CLASSES,
        "percentiles": percentiles,
        "fitted": fitted,
        "outputs": {},
    }
    _write_manifest(folder, manifest)
    return open_bundle(folder)


def _content_hash(folder: Path, shapes: dict[str, Any], fitted: tuple[str, ...]) -> str:
    digest = hashlib.sha256(json.dumps([shapes, fitted], sort_keys=True).encode())
    for step in GRAPH_STEPS:
        digest.update(_file_hash(folder / f"{step}.onnx"))
    if (folder / NORMS_FILE).exists():
        digest.update((folder / NORMS_FILE).read_bytes())
    return digest.hexdigest()


def _file_hash(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def _read_manifest(folder: Path) -> dict[str, Any]:
    return json.loads((folder / MANIFEST).read_bytes())


def _write_manifest(folder: Path, manifest: dict[str, Any]) -> None:
    with atomic_write(folder / MANIFEST) as partial:
        partial.write_text(json.dumps(manifest, indent=2) + "\n")
