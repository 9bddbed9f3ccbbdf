import json
import warnings

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.readers.advice import follow
from vidpara import Caption, VidparaError
from vidpara.readers.captions import read_entries, read_references

pytestmark = pytest.mark.filterwarnings("error")

PAIRS = [("a", "A cat naps."), ("b", "It rains."), ("a", "A pet sleeps."), ("b", "Drops fall.")]
TWO_EACH = {"a": ["A cat naps.", "A pet sleeps."], "b": ["It rains.", "Drops fall."]}
ONE_EACH = {"a": ["A cat naps."], "b": ["It rains."]}
RECORDS = [{"video": video, "caption": text} for video, text in PAIRS[:2]]
MOVIES = [{"movie": video, "caption": text} for video, text in PAIRS[:2]]


def chat(answer, question="Describe it."):
    return [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]


@pytest.fixture
def file(tmp_path):
    def write(document):
        (path := tmp_path / "file.json").write_text(json.dumps(document, indent=1))
        return path

    return write


LAYOUTS = {
    "coco": (
        {
            "info": {"year": 2020},
            "images": [{"id": "a"}, {"id": "b"}],
            "annotations": [{"id": n, "image_id": video, "caption": text} for n, (video, text) in enumerate(PAIRS)],
        },
        TWO_EACH,
    ),
    "coco with files": (
        {"images": [{"id": 1, "file_name": "2.mp4"}], "annotations": [{"image_id": 1, "caption": "It rains."}]},
        {"2.mp4": ["It rains."]},
    ),
    "coco results": ([{"image_id": video, "caption": text} for video, text in PAIRS[:2]], ONE_EACH),
    "msr-vtt": (
        {
            "videos": [{"video_id": "a", "split": "train"}, {"video_id": "b", "split": "train"}],
            "sentences": [{"video_id": video, "caption": text} for video, text in PAIRS],
        },
        TWO_EACH,
    ),
    "vatex": ([{"videoID": video, "enCap": texts, "chCap": ["猫"]} for video, texts in TWO_EACH.items()], TWO_EACH),
    "llama-factory": ([{"messages": chat(text), "videos": [video]} for video, text in PAIRS], TWO_EACH),
    "llava": (
        [
            {
                "id": n,
                "video": video,
                "conversations": [{"from": "human", "value": "?"}, {"from": "gpt", "value": text}],
            }
            for n, (video, text) in enumerate(PAIRS)
        ],
        TWO_EACH,
    ),
    "trl": (
        [{"messages": chat([{"type": "text", "text": text}], [{"type": "video", "path": v}])} for v, text in PAIRS],
        TWO_EACH,
    ),
    "one chat": ({"messages": chat("It rains.", [{"type": "video", "video": "b"}])}, {"b": ["It rains."]}),
    "video-instruct": ([{"q": "Describe it.", "a": text, "video_id": video} for video, text in PAIRS], TWO_EACH),
    "one split": ({"train": RECORDS}, ONE_EACH),
    "one split by id": ({"val": ONE_EACH}, ONE_EACH),
    "records by id": ({"version": "2", "clips": [{"id": v, "text": text} for v, text in PAIRS[:2]]}, ONE_EACH),
    "records under any key": ({"count": 2, "stuff": RECORDS}, ONE_EACH),
    "nested records": ([{"video": v, "events": [{"text": text}]} for v, text in PAIRS[:2]], ONE_EACH),
    "records under their own video": ({record["video"]: [record] for record in RECORDS}, ONE_EACH),
    "ids beside a version": ({"version": "VERSION 1.0"} | ONE_EACH, ONE_EACH),
    "columns": ({"video": ["a", "b"], "caption": ["A cat naps.", "It rains."]}, ONE_EACH),
    "pandas split": ({"columns": ["video", "caption"], "index": [0, 1], "data": PAIRS[:2]}, ONE_EACH),
    "pandas index": (dict(enumerate(RECORDS)), ONE_EACH),
    "pandas table": ({"schema": {"fields": [{"name": "video"}]}, "data": RECORDS}, ONE_EACH),
    "a wrapper beside metadata": ({"model": "m-1", "info": {"year": 2020}, "predictions": ONE_EACH}, ONE_EACH),
    "one record": (RECORDS[0], {"a": ["A cat naps."]}),
    "one unnamed video": ({"duration": 9, "sentences": ["One", "Two"]}, {"file": ["One. Two."]}),
    "a transcript with no times": ({"text": "It rains.", "language": "en"}, {"file": ["It rains."]}),
    "videos named like splits": ({"train": ["A train passes."], "test": ["It rains."]},) * 2,
    "videos named like fields": ({"video": ["A cat naps."], "end": ["It rains."], "info": ["A sign hangs."]},) * 2,
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_layouts(name, file):
    document, references = LAYOUTS[name]
    assert read_references([file(document)]) == references


@pytest.mark.parametrize(
    ("document", "cause"),
    [
        ({"train": RECORDS, "val": RECORDS}, r"several splits \(train, val\)"),
        ({"first": RECORDS, "second": RECORDS}, "several splits"),
        ({"train": MOVIES, "test": MOVIES}, "several splits"),
        ({"training": ONE_EACH, "validation": ONE_EACH}, "several splits"),
        ({"train": ["a", "b"], "test": ["c"]}, "several splits"),
        ({"name": "left-pad", "main": "index.js"}, "holds the text"),
        ({"title": "A wet day", "description": "It rains."}, "one video's fields or the names of several"),
        ([{"video": "a", "messages": chat("One.") + chat("Two.", "And then?")}], "different questions"),
        ([{"videos": ["a", "b"], "messages": chat("One.")}], "names 2 videos"),
    ],
)
def test_other_documents_are_refused_with_their_cause(document, cause, file):
    with pytest.raises(VidparaError, match=f"file.json.*{cause}"):
        read_entries(file(document))


@pytest.mark.parametrize(
    "document",
    [
        MOVIES,
        {"data": MOVIES},
        {"images": [{"id": 1}], "annotations": MOVIES},
        {"train": RECORDS, "val": RECORDS[:1]},
        {video: {"story": text, "by": "Al"} for video, text in PAIRS[:2]},
        [{"video": video, "output": text} for video, text in PAIRS[:2]],
        [{"film": video, "output": text} for video, text in PAIRS[:2]],
        [{"clip": {"film": video}, "video": video, "notes": [{"body": text}]} for video, text in PAIRS[:2]],
    ],
)
def test_the_advice_to_map_columns_can_be_followed(document, file):
    assert follow(lambda path, columns=None: read_references([path], columns), file(document), "file.json") == ONE_EACH


def test_tacos_counts_frames(file):
    video = {"sentences": ["One."], "fps": 25, "num_frames": 1000}
    entries = read_entries(file({"a": video | {"timestamps": [[50, 900]]}, "early": video | {"timestamps": [[0, 25]]}}))
    assert [(entry.captions, entry.duration) for entry in entries.values()] == [
        ([Caption("One.", start=2, end=36)], 40),
        ([Caption("One.", start=0, end=1)], 40),
    ]


def test_lists_of_starts_and_ends(file):
    entry = read_entries(file({"a": {"start": [0, 2], "end": [2, 5], "text": ["One.", "Two."]}}))["a"]
    assert entry.captions == [Caption("One.", start=0, end=2), Caption("Two.", start=2, end=5)]


texts = st.from_regex(r"[A-Z][a-zé]{1,8}( [a-z0-9,']{1,8}){1,4}\.", fullmatch=True)
SHAPES = {
    "rows": lambda videos: [{"video": video, **event} for video in videos for event in videos[video]],
    "nested": lambda videos: [{"video": video, "events": events} for video, events in videos.items()],
    "results": lambda videos: {"results": videos},
    "database": lambda videos: {"database": {video: {"annotations": events} for video, events in videos.items()}},
    "lists": lambda videos: {
        video: {"sentences": [e["sentence"] for e in events], "timestamps": [e["timestamp"] for e in events]}
        for video, events in videos.items()
    },
}


@settings(max_examples=30)
@given(
    st.dictionaries(st.from_regex(r"v_[\w-]{3}", fullmatch=True), st.lists(texts, min_size=1, max_size=3), min_size=1)
)
def test_any_captions_come_back_from_every_shape(videos):
    events = {v: [{"sentence": t, "timestamp": [n, n + 0.5]} for n, t in enumerate(said)] for v, said in videos.items()}
    expected = {v: [Caption(t, start=n, end=n + 0.5) for n, t in enumerate(said)] for v, said in videos.items()}
    for shape in SHAPES.values():
        assert {video: entry.captions for video, entry in read_entries(shape(events)).items()} == expected


KEYS = "a video id text sentences start end timestamps duration fps segments annotations messages data train images"
documents = st.recursive(
    st.sampled_from([None, True, 0, 30, 1e999, "", "a.mp4", "It rains.", "0:05", "[0, 1]", "['x']", [0, 300]]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS.split()), inner, max_size=5),
    max_leaves=15,
)


@settings(max_examples=150)
@given(documents.filter(lambda document: isinstance(document, list | dict)))
def test_any_document_gives_texts_or_one_line_about_it(document):
    try:
        with warnings.catch_warnings(action="ignore"):
            entries = read_entries(document)
    except VidparaError as error:
        found = [str(error)]
        assert found[0].startswith(f"The {type(document).__name__} of captions")
    else:
        found = [caption.text for entry in entries.values() for caption in entry.captions]
    assert not any(text.startswith("{") or "\n" in text for text in found)
