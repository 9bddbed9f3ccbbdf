"""Reading text and JSON as people save them."""

import io
import json
from collections import Counter
from pathlib import Path
from typing import Any

from vidpara.errors import DataError, SettingError, first_few, reason
from vidpara.paths import PathLike

MAX_BYTES = 2**30

_NAME_IT = """, or name its encoding, such as encoding="utf-16" for 'Unicode' files or encoding="cp1252" for 'ANSI'"""


def read_bytes(path: PathLike) -> bytes:
    """Read a file of at most `MAX_BYTES`."""
    try:
        if Path(path).stat().st_size > MAX_BYTES:
            raise DataError(f"{path}: the file is over the limit of 1 GiB. Split it into smaller files.")
        return Path(path).read_bytes()
    except OSError as error:
        raise DataError(f"{path}: {reason(error).lower()}. Check the path.") from None


def read_text(path: PathLike, encoding: str | None = None, *, advise: bool = True) -> str:
    """Read a file that must hold some text. Every line ends in a plain newline.

    Args:
        path: The file.
        encoding: Its encoding, if that is not UTF-8. A byte-order mark is dropped.
        advise: Whether the user can name an encoding for this file, so that a refusal should say how.
    """
    not_text = DataError(f"{path}: not {encoding or 'UTF-8'} text. Save it as UTF-8{_NAME_IT if advise else ''}.")
    try:
        text = io.TextIOWrapper(io.BytesIO(read_bytes(path)), encoding or "utf-8").read().lstrip("\ufeff")
    except UnicodeError:
        raise not_text from None
    except LookupError:
        raise SettingError(f"There is no text encoding {encoding!r}. Give one such as utf-16 or cp1252.") from None
    if "\0" in text:
        raise not_text
    if not text.strip():
        raise DataError(f"{path}: the file is empty. Check that it was saved or copied completely.")
    return text


def read_lines(path: PathLike, encoding: str | None = None, *, advise: bool = True) -> list[str]:
    """Read the lines that are not blank, without their outer spaces."""
    return [line.strip() for line in read_text(path, encoding, advise=advise).split("\n") if line.strip()]


def read_json(path: PathLike) -> Any:
    """Read a JSON file that a program wrote, which is UTF-8."""
    return parse_json(read_text(path, advise=False), str(path))


def parse_json(text: str, where: str, **options: Any) -> Any:
    """Parse JSON, refusing the repeated keys of which ``json`` would keep only the last."""

    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        found = dict(pairs)
        if len(found) < len(pairs):
            repeated = [key for key, count in Counter(key for key, _ in pairs).items() if count > 1]
            raise DataError(f"{where}: a key appears twice ({first_few(repeated)}). Keep one of each.")
        return found

    try:
        return json.loads(text, object_pairs_hook=unique, **options)
    except ValueError as error:
        raise DataError(f"{where}: not valid JSON ({reason(error)}). Correct the file at that position.") from None
    except RecursionError:
        raise DataError(f"{where}: the JSON is nested too deeply. Check that it is the right file.") from None
