"""The forms in which the summarizer and the writer take captions."""

import math
from collections.abc import Iterable, Mapping, Sequence
from numbers import Real
from typing import Any

from vidpara.errors import DataError
from vidpara.records import FULL_STOPS, Caption
from vidpara.text.fragments import join_fragments

MAX_CAPTIONS = 20_000

Captions = Sequence[str | Caption | Mapping[str, Any]]


def as_captions(items: Captions) -> list[Caption]:
    """Convert one video's strings, `Caption` objects or dicts to captions, one for one.

    A dict has ``text`` (or ``sentence``), and may have ``start`` and ``end`` as Whisper's segments do, or a
    ``timestamp`` pair as the chunks of transformers' speech recognition do.
    """
    listed = as_list(items)
    if len(listed) > MAX_CAPTIONS:
        raise DataError(f"{len(listed):,} captions are over the limit of {MAX_CAPTIONS:,}. Summarize them in parts.")
    return list(map(_as_caption, listed))


def as_sentences(items: Captions) -> list[Caption]:
    """Convert as `as_captions` does, but join speech recognition segments into whole sentences.

    Such segments are dicts with a ``text``, of which at least one has a full stop.
    """
    listed = as_list(items)
    captions = as_captions(listed)
    segments = all(isinstance(item, Mapping) and "text" in item for item in listed)
    punctuated = any(caption.text.endswith(tuple(FULL_STOPS)) for caption in captions)
    return join_fragments(captions) if segments and punctuated else captions


def as_list(items: Any) -> list[Any]:
    """List an iterable. Refuse a string or a dict, whose characters or keys are not captions."""
    if isinstance(items, str | Mapping) or not isinstance(items, Iterable):
        raise _not_captions(items)
    return list(items)


def _as_caption(item: object) -> Caption:
    match item:
        case Caption():
            return item
        case str():
            return Caption(item)
        case {"text": str(text), **fields} | {"sentence": str(text), **fields}:
            return Caption(text.strip(), **_times(text, fields))
    raise _not_captions(item)


def _times(text: str, fields: dict[Any, Any]) -> dict[str, Any]:
    times = fields.get("timestamp")
    times = (fields.get("start"), fields.get("end")) if times is None else times
    if isinstance(times, Iterable) and len(pair := list(times)) == 2:
        known = [time for time in pair if time is not None]
        if all(isinstance(time, Real) and math.isfinite(time) for time in known) and known == sorted(known):
            start, end = (None if time is None else float(time) for time in pair)
            return {"start": start, "end": end}
    raise DataError(f"The caption {text[:40]!r} has the times {times!r}. Give a start and a later end, in seconds.")


def _not_captions(item: object) -> DataError:
    return DataError(
        f"Expected captions, but found {str(item)[:40]!r}. Give a list of strings, Captions, or dicts with a 'text'."
    )
