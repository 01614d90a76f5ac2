"""What an ad was meant to say and show."""

import base64
import functools
import io
import json
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from adsight.errors import ErrorCode, ScoringError
from adsight.vocabulary import KINDS

MAX_PHRASES, MAX_PHRASE_LENGTH = 200, 500
MAX_COPY_LENGTH = 2000
LOGO_SIDE = 192
MAX_LOGO_PIXELS = 2048 * 2048
"""In a request."""
_LISTS = ("copy", "require", "forbid", "languages")


@dataclass(frozen=True)
class Brief:
    copy: Sequence[str] = ()
    """Phrases and prices that must appear to the character, in any case and over any number of lines."""
    brand: str | None = None
    logo: str | os.PathLike[str] | bytes | None = field(default=None, repr=False)
    """The path of the logo's file, or that file's bytes."""
    require: Sequence[str] = ()
    """Kinds of element."""
    forbid: Sequence[str] = ()
    """Words and phrases that must not appear."""
    languages: Sequence[str] = ()
    """Codes such as `en`. Left empty, the language is guessed from the ad."""

    def __post_init__(self) -> None:
        for name in _LISTS:
            object.__setattr__(self, name, _phrases(name, getattr(self, name)))
        if self.brand is not None:
            if not isinstance(self.brand, str):
                raise _invalid("its brand must be text")
            object.__setattr__(self, "brand", next(iter(_phrases("brand", self.brand)), None))
        if not isinstance(self.logo, str | os.PathLike | bytes | None):
            raise _invalid("its logo must be a file")
        if sum(map(len, self.copy)) > MAX_COPY_LENGTH:
            raise _invalid(f"its copy is over the limit of {MAX_COPY_LENGTH} characters")
        object.__setattr__(self, "require", tuple(kind.lower() for kind in self.require))
        object.__setattr__(self, "languages", tuple(re.split("[-_]", each.lower())[0] for each in self.languages))
        if unknown := [each for each in self.languages if not re.fullmatch("[a-z]{2,3}", each)]:
            raise _invalid(f"languages are codes such as en or pt-BR, not {unknown[0][:40]!r}")
        if unknown := [kind for kind in self.require if kind not in KINDS]:
            raise _invalid(f"it cannot require {unknown[0][:40]!r}; the kinds are {', '.join(KINDS)}")

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> "Brief":
        """From a JSON file, beside which its logo is looked for."""
        try:
            return cls.of(json.loads(Path(path).read_bytes()), os.path.dirname(path))
        except UnicodeDecodeError:
            raise _invalid(f"save {os.fspath(path)} as UTF-8") from None
        except json.JSONDecodeError as error:
            raise _invalid(f"{os.fspath(path)} is not JSON ({error.msg}, line {error.lineno})") from None

    @classmethod
    def of(cls, keys: "Brief | Mapping[str, Any]", folder: str = "") -> "Brief":
        if isinstance(keys, Brief):
            return keys
        names = [each.name for each in fields(cls)]
        if not isinstance(keys, Mapping):
            raise _invalid(f"it must be an object with any of {', '.join(names)}")
        # A misspelt key that was passed over would let every ad meet the brief.
        if unknown := sorted(map(str, keys.keys() - names)):
            raise _invalid(f"unknown key {unknown[0][:40]!r}; the keys are {', '.join(names)}")
        brief = cls(**keys)
        is_named = brief.logo and isinstance(brief.logo, str)
        return replace(brief, logo=os.path.join(folder, str(brief.logo))) if is_named else brief

    @classmethod
    def from_request(cls, keys: Any) -> "Brief":
        """A request's logo is the file itself in base64: a server never opens a path that a caller names."""
        brief = cls.of(keys)
        try:
            return replace(brief, logo=base64.b64decode(keys["logo"], validate=True)) if brief.logo else brief
        except ValueError:
            raise _invalid("in a request, its logo must be the file in base64") from None

    def to_request(self) -> dict[str, Any]:
        keys = {name: value for name, value in vars(self).items() if value}
        if isinstance(self.logo, bytes):
            keys["logo"] = _reduced(self.logo)
        elif self.logo:
            try:
                keys["logo"] = _reduced_file(os.fspath(self.logo), os.stat(self.logo).st_mtime_ns)
            except (OSError, ValueError) as error:
                reason = getattr(error, "strerror", error)
                raise _invalid(f"cannot read its logo {os.fspath(self.logo)}: {reason}") from None
        return keys

    def over(self, other: "Brief | None") -> "Brief":
        """This brief, with `other`'s keys where it has none."""
        return replace(other, **{name: value for name, value in vars(self).items() if value}) if other else self


def _phrases(name: str, given: Any) -> tuple[str, ...]:
    phrases = [given] if isinstance(given, str) else () if given is None else given
    if not (isinstance(phrases, list | tuple) and all(isinstance(each, str) for each in phrases)):
        raise _invalid(f'its {name} must be a list of text in quotes, such as ["2.50"]')
    if len(phrases) > MAX_PHRASES or any(len(each) > MAX_PHRASE_LENGTH for each in phrases):
        raise _invalid(f"its {name} is over the limit of {MAX_PHRASES} phrases of {MAX_PHRASE_LENGTH} characters")
    return tuple(filter(None, (" ".join(each.split()) for each in phrases)))


@functools.lru_cache(maxsize=64)
def _reduced_file(path: str, _modified_ns: int) -> str:
    return _reduced.__wrapped__(Path(path).read_bytes())


@functools.lru_cache(maxsize=8)
def _reduced(encoded: bytes) -> str:
    """The logo travels with every ad, so only as much of it as matching needs."""
    from adsight.screen.logo_file import logo_artwork  # It imports this module.

    logo_artwork(encoded).save(reduced := io.BytesIO(), "PNG")
    return base64.b64encode(reduced.getvalue()).decode()


def _invalid(message: str) -> ScoringError:
    return ScoringError(ErrorCode.INVALID_REQUEST, f"the brief: {message}")
