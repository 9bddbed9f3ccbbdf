"""What files call a caption's fields: the usual names, and the mapping of each known layout."""

import shlex
from collections.abc import Mapping
from typing import NamedTuple

VAGUE_NAMES = ("path", "clip", "clipid", "id", "name")  # They name the video in some tables, and not in others.
FIELDS = {  # Each field's usual names. Where a record has several of them, the earliest here is used.
    "video": "video video_id video_name vid video_path video_file video_filename videos youtube_id image_id "
    f"file filename file_name file_path clip_name clip_path {' '.join(VAGUE_NAMES)}",
    "sentence": "sentence caption text description paragraph sentences captions narration transcript",
    "start": "start start_time start_timestamp begin begin_time from onset time_start timestamp_start t_start "
    "segment_start",
    "end": "end end_time end_timestamp stop stop_time stop_timestamp to time_end timestamp_end t_end segment_end",
    "span": "timestamp timestamps segment segments",
    "fps": "fps frame_rate",
    "frames": "num_frames n_frames frame_count total_frames",
    "records": "annotations events segments chunks transcription",
    "annotator": "annotator annotator_id annotator_name worker worker_id rater rater_id coder labeler labeller "
    "user user_id username author",
    "speaker": "speaker speaker_name",
    "prompt": "question prompt instruction",
    "score": "proposal_score",
    **{field: field for field in ("duration", "video_duration", "heard")},
    **dict.fromkeys(("confidence", "text_score", "visual_score", "index"), ""),
}
TIME_FIELDS = ("start", "end", "span", "duration", "video_duration")
SCORE_FIELDS = ("score", "text_score", "visual_score", "confidence", "index")
SETTINGS = ("unit", "rows", "question")  # These keys of a mapping take a value, and not a column. So may "fps".


class Layout(NamedTuple):
    """How a tool or a data set arranges its captions."""

    marks: str = ""  # A JMESPath condition that tells the layout by its names, written in lower case.
    columns: Mapping[str, str] = {}  # A mapping such as a user gives. Other fields go by their usual names.
    spoken: bool = False  # Whether it is a transcript.
    sparse: bool = False  # Whether some of its records rightly have no text.
    own: bool = False  # Whether vidpara wrote it, so that its text and its order are exact.


def advice(**columns: object) -> str:
    """Spell a mapping out, as a flag and for Python. Follow it with a word: a full stop would be copied with it."""
    flag = shlex.join(["--columns", *(f"{key}={value}" for key, value in columns.items())])
    return f"{flag} (in Python, columns={columns})"


def _asks(question: str, answer: str) -> dict[str, str]:
    return {"prompt": question, "sentence": answer, "rows": "references"}


_RESULTS = {"span": "timestamp (s)"} | {field: field for field in SCORE_FIELDS}
_OWN = _RESULTS | {"start": "start (s)", "end": "end (s)", "rows": "sentences"}
_REFERENCES = {"rows": "references"}
_ELAN_FORMS = ("hh_mm_ss_ms", "ss_msec", "msec", "pal", "ntsc")
_TURNS = (  # The text of each turn by some roles. A turn's content is a string, or a list of parts.
    "map(&(content[?text] && join(' ', content[?text].text) || content || value), "
    "(messages || conversations || conversation)[?contains({}, role || from)])"
)

DOCUMENTS = {  # These are told by a whole document, and the others by its first record.
    "submission": Layout("results && external_data", {"records": "results", **_RESULTS}, own=True),
    "results": Layout("results", {"records": "results", **_RESULTS}),
    "YouCook2": Layout("database", {"records": "database", "unit": "s"}),
    "COCO": Layout("images && annotations", {"records": "annotations", **_REFERENCES}),
    "MSR-VTT": Layout("videos && sentences[0].caption", {"records": "sentences", **_REFERENCES}),
}
LAYOUTS = {
    "vidpara's CSV": Layout("video && start && end && sentence && confidence && heard && speaker", _OWN, own=True),
    "COCO or MSR-VTT records": Layout("image_id || sen_id", _REFERENCES),
    "VATEX": Layout("en_cap", {"sentence": "enCap", **_REFERENCES}),
    "TACoS": Layout("timestamps && sentences && fps && num_frames && !duration", {"unit": "frames"}),
    "ShareGPT4Video": Layout("keyframe && captions[0].idx", {"sentence": "captions[-1].content"}),
    "Whisper": Layout("segments[?text] || chunks[?text] || transcription[?text]", {"unit": "s"}, spoken=True),
    "Whisper's segments": Layout("start && text && seek", {"video": "none", "unit": "s"}, spoken=True),
    "ms-swift's turns": Layout("conversation[0].human", _asks("conversation[].human", "conversation[].assistant")),
    "chat": Layout(
        "messages[0] || conversations[0] || conversation[0]",
        _asks(_TURNS.format(["user", "human"]), _TURNS.format(["assistant", "gpt", "model"]))
        | {"video": "(messages || conversations)[].content[] | [?type == 'video'].not_null(video, path, url)"},
    ),
    "ms-swift": Layout("query && response", _asks("query", "response")),
    "TRL": Layout("prompt && (completion || response)", _asks("prompt", "completion || response")),
    "Alpaca": Layout("instruction && output", _asks("instruction", "output")),
    "questions": Layout("question && answer", _asks("question", "answer")),
    "VideoInstruct": Layout("q && a && video_id", _asks("q", "a")),
    "Label Studio": Layout(
        "data.* && annotations && (project || annotations[0].result)",
        {
            "video": "data.video || data.video_url || data.*",
            "records": "annotations[?!was_cancelled] || result[?type == 'textarea'].merge(value, {box: from_name})",
            "annotator": "completed_by",
            "prompt": "box",
            "span": "ranges[0] (frames)",
        },
        sparse=True,
    ),
    "VIA": Layout(
        "file_list && metadata",
        {
            "video": "file_list[]",
            "sentence": "length(metadata || '') > `1` && metadata || metadata.*",  # One of several must be chosen.
            "start": "not_null(temporal_segment_start, temporal_coordinates[0])",
            "end": "not_null(temporal_segment_end, temporal_coordinates[-1])",
        },
        sparse=True,
    ),
    "BORIS": Layout(
        "observation_id && behavior",
        {"video": "media_file_name || media_file", "sentence": "comment_start || comment", "duration": "none"},
        sparse=True,
    ),
    "ELAN": Layout(" || ".join(f"begin_time_{form}" for form in _ELAN_FORMS), {"duration": "none"}, sparse=True),
    "Premiere": Layout("marker_name && in && out", {"start": "in", "end": "out", "duration": "none"}, sparse=True),
}
