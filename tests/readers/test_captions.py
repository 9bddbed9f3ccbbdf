import json
from argparse import ArgumentParser

import numpy as np
import pandas as pd
import pytest

from vidpara import Caption, Paragraph, VidparaError, VidparaWarning
from vidpara.cli.flags import add_columns
from vidpara.metrics.paragraph import joined
from vidpara.readers.captions import read_entries, read_predictions, read_references, read_transcript

LAYOUTS = {
    "submission": {"results": {"a": [{"sentence": "One.", "timestamp": [0, 1]}, {"sentence": "Two."}]}},
    "paragraphs": {"a": "One. Two."},
    "lists": {"a": ["One. Two."]},
    "annotations": {"a": {"duration": 3, "sentences": ["One.", "Two."], "timestamps": [[0, 1], [1, 3]]}},
    "youcook2": {"database": {"a": {"annotations": [{"sentence": "One.", "segment": [0, 1]}, {"Caption": "Two."}]}}},
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_every_layout_reads_on_either_side(layout, encoding, tmp_path):
    path = tmp_path / "file.json"
    path.write_text(json.dumps(LAYOUTS[layout], indent=1), encoding, newline="\r\n")
    assert joined(read_predictions(path)["a"]) == "One. Two."
    assert read_references([path, path]) == {"a": ["One. Two."] * 2}


TABLES = {
    "a.csv": "Video;Caption;Start;End\n007;Two.;1,5;3\n8;Other.;0;1\n007;One.;0;1,5",
    "a.jsonl": '{"id": "007", "text": "One. Two."}\n{"id": 8, "text": "Other."}',
    "lines.json": '{"id": "007", "text": "One. Two."}\n{"id": 8, "text": "Other."}',
    "records.json": '{"data": [{"video": "007", "text": "One. Two."}, {"video": 8, "text": "Other."}]}',
}


@pytest.mark.parametrize("name", TABLES)
def test_the_tables_that_train_also_read_on_either_side(name, tmp_path):
    (path := tmp_path / name).write_text(TABLES[name])
    assert {video: joined(text) for video, text in read_predictions(path).items()} == {
        "007": "One. Two.",
        "8": "Other.",
    }
    assert read_references([path]) == {"007": ["One. Two."], "8": ["Other."]}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "empty"),
        ("{'a': 1}", "not valid JSON"),
        ('{"a": "x", "a": "y"}', "appears twice"),
        ('{"a": 3}', "no caption"),
        ('{"a": [0.5, 0.7]}', "no caption"),
        ('{"a": [{"sentence": null}]}', "no caption"),
        ('{"a": {"sentences": ["x"], "timestamps": [[0, 1], [1, 2]]}}', "differ in number"),
        ('{"a": [{"sentence": "x", "timestamp": [0, Infinity]}]}', "not a time"),
        ('{"a": [{"sentence": "x", "timestamp": [0, "1,200"]}]}', "may be thousands"),
        ('{"results": {}}', "no videos"),
        ("[" * 100_000, "nested too deeply"),
    ],
    ids=lambda value: value[:20],
)
def test_bad_files_are_named(content, cause, tmp_path):
    (tmp_path / "bad.json").write_text(content)
    with pytest.raises(VidparaError, match=f"bad.json.*{cause}"):
        read_entries(tmp_path / "bad.json")


def test_records_and_data_frames_read_as_files_do():
    records = [
        {"film": 7, "caption": "Two.", "start": 2.0, "end": 3.5},
        {"film": 7, "caption": "One.", "timestamp": np.array([0, 2])},
        {"film": 8, "caption": ("Other.",)},
    ]
    expected = {"7": [Caption("One.", start=0, end=2), Caption("Two.", start=2, end=3.5)], "8": [Caption("Other.")]}
    frame = pd.DataFrame(records)
    for source in (records, iter(records), frame, frame.set_index("film"), frame.convert_dtypes(), frame.to_dict()):
        assert {video: e.captions for video, e in read_entries(source, {"video": "film"}).items()} == expected
    assert read_predictions({7: Paragraph(expected["7"]), "8": "Other."}) == {"7": ["One.", "Two."], "8": "Other."}
    with pytest.raises(VidparaError, match="The DataFrame of captions, record 2: the sentence is missing"):
        read_entries(pd.DataFrame({"video": ["a", "b"], "sentence": ["One.", np.nan]}))


