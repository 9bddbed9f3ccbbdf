"""Matching video ids between files that spell them differently."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from itertools import islice
from typing import TypeVar

from vidpara.errors import DataError, first_few
from vidpara.paths import FEATURE_SUFFIXES, VIDEO_SUFFIXES

T = TypeVar("T")


def without_suffix(name: str) -> str:
    """Drop video and feature extensions (``a.mp4.npy`` is ``a``) and keep any other dots."""
    stem, dot, suffix = name.rpartition(".")
    if stem and dot + suffix.lower() in VIDEO_SUFFIXES | FEATURE_SUFFIXES:
        return without_suffix(stem)
    return unicodedata.normalize("NFC", name)


def youtube_id(video_id: str) -> str:
    """Drop ActivityNet's ``v_``. A YouTube id has 11 characters, and may itself begin with ``v_``."""
    return video_id.removeprefix("v_") if len(video_id) == 13 else video_id


class IdIndex:
    """Finds an id with or without its file extension, its folders or ActivityNet's ``v_``.

    The prefix is tried only after the id as it stands, because a bare YouTube id can itself begin with ``v_``.

    Args:
        ids: The ids to search among.
    """

    def __init__(self, ids: Iterable[str]) -> None:
        self._whole, self._flattened, self._last_part = defaultdict(list), defaultdict(list), defaultdict(list)
        for video_id in ids:
            stem = without_suffix(video_id)
            self._whole[stem].append(video_id)
            if "/" in stem:  # Results name day1/cam.mp4 as day1__cam.mp4, with as many folders as tell it apart.
                parts = stem.split("/")
                for first in range(len(parts) - 1):
                    self._flattened["__".join(parts[first:])].append(video_id)
            self._last_part[stem.rpartition("/")[2]].append(video_id)

    def find(self, video_id: str) -> str | None:
        """Return the index's spelling of an id, or None if it has none. An id that could mean several is refused."""
        stem = without_suffix(video_id).replace("\\", "/")
        parts = stem.split("/")
        tails = [joint.join(parts[start:]) for start in range(len(parts)) for joint in ("/", "__")]
        options = [
            *(self._whole.get(key) for tail in tails for key in _prefixed_or_not(tail)),
            self._flattened.get(stem),
            *(self._last_part.get(key) for key in _prefixed_or_not(stem)),
        ]
        found = next(filter(None, options), [])
        if len(found) > 1:
            name = video_id.replace("\\", "/").rpartition("/")[2]
            exact = [spelling for spelling in found if spelling.rpartition("/")[2] == name]
            if len(exact) != 1:
                raise DataError(f"The id {video_id} could mean any of {first_few(found)}. Give it in full.")
            return exact[0]
        return found[0] if found else None


def _prefixed_or_not(stem: str) -> tuple[str, ...]:
    return stem, f"v_{stem}", stem.removeprefix("v_")


def match_ids(values: Mapping[str, T], ids: Iterable[str]) -> dict[str, T]:
    """Key `values` by the spellings in `ids`. Keys with no match there stay as they are."""
    index = IdIndex(ids)
    spelled: dict[str, str] = {}
    for key in values:
        match = index.find(key) or key
        if match in spelled:
            raise DataError(f"The ids {spelled[match]} and {key} both mean the video {match}. Keep one of them.")
        spelled[match] = key
    return {match: values[key] for match, key in spelled.items()}


def near_miss(wanted: Iterable[str], found: Collection[str]) -> str | None:
    """Describe one id that almost matches a name, such as ``a`` and ``a.en``, ``3f9c-a`` or ``A``, for a message.

    Args:
        wanted: Ids that matched nothing. Only the first few are tried.
        found: The names among which they were sought.
    """
    loose = {_loosely(name): name for name in found}
    for video in islice(wanted, 5):
        key = _loosely(video)
        alike = (
            name for other, name in loose.items() if key.strip() and other.strip() and (key in other or other in key)
        )
        if (name := loose.get(key) or next(alike, None)) is not None:
            return f"{video!r} nearly matches {name!r}"
    return None


def _loosely(name: str) -> str:
    """Reduce a file's name to its lower-case words and unpadded numbers, with a space on each side of each."""
    words = re.findall(r"[^\W\d_]+|\d+", without_suffix(name).replace("\\", "/").rpartition("/")[2].casefold())
    return f" {' '.join(word.lstrip('0') or '0' for word in words)} "
