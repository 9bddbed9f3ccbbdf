"""What annotation tools export, also as it is after a spreadsheet or an editor has saved it."""

import csv
import io
import json
import re
import shlex

import pytest

from tests.readers.advice import advised, follow
from vidpara import VidparaError, VidparaWarning
from vidpara.readers.captions import read_entries, read_references

pytestmark = pytest.mark.filterwarnings("error")

ROWS, LANDS = "A man rows, slowly.", "He lands."
BOAT = [("boat", ROWS, 0.5, 3.25), ("boat", LANDS, 3.25, 8)]
FORMS = {
    "hh:mm:ss.ms": ["00:00:00.500", "00:00:03.250", "00:00:08.000"],
    "ss.msec": [0.5, 3.25, 8.0],
    "msec": [500, 3250, 8000],
    "PAL": ["00:00:00:12", "00:00:03:06", "00:00:08:00"],
}


def elan(*forms, tier="description"):
    header = [f"{edge} - {form}" for edge in ("Begin Time", "End Time", "Duration") for form in forms]
    rows = [[FORMS[f][n + step] for step in (0, 1, 0) for f in forms] + [text] for n, text in enumerate([ROWS, LANDS])]
    return [[*header, tier], *rows]


def via(names, *times, metadata=lambda text: {"Activity": text}):
    rows = [
        ["1_x", '["boat.mp4"]', *t, json.dumps(metadata(text))] for t, text in zip(times, [ROWS, LANDS], strict=True)
    ]
    return [["# Exported by VIA"], ["# CSV_HEADER = metadata_id", "file_list", *names.split(), "metadata"], *rows]


def boris(media, comment):
    header = [
        "Observation id",
        "Description",
        media,
        "FPS",
        "Behavior",
        "Start (s)",
        "Stop (s)",
        "Duration (s)",
        comment,
    ]
    return [
        header,
        ["o1", "A calm day on the lake", "boat.mp4", 25, "row", "0.500", "3.250", "2.750", ROWS],
        ["o1", "A calm day on the lake", "boat.mp4", 25, "land", "7.200", "7.200", "NA", LANDS],
        ["o2", "A calm day on the lake", "oar.mp4", 25, "drop", "2.000", "9.000", "7.000", "It sinks."],
    ]


BORIS = [("boat", ROWS, 0.5, 3.25), ("boat", LANDS, 7.2, 7.2), ("oar", "It sinks.", 2, 9)]
MARKERS = [
    ["Marker Name", "Description", "In", "Out", "Duration", "Marker Type", ""],
    ["Shot 1", ROWS, "00:00:01:00", "00:00:04:00", "00:00:03:00", "Comment", ""],
    ["Shot 2", LANDS, "00:00:04:00", "00:00:09:00", "00:00:05:00", "Comment", ""],
]
SHOTS = [("boat", ROWS, 1, 4), ("boat", LANDS, 4, 9)]
TABLES = {
    "ELAN": (elan("hh:mm:ss.ms", "ss.msec"), {}, BOAT),
    "ELAN, milliseconds": (elan("msec", "PAL"), {}, BOAT),
    "ELAN, mapped": (elan("ss.msec", tier="Action"), {"start": "Begin Time - ss.msec", "sentence": "Action"}, BOAT),
    "ELAN, several files": (
        [[*row, "boat.eaf" if n else "File"] for n, row in enumerate(elan("msec"))],
        {},
        BOAT,
    ),
    "VIA": (via("temporal_segment_start temporal_segment_end", [0.5, 3.25], [3.25, 8]), {}, BOAT),
    "VIA 3": (via("flags temporal_coordinates", [0, "[0.5,3.25]"], [0, "[3.25,8]"]), {}, BOAT),
    "VIA, mapped": (
        via("t0 t1", [0.5, 3.25], [3.25, 8]),
        {"video": "file_list", "sentence": "metadata.Activity", "start": "t0", "end": "t1"},
        BOAT,
    ),
    "BORIS 7": (boris("Media file", "Comment start"), {}, BORIS),
    "BORIS 8": (boris("Media file name", "Comment start"), {}, BORIS),
    "BORIS, mapped": (boris("Media file", "Note"), {"video": "Media file", "sentence": "Note"}, BORIS),
    "Premiere": (MARKERS, {}, SHOTS),
    "Premiere, mapped": (MARKERS, {"start": "In", "end": "Out"}, SHOTS),
    "Label Studio": (
        [["annotation_id", "annotator", "caption", "id", "video"], [4, 1, ROWS, 9, "/data/upload/2/0a1b2c3d-boat.mp4"]],
        {},
        [("boat", ROWS, None, None)],
    ),
}
SAVED = {
    "commas": {},
    "semicolons": {"separator": ";"},
    "tabs, as text": {"separator": "\t", "name": "boat.txt"},
    "bars, as text": {"separator": "|", "name": "boat.txt", "title": True},
    "upper case": {"case": str.upper},
    "lower case": {"case": str.lower, "separator": "\t"},
    "padded names": {"case": "{} ".format},
    "a title": {"title": True},
    "Windows": {"newline": "\r\n", "encoding": "utf-8-sig"},
    "old Mac": {"newline": "\r"},
}


