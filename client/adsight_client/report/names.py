"""Names for a file that is passed around: they tell ads apart, and do not say where they were kept."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Sequence

from adsight.results import Failure, Result

_FOLDERS = re.compile(r"""(?<![^\s'"])(?:\w+:)?[/\\](?:(?!, ).)*[/\\]""")


def short_names(outcomes: Sequence[Result | Failure]) -> list[str]:
    """Each file's name with as few of its folders as tell it from the others, and its id. No two are the same."""
    paths = [_parts(outcome.file or "") for outcome in outcomes]
    by_ending = defaultdict(set)
    for path in paths:
        for start in range(len(path)):
            by_ending[path[start:]].add(path)

    names, uses = [], Counter[str]()
    for outcome, path in zip(outcomes, paths, strict=True):
        file = "/".join(next((path[at:] for at in range(len(path))[::-1] if len(by_ending[path[at:]]) == 1), path))
        name = given = _visible(f"{file} ({outcome.id})" if file and outcome.id else file or outcome.id or "Unnamed ad")
        while uses[name]:
            uses[given] += 1
            name = f"{given} ({uses[given]})"
        uses[name] = 1
        names.append(name)
    return names


def without_folders(message: str) -> str:
    """Cuts each absolute path or URL in a message down to its last name."""
    return _FOLDERS.sub("", message)


def _parts(file: str) -> tuple[str, ...]:
    return tuple(filter(None, file.replace(os.sep, "/").split("/")))


def _visible(name: str) -> str:
    """A name is also the ad's key in a link, and HTML would drop or merge control characters."""
    return re.sub(r"[\x00-\x1f\x7f\ud800-\udfff]", lambda match: ascii(match[0])[1:-1], name)
