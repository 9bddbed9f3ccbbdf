"""The fields of a caption record, and the many names that files give them."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

NAMES = {  # Where a record has several names of one field, the earliest here is used.
    "video": "video video_id video_name vid video_path video_file video_filename videos youtube_id image_id "
    "file filename file_name file_path path clip_name clip_path clip clip_id id name",
    "sentence": "sentence caption text description paragraph sentences captions narration en_cap transcript",
    "start": "start start_time start_timestamp begin begin_time from onset time_start timestamp_start t_start "
    "segment_start",
    "end": "end end_time end_timestamp stop stop_time stop_timestamp to time_end timestamp_end t_end segment_end",
    "span": "timestamp timestamps segment segments",
    "duration": "video_duration duration",
    "fps": "fps frame_rate",
    "frames": "num_frames n_frames frame_count total_frames",
}
TIME_FIELDS = ("start", "end", "span", "duration")
UNITS = {
    spelling: unit
    for unit, spellings in {
        "ms": "ms msec msecs millis millisecond milliseconds",
        "s": "s sec secs second seconds",
        "min": "min mins minute minutes",
        "h": "h hr hrs hour hours",
        "frames": "frame frames",
    }.items()
    for spelling in spellings.split()
}
_BRACKETED = re.compile(r"[(\[](.*)[)\]]")
_WORD_BREAK = re.compile(r"[\W_]+|(?<=[a-z])(?=[A-Z])")


@lru_cache(maxsize=1024)
def words_of(name: object) -> tuple[str, ...]:
    """Split a column's name into lower-case words, leaving out anything in brackets."""
    return tuple(word.casefold() for word in _WORD_BREAK.split(_BRACKETED.sub("", str(name))) if word)


def plain_name(name: object) -> str:
    """Make ``Start Time (s)``, ``startTime`` and ``start_time`` equal."""
    return "".join(words_of(name))


@lru_cache(maxsize=1024)
def unit_of(name: object) -> str | None:
    """Return the unit that a time column's name states, as ``start (ms)`` and ``start_frame`` do.

    Returns:
        A value of `UNITS`; ``"h:mm"``; the text in brackets if that is no known unit; or None if there is no unit.
    """
    if bracketed := _BRACKETED.search(str(name)):
        text = bracketed[1].casefold().strip(" .").removeprefix("in ")
        if ":" in text:  # A clock format, such as mm:ss.
            return "h:mm" if re.fullmatch(r"h+:mm?", text) else "s"
        return UNITS.get(text, text) or None
    return next((UNITS[word] for word in words_of(name) if word in UNITS), None)


def find_field(field: str, names: Iterable[Any]) -> Any:
    """Return which of `names` stands for one of the fields in `NAMES`, or None. Seconds are preferred to frames."""
    known = _ranks(field)
    if field not in TIME_FIELDS:
        ranks = {name: (False, known.get(plain_name(name))) for name in names}
    else:
        ranks = {name: (unit_of(name) == "frames", known.get(_without_unit(name))) for name in names}
    return min((name for name in ranks if ranks[name][1] is not None), key=ranks.__getitem__, default=None)


@lru_cache
def _ranks(field: str) -> dict[str, int]:
    return {plain_name(name): rank for rank, name in enumerate(NAMES[field].split())}


def _without_unit(name: object) -> str:
    return "".join(word for word in words_of(name) if word not in UNITS and word != "in")
