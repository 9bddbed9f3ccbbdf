"""Reading a single time as people write it."""

import datetime
import math
import re
from collections.abc import Iterable
from typing import Any

from vidpara.errors import DataError
from vidpara.readers.fields import UNITS

_GROUPED = re.compile(r"\d{1,3}([.,\s'])\d{3}(?!\1)[.,]\d+|\d{1,3}([\s'])\d{3}")  # 1,095.25, 1.095,25 or 1 200.
_AMBIGUOUS = re.compile(r"[1-9]\d{0,2}([.,])\d{3}\s*[a-z]*")  # 1,200 is 1.2 in one country and 1200 in another.
_LAST_MARK = re.compile(r"[^:]*([.,])\d+\s*[a-z]*")
_FULL_WIDTH = {code + 0xFEE0: code for code in range(0x21, 0x7F)}  # Not NFKC, which reads a footnoted 12¹ as 121.
_CLOCK = re.compile(r"(?:(\d+):)?(\d+):(\d+(?:[.,]\d*)?)")
_WITH_UNIT = re.compile(rf"(.*\d)\s*({'|'.join(UNITS)})")


def decimal_marks(times: Iterable[Any]) -> str:
    """Return the marks that some of a file's `times` clearly use for decimals. If none does, it is the point."""
    texts = (_as_text(time) for time in times if isinstance(time, str))
    marks = {last[1] for text in texts if (last := _LAST_MARK.fullmatch(text)) and not _AMBIGUOUS.fullmatch(text)}
    return "".join(marks) or "."


def seconds(
    value: Any, where: str, marks: str = ".", unit: str | None = None, fps: float | None = None
) -> float | None:
    """Read a time such as ``83.5``, ``"83,5"``, ``"1:23.5"``, ``"00:01:23,500"`` or ``"2500 ms"``.

    Args:
        value: A number, a string or a timedelta.
        where: The file and row, for messages.
        marks: The file's decimal marks. ``"1,200"`` and ``"1.200"`` are refused unless their mark is among them.
        unit: The unit of a bare number, as `unit_of` gives it. By default it is seconds.
        fps: The frame rate, which a time in frames needs.

    Returns:
        Seconds, or None for a blank.
    """
    if isinstance(value, datetime.timedelta):
        return value.total_seconds()
    if isinstance(value, float) and math.isfinite(value):
        return _in_seconds(float(value), unit, fps, where)
    if not (text := _as_text(value)):
        return None
    if clock := _CLOCK.fullmatch(text):
        hours, minutes, rest = (float((part or "0").replace(",", ".")) for part in clock.groups())
        return (hours * 3600 + minutes * 60 + rest) * (60 if unit == "h:mm" and not clock[1] else 1)
    if (ambiguous := _AMBIGUOUS.fullmatch(text)) and (ambiguous[1] not in marks or unit == "frames"):
        raise DataError(
            f"{where}: {text!r} may be thousands or a fraction. "
            "Write times with no thousands separator and with one kind of decimal mark, such as 1200 and 83.5."
        )
    digits = text
    if with_unit := _WITH_UNIT.fullmatch(text):
        digits, unit = with_unit[1], UNITS[with_unit[2]]
    if grouped := _GROUPED.fullmatch(digits):
        digits = digits.replace(grouped[1] or grouped[2], "")
    try:
        number = float(digits.replace(",", "."))
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise DataError(f"{where}: {text[:40]!r} is not a time. Write seconds, such as 83.5, or 1:23.5.")
    return _in_seconds(number, unit, fps, where)


def _in_seconds(number: float, unit: str | None, fps: float | None, where: str) -> float:
    match unit:
        case "frames" if fps:
            return number / fps
        case "frames":
            raise DataError(f"{where}: the times are in frames, and no frame rate is given. Add an 'fps' column.")
        case "ms":
            return number / 1000
        case "min":
            return number * 60
        case "h":
            return number * 3600
    return number


def _as_text(value: Any) -> str:
    return "" if value is None else str(value).translate(_FULL_WIDTH).strip()


def parse_time(text: str) -> float:
    """Return the seconds of a time such as ``83.5`` or ``1:23.5``, or raise `ValueError`."""
    try:
        return seconds(text.strip() or "nan", "the time") or 0.0
    except DataError as error:
        raise ValueError(str(error)) from None
