"""Results as JSON, in the submission formats of the ActivityNet challenges, which other evaluators read.

A run's predictions are a bare `submission`. A whole `Paragraph` is one too, with more that scorers ignore, and can be
read back. Each of its `TABLES` is keyed by video id. One video's values from all of them are its *result*.
"""

import json
import math
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import Any

from vidpara.errors import DataError, StorageError
from vidpara.paths import PathLike
from vidpara.records import Caption, Paragraph, Section, Segment
from vidpara.storage.atomic import write_json
from vidpara.storage.caching import digest
from vidpara.text.ids import youtube_id

TABLES = ("results", "sections", "durations", "speech", "candidates")

Result = dict[str, Any]


def submission(results: dict[str, Any]) -> dict[str, Any]:
    """Wrap each video's `entries` in the keys that the evaluators require."""
    external = {"used": True, "details": "Written by vidpara, whose models build on pretrained encoders."}
    return {"version": "VERSION 1.0", "external_data": external, "results": results}


def is_own_submission(document: Any) -> bool:
    """Tell whether parsed JSON came from `submission`."""
    match document:
        case {"external_data": {"details": str(details)}}:
            return details.startswith("Written by vidpara")
    return False


def write_submission(path: PathLike, results: dict[str, list[Any]]) -> list[Path]:
    """Write each video's `entries` to a JSON file, and return the files that were written.

    The two ActivityNet evaluators disagree about proposals. The dense-captioning one wants ``timestamp`` and
    ``sentence`` under ids with ``v_``, and the proposal one ``segment`` and ``score`` under ids without it.
    So proposals get all four keys, and if their ids have the prefix, a second file ``*_youtube_ids.json``.
    """
    path = Path(path)
    proposals = [entry for found in results.values() for entry in found if _is_proposal(entry)]
    completed = {video: list(map(_for_both_evaluators, found)) for video, found in results.items()}
    write_json(path, _sealed(completed))
    bare = {youtube_id(video): found for video, found in results.items()}
    if not proposals or bare.keys() == results.keys():
        return [path]
    write_json(_second_file(path), _sealed(bare))
    return [path, _second_file(path)]


def check_predictions_path(path: Path) -> None:
    """Refuse to write a run's predictions over any file but an earlier run's predictions, as they were written."""
    for file in filter(Path.exists, [path, _second_file(path)]):
        with suppress(OSError, ValueError, TypeError, KeyError):
            document = json.loads(file.read_bytes())
            # Up to 0.2.0 they had no digest. What ``vidpara caption`` writes has more keys.
            if document in (_sealed(document["results"]), submission(document["results"])):
                continue
        raise StorageError(
            f"{file}: not a run's predictions as it wrote them, and these would replace it. "
            "Move it, or choose another --output."
        )


def entries(items: Iterable[Any], scores: bool = False) -> list[Any]:
    """Convert one video's captions or proposals to JSON values. Any other item must be a JSON value already.

    Args:
        items: `Caption` or `Segment` objects.
        scores: Whether to write each caption's score, as ``proposal_score``.
    """
    return [_bare_entry(item, scores) for item in items]


def to_result(paragraph: Paragraph) -> Result:
    """Return everything in `paragraph` but its id, its video's path and its attention, as JSON values."""
    optional = {
        "sections": [
            {"title": title, "timestamp": [_plain(start), _plain(end)]} for title, start, end in paragraph.sections
        ],
        "durations": _plain(paragraph.duration),
        "speech": [_to_entry(caption) for caption in paragraph.speech],
        "candidates": [_to_entry(caption) for caption in paragraph.candidates],
    }
    sentences = [_to_entry(caption) for caption in paragraph.captions]
    return {"results": sentences} | {table: value for table, value in optional.items() if value not in (None, [])}


def from_result(result: Result, video_id: str, file: object) -> Paragraph:
    """Rebuild the paragraph of `to_result`. A person may have edited the `file`, so every value is checked."""

    def rows(table: str, row_type: Any, noun: str) -> list[Any]:
        entries = result.get(table, [])
        if not isinstance(entries, list):
            raise DataError(f"{file}, video {video_id}: its {table} are not a list. Put them in [ ].")
        return [_from_entry(e, row_type, f"{file}, video {video_id}, {noun} {n}") for n, e in enumerate(entries, 1)]

    return Paragraph(
        rows("results", Caption, "sentence"),
        rows("candidates", Caption, "candidate"),
        video_id=video_id,
        duration=_validated(result.get("durations"), float | None, f"{file}, video {video_id}, duration"),
        speech=rows("speech", Caption, "spoken sentence"),
        sections=rows("sections", Section, "section"),
    )


