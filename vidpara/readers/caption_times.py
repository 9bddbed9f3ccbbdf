"""Reading the times of a file's captions. Their unit and what ``duration`` means are decided for the whole file."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from itertools import pairwise
from statistics import median
from typing import Any, NamedTuple

from vidpara.errors import DataError, first_few, warn
from vidpara.readers.caption_rows import Listing
from vidpara.readers.columns import Row
from vidpara.readers.entries import VideoCaptions
from vidpara.readers.fields import UNITS, words_of
from vidpara.readers.times import decimal_marks, seconds
from vidpara.records import Caption

ROUNDING = 0.55  # Seconds by which a rounded length may differ from end minus start.

_TIME_WORDS = {"start", "starts", "begin", "end", "ends", "stop", "onset", "offset", "timecode", "times"}
_CLOCK = re.compile(r"\d+(:\d\d){1,3}([.,]\d+)?")


class _Times(NamedTuple):
    start: float | None
    end: float | None
    duration: float | None  # Of the event or of the video.
    video_duration: float | None


def timed_entries(listings: Mapping[str, Listing], name: str) -> dict[str, VideoCaptions]:
    """Turn each video's rows into captions with times in seconds. `name` is the file's, for messages."""
    rows = [row for listing in listings.values() for row in listing.rows]
    _warn_of_unread_times(rows, name)
    marks = decimal_marks(row.values.get(field) for row in rows for field in _Times._fields)
    unit = "frames" if _are_frames(rows, name) else None
    times = {video: [_times(row, marks, unit) for row in listing.rows] for video, listing in listings.items()}
    of_events = _durations_are_of_events(times, name)
    entries = {}
    for video, listing in listings.items():
        captions = [_caption(row, time, of_events) for row, time in zip(listing.rows, times[video], strict=True)]
        if listing.spoken:  # Whisper puts a space before each segment.
            captions = [replace(caption, text=caption.text.strip()) for caption in captions]
        lengths = (time.video_duration or (None if of_events else time.duration) for time in times[video])
        entries[video] = VideoCaptions(
            captions, listing.sentences, next(filter(None, lengths), None), spoken=listing.spoken
        )
    return entries


def _as_number(cell: Any) -> float | None:
    """Return a cell's value if it is a plain number or a fraction such as ``30000/1001``, and None otherwise."""
    text = str(cell).strip().replace(",", ".")
    if not re.fullmatch(r"\d{1,15}(\.\d{0,20}|/[1-9]\d{0,15})?", text):
        return None
    return float(Fraction(text)) if "/" in text else float(text)


def _times(row: Row, marks: str, default_unit: str | None) -> _Times:
    values, units = row.values, row.units
    fps = _frame_rate(row)
    # In a header such as "start (ms), end", the one unit serves both.
    edge_unit = units.get("start") or units.get("end") or default_unit
    start, end = (seconds(values.get(f), row.where, marks, units.get(f, edge_unit), fps) for f in ("start", "end"))
    duration, video_duration = (
        seconds(values[field], row.where, marks, units.get(field), fps) if field in values else None
        for field in ("duration", "video_duration")
    )
    if edge_unit == "frames" and fps and not video_duration and (frames := _as_number(values.get("frames"))):
        video_duration = frames / fps
    return _Times(start, end, duration, video_duration)


def _caption(row: Row, times: _Times, duration_is_of_event: bool) -> Caption:
    start, end = times.start, times.end
    if duration_is_of_event and start is not None and times.duration is not None and "end" not in row.values:
        end = start + times.duration
    if (start is None) != (end is None):
        raise DataError(
            f"{row.where}: only one of start and end is given. Give both or neither "
            "(map a column of another name with --columns end=NAME)."
        )
    score = row.unused.get("proposal_score")
    score = float(score) if isinstance(score, int | float) else None
    return Caption(row.values["sentence"], start=start, end=end, score=score)