@pytest.fixture
def save(tmp_path):
    def write(rows, name="boat.csv", separator=",", case=str, title=False, newline="\n", encoding="utf-8"):
        top = int(len(rows[0]) == 1)  # The header is below any note.
        above = [["Lake study, part 2"], ["Coder", 'the "second" one'], []] if title else []
        rows = [*above, *rows[:top], list(map(case, rows[top])), *rows[top + 1 :]]
        csv.writer(text := io.StringIO(), delimiter=separator, lineterminator="\n").writerows(rows)
        (path := tmp_path / name).write_text(text.getvalue(), encoding, newline=newline)
        return path

    return write


def events(source, columns=None):
    entries = read_entries(source, columns).items()
    return [(video.removesuffix(".mp4"), c.text, c.start, c.end) for video, entry in entries for c in entry.captions]


def references(source, columns=None):
    return read_references([source], columns)


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize("tool", TABLES)
def test_a_tools_table_reads_however_it_was_saved(tool, saved, save):
    rows, columns, expected = TABLES[tool]
    assert events(save(rows, **SAVED[saved]), columns) == expected


def test_elans_tier_is_asked_for_and_other_tiers_rows_are_left_out(save):
    header, first, second = elan("ss.msec", tier="What he does")
    note = ["#file:///D:/boat.mp4 -- offset: 0, duration: 00:00:09.000 / 9.000 / 9000, ms per sample: 40.0"]
    path = save([note, [*header, "Gaze"], [*first, ""], [1, 2, 1, "", "left"], [*second, ""]], separator="\t")
    with pytest.warns(VidparaWarning, match="1 of its 3 records have no text"):
        assert follow(events, path, "which of the columns .* holds the text") == BOAT


@pytest.mark.parametrize("forms", [["hh:mm:ss.ms", "ss.msec"], ["ss.msec"]])
def test_elans_export_with_no_header(forms, save):
    path = save([["default", "", *row] for row in elan(*forms)[1:]], "boat.txt", "\t")
    assert follow(events, path, "holds the text") == BOAT


def test_milliseconds_with_no_header_are_not_taken_for_seconds(save):
    path, columns = save(elan("msec")[1:], "boat.txt", "\t"), {}
    for cause in ("holds the text", "milliseconds or seconds"):
        with pytest.raises(VidparaError, match=cause) as refusal:
            events(path, columns)
        columns |= advised(refusal.value)
    assert events(path, columns) == BOAT


def test_elans_own_file_is_refused_with_the_way_to_export_it(tmp_path):
    (path := tmp_path / "boat.eaf").write_text("<ANNOTATION_DOCUMENT/>")
    with pytest.raises(VidparaError, match="Export As > Tab-delimited Text"):
        read_entries(path)