def join_results(results: Mapping[str, Result]) -> str:
    """Return the JSON file of some videos' results, with one sentence a line, so that it is easy to correct."""
    tables = {table: {video: r[table] for video, r in results.items() if table in r} for table in TABLES}
    return _dump(submission(tables["results"]) | {name: table for name, table in tables.items() if table}) + "\n"


def split_results(document: Any) -> dict[str, Result] | None:
    """Return each video's result from parsed JSON, or None if vidpara did not write it."""
    if not is_own_submission(document) or "results" not in document:
        return None
    tables = {name: document[name] for name in TABLES if name in document}
    if not all(isinstance(table, dict) for table in tables.values()):
        return None
    return {video: {name: t[video] for name, t in tables.items() if video in t} for video in tables["results"]}


def _sealed(results: dict[str, Any]) -> dict[str, Any]:
    """Return the `submission` with a digest of its results, which shows whether someone edited them later."""
    document = submission(results)
    document["external_data"]["digest"] = digest(json.dumps(results))
    return document


def _second_file(path: Path) -> Path:
    return path.with_stem(f"{path.stem}_youtube_ids")


def _bare_entry(item: Any, scores: bool) -> Any:
    if isinstance(item, Segment):
        return {"segment": _times(item), "score": item.score}
    if isinstance(item, Caption):
        times = {"timestamp": _times(item.span)} if item.span else {}
        mark = {"heard": True} if item.heard else {}
        return {"sentence": item.text} | times | mark | ({"proposal_score": item.score} if scores else {})
    return item


def _is_proposal(entry: Any) -> bool:
    return isinstance(entry, dict) and entry.keys() == {"segment", "score"}


def _for_both_evaluators(entry: Any) -> Any:
    if not _is_proposal(entry):
        return entry
    return entry | {"timestamp": entry["segment"], "sentence": "", "proposal_score": entry["score"]}


def _times(span: Segment) -> list[float]:
    return [round(float(span.start), 3), round(float(span.end), 3)]


def _to_entry(caption: Caption) -> dict[str, Any]:
    fields = {name: _plain(value) for name, value in asdict(caption).items()}
    entry = {"sentence": fields.pop("text")}
    if caption.span:
        entry["timestamp"] = [fields.pop("start"), fields.pop("end")]
    return entry | {name: value for name, value in fields.items() if value is not None and value is not False}


def _from_entry(entry: Any, row_type: Any, where: str) -> Any:
    key = "sentence" if row_type is Caption else "title"
    if not isinstance(entry, dict) or not isinstance(entry.get(key), str):
        raise DataError(f'{where}: it has no text. Write it as {{"{key}": "...", "timestamp": [start, end]}}.')
    fields = {name: value for name, value in entry.items() if name != "timestamp"}
    if row_type is Caption:
        fields["text"] = entry[key]
    if (times := entry.get("timestamp")) is not None:
        fields["start"], fields["end"] = start, end = _validated(times, tuple[float, float], f"{where}, timestamp")
        if not -math.inf < start <= end < math.inf:
            raise DataError(f"{where}: it runs from {start:g} to {end:g} s. Give an end that is after the start.")
    return _validated(fields, row_type, where)


def _validated(value: Any, kind: Any, where: str) -> Any:
    from pydantic import ValidationError

    try:
        return _adapter(kind).validate_python(value)
    except ValidationError as error:
        problem = error.errors()[0]
        place = ", ".join([where, *(part for part in problem["loc"] if isinstance(part, str))])
        raise DataError(f"{place}: {problem['msg'].lower()}. Correct it. Times are seconds.") from None


@cache
def _adapter(kind: Any) -> Any:
    from pydantic import TypeAdapter  # Imported late, so that --help is instant.

    return TypeAdapter(kind)


def _plain(value: Any) -> Any:
    """Turn a NumPy or PyTorch scalar into Python's. JSON has no infinity or NaN, so those become None."""
    value = value.item() if hasattr(value, "item") else value
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _dump(value: Any, depth: int = 0) -> str:
    if depth == 3 or not value or not isinstance(value, dict | list):
        return json.dumps(value, ensure_ascii=False)
    if isinstance(value, dict):
        brackets, items = "{}", [f"{_dump(key)}: {_dump(item, depth + 1)}" for key, item in value.items()]
    else:
        brackets, items = "[]", [_dump(item, depth + 1) for item in value]
    indent = "\n" + " " * depth
    return f"{brackets[0]}{indent} " + f",{indent} ".join(items) + f"{indent}{brackets[1]}"
