"""The one path from records to captions: flatten them, name their videos, read their times, and group them."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple
from urllib.parse import unquote

from vidpara.errors import DataError, UnclearError, first_few, warn
from vidpara.readers.columns import Column, Columns, SourceRecord, layout_of, leaves, parsed, plain_name
from vidpara.readers.entries import VideoCaptions, with_ends, with_speech_mark
from vidpara.readers.layouts import SCORE_FIELDS, TIME_FIELDS, VAGUE_NAMES, Layout, advice
from vidpara.readers.times import UNITS, as_number, decimal_marks, is_blank, roughly, seconds
from vidpara.records import Caption
from vidpara.text.cleanup import without_reasoning
from vidpara.text.ids import without_suffix
from vidpara.text.tokens import words

ROUNDING = 0.55  # Seconds by which a rounded length may differ from end minus start.

_INHERITED = ("fps", "frames", "annotator", "video_duration")  # What a record says of the records inside it.
_RANGE = re.compile(r"(.*\d\s*[a-z]*?)\s*(?:-+>?|–|—|\bto\b)\s*(\d.*)")
_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_NUMPY_LIST = re.compile(rf"\[\s*(?:{_QUOTED})(?:\s+(?:{_QUOTED}))+\s*\]", re.DOTALL)
_STRUCTURED = re.compile(r"""\[\s*(['"].*['"]|\{.*\})\s*,?\s*\]|\(['"].*['"],.*\)|\{\s*(['"].*|\})""", re.DOTALL)
_NARROW_QUESTION = re.compile(r"(?i)(how m\w+|what colou?r|is|are|was|were|do|does|did|which|wh[oy]|when|where)\b")
_SERVED = re.compile(r"/data/(?:local-files/\?d=|upload/\d+/(?:[0-9a-f]{8}-)?)(.+)")  # Label Studio's addresses.


class FlatRecord(NamedTuple):
    """One caption, before its times are read."""

    row: int  # The position of its outermost record in the file.
    source: SourceRecord  # Its innermost record.
    values: dict[str, Any]  # By field, for each that has a column.
    units: dict[str, str | None]  # Likewise, as the columns' names state them.
    listed: bool  # Whether the file lists it as one of a paragraph's sentences.


def to_entries(
    records: Sequence[SourceRecord], layout: Layout | None, name: str, stem: str, given: Mapping[str, str], strict: bool
) -> dict[str, VideoCaptions]:
    """Turn the records of the file `name` into each video's captions. `stem` names a video that has no name."""
    if bad := [record for record in records if not isinstance(record.cells, dict)]:
        raise DataError(f'{bad[0].where}: not a record. Write it as {{"video": ..., "sentence": ...}}.')
    columns = Columns(given, layout or layout_of(records[0].cells))
    flat = [caption for row, record in enumerate(records) for caption in _flatten(row, record, columns)]
    if columns.unmet and records[0].video is None and not columns.layout.own:
        problem = f"{name}: there is no column {_listed(columns.unmet.values())} among {_listed(records[0].cells)}"
        if strict:
            raise DataError(f"{problem}. Check the names in --columns or columns=.")
        warn(f"{problem}, so this file is read by the usual column names.")
    _require_text(flat, records, columns)
    named = _video_names(records, flat, name, columns)
    if not named and not columns.layout.marks and {"start", "text"} <= set(map(plain_name, records[0].cells)):
        columns.layout = Layout(spoken=True)  # As Whisper and its kin write tables.
    videos = named or [stem] * len(records)
    flat = _without_blanks(flat, records, name, columns.layout)
    if asks := "prompt" in columns.chosen or any("prompt" in caption.values for caption in flat):
        flat = _answers(flat, videos, name, columns)
    is_untimed = flat and not any("start" in caption.values for caption in flat)
    if is_untimed and (times := _likely_times([caption.source for caption in flat], columns)):
        warn(f"{name}: it is read without times. Add {advice(**times)} if {_listed(times.values())} hold them.")
    clock = _Clock(flat, name, columns, bool(named))
    is_whole = not (columns.layout.sparse or asks)  # Then a video may have no captions.
    by_video: dict[str, list[FlatRecord]] = {video: [] for video in videos if is_whole}
    for caption in flat:
        by_video.setdefault(videos[caption.row], []).append(caption)
    if not by_video:
        raise DataError(f"{name}: none of its records has any text. Check that it is the right export.")
    return {video: _entry(captions, clock, columns, bool(named)) for video, captions in by_video.items()}


def _flatten(row: int, record: SourceRecord, columns: Columns, outer: FlatRecord | None = None) -> Iterator[FlatRecord]:
    """Yield a flat record for each caption in `record`, whether they are in records of their own or in lists."""
    found, where = columns.find(record.cells), record.where
    values = {field: column.read(record) for field, column in found.items() if field != "video"}
    units = {field: column.unit for field, column in found.items()}
    if outer:
        values = {field: outer.values[field] for field in _INHERITED if field in outer.values} | values
        units = {"video_duration": outer.units.get("video_duration")} | units
    text = "" if record.cells.keys() == {"segment", "score"} else values.get("sentence")  # A proposal has no text.
    text = values["sentence"] = text if columns.layout.own else _unpacked(text, where)
    inner = _inner_records(record, text, parsed(values.pop("records", None)), columns)
    if (inner is not None or isinstance(text, list)) and not isinstance(values.get("duration", []), list):
        values.setdefault("video_duration", values.pop("duration"))  # One length beside several captions.
        units.setdefault("video_duration", units["duration"])
    whole = FlatRecord(row, record, values, units, listed=outer is not None)
    if inner is not None:
        for item in inner:
            cells = item if isinstance(item, dict) else {"sentence": item}
            yield from _flatten(row, SourceRecord(where, cells), columns, whole)
    elif isinstance(text, list):
        lists = {field: items for field, cell in values.items() if (items := _one_for_each(field, cell))}
        if other := next((field for field in lists if len(lists[field]) != len(text)), None):
            other = "timestamp" if other in TIME_FIELDS else other
            raise DataError(f"{where}: its sentences and {other}s differ in number. Give one for each sentence.")
        listed = whole.listed or bool(lists.keys() & {"start", "span"}) or "sentences" in map(plain_name, record.cells)
        for each in zip(*lists.values(), strict=True):
            yield _with_edges(whole._replace(values=values | dict(zip(lists, each, strict=True)), listed=listed))
    else:
        yield _with_edges(whole)


def _unpacked(cell: Any, where: str) -> Any:
    """Read a list or an object that was saved as text. Text that only has brackets, such as "[Music]", stays."""
    if not isinstance(cell, str) or not _STRUCTURED.fullmatch(text := cell.strip()):
        return cell
    value = parsed(f"[{','.join(re.findall(_QUOTED, text, re.DOTALL))}]" if _NUMPY_LIST.fullmatch(text) else text)
    if isinstance(value, str) and text[0] != "(":
        raise DataError(f"{where}: a cell holds a malformed list or object. Give each sentence its own row.")
    return value


def _inner_records(record: SourceRecord, text: Any, nested: Any, columns: Columns) -> list[Any] | None:
    """Return the records inside `record` that hold its captions. A transcript's segments come before its whole text."""
    if isinstance(nested, list) and all(isinstance(item, dict) for item in nested):
        have_text = nested and "sentence" in columns.find(nested[0])
        if text is None or (have_text and not columns.is_certain("sentence", record.cells)):
            return nested
    return text if isinstance(text, list) and (not text or any(isinstance(item, dict) for item in text)) else None


def _one_for_each(field: str, cell: Any) -> list[Any]:
    """Return a cell's items if it has one for each sentence of its record, and not one value for them all."""
    items = parsed(cell) if field in TIME_FIELDS else cell
    is_one_pair = field == "span" and isinstance(items, list) and len(items) == 2 and roughly(items[0]) >= 0
    return items if isinstance(items, list) and not is_one_pair else []


def _with_edges(caption: FlatRecord) -> FlatRecord:
    """Split a pair of times into ``start`` and ``end``, unless the record has those already."""
    values, where = caption.values, caption.source.where
    if is_blank(pair := parsed(values.get("span"))) or not is_blank(values.get("end")):
        return caption
    if isinstance(pair, dict):
        found = Columns().find(pair)
        pair = [found[edge].read(SourceRecord(where, pair)) for edge in ("start", "end") if edge in found]
    elif isinstance(pair, str) and (written := _RANGE.fullmatch(pair.strip())):
        pair = list(written.groups())
    elif roughly(pair) >= 0:  # A start alone.
        return caption._replace(values={"start": pair} | values, units={"start": caption.units["span"]} | caption.units)
    if not isinstance(pair, list | tuple) or len(pair) != 2:
        raise DataError(f"{where}: the timestamp {str(pair)[:40]} is not a pair. Write [start, end], or two columns.")
    units = caption.units | {"start": caption.units["span"]}
    return caption._replace(values=values | {"start": pair[0], "end": pair[1]}, units=units)


def _require_text(flat: Sequence[FlatRecord], records: Sequence[SourceRecord], columns: Columns) -> None:
    """Refuse a file whose text was not found, and suggest its longest text, with the video and times if need be."""

    def is_text(caption: FlatRecord) -> bool:
        text, in_table = caption.values["sentence"], records[caption.row].video is None
        return isinstance(text, str | None) or (in_table and not isinstance(text, dict | list | bool))  # Such as 1984.

    wrong = [caption for caption in flat if not is_text(caption)]
    if not flat or (not wrong and any(caption.values["sentence"] is not None for caption in flat)):
        return
    source, outermost = (wrong or flat)[0].source, records[(wrong or flat)[0].row]
    texts = {path: text for path, text in leaves(source.cells) if re.search(r"[^\W\d]", text) and not _is_file(text)}
    if not texts:
        raise DataError(f"{source.where}: there is no caption here. Give a text, or a record with a 'sentence'.")
    longest = max(reversed(texts), key=lambda path: (texts[path].count(" "), len(texts[path])))
    is_timed = bool(columns.find(source.cells).keys() & {"start", "span"})
    wanted = {"sentence": longest} | ({} if is_timed else _likely_times([source], columns))
    if outermost.video is None and "video" not in columns.find(outermost.cells):
        others = {path: text for path, text in leaves(outermost.cells) if path not in wanted.values()}
        if likely := [path for path in others if _is_file(others[path]) or not (is_timed or "start" in wanted)]:
            wanted = {"video": max(likely, key=lambda p: (_is_file(others[p]), "video" in p.lower()))} | wanted
    raise UnclearError(
        f"{source.where}: it is not clear which of the columns {_listed(source.cells)} holds the text.",
        f"Add {advice(**wanted)} if it is {texts[longest][:40]!r}.",
    )


def _likely_times(records: Sequence[SourceRecord], columns: Columns) -> dict[str, str]:
    """Find two unused columns, side by side, that could be the start and the end, or else one that is called time."""
    unused = columns.unused(records[0].cells)
    for first, second in pairwise(unused):
        if not re.search(r"(?i)(id|\bno|number|\brow)\b|#|score|index|width|height", f"{first} {second}"):
            lengths = [roughly(record.cells.get(second)) - roughly(record.cells.get(first)) for record in records]
            if all(length >= 0 for length in lengths) and any(lengths):
                return {"start": str(first), "end": str(second)}
    return next(({"start": name, "end": name} for name in unused if plain_name(name) in ("time", "timecode")), {})


def _without_blanks(
    flat: Sequence[FlatRecord], records: Sequence[SourceRecord], name: str, layout: Layout
) -> list[FlatRecord]:
    """Refuse a record with no text, unless the layout has such records. A model's result may be an empty string."""
    kept, drops = [], layout.sparse or layout.spoken or (layout.own and records[0].video is None)
    for caption in flat:
        text, is_result = caption.values["sentence"], caption.listed or records[caption.row].video is not None
        if text is not None and (str(text).strip() or (is_result and not drops)):
            kept.append(caption)
        elif not drops:
            raise DataError(f"{caption.source.where}: the sentence is missing. Fill it in, or remove the record.")
    if layout.sparse and kept and (count := len(records) - len({caption.row for caption in kept})):
        warn(f"{name}: {count:,} of its {len(records):,} records have no text, and are left out.")
    return kept


def _answers(flat: list[FlatRecord], videos: Sequence[str], name: str, columns: Columns) -> list[FlatRecord]:
    """Keep the answers to the chosen question of instruction data. The answer to "How many?" is no description."""
    if (chosen := columns.given.get("question")) == "any" or not flat:
        return flat
    prompts = (prompt if isinstance(prompt := caption.values.get("prompt"), str) else "" for caption in flat)
    questions = [" ".join(re.sub(r"<(video|image)>", " ", prompt).split()) for prompt in prompts]
    pairs = list(zip(questions, flat, strict=True))
    if chosen and (kept := [caption for question, caption in pairs if chosen.casefold() in question.casefold()]):
        return kept
    if not chosen and len(set(questions)) == 1:
        return flat
    lengths = Counter[str]()
    for question, caption in pairs:
        lengths[question] += len(str(caption.values["sentence"])) if question else 0
    remedy = f"Add {advice(question=lengths.most_common(1)[0][0])} to keep its answers, or question=any to keep all."
    asked = {(videos[caption.row], question) for question, caption in pairs}
    is_quiz = any(_NARROW_QUESTION.match(q) or len(words(_text(one, columns.layout))) == 1 for q, one in pairs)
    if chosen or (of_one := len(asked) > len({video for video, _ in asked})) or is_quiz:
        problem = f"it never asks {chosen!r}" if chosen else "it asks different questions" + " about one video" * of_one
        raise UnclearError(f"{name}: {problem}, and not every answer may be a description.", remedy)
    warn(f"{name}: it asks {len(lengths):,} questions, and every answer is read as a description. {remedy}")
    return flat


def _video_names(records: Sequence[SourceRecord], flat: Sequence[FlatRecord], name: str, columns: Columns) -> list[str]:
    """Return the video of each record, or nothing if they all describe one video that they do not name."""
    if records[0].video is not None:
        return [record.video or "" for record in records]
    if (column := columns.find(records[0].cells).get("video")) and column.path and not column.read(records[0]):
        columns = Columns(columns.given)  # A layout's path is optional.
    if not (column := _video_column(records, flat, name, columns)):
        return []
    videos = []
    for record in records:
        own = column if column.names[0] in record.cells else columns.find(record.cells).get("video", column)
        cells = cell if isinstance(cell := _unpacked(own.read(record), record.where), list) else [cell]
        if len(cells) > 1:
            raise DataError(f"{record.where}: it names {len(cells)} videos. Give each record one, or map 'video'.")
        if not cells or isinstance(cells[0], list | dict | bool | None) or not (video := str(cells[0]).strip()):
            raise DataError(f"{record.where}: the video's name is missing. Fill it in, or remove the row.")
        videos.append(unquote(served[1]) if (served := _SERVED.fullmatch(video)) else video.removesuffix(".eaf"))
    files = defaultdict(set)  # In a table that has both a and a.mp4, they are one video.
    for video in filter(_is_file, set(videos)):
        files[without_suffix(video)].add(video)
    return [min(files[video]) if len(files[video]) == 1 else video for video in videos]


def _video_column(
    records: Sequence[SourceRecord], flat: Sequence[FlatRecord], name: str, columns: Columns
) -> Column | None:
    """Return the column that names the videos, or None if there is one video. Where either is in doubt, ask."""
    first = records[0].cells
    column, unused = columns.find(first).get("video"), columns.unused(first)
    if columns.is_certain("video", first) or columns.chosen.get("video") == "none":
        return column
    options = [*(column.names if column else ()), *unused]
    files = [option for option in options if all(_is_file(record.cells.get(option)) for record in records)]
    in_sequence = all(a < b for a, b in pairwise(roughly(caption.values.get("start")) for caption in flat))
    if column:  # Its name is vague, such as "id".
        numbers = [as_number(column.read(record)) for record in records]
        if files and (files[0] in column.names or None not in numbers):
            return Column((files[0],))
        counts_rows = len(flat) > 1 and all(b == (a or 0) + 1 for a, b in pairwise(numbers))
        if not (files or set(map(plain_name, unused)) & set(VAGUE_NAMES) or (counts_rows and in_sequence)):
            return column
    elif not files and all("start" in caption.values for caption in flat):
        options = [o for o in options if any(record.cells.get(o) != first[o] for record in records)]
        if columns.layout.marks or not options or (in_sequence and not any("id" in plain_name(o) for o in options)):
            return None
    choice = f"{advice(video=likely[0])} if that one does" if (likely := files or options) else "such a column"
    remedy = f"Add {choice}, or {advice(video='none')} if all its rows describe one video, named after the file."
    raise UnclearError(f"{name}: no column among {_listed(first)} clearly names the video.", remedy)


class _Clock:
    """Reads the times of a file's captions. Their unit, their decimal mark and what ``duration`` means hold for all."""

    def __init__(self, flat: Sequence[FlatRecord], name: str, columns: Columns, named: bool) -> None:
        self.marks = decimal_marks(time for caption in flat for time in map(caption.values.get, TIME_FIELDS))
        # One mapping may serve several files. Its unit is for those that have the time columns that it names.
        self.given = None if columns.unmet.keys() & set(TIME_FIELDS) else UNITS.get(columns.given.get("unit", ""))
        self.fps = columns.fps
        self.unit = self.given or _unstated_unit(flat, name, columns, named)
        lengths = ((self._edge(c, "duration"), *self.span(c)) for c in flat if not is_blank(c.values.get("duration")))
        self.times_events = all(b is not None and abs(b - (a or 0) - (d or 0)) <= ROUNDING for d, a, b in lengths)

    def span(self, caption: FlatRecord) -> tuple[float | None, float | None]:
        start, end = self._edge(caption, "start"), self._edge(caption, "end")
        if start is not None and "end" not in caption.values and (length := self._edge(caption, "duration")):
            end = start + length
        return start, end

    def video_duration(self, flat: Sequence[FlatRecord]) -> float | None:
        """A ``duration`` beside each of a video's captions is the video's if it never varies."""
        unit = self.given if self.given and self.given != "frames" else "s"
        for caption in flat:
            frames, fps = as_number(caption.values.get("frames")), self.fps or as_number(caption.values.get("fps"))
            if stated := self._seconds(caption, "video_duration", unit) or (frames and fps and frames / fps):
                return stated
        lengths = [length for c in flat if not self.times_events and (length := self._seconds(c, "duration", unit))]
        return lengths[0] if lengths and max(lengths) - min(lengths) <= ROUNDING else None

    def _edge(self, caption: FlatRecord, field: str) -> float | None:  # In "start (ms), end", one unit serves both.
        return self._seconds(caption, field, caption.units.get("start") or caption.units.get("end") or self.unit)

    def _seconds(self, caption: FlatRecord, field: str, unit: str) -> float | None:
        if (unit := caption.units.get(field) or unit) not in (*UNITS.values(), "h:mm"):
            unit = self.given or unit
        fps = self.fps or as_number(caption.values.get("fps"))
        return seconds(caption.values.get(field), caption.source.where, unit, fps, self.marks)


def _unstated_unit(flat: Sequence[FlatRecord], name: str, columns: Columns, named: bool) -> str:
    """Return the unit of bare numbers. If they are all whole, and the file gives reason to doubt seconds, ask."""
    bare = [c for c in flat if not (is_blank(c.values.get("end")) or c.units.get("start") or c.units.get("end"))]
    spans = [(str(caption.values.get("start")), str(caption.values["end"])) for caption in bare]
    if not bare or not all(re.fullmatch(r"(?i)[\d\s']+(\.0)?|[\d.]+e\+?\d+", edge) for span in spans for edge in span):
        return "s"
    if declared := columns.layout.columns.get("unit"):
        return declared
    lengths = [roughly(end) - roughly(start) for start, end in spans]
    is_whispers = name.lower().endswith(".tsv") and [*map(plain_name, bare[0].source.cells)] == ["start", "end", "text"]
    if columns.fps or any(as_number(caption.values.get(field)) for caption in bare for field in ("fps", "frames")):
        doubt, unit = "it counts frames, so its times may be frames or seconds", "frames"
    elif is_whispers and max(lengths) >= 1000:
        return "ms"
    elif not named and (min(lengths) >= 100 or max(lengths) >= 1000):
        doubt, unit = "its times may be milliseconds or seconds", "ms"
    else:
        return "s"
    raise UnclearError(f"{name}: {doubt}.", f"Add {advice(unit=unit)} or {advice(unit='s')} to say which.")


def _entry(flat: Sequence[FlatRecord], clock: _Clock, columns: Columns, named: bool) -> VideoCaptions:
    """Gather one video's captions, and part them into descriptions."""
    rows, meaning, duration = len({one.row for one in flat}), columns.chosen.get("rows"), clock.video_duration(flat)
    made = [(_caption(one, clock, columns), str(one.values.get("annotator") or "")) for one in flat]
    is_timed = all(caption.span for caption, _ in made)
    if rows > 1 and is_timed and not columns.layout.own:  # A table may have been sorted by any column.
        made.sort(key=lambda pair: pair[0].span or ())
    captions = [caption for caption, _ in made]
    if columns.layout.spoken:
        return VideoCaptions(with_ends(captions), sentences=True, duration=duration, spoken=True)
    # People who took turns along the video wrote one description between them.
    took_turns = is_timed and all((a.end or 0) <= (b.start or 0) + ROUNDING for a, b in pairwise(captions))
    by_annotator = defaultdict(list)
    for caption, annotator in made:
        by_annotator["" if took_turns else annotator].append(caption)
    versions = list(by_annotator.values())
    parted = [part for version in versions for part in _alternatives(version)] if rows > 1 or meaning else versions
    unclear = named and not meaning and len(versions) < min(rows, len(parted))
    if meaning == "references" or (unclear and is_timed and len(versions) > 1):  # Some annotators wrote twice.
        versions, unclear = parted, False
    sentences = not (named and flat) or meaning == "sentences" or rows > 1 or flat[0].listed
    is_prose = len(captions) == 1 and not (sentences or is_timed or captions[0].heard)
    return VideoCaptions(captions, sentences, duration, unclear, is_prose, versions if len(versions) > 1 else [])


def _alternatives(captions: Sequence[Caption]) -> list[list[Caption]]:
    """Part captions as if each untimed one, and each further telling of all the events, were another description."""
    by_span = defaultdict(list)
    for caption in captions:
        by_span[caption.span].append(caption)
    untimed, events = [[caption] for caption in by_span.pop(None, [])], list(by_span.values())
    if any(len(same) == 1 for same in events):
        return [[caption for caption in captions if caption.span], *untimed]
    tellings = range(max(map(len, events), default=0))
    return [[same[turn] for same in events if turn < len(same)] for turn in tellings] + untimed


def _caption(flat: FlatRecord, clock: _Clock, columns: Columns) -> Caption:
    (start, end), values, (where, cells, _), layout = clock.span(flat), flat.values, flat.source, columns.layout
    if start is not None and end is None and "end" not in values and not layout.spoken:
        first = (columns.find(cells).get("start") or columns.find(cells)["span"]).names[0]
        last = next((name for name in columns.unused(cells) if roughly(cells[name]) > roughly(values["start"])), first)
        raise UnclearError(f"{where}: it has a start and no end.", f"Add {advice(start=first, end=last)} to name it.")
    if (start is None) != (end is None) and not layout.spoken:
        raise DataError(f"{where}: only one of start and end is given. Give both or neither.")
    heard = "no" if is_blank(values.get("heard")) else str(values["heard"]).strip().casefold()
    if heard not in ("true", "1", "yes", "false", "0", "no"):
        raise DataError(f"{where}: 'heard' is {heard[:40]!r}. Write true, false or nothing.")
    scores = {field: as_number(values[field]) for field in SCORE_FIELDS if field in values}
    fields: dict[str, Any] = {f: int(n) if f == "index" else n for f, n in scores.items() if n is not None}
    speaker = str(values.get("speaker") or "").strip()
    fields |= {"start": start, "end": end, "speaker": speaker or None, "heard": heard in ("true", "1", "yes")}
    caption = Caption(_text(flat, layout), **fields)
    return caption if layout.own else with_speech_mark(caption)


def _text(flat: FlatRecord, layout: Layout) -> str:
    """A model may have written the text, and its reasoning is no part of it."""
    text = str(flat.values["sentence"])
    return text.strip() if layout.spoken else text if layout.own else without_reasoning(text)


def _is_file(cell: Any) -> bool:
    """Whether a cell holds the name or the local path of a video or of its features."""
    return isinstance(cell, str) and "://" not in cell and len(without_suffix(cell.strip())) < len(cell.strip()) - 2


def _listed(names: Collection[Any]) -> str:
    return first_few([repr(str(name)[:40]) for name in names], 8) or "none"
