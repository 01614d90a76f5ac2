"""Each ad's built-in scores, traits and embedding, from one pass, cached by the image's bytes and the model."""

import functools
import hashlib
import itertools
import sqlite3
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from platformdirs import user_cache_path
from tqdm import tqdm

from adsight import Ad, Explain, ScoringError
from adsight.ads import ImageFile
from adsight.bundle import open_bundle
from adsight.ensemble import GPU_BATCHES, Tensors
from adsight.explain.traits import TRAITS, measure_traits, style_traits
from adsight.pipeline import load_pipeline, run_steps
from adsight.scorer import BATCH_WORKERS
from adsight.settings import Settings
from adsight.steps.base import WANTED, RunStep, attempt, each_ad
from adsight.vocabulary import SCORE_RANGES

COMMIT_EVERY = 256


class Measurements(NamedTuple):
    """A row for each ad."""

    scores: NDArray[np.float32]
    traits: NDArray[np.float32]
    embeddings: NDArray[np.float32]


class Measurer:
    def __init__(self, settings: Settings) -> None:
        self._settings, self._bundle = settings, open_bundle(settings.model)
        method = (self._bundle.content_hash, settings.runtime, settings.precision, version("adsight"), *TRAITS)
        self._method = " ".join(method).encode()
        self._ends = np.cumsum([len(SCORE_RANGES), len(TRAITS), self._bundle.shapes.embedding_size])
        self._step_pool = ThreadPoolExecutor(settings.thread_count)
        self._workers = ThreadPoolExecutor(BATCH_WORKERS if settings.runs_batches else settings.thread_count)
        self._cache = sqlite3.connect(user_cache_path("adsight", ensure_exists=True) / "embeddings.sqlite", timeout=600)
        self._cache.execute("create table if not exists embeddings (key blob primary key, row blob)")

    def __call__(self, images: Sequence[ImageFile]) -> tuple[Measurements, dict[int, str]]:
        """Also says why some images, by index, have no measurements."""
        rows, faults = np.full((len(images), self._ends[-1]), np.nan, np.float32), {}
        pending: list[tuple[int, bytes]] = []
        for index, image in enumerate(images):
            try:
                key = hashlib.sha256(self._method + Ad(image).to_tensors()["image"].item()).digest()
            except ScoringError as error:
                faults[index] = error.message
                continue
            if cached := self._cache.execute("select row from embeddings where key = ?", [key]).fetchone():
                rows[index] = np.frombuffer(cached[0], np.float32)
            else:
                pending.append((index, key))

        for count, ((index, key), outcome) in enumerate(
            zip(pending, self._measure([images[index] for index, _ in pending]), strict=True)
        ):
            if isinstance(outcome, ScoringError):
                faults[index] = outcome.message
                continue
            rows[index] = outcome
            self._cache.execute("insert or replace into embeddings values (?, ?)", [key, rows[index].tobytes()])
            if count % COMMIT_EVERY == 0:
                self._cache.commit()
        self._cache.commit()
        return Measurements(*np.split(rows, self._ends[:-1], axis=1)), faults

    def close(self) -> None:
        self._cache.close()
        self._workers.shutdown(cancel_futures=True)
        self._step_pool.shutdown()

    @functools.cached_property
    def _steps(self) -> list[RunStep]:
        """Measuring takes the explain step's place, and so gets the same inputs."""
        return [*load_pipeline(self._bundle, self._settings, self._step_pool)[:-1], each_ad(_row, self._step_pool)]

    def _measure(self, images: list[ImageFile]) -> Iterator[NDArray[Any] | ScoringError]:
        if not images:
            return iter(())
        size = GPU_BATCHES[-1] if self._settings.runs_batches else 1
        batches = (images[start : start + size] for start in range(0, len(images), size))
        rows = itertools.chain.from_iterable(self._workers.map(functools.partial(_rows, self._steps), batches))
        return iter(tqdm(rows, total=len(images), unit="ad", disable=not sys.stderr.isatty(), leave=False))


def _rows(steps: list[RunStep], images: list[ImageFile]) -> list[NDArray[Any] | ScoringError]:
    outcomes = run_steps(steps, [attempt(_inputs, image) for image in images])
    return [each if isinstance(each, ScoringError) else each["row"][0] for each in outcomes]


def _inputs(image: ImageFile) -> Tensors:
    wanted = np.array([[*SCORE_RANGES, "visual_style", "embedding"]], object)
    return Ad(image).to_tensors(Explain(ocr=False)) | {WANTED: wanted}


def _row(tensors: Tensors) -> Tensors:
    scores = [tensors[name].item() for name in SCORE_RANGES]
    traits = measure_traits(tensors) | style_traits(tensors["visual_style"][0])
    return {"row": np.r_[scores, [traits[name] for name in TRAITS], tensors["embedding"][0]][None].astype(np.float32)}
