import json
import os
import shutil

import numpy as np
import openpyxl
import pandas
import pytest

from tests.toys import films
from vidpara import CandidateDataModule, Caption, Paragraph, VideoTextDataModule, VidparaError, VidparaWarning, export
from vidpara.backbones.image_encoder import FeatureExtractor
from vidpara.data import Event, Example
from vidpara.data.examples import examples_of
from vidpara.runtime import Runtime

CLEAN = 'video,sentence,start,end\n007,"Zoé sits, then reads.",1.5,83.5\n007,She leaves,90,95\n1e5,A dog barks.,0,2\n'
RECORDS = [
    {"video": "007", "caption": "Zoé sits, then reads.", "start": 1.5, "end": 83.5},
    {"video": "007", "caption": "She leaves", "start": "1:30", "end": 95},
    {"video": "1e5", "caption": "A dog barks.", "timestamp": [0, 2]},
]
EXPECTED = [
    Example(
        "007",
        ("Zoé sits, then reads. She leaves.",),
        (Event("Zoé sits, then reads.", 1.5, 83.5), Event("She leaves", 90, 95)),
    ),
    Example("1e5", ("A dog barks.",), (Event("A dog barks.", 0, 2),)),
]
VARIANTS = {
    "clean.csv": CLEAN.encode(),
    "bom_crlf.csv": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "title_and_blanks.csv": ("My captions, final\n\n" + CLEAN.replace("\n", "\n,,,\n")).encode(),
    "german.csv": "Video;Caption;Start (s);End (s)\n007;She leaves;90;95\n007;Zoé sits, then reads.;1,5;83,5\n1e5;A dog barks.;0;2".encode(),
    "clock.tsv": "END\tSTART\tTEXT\tID\n00:01:23,500\t0:01.5\tZoé sits, then reads.\t007\n1:35\t1:30\tShe leaves\t007\n2\t0\tA dog barks.\t1e5".encode(),
    "records.json": json.dumps(RECORDS).encode(),
    "wrapped.json": json.dumps({"data": RECORDS}).replace('"1e5"', "1e5").encode(),
    "lines_called.json": "\n".join(map(json.dumps, RECORDS)).encode(),
    "array_called.jsonl": json.dumps(RECORDS, indent=1).encode(),
    "lines.jsonl": "\n\n".join(map(json.dumps, RECORDS)).encode(),
}


def read(path, content=None, **options):
    if content is not None:
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return VideoTextDataModule(path, val=0, **options).splits["train"]


@pytest.mark.parametrize("name", VARIANTS)
def test_files_as_people_save_them(name, tmp_path):
    assert read(tmp_path / name, VARIANTS[name]) == EXPECTED


def test_excel_with_columns_of_its_own(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["A cover sheet"])
    sheet = book.create_sheet()
    for row in [["Film", "Was passiert", "Von", "Bis"], *([e.id, *event] for e in EXPECTED for event in e.events)]:
        sheet.append(row)
    book.save(tmp_path / "a.xlsx")
    columns = {"video": "Film", "sentence": "Was passiert", "start": "Von", "end": "Bis"}
    assert read(tmp_path / "a.xlsx", columns=columns) == EXPECTED


def test_untimed_rows_are_what_the_user_says(tmp_path):
    path = tmp_path / "a.csv"
    with pytest.warns(VidparaWarning, match="untimed_rows"):
        assert read(path, "video,sentence\na.mp4,One.\na,Two.")[0].references == ("One. Two.",)
    assert read(path, untimed_rows="references")[0].references == ("One.", "Two.")
    assert len(VideoTextDataModule(path, val=0, untimed_rows="references").train_dataloader().dataset) == 2


def test_rows_with_the_same_times_are_what_the_user_says(tmp_path):
    path = tmp_path / "a.csv"
    with pytest.warns(VidparaWarning, match="or the same times"):
        assert read(path, "video,sentence,start,end\na,One.,0,2\na,Two.,0,2")[0].references == ("One. Two.",)
    assert read(path, untimed_rows="references")[0].references == ("One.", "Two.")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("film,words\na,b", "video=film sentence=words"),
        ("video,sentence\n", "no rows"),
        ("video,sentence\na,He sits, then reads", "line 2: more cells"),
        ('video,sentence\na,"He sits\nb,She reads', "quotes"),
        ("video,sentence\na,\n", "line 2: the sentence is missing"),
        ("video,sentence\n,b\n", "line 2: the video's name is missing"),
        ("video,sentence,start,end\na,b,soon,2", "line 2: 'soon' is not a time"),
        ("video,sentence,start,end\na,b,1,", "line 2: only one of start and end"),
    ],
)
def test_bad_tables_name_the_line(content, cause, tmp_path):
    with pytest.raises(VidparaError, match=f"a.csv.*{cause}"):
        read(tmp_path / "a.csv", content)


def test_times_in_milliseconds_are_noticed(toy, tmp_path):
    rows = "video,sentence,start,end\ntrain0,a,1000,2000\ntrain1,b,3000,4000"
    with pytest.raises(VidparaError, match="in seconds"):
        read(tmp_path / "a.csv", rows, features=toy / "features", step=1)


