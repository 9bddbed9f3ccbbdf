"""Writing results in the submission formats of the ActivityNet challenges, which other evaluators read."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from vidpara.paths import PathLike
from vidpara.records import Caption, Segment
from vidpara.storage.atomic import write_json
from vidpara.text.ids import youtube_id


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
    write_json(path, submission(completed))
    bare = {youtube_id(video): found for video, found in results.items()}
    if not proposals or bare.keys() == results.keys():
        return [path]
    write_json(second := path.with_stem(f"{path.stem}_youtube_ids"), submission(bare))
    return [path, second]


def entries(items: Iterable[Any], scores: bool = False) -> list[Any]:
    """Convert one video's captions or proposals to JSON values. Any other item must be a JSON value already.

    Args:
        items: `Caption` or `Segment` objects.
        scores: Whether to write each caption's score, as ``proposal_score``.
    """
    return [_entry(item, scores) for item in items]


def _entry(item: Any, scores: bool) -> Any:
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