def test_a_via_project_is_read_as_its_export_is():
    segments = {text: {"vid": "7", "z": times, "xy": [], "av": {"1": text}} for _, text, *times in BOAT}
    project = {"project": {"pname": "Boats"}, "attribute": {"1": {"aname": "Activity"}}, "metadata": segments}
    assert events(project | {"file": {"3": {"fname": "boat.mp4"}}, "view": {"7": {"fid_list": [3]}}}) == BOAT


def test_a_column_that_numbers_the_rows_is_not_advised_as_a_time(save):
    rows = [[number, start, end, text] for number, (_, text, start, end) in enumerate(BOAT)]
    assert follow(events, save([["#", "Source In", "Source Out", "Notes"], *rows]), "holds the text") == BOAT


def test_one_of_vias_attributes_must_be_chosen(save):
    rows = via("temporal_coordinates", ["[0.5,3.25]"], ["[3.25,8]"], metadata=lambda text: {"1": "_DEFAULT", "2": text})
    assert follow(events, save(rows), "holds the text") == BOAT


@pytest.mark.parametrize("cell", [{"text": [ROWS]}, {"en": ROWS, "by": "Al"}, {"a b": {"c": [{"d": ROWS}]}}])
@pytest.mark.parametrize("written", [json.dumps, repr])
def test_an_object_in_a_cell_is_never_a_sentence(cell, written, save):
    path = save([["video", "caption"], ["boat", written(cell)]])
    assert follow(events, path, "holds the text") == [("boat", ROWS, None, None)]


def test_a_timecodes_frames_need_a_rate_from_a_flag_or_a_column(save):
    rows = [["video", "caption", "start", "end"], ["boat", ROWS, "00:00:01:05", "00:00:04:20"]]
    assert follow(events, save(rows), "line 2: it counts frames") == [("boat", ROWS, 1.2, 4.8)]
    path = save([[*rows[0], "Rate"], [*rows[1], 50]])
    assert events(path, {"fps": "Rate"}) == events(path, {"fps": 50}) == [("boat", ROWS, 1.1, 4.4)]


def test_boris_without_comments_does_not_give_the_sessions_description(save):
    with pytest.raises(VidparaError, match="holds the text"):
        events(save([row[:-1] for row in boris("Media file", "")]))


def test_single_times_are_offered_as_points(save):
    path = save([["Observation id", "Behavior", "Time", "Media file name", "Comment"], ["o", "row", 2.5, "boat", ROWS]])
    with pytest.warns(VidparaWarning, match="read without times") as warned:
        events(path)
    assert events(path, advised(warned[0].message)) == [("boat", ROWS, 2.5, 2.5)]


def task(*annotations, video="/data/local-files/?d=my%20clips/boat.mp4"):
    return {"id": 1, "project": 3, "data": {"video": video}, "annotations": list(annotations)}


def annotation(*values, by=1, cancelled=False, box="caption"):
    choice = {"type": "choices", "from_name": "quality", "value": {"choices": ["Good"]}}
    result = [choice, *({"type": "textarea", "from_name": box, "value": value} for value in values)]
    return {"completed_by": by, "was_cancelled": cancelled, "result": result}


def test_each_of_label_studios_annotators_is_a_reference():
    skipped = annotation({"text": ["Skip."]}, by=3, cancelled=True)
    done = task(annotation({"text": [ROWS, LANDS]}), annotation({"text": ["A boat."]}, by=2), skipped)
    with pytest.warns(VidparaWarning, match="1 of its 2 records have no text"):
        found = references([task(video="oar.mp4"), done])
    assert found == {"my clips/boat.mp4": [f"{ROWS} {LANDS}", "A boat."]}