def test_one_mapping_of_columns_serves_predictions_and_references(tmp_path):
    (own := tmp_path / "own.csv").write_text("Film,text,What happens\na,A title,One.")
    (usual := tmp_path / "usual.csv").write_text("video,sentence\na,Two.")
    add_columns(parser := ArgumentParser())
    columns = parser.parse_args(["--columns", "video=Film", "sentence=what happens"]).columns
    with pytest.warns(VidparaWarning, match="usual.csv: there is no column 'Film'"):
        assert read_references([own, usual], columns) == {"a": ["One.", "Two."]}
    with pytest.raises(VidparaError, match=r"usual\.csv: there is no column 'Film'"):
        read_entries(usual, columns)


@pytest.mark.parametrize(
    ("key", "value", "choice"), [("film", "a", "video"), ("unit", "ticks", "ms"), ("rows", "a", "sentences")]
)
def test_a_wrong_mapping_is_refused_with_the_choices(key, value, choice):
    with pytest.raises(VidparaError, match=f"Choose from: {choice},"):
        read_entries({"a": "One."}, {key: value})


def test_json_keeps_its_order_and_says_if_that_is_not_time_order():
    late, early = {"sentence": "Two.", "timestamp": [5, 9]}, {"sentence": "One.", "timestamp": [0, 5]}
    entry = read_entries({"results": {"a": [late, early]}})["a"]
    assert (entry.prediction, entry.out_of_order) == (["Two.", "One."], True)
    assert (entry.in_time_order().prediction, entry.in_time_order().out_of_order) == (["One.", "Two."], False)


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.txt", "One.\n\n[Music] plays.\n10:30 is late.", {"a": ["One.", "[Music] plays.", "10:30 is late."]}),
        ("a.txt", '{"b": "One."}', {"b": "One."}),
        ("a.txt", "video\tcaption\nb\tOne.", {"b": "One."}),
        ("a", "1\n00:00:01,000 --> 00:00:02,000\nOne.", {"a": ["One."]}),
    ],
)
def test_a_text_file_is_read_by_its_content(name, content, expected, tmp_path):
    (tmp_path / name).write_text(content)
    assert read_predictions(tmp_path / name) == expected


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.txt", '{"a": "One.",\n"b": ', "not valid JSON"),
        ("a.txt", "<!DOCTYPE html>\n<p>Sign in</p>", "HTML"),
        ("a.yaml", "a: One.\nb: Two.", r"not read from \.yaml"),
        ("a.xml", '<transcript><text start="0">One.</text></transcript>', "it is XML"),
        ("a.mp4", "...", "a video or its features, not captions"),
    ],
)
def test_other_files_are_not_taken_for_prose(name, content, cause, tmp_path):
    (tmp_path / name).write_text(content)
    with pytest.raises(VidparaError, match=f"{name}.*{cause}"):
        read_entries(tmp_path / name)


def test_a_transcript_is_refused_with_advice_that_needs_no_mapping(tmp_path):
    (path := tmp_path / "a.csv").write_text("start,end,text\n1000,2500,One.")
    with pytest.raises(VidparaError, match=r"milliseconds or seconds\. Save it as SRT") as refusal:
        read_transcript(path)
    path.write_text(str(refusal.value).partition("the header ")[2].rstrip(".") + "\n1,2.5,One.")
    assert read_transcript(path)["a"].captions == [Caption("One.", start=1, end=2.5)]


def test_an_empty_result_in_a_folder_is_a_video_with_no_captions(tmp_path):
    (tmp_path / "a.srt").write_text("1\n00:00:01,000 --> 00:00:02,000\nOne.")
    (tmp_path / "blank.srt").touch()
    with pytest.warns(VidparaWarning, match="blank.srt hold no text"):
        assert read_predictions(tmp_path) == {"a": ["One."], "blank": []}