def test_videos_are_extracted_once_and_again_when_they_change(encoder, tmp_path, monkeypatch):
    extracted = []
    extract = FeatureExtractor.__call__
    monkeypatch.setattr(
        FeatureExtractor, "__call__", lambda self, path: extracted.append(path.stem) or extract(self, path)
    )
    for name, colour in [("a", "red"), ("deep/b", "blue"), ("unused", "green")]:
        films.write(tmp_path / f"clips/{name}.mp4", [colour])
    rows = [{"video": "a.mp4", "sentence": "Red."}, {"video": "b", "sentence": "Blue."}]
    data = VideoTextDataModule(rows, val=0, videos=tmp_path / "clips", extractor=encoder)
    videos = [data.video(example) for example in data.examples("train")]
    assert [(video.duration, video.path.stem) for video in videos] == [(2, "a"), (2, "b")]
    assert data.fingerprint(features=False)
    assert not extracted
    (batch,) = data.train_dataloader()
    assert {video.path for video in batch.videos} == {video.path for video in videos}

    films.write(tmp_path / "clips/a.mp4", ["red", "green"])
    data = VideoTextDataModule(rows, val=0, videos=tmp_path / "clips", extractor=encoder)
    assert [len(data.video(example).features.rows) for example in data.examples("train")] == [4, 2]
    assert extracted == ["a", "b", "a"]


def test_missing_and_unreadable_videos_stop_the_run_or_are_reported(tmp_path):
    films.write(tmp_path / "good.mp4", ["red"])
    (tmp_path / "empty.mp4").touch()
    rows = [{"video": name, "sentence": "Red."} for name in ("good", "empty", "absent")]
    for some, cause in [(rows, r"1 of 3 videos are missing \(absent\)"), (rows[:2], r"1 of 2 .*\(empty\).*is empty")]:
        with pytest.raises(VidparaError, match=cause):
            VideoTextDataModule(some, val=0, videos=tmp_path).setup()
    data = VideoTextDataModule(rows, val=0, videos=tmp_path, skip_missing=True)
    with pytest.warns(VidparaWarning, match="left out 2.*is empty"):
        assert ([example.id for example in data.examples("train")], data.skipped) == (["good"], ["empty", "absent"])


@pytest.mark.parametrize("table", [list, pandas.DataFrame])
def test_tables_in_memory(table):
    rows = [{"video": e.id, "text": text, "start": a, "end": b} for e in EXPECTED for text, a, b in e.events]
    assert VideoTextDataModule(table(rows), val=0).splits == {"train": EXPECTED}
    data = VideoTextDataModule(table(rows[:2]), val=table(rows[2:]))
    assert data.splits == {"train": EXPECTED[:1], "val": EXPECTED[1:]}


def test_features_in_memory():
    rows = [{"video": "a.mp4", "sentence": "One."}, {"video": "b", "sentence": "Two."}]
    arrays = {"a": np.ones((3, 4)), "b": np.full((5, 4), 2.0)}
    (batch,) = VideoTextDataModule(rows, val=0, features=arrays, step=2).train_dataloader()
    assert {video.id: (video.duration, video.features.rows.sum()) for video in batch.videos} == {
        "a.mp4": (6, 12),
        "b": (10, 40),
    }


def ids(data):
    return {name: [example.id for example in examples] for name, examples in data.splits.items()}


def table(*videos):
    return [{"video": video, "sentence": "A square moves."} for video in videos]


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data") / "clips"
    for colour in films.COLOURS:
        films.write(folder / f"{colour}.mp4", [colour], seconds=3)
    shutil.copy(folder / "red.mp4", folder / "copy.mp4")
    return folder


@pytest.mark.parametrize(("source", "again"), [("videos", "clips/red.mp4"), ("videos", "copy"), ("features", "copy")])
def test_a_video_in_two_tables_is_kept_out_of_training(source, again, clips):
    arrays = {"red": np.eye(3)[:1], "copy": np.eye(3)[:1], "green": np.eye(3)[1:2], "blue": np.eye(3)[2:]}
    given = {source: clips if source == "videos" else arrays}
    data = VideoTextDataModule(table("green", again), val=table("red", "blue"), **given)
    with pytest.warns(VidparaWarning, match=f"Left 1 videos out of train, since val has them too: {again}"):
        assert ids(data) == {"train": ["green"], "val": ["red", "blue"]}
    if source == "features":
        assert data.feature_stats.mean == [0, 1, 0]
    with pytest.raises(VidparaError, match="Every train video is also in test"):
        VideoTextDataModule(table(again), val=0, test=table("red"), **given).setup()


def test_with_text_alone_splits_are_kept_apart_by_name():
    data = VideoTextDataModule(table("clips/a.mp4", "b", "x/d", "c.mp4"), val=table("a", "y/d", "c"), test=table("c"))
    with pytest.warns(VidparaWarning, match="Left"):
        assert ids(data) == {"train": ["b", "x/d"], "val": ["a", "y/d"], "test": ["c"]}


