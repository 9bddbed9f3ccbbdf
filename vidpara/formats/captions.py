"""Reading captions, predictions and references in every layout that the field uses."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from vidpara.errors import DataError, first_few
from vidpara.formats.fields import find_field, seconds, span
from vidpara.formats.subtitles import looks_like_subtitles, parse_subtitles
from vidpara.jobs import files_under
from vidpara.metrics.protocols import Text
from vidpara.records import Caption
from vidpara.text.ids import respell
from vidpara.textfiles import PathLike, parse_json, read_text

_SUFFIXES = [{".json"}, {".srt"}, {".vtt"}, {".txt"}]  # A folder is read in the first of these that it has.


class Entry(NamedTuple):
    """What a file says of one video.

    Attributes:
        sentences: Whether the captions are known to be one paragraph's sentences. Bare strings
            may as well be whole paragraphs; what they are depends on who asks.
    """

    captions: list[Caption]
    sentences: bool
    duration: float | None = None

    @property
    def paragraphs(self) -> list[str]:
        """The captions as references: one paragraph of sentences, or else a paragraph each."""
        texts = [caption.sentence if self.sentences else caption.text for caption in self.captions]
        return [text for text in ([" ".join(texts)] if self.sentences else texts) if text.strip()]


def read_entries(path: PathLike) -> dict[str, Entry]:
    """Read a file, or a folder of files, into an entry for each video.

    JSON may be a submission, ActivityNet or YouCook2 annotations, ``{id: text}``, ``{id: [texts]}``
    or one video's list. Subtitles and plain lines describe one video, named by the file's stem.
    """
    path = Path(path)
    if path.is_dir():
        return _read_folder(path)
    text = read_text(path)
    if path.suffix.lower() == ".json" or (path.suffix.lower() != ".txt" and text.lstrip().startswith("{")):
        return parse_entries(parse_json(text, str(path)), path)
    if path.suffix.lower() in {".srt", ".vtt"} or looks_like_subtitles(text):
        return {path.stem: Entry(parse_subtitles(text, str(path)), sentences=True)}
    if path.suffix.lower() in {".csv", ".tsv", ".jsonl"}:
        raise DataError(
            f"{path}: a table is not read here. Give JSON, SRT, WebVTT or one caption a line in a .txt file."
        )
    return {path.stem: Entry([Caption(line.strip()) for line in text.split("\n") if line.strip()], sentences=True)}


def read_predictions(path: PathLike) -> dict[str, Text]:
    """Read one paragraph for each video. A list of strings is its sentences."""
    predictions: dict[str, Text] = {}
    for video, entry in read_entries(path).items():
        texts = [caption.text for caption in entry.captions]
        predictions[video] = texts[0] if len(texts) == 1 and not entry.sentences else texts
    return predictions


def read_references(paths: Iterable[PathLike]) -> dict[str, list[str]]:
    """Gather each video's reference paragraphs from several files. A list of strings is so many paragraphs."""
    return {video: [text for e in found for text in e.paragraphs] for video, found in gather_references(paths).items()}


def gather_references(paths: Iterable[PathLike]) -> dict[str, list[Entry]]:
    gathered: dict[str, list[Entry]] = {}
    for path in paths:
        entries = respell(read_entries(path), gathered)
        if bare := [video for video, entry in entries.items() if not entry.paragraphs and video not in gathered]:
            raise DataError(f"{path}: there is no text for {first_few(bare)}. Add some, or remove those ids.")
        for video, entry in entries.items():
            gathered.setdefault(video, []).append(entry)
    return gathered


def parse_entries(document: Any, path: Path) -> dict[str, Entry]:
    match document:
        case {"results": dict(videos)} | {"database": dict(videos)}:
            pass
        case dict(videos):
            pass
        case [dict(first), *_] if find_field("video", first.keys() - {"id"}):
            raise DataError(f"{path}: a list of records for several videos. Key the captions by video id instead.")
        case list():
            videos = {path.stem: document}
        case _:
            videos = {}
    if not videos:
        raise DataError(f'{path}: there are no videos in it. Give JSON such as {{"id": "A paragraph."}}.')
    return {video.strip(): parse_entry(value, f"{path}, video {video}") for video, value in videos.items()}


def parse_entry(value: Any, where: str) -> Entry:
    if isinstance(value, str):
        return Entry([Caption(value)], sentences=False)
    if isinstance(value, list):
        return Entry([_caption(item, where) for item in value], not any(isinstance(item, str) for item in value))
    if isinstance(value, dict):
        duration = seconds(value.get(find_field("duration", value)), where)
        texts, spans = value.get(find_field("sentence", value)), value.get(find_field("span", value))
        if isinstance(value.get("annotations"), list):
            return parse_entry(value["annotations"], where)._replace(duration=duration)
        if isinstance(texts, str):
            return Entry([_caption(value, where)], False, duration)
        if isinstance(texts, list):
            spans = spans or [None] * len(texts)
            if not isinstance(spans, list) or len(spans) != len(texts):
                raise DataError(f"{where}: its sentences and timestamps differ in number. Give one pair each.")
            items = [{"sentence": text, "timestamp": times} for text, times in zip(texts, spans, strict=True)]
            return Entry([_caption(item, where) for item in items], True, duration)
    raise DataError(f"{where}: there is no caption here. Give a text, a list of texts, or its 'sentences'.")


def _caption(item: Any, where: str) -> Caption:
    if isinstance(item, str):
        return Caption(item)
    if isinstance(item, dict) and item.keys() == {"segment", "score"}:  # A proposal that has no caption yet.
        item = {"sentence": "", "timestamp": item["segment"], "proposal_score": item["score"]}
    if not isinstance(item, dict) or not isinstance(text := item.get(find_field("sentence", item)), str):
        raise DataError(f"{where}: a caption has no text. Give each a 'sentence' that is a string.")
    times = item.get(find_field("span", item)) or [item.get(find_field(edge, item)) for edge in ("start", "end")]
    if not isinstance(times, list) or len(times) != 2:
        raise DataError(f"{where}: the timestamp {str(times)[:40]} is not a pair. Write [start, end].")
    start, end = span(times[0], times[1], where)
    score = item.get("proposal_score")
    return Caption(text, start=start, end=end, score=score if isinstance(score, int | float) else None)


def _read_folder(folder: Path) -> dict[str, Entry]:
    entries: dict[str, Entry] = {}
    for file in next(filter(None, (files_under(folder, suffixes) for suffixes in _SUFFIXES)), []):
        found = read_entries(file)
        if repeated := [video for video in found if video in entries]:
            raise DataError(f"{file}: another file there describes {first_few(repeated)} too. Keep one of them.")
        entries |= found
    if not entries:
        raise DataError(f"{folder}: there are no JSON, SRT, WebVTT or text files in it. Check the path.")
    return entries
