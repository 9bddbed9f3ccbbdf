"""Reading a single time as people, spreadsheets and editing programs write it."""

import datetime
import math
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from vidpara.errors import DataError, UnclearError
from vidpara.readers.layouts import advice

UNITS = {
    spelling: unit
    for unit, spellings in {
        "ms": "ms msec msecs millis millisecond milliseconds",
        "s": "s sec secs second seconds ss.msec",
        "min": "min mins minute minutes",
        "h": "h hr hrs hour hours",
        "frames": "frame frames",
    }.items()
    for spelling in spellings.split()
}

_BLANKS = {"", "na", "n/a", "nan", "none", "null", "-", "[]"}
_PER_SECOND = {"ms": 1000, "s": 1, "min": 1 / 60, "h": 1 / 3600, "h:mm": 1}
_GROUPED = re.compile(r"\d{1,3}([.,\s'])\d{3}(?!\1)[.,]\d+|\d{1,3}([\s'])\d{3}")  # 1,095.25, 1.095,25 or 1 200.
_AMBIGUOUS = re.compile(r"[1-9]\d{0,2}([.,])\d{3}\s*[a-z]*")  # 1,200 is 1.2 in one country and 1200 in another.
_LAST_MARK = re.compile(r"[^:]*([.,])\d+\s*[a-z]*")
_FULL_WIDTH = {code + 0xFEE0: code for code in range(0x21, 0x7F)}  # Not NFKC, which reads a footnoted 12¹ as 121.
_CLOCK = re.compile(r"(?:(\d+):)?(\d+):(\d+(?:[.,]\d*)?)")
_TIMECODE = re.compile(r"\d+[:;]\d\d[:;]\d\d[:;]\d+")
_WITH_UNIT = re.compile(rf"(.*\d)\s*({'|'.join(UNITS)})")


def seconds(value: Any, where: str, unit: str = "s", fps: float | None = None, marks: str = ".") -> float | None:
    """Read ``83.5``, ``"83,5"``, ``"1:23.5"``, ``"00:01:23,500"``, ``"2500 ms"`` or ``"00:01:23:12"``. A blank is None.

    Args:
        value: A number, a string or a timedelta.
        where: Its place, for messages.
        unit: That of a bare number: a value of `UNITS`. With ``"h:mm"``, ``"1:30"`` is an hour and a half.
        fps: The frame rate, for frame numbers and timecodes.
        marks: The file's decimal marks. ``"1,200"`` and ``"1.200"`` are refused unless their mark is among them.
    """
    if (
        unit == "s" and (isinstance(value, float) or type(value) is int) and abs(value) < 10**12
    ):  # Most times, and much quicker.
        return float(value)
    if isinstance(value, datetime.timedelta):
        return value.total_seconds()
    if value is None or is_blank(text := str(value).translate(_FULL_WIDTH).strip()):
        return None
    if clock := _CLOCK.fullmatch(text):
        hours, minutes, rest = (float((part or "0").replace(",", ".")) for part in clock.groups())
        return (hours * 3600 + minutes * 60 + rest) * (60 if unit == "h:mm" and not clock[1] else 1)
    if _TIMECODE.fullmatch(text):
        return _timecode(text, where, fps)
    ambiguous = isinstance(value, str) and _AMBIGUOUS.fullmatch(text)
    if ambiguous and (ambiguous[1] not in marks or unit == "frames"):
        raise DataError(
            f"{where}: {text!r} may be thousands or a fraction. "
            "Write times with no thousands separator and with one kind of decimal mark, such as 1200 and 83.5."
        )
    digits, unit = (with_unit[1], UNITS[with_unit[2]]) if (with_unit := _WITH_UNIT.fullmatch(text)) else (text, unit)
    if grouped := _GROUPED.fullmatch(digits):
        digits = digits.replace(grouped[1] or grouped[2], "")
    if "/" in digits or (number := as_number(digits)) is None:
        raise DataError(f"{where}: {text[:40]!r} is not a time. Write seconds, such as 83.5, or 1:23.5.")
    if unit not in (*_PER_SECOND, "frames"):
        raise UnclearError(f"{where}: {unit!r} is not a known unit of time.", f"Add {advice(unit='s')} for seconds.")
    return number / (_PER_SECOND.get(unit) or _frame_rate(fps, where))


def roughly(value: Any) -> float:
    """Read a time well enough to compare it with others of its file. Anything else is NaN."""
    with suppress(DataError):
        if (time := seconds(value, "", fps=100, marks=".,")) is not None:
            return time
    return math.nan


def is_blank(cell: Any) -> bool:
    """Whether a cell is empty, or holds a program's word for that, such as ``NA``."""
    return cell is None or str(cell).strip().casefold() in _BLANKS


def as_number(cell: Any) -> float | None:
    """Return a cell's value if it is a number, or a fraction such as ``30000/1001``."""
    if cell is not None:
        with suppress(ValueError, ZeroDivisionError):
            number, _, divisor = str(cell).replace(",", ".").partition("/")
            return value if math.isfinite(value := float(number) / float(divisor or 1)) else None
    return None


def decimal_marks(times: Iterable[Any]) -> str:
    """Return the marks that some of a file's `times` clearly use for decimals. If none does, it is the point."""
    texts = (time.translate(_FULL_WIDTH).strip() for time in times if isinstance(time, str))
    marks = {last[1] for text in texts if (last := _LAST_MARK.fullmatch(text)) and not _AMBIGUOUS.fullmatch(text)}
    return "".join(marks) or "."


def _timecode(text: str, where: str, fps: float | None) -> float:
    """Read SMPTE timecode. Its seconds have a whole number of frames, so at 29.97 a second it runs slow."""
    hours, minutes, whole, frames = map(int, re.split("[:;]", text))
    minutes, fps = 60 * hours + minutes, _frame_rate(fps, where) if frames else fps or 1
    if frames >= (nominal := round(fps)):
        raise DataError(f"{where}: the timecode {text} cannot be at {fps:g} frames a second. Check the frame rate.")
    # Drop-frame timecode, with a semicolon, catches up by skipping numbers in nine minutes of ten.
    dropped = nominal // 15 * (minutes - minutes // 10) if ";" in text and nominal != fps else 0
    return ((60 * minutes + whole) * nominal + frames - dropped) / fps


def _frame_rate(fps: float | None, where: str) -> float:
    if not fps or fps < 0:
        raise UnclearError(f"{where}: it counts frames, and gives no frame rate.", f"Add {advice(fps=25)} if it is 25.")
    return fps
