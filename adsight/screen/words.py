"""Which words exist, by wordfreq's lists."""

import functools
import itertools
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import wordfreq
from numpy.typing import NDArray
from rapidfuzz import process
from rapidfuzz.distance import OSA

# The reader knows the Latin, Greek, Chinese and Japanese scripts.
SPELT_LANGUAGES = tuple(
    "en nl fr de es it pt ca sv da nb fi is pl cs sk sl sh hu ro lt lv tr id ms fil vi el".split()  # noqa: SIM905
)
READ_LANGUAGES = (*SPELT_LANGUAGES, "no", "hr", "bs", "tl", "zh", "ja")
RAREST, RARE, COMMON = 1.7, 2.5, 3.3
"""In Zipf units: 3 is once in a million words. Below `RAREST`, the lists hold mostly names and slips of the pen."""
SHORTEST_JUDGED = 3
_WORD = re.compile(r"[a-z\u03b1-\u03c9]+")
_ADDRESS = re.compile(r"\S*(?:[@#_]|www\.|\.(?:[a-z]{2,3})\b|://)\S*")
_HAN = re.compile("[\u4e00-\u9fff]+")
_KANA = re.compile("[\u3040-\u30ff]")


@dataclass(frozen=True)
class Word:
    text: str
    """As `plain` writes it."""
    zipf: float
    """0 if it is unknown."""
    is_compound: bool = False
    """It is unknown, but made of known words."""
    nearest_zipf: float = 0
    slips: int = 0
    """For a rare or unknown word: that of the common word that is most like it, and the edits between them."""


def plain(text: str) -> str:
    """In lower case and without accents, which capitals often lack."""
    if text.isascii():
        return text.lower()
    return "".join(each for each in unicodedata.normalize("NFKD", text.casefold()) if not unicodedata.combining(each))


def words_of(text: str) -> list[str]:
    """Those that can be looked up: no web address, tag or part of a code."""
    spelt = re.sub(r"\w*\d\w*|['\u2019]\w{1,2}\b", " ", _ADDRESS.sub(" ", plain(text)), flags=re.ASCII)
    return [word for word in _WORD.findall(spelt) if len(word) >= SHORTEST_JUDGED]


class Lexicon:
    """English, which ads of every language borrow from, the ad's own languages, and the words that a brief gives."""

    def __init__(self, texts: Sequence[str], languages: Sequence[str] = (), given: Iterable[str] = ()) -> None:
        spelt = [language for language in languages if language in SPELT_LANGUAGES]
        guessed = spelt or _likeliest_languages([word for text in texts for word in words_of(text)])
        self._lists = [_word_list(language, "best") for language in dict.fromkeys(["en", *guessed])]
        self._given = {word for text in given for word in words_of(text)}
        self._given_text = " ".join(given)

    def look_up(self, text: str) -> list[Word]:
        words = words_of(text)
        return [
            Word(word, max(zipf, COMMON * (word in self._given)))
            if zipf >= RARE or word in self._given
            else Word(word, zipf, not zipf and self._is_compound(word), *self._nearest(word))
            for word, zipf in zip(words, self._zipfs(words).tolist(), strict=True)
        ]

    def stray_han(self, text: str) -> tuple[int, int]:
        """How many Chinese characters are in no word with a neighbour, and how many there are."""
        runs = [] if _KANA.search(text) else [run for run in _HAN.findall(text) if len(run) > 1]
        stray = 0
        for run in runs:
            pairs = [*map("".join, itertools.pairwise(run))]
            known = (_word_list("zh", "small").zipfs(pairs) > 0) | [pair in self._given_text for pair in pairs]
            stray += int((~np.r_[known, False] & ~np.r_[False, known]).sum())
        return stray, sum(map(len, runs))

    def _zipfs(self, words: Sequence[str]) -> NDArray[np.float32]:
        return np.maximum.reduce([each.zipfs(words) for each in self._lists])

    def _nearest(self, word: str) -> tuple[float, int]:
        most = min(3, len(word) // 3) if len(word) > 3 else 0
        found = [process.extractOne(word, each.common, scorer=OSA.distance, score_cutoff=most) for each in self._lists]
        slips, nearest = min(((each[1], each[0]) for each in found if each), default=(0, ""))
        return float(self._zipfs([nearest])[0]), int(slips)

    def _is_compound(self, word: str) -> bool:
        """Dutch and German join words, and so does the reader where spaces are narrow."""
        spans = [(start, end) for end in range(len(word) + 1) for start in range(max(0, end - 15), end - 1)]
        reached = {0}
        for (start, end), zipf in zip(spans, self._zipfs([word[start:end] for start, end in spans]), strict=True):
            if start in reached and zipf >= {2: 6, 3: 4.5}.get(end - start, 3):
                reached.add(end)
        return len(word) in reached


class _WordList:
    """Sorted hashes take a tenth of a dictionary's memory."""

    def __init__(self, zipfs: dict[str, float], common: list[str]) -> None:
        hashes = _hashes(zipfs)
        order = hashes.argsort()
        self._hashes, self._zipfs = hashes[order], np.fromiter(zipfs.values(), np.float32)[order]
        self.common = common

    def zipfs(self, words: Iterable[str]) -> NDArray[np.float32]:
        hashes = _hashes(words)
        places = self._hashes.searchsorted(hashes).clip(max=len(self._hashes) - 1)
        return self._zipfs[places] * (self._hashes[places] == hashes)


def _hashes(words: Iterable[str]) -> NDArray[np.int64]:
    return np.fromiter(map(hash, words), np.int64)


@functools.cache
def _word_list(language: str, size: str) -> _WordList:
    """`size` is wordfreq's: `small` or `best`."""
    # wordfreq's own lookups would keep every list whole for good.
    buckets = wordfreq.read_cBpack(wordfreq.available_languages(size)[language])
    zipfs = {}
    for centibels in reversed(range(min(len(buckets), round(100 * (9 - RAREST))))):
        if buckets[centibels]:
            text = unicodedata.normalize("NFKD", " ".join(buckets[centibels]))
            zipfs.update(dict.fromkeys(re.sub("[\u0300-\u036f]", "", text).split(), 9 - centibels / 100))
    return _WordList(zipfs, [word for word, zipf in reversed(zipfs.items()) if zipf >= COMMON and size == "best"])


def _likeliest_languages(words: list[str]) -> list[str]:
    """The one that knows most of what English does not, if any does."""
    english = _word_list("en", "best").zipfs(words)
    if english.min(initial=COMMON) >= COMMON:
        return []
    lengths = np.array([*map(len, words)]) - 2
    gains = {
        each: (_word_list(each, "small").zipfs(words) - english - 1).clip(min=0) @ lengths for each in SPELT_LANGUAGES
    }
    # Nearly any short string is a word somewhere.
    return [best] if gains[best := max(gains, key=gains.__getitem__)] > 7 else []
