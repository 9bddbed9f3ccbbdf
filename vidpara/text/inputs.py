"""The forms in which the summarizer and the writer take text."""

import math
from collections.abc import Iterable, Mapping, Sequence
from numbers import Real
from typing import Any

from vidpara.errors import DataError
from vidpara.records import Caption
from vidpara.text.fragments import join_fragments, split_prose

MAX_CAPTIONS = 20_000

Captions = Sequence[str | Caption | Mapping[str, Any]]
Document = Captions | str | Mapping[str, Any]


def as_captions(items: Captions) -> list[Caption]:
    """Convert strings, `Caption` objects or dicts to captions, one for one, with their text exactly as given.

    A dict has ``text`` (or ``sentence``). It may have ``start`` and ``end`` or a ``timestamp`` pair, ``heard``
    and ``speaker``.
    """
    if isinstance(items, str | Mapping) or not isinstance(items, Iterable):  # Characters and keys are no captions.
        raise _not_captions(items)
    return _within_limit(list(map(_as_caption, items)))


def as_sentences(document: Document) -> list[Caption]:
    """Convert a document to its sentences.

    A string is split. A speech recognizer's whole result, which is a dict with ``segments`` (Whisper) or ``chunks``
    (transformers), is regrouped as whole sentences. A list is converted by `as_captions`, and so is left as it is.
    """
    match document:
        case str():
            return _within_limit(split_prose(document))
        case {"segments": segments} | {"chunks": segments}:
            return join_fragments(as_captions(segments))
    return as_captions(document)  # type: ignore[arg-type]  # It refuses any other dict.


def is_batch(items: object) -> bool:
    """Tell a list of lists from one document."""
    return isinstance(items, list | tuple) and bool(items) and all(type(item) in (list, tuple) for item in items)


def _within_limit(captions: list[Caption]) -> list[Caption]:
    if len(captions) > MAX_CAPTIONS:
        raise DataError(f"{len(captions):,} sentences are over the limit of {MAX_CAPTIONS:,}. Summarize them in parts.")
    return captions


def _as_caption(item: object) -> Caption:
    match item:
        case Caption():
            return item
        case str():
            return Caption(item)
        case {"text": str(text), **fields} | {"sentence": str(text), **fields}:
            heard, speaker = fields.get("heard") in (True,), fields.get("speaker")  # A DataFrame's blank is NaN.
            name = str(speaker) if isinstance(speaker, str | int) else None
            return Caption(text, **_times(text, fields), heard=heard, speaker=name)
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