def test_label_studios_regions_are_in_seconds_or_in_frames():
    timed = [{"start": start, "end": end, "text": [text]} for _, text, start, end in BOAT]
    assert events([task(annotation(*timed), video="boat.mp4")]) == BOAT
    ranges = annotation({"ranges": [{"start": 25, "end": 100}], "text": [ROWS]})
    assert follow(events, [task(ranges, video="boat.mp4")], "no frame rate") == SHOTS[:1]


def test_one_of_label_studios_text_boxes_must_be_chosen():
    both = annotation({"text": [ROWS]})
    both["result"] += annotation({"text": ["Blurry"]}, box="notes")["result"]
    assert follow(references, [task(both, video="boat")], "different questions") == {"boat": [ROWS]}


@pytest.mark.parametrize("saved", SAVED)
def test_each_workers_row_is_a_reference(saved, save):
    rows = [
        ["boat", 5, 15, 11, ROWS],
        ["boat", 5, 15, 12, LANDS],
        ["boat", 5, 15, 11, "A boat."],
        ["oar", 1, 2, 12, "Gone."],
    ]
    path = save([["VideoID", "Start", "End", "WorkerID", "Description"], *rows], **SAVED[saved])
    assert {video: sorted(texts) for video, texts in references(path).items()} == {
        "boat": ["A boat.", ROWS, LANDS],
        "oar": ["Gone."],
    }


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ([(0, 4, "Al", "A."), (1, 9, "Bo", "B."), (4, 9, "Al", "C.")], ["A. C.", "B."]),
        ([(0, 4, "Al", "A."), (4, 9, "Bo", "B.")], ["A. B."]),
        ([("", "", "Al", "A."), ("", "", "Bo", "B.")], ["A.", "B."]),
    ],
    ids=["overlapping", "taking turns", "untimed"],
)
@pytest.mark.parametrize("column", ["annotator", "User"])
def test_annotators_describe_a_video_apart_unless_they_take_turns(column, rows, expected, save):
    path = save([["video", "start", "end", column, "caption"], *(["boat", *row] for row in rows)])
    assert references(path) == {"boat": expected}


@pytest.mark.parametrize("times", [(5, 15), ("", "")])
def test_rows_that_may_be_sentences_or_references_are_asked_about(times, save):
    path = save([["video", "start", "end", "caption"], ["boat", *times, ROWS], ["boat", *times, LANDS]])
    assert follow(references, path, "several rows with no times, or the same times") == {"boat": [ROWS, LANDS]}
    assert follow(references, path, "several rows", choice=1) == {"boat": [f"{ROWS} {LANDS}"]}


def test_several_texts_about_one_span_are_references():
    assert references([{"video": "boat", "caption": [ROWS, LANDS], "start": 0, "end": 5}]) == {"boat": [ROWS, LANDS]}


def test_ids_before_captions_are_refused_until_they_are_a_table(tmp_path):
    (path := tmp_path / "a.txt").write_text("b0at_5_15 a man rows\n-0ar_1_2 it sinks\n")
    with pytest.raises(VidparaError, match="Put a tab after each id, and add the first line video<tab>sentence"):
        references(path)
    path.write_text("video\tsentence\nb0at_5_15\ta man rows\n-0ar_1_2\tit sinks\n")
    assert references(path) == {"b0at_5_15": ["a man rows"], "-0ar_1_2": ["it sinks"]}


INSTRUCTIONS = {
    "messages": lambda q, a: {"messages": [{"role": "user", "content": q}, {"role": "assistant", "content": a}]},
    "conversations": lambda q, a: {"conversations": [{"from": "human", "value": q}, {"from": "gpt", "value": a}]},
    "query": lambda q, a: {"query": q, "response": a, "history": []},
    "instruction": lambda q, a: {"instruction": q, "input": "", "output": a},
    "turns": lambda q, a: {"conversation": [{"human": q, "assistant": a}]},
    "prompt": lambda q, a: {"prompt": q, "completion": a},
    "question": lambda q, a: {"question": q, "answer": a},
}