def _frame_rate(row: Row) -> float | None:
    if "fps" in row.values:
        return _as_number(row.values["fps"])
    if "frames" not in row.values:
        return None
    frames, duration = _as_number(row.values["frames"]), _stated_length(row)
    return frames / duration if frames and duration else None


def _stated_length(row: Row) -> float | None:
    field = "video_duration" if "video_duration" in row.values else "duration"
    return _as_number(row.values.get(field)) if row.units.get(field, "s") == "s" else None


def _are_frames(rows: Sequence[Row], name: str) -> bool:
    """Decide whether times of no stated unit are frame numbers. Only whole numbers beside a frame rate can be."""
    events, overlong, bounded = [], False, False
    for row in rows:
        if not (fps := _frame_rate(row)) or row.values.get("end") in (None, "") or row.units.keys() & {"start", "end"}:
            continue
        start, end = _as_number(row.values.get("start")), _as_number(row.values["end"])
        if start is None or end is None or start % 1 or end % 1:
            return False
        events.append((end - start) / fps)
        length = _stated_length(row) or (_as_number(row.values.get("frames")) or 0) / fps
        if "duration" in row.values and abs(end - start - length) <= ROUNDING:
            return False
        bounded, overlong = bounded or length > 0, overlong or (length > 0 and end > 1.5 * length + 1)
    if bounded or not events or median(events) < 1:
        return overlong
    raise DataError(
        f"{name}: it gives a frame rate, so its times may be frames or seconds. "
        "Put the unit in their names, as in 'start (s)' or 'timestamps (frames)', or add each video's duration."
    )


def _durations_are_of_events(videos: Mapping[str, Sequence[_Times]], name: str) -> bool:
    """Decide whether the ``duration`` beside each caption is its event's length, and not the video's."""
    given = [time for times in videos.values() for time in times if time.duration is not None]
    lengths = {video: [t.duration for t in times if t.duration is not None] for video, times in videos.items()}
    varying = [video for video, found in lengths.items() if found and max(found) - min(found) > ROUNDING]
    errors = [abs(end - start - (length or 0)) for start, end, length, _ in given if not (start is None or end is None)]
    if errors and max(errors) <= ROUNDING:
        return True
    if not errors and any(time.start is not None for time in given):  # A start and a duration, with no end.
        repeated = any(len(found) > 1 for found in lengths.values()) and not varying
        return not repeated or any((time.start or 0) >= (time.duration or 0) for time in given)
    if varying:
        warn(
            f"{name}: 'duration' differs between the rows of one video ({first_few(varying)}) and is not end minus "
            "start, so it is ignored. Give the video's length on every row, or remove the column."
        )
    return bool(varying)


def _warn_of_unread_times(rows: Sequence[Row], name: str) -> None:
    if units := sorted({unit for row in rows for unit in row.units.values()} - {*UNITS.values(), "h:mm"}):
        warn(f"{name}: {units[0]!r} is not a known unit of time, so seconds are assumed. Use s, ms, min, h or frames.")
    if not rows or any("start" in row.values for row in rows):
        return
    cells = rows[0].unused
    unread = [c for c, cell in cells.items() if _TIME_WORDS & set(words_of(c)) or _CLOCK.fullmatch(str(cell))]
    unread = unread or next(([a, b] for a, b in pairwise(cells) if _could_be_edges(rows, a, b)), [])
    if unread:
        warn(
            f"{name}: the captions are read without times, and the columns {first_few(list(map(repr, unread)))} are "
            "not used. If they hold the times, rename them or map them with --columns start=NAME end=NAME."
        )


def _could_be_edges(rows: Sequence[Row], first: Any, second: Any) -> bool:
    if {"id", "score", "index", "width", "height"} & {*words_of(first), *words_of(second)}:
        return False
    pairs = ((_as_number(row.unused.get(first)), _as_number(row.unused.get(second))) for row in rows)
    return all(start is not None and end is not None and start < end for start, end in pairs)
