"""Embeddings and built-in scores, cached by the image's bytes and the model."""

import hashlib
import sqlite3
import sys
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray
from platformdirs import user_cache_path
from tqdm import tqdm

from adsight import Ad, Failure, Result, Scorer, ScoringError
from adsight.ads import ImageFile
from adsight.bundle import open_bundle
from adsight.settings import Settings
from adsight.vocabulary import SCORE_RANGES

COMMIT_EVERY = 256


class Embedder:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._scorer: Scorer | None = None
        bundle = open_bundle(settings.model)
        self._model = f"{bundle.content_hash} {settings.runtime} {settings.precision}".encode()
        self._width = len(SCORE_RANGES) + bundle.shapes.embedding_size
        self._cache = sqlite3.connect(user_cache_path("adsight", ensure_exists=True) / "embeddings.sqlite", timeout=600)
        self._cache.execute("create table if not exists embeddings (key blob primary key, row blob)")

    def __call__(self, images: Sequence[ImageFile]) -> tuple[NDArray[np.float32], NDArray[np.float32], dict[int, str]]:
        """Each image's built-in scores and its embedding, and why some, by index, have neither."""
        rows, faults = np.full((len(images), self._width), np.nan, np.float32), {}
        pending: list[tuple[int, bytes]] = []
        for index, image in enumerate(images):
            try:
                key = hashlib.sha256(self._model + Ad(image).to_tensors()["image"].item()).digest()
            except ScoringError as error:
                faults[index] = error.message
                continue
            if cached := self._cache.execute("select row from embeddings where key = ?", [key]).fetchone():
                rows[index] = np.frombuffer(cached[0], np.float32)
            else:
                pending.append((index, key))

        for count, ((index, key), outcome) in enumerate(
            zip(pending, self._score([images[index] for index, _ in pending]), strict=True)
        ):
            if isinstance(outcome, Failure):
                faults[index] = outcome.message
                continue
            rows[index] = np.r_[[*vars(outcome.scores).values()], outcome.embedding]
            self._cache.execute("insert or replace into embeddings values (?, ?)", [key, rows[index].tobytes()])
            if count % COMMIT_EVERY == 0:
                self._cache.commit()
        self._cache.commit()
        return rows[:, : len(SCORE_RANGES)], rows[:, len(SCORE_RANGES) :], faults

    def close(self) -> None:
        self._cache.close()
        if self._scorer:
            self._scorer.close()

    def _score(self, images: list[ImageFile]) -> Iterator[Result | Failure]:
        if not images:
            return iter(())
        self._scorer = self._scorer or Scorer(**vars(self._settings))
        outcomes = self._scorer.stream(images, embedding=True)
        return iter(tqdm(outcomes, total=len(images), unit="ad", disable=not sys.stderr.isatty(), leave=False))