@pytest.mark.parametrize("arrays", [[np.eye(3), np.eye(3)], [np.full((2, 3), 7), np.full((5, 3), 7)]])
def test_videos_that_cannot_be_told_apart_are_refused(arrays):
    with pytest.raises(VidparaError, match="all 2 training videos look identical"):
        VideoTextDataModule(table("a", "b"), val=0, features=dict(zip("ab", arrays, strict=True))).setup()


def test_speech_and_wordless_sentences_are_no_targets():
    said = [Caption("Hi.", start=0, end=1, heard=True), Caption("...", start=1, end=2)]
    seen = Caption("-18 °C", start=2, end=3)
    with pytest.warns(VidparaWarning, match="left out 1 rows of speech and 1 sentences with no word"):
        assert examples_of("a.csv", [("a", [[*said, seen]], None)]) == [Example("a", ("-18 °C.",), (("-18 °C", 2, 3),))]
    with pytest.raises(VidparaError, match=r"a\.csv: its videos have no text, or only speech \(a\)"):
        examples_of("a.csv", [("a", [said[:1]], None)])
    with pytest.raises(VidparaError, match="the video a has only sentences with no word"):
        VideoTextDataModule([{"video": "a", "sentence": "?!"}], val=0).setup()
    with pytest.raises(VidparaError, match="The text of a has no word"):
        CandidateDataModule({"a": ["One."]}, {"a": "- -"}, val=0).setup()


@pytest.mark.parametrize("kind", ["csv", "json", "srt", "vtt"])
def test_speech_in_a_file_of_results_is_no_target(kind, tmp_path):
    captions = [Caption("A dog runs.", start=0, end=1), Caption("Hello there.", start=1, end=2, heard=True)]
    export.save(Paragraph(captions, video_id="a"), tmp_path / f"a.{kind}")
    with pytest.warns(VidparaWarning, match="left out 1 rows of speech"):
        (example,) = read(tmp_path / f"a.{kind}")
    assert (example.references, example.events) == (("A dog runs.",), (("A dog runs.", 0, 1),))


def test_speech_inside_a_pasted_paragraph_is_no_target():
    text = Paragraph([Caption("A dog runs."), Caption("Sit [now].", heard=True), Caption("It sits.")]).text
    with pytest.warns(VidparaWarning, match="left out 1 rows of speech"):
        (example,) = VideoTextDataModule([{"video": "a", "sentence": text}], val=0).examples("train")
    assert example.references == ("A dog runs. It sits.",)


def test_a_blank_video_in_corrected_results_is_left_out_by_name(tmp_path):
    results = {"a": [{"sentence": "A dog runs."}], "b": [], "c": [{"sentence": "Hello.", "heard": True}]}
    with pytest.warns(VidparaWarning, match="left out 2 videos that have no text, or only speech: b, c"):
        assert read(tmp_path / "a.json", json.dumps({"results": results})) == [Example("a", ("A dog runs.",))]


def test_times_from_before_the_clips_were_cut_are_named_as_such(clips):
    rows = [row | {"start": start, "end": start + 3} for row, start in zip(table("red", "blue"), [140, 2], strict=True)]
    with pytest.raises(VidparaError, match=r"cut already, so their times are another video's \(red lasts 3 s"):
        VideoTextDataModule(rows, val=0, videos=clips).setup()


def test_times_in_another_unit_are_not_clipped_to_fit(clips):
    rows = [row | {"start": 0, "end": 2500} for row in table("red", "blue")]
    with pytest.raises(VidparaError, match=r"2 of 2 events .* \(red lasts 3 s, and is annotated up to 2500 s\)"):
        VideoTextDataModule(rows, val=0, videos=clips).setup()


def test_a_table_in_another_encoding_is_read_when_that_is_named(tmp_path):
    assert read(tmp_path / "a.csv", CLEAN.encode("cp1252"), encoding="cp1252") == EXPECTED
    data = CandidateDataModule(tmp_path / "a.csv", tmp_path / "a.csv", val=0, encoding="cp1252")
    assert data.examples("train")[0].candidates[0].text == "Zoé sits, then reads."


def test_cached_features_follow_the_bytes_and_the_precision_and_the_identity_only_the_bytes(
    clips, encoder, tmp_path, monkeypatch
):
    def load(folder, precision):
        monkeypatch.setattr(Runtime, "of_this_rank", lambda: Runtime.choose("cpu", precision))
        data = VideoTextDataModule(table("red", "blue"), val=0, videos=folder, extractor=encoder, cache=tmp_path / "c")
        assert data.feature_spec
        return data.fingerprint(), len(list(tmp_path.glob("c/*/*.npz")))

    first, files = load(clips, "float32")
    moved = shutil.copytree(clips, tmp_path / "moved", copy_function=shutil.copy)
    assert [files, load(moved, "float32"), load(moved, "bfloat16")] == [2, (first, 2), (first, 4)]
    date = (moved / "red.mp4").stat().st_mtime_ns
    os.utime(shutil.copy(moved / "green.mp4", moved / "red.mp4"), ns=(date, date))
    changed, files = load(moved, "float32")
    assert (changed != first, files) == (True, 5)