@pytest.mark.parametrize("layout", INSTRUCTIONS)
def test_answers_to_other_questions_never_become_descriptions(layout, tmp_path):
    def lines(*asked):
        records = (INSTRUCTIONS[layout](f"<video>{q}", answer) | {"videos": [video]} for video, q, answer in asked)
        (path := tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, records)))
        return path

    described = [("boat", "What's going on?", ROWS), ("oar", "What's going on?", "It sinks.")]
    expected = {"boat": [ROWS], "oar": ["It sinks."]}
    assert references(lines(*described)) == expected
    assert references(lines(described[0])) == {"boat": [ROWS]}
    path = lines(("boat", "How many men?", "One."), *described)
    assert follow(references, path, "different questions about one video") == expected
    assert references(path, {"question": "going on"}) == expected
    assert references(path, {"question": "any"})["boat"] == ["One.", ROWS]
    for quiz in [("cat", "How many cats?", "There are two."), ("cat", "What is it?", "Asleep.")]:
        assert follow(references, lines(quiz, *described), "different questions") == expected
    with pytest.warns(VidparaWarning, match="it asks 2 questions"):
        references(lines(("cat", "Describe it.", "It naps."), *described))


@pytest.mark.parametrize("header", ["question,text", "Prompt,Caption", "instruction,sentence"])
def test_a_table_with_questions_is_instruction_data(header, tmp_path):
    (path := tmp_path / "a.csv").write_text(f"video,{header}\nboat,How many men?,One.\nboat,Describe it.,He rows.\n")
    assert follow(references, path, "different questions about one video") == {"boat": ["He rows."]}


@pytest.mark.parametrize("layout", [*INSTRUCTIONS.values(), lambda _, answer: {"caption": answer}])
@pytest.mark.parametrize("answer", ["<think>\nOars.\n</think>\n\n{}", "Oars.</think><answer>{}</answer>"])
def test_a_models_reasoning_is_no_part_of_its_answer(layout, answer):
    assert references([layout("Describe it.", answer.format(ROWS)) | {"videos": ["boat"]}]) == {"boat": [ROWS]}
    with pytest.raises(VidparaError, match="no text for boat"):
        references([layout("Describe it.", "<think>I see oars, so") | {"videos": ["boat"]}])


def test_a_path_reaches_into_a_record():
    steps = [{"idx": "1", "content": "A boat lies still."}, {"idx": "-1", "content": ROWS}]
    record = {"video_id": "boat", "timestamp": ["00:00:00.000", "00:00:08.000"], "captions": steps}
    assert events([record], {"sentence": "captions[-1].content"}) == [("boat", ROWS, 0, 8)]
    assert events([record | {"keyframe": [0.0]}]) == [("boat", ROWS, 0, 8)]
    nested = {
        "meta": {"clip": "boat"},
        "shots": [{"at": [1000, 4000], "say": ROWS}, {"at": [4000, 9000], "say": LANDS}],
    }
    assert events([nested], {"video": "meta.clip", "sentence": "shots[].say", "span": "shots[*].at (ms)"}) == SHOTS
    assert (
        events([nested], {"video": "meta.clip", "records": "shots", "sentence": "say", "span": "at", "unit": "ms"})
        == SHOTS
    )


def test_the_commands_take_the_advice_that_they_give(save, run, tmp_path):
    path = save(elan("ss.msec", tier="What he does"))
    (predictions := tmp_path / "predictions.json").write_text(json.dumps({"boat": f"{ROWS} {LANDS}"}))
    for command, shows in [
        (["evaluate", predictions, "--references", path, "--format", "json"], '"rouge_l": 100'),
        (["render", path, "--format", "srt"], "00:00:03,250 --> 00:00:08,000"),
    ]:
        status, _, errors = run(*command)
        assert status == 1
        status, printed, _ = run(*command, *shlex.split(re.search(r"Add (--columns .*) if it is", errors)[1]))
        assert status == 0
        assert shows in printed
