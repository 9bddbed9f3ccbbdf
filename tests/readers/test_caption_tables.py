import csv
import datetime
import json
import tracemalloc

import numpy as np
import openpyxl
import pytest

from tests.readers.advice import follow
from vidpara import Caption, VidparaError, VidparaWarning
from vidpara.readers.captions import read_entries, read_predictions

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def table(tmp_path):
    def write(header, *rows):
        with (path := tmp_path / "a.csv").open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([header.split(","), *rows])
        return path

    return write


@pytest.mark.parametrize(
    ("header", "first", "second", "videos"),
    [
        ("id,filename", [1, "2.mp4"], [2, "1.mp4"], ["2.mp4", "1.mp4"]),
        ("id,file", [1, 2], [2, 1], ["2", "1"]),
        ("ID,Movie", [1, "2.MOV"], [2, "1.MOV"], ["2.MOV", "1.MOV"]),
        ("id,name", [1, "2.mp4"], [2, "1.mp4"], ["2.mp4", "1.mp4"]),
        ("id,path", ["c1", "b.mp4"], ["c2", "a.mp4"], ["b.mp4", "a.mp4"]),
        ("id,video_name", ["c1", "b"], ["c2", "a"], ["b", "a"]),
        ("id,url", [1, "https://example.com/x.mp4"], [2, "https://example.com/y.mp4"], ["1", "2"]),
        ("video_id,file", [1, "clips/1.mp4"], [2, "clips/2.mp4"], ["1", "2"]),
    ],
)
def test_a_row_number_is_not_taken_for_the_video(header, first, second, videos, table):
    path = table(f"{header},caption", [*first, "One."], [*second, "Two."])
    assert read_predictions(path) == dict(zip(videos, ["One.", "Two."], strict=True))


@pytest.mark.parametrize(
    ("header", "first", "second", "videos"),
    [
        ("id,name", [1, "Ann"], [2, "Bo"], "12"),
        ("id,movie", ["c1", "a.mp4"], ["c2", "b.mp4"], ["a.mp4", "b.mp4"]),
        ("Film,start,end", ["a", 0, 2], ["b", 0, 2], "ab"),
        ("Film,start,end", ["a.mp4", 0, 2], ["b.mp4", 2, 4], ["a.mp4", "b.mp4"]),
        ("id,start,end", [1, 0, 2], [2, 2, 4], "12"),
        ("Film", ["a"], ["b"], "ab"),
    ],
)
def test_a_video_column_that_is_in_doubt_is_asked_for(header, first, second, videos, table):
    path = table(f"{header},caption", [*first, "One."], [*second, "Two."])
    assert follow(read_predictions, path, "names the video") == dict(zip(videos, ["One.", "Two."], strict=True))
    assert follow(read_predictions, path, "names the video", choice=1) == {"a": ["One.", "Two."]}


def test_a_timed_table_with_no_video_column_describes_one_video(table):
    path = table("start,end,caption,note", [0, 2, "One.", "dark"], [2, 4, "Two.", ""])
    assert read_predictions(path) == {"a": ["One.", "Two."]}


def test_a_table_with_no_header_is_mapped_by_position(tmp_path):
    (path := tmp_path / "a.txt").write_text("a.mp4\tIt rains.\nb.mp4\tIt stops.")
    assert follow(read_predictions, path, "holds the text") == {"a.mp4": "It rains.", "b.mp4": "It stops."}


def test_a_cell_loses_its_outer_spaces_and_json_keeps_them(table):
    assert read_predictions(table("video,sentence", ["a", " One. "])) == {"a": "One."}
    assert read_predictions({"a": " One. "}) == {"a": " One. "}


def test_speech_keeps_its_mark(table):
    rows = [["a", "He waves.", ""], ["a", "Hello.", "TRUE"], ["a", "[Speech, Al] Bye.", "false"]]
    heard = [Caption("Hello.", heard=True), Caption("Bye.", heard=True, speaker="Al")]
    assert read_entries(table("video,sentence,heard", *rows))["a"].captions == [Caption("He waves."), *heard]
    with pytest.raises(VidparaError, match="line 2: 'heard' is 'maybe'"):
        read_entries(table("video,sentence,heard", ["a", "Hello.", "maybe"]))


TEXTS = ['She\'s "in", at last 😀', "Two,\nor three."]


@pytest.mark.parametrize("cell", [repr(TEXTS), json.dumps(TEXTS), str(np.array(TEXTS)), repr(tuple(TEXTS))])
def test_a_list_in_a_cell_is_a_list(cell, table):
    assert read_predictions(table("video,sentence", ["a", cell])) == {"a": TEXTS}
    entry = read_entries(table("video,sentences,timestamps", ["a", cell, [[0, 1], [1, 3]]]))["a"]
    assert entry.captions == [Caption(TEXTS[0], start=0, end=1), Caption(TEXTS[1], start=1, end=3)]


@pytest.mark.parametrize("text", ["[Music]", "[1, 2]", '("Hello")', "[laughs] 'Go' [sighs]"])
def test_other_brackets_are_text(text, table):
    assert read_predictions(table("video,sentence", ["a", text])) == {"a": text}


def test_a_malformed_list_is_refused(table):
    with pytest.raises(VidparaError, match="line 2: a cell holds a malformed list"):
        read_entries(table("video,sentence", ["a", "['It's one.', 'Two.']"]))


def test_one_of_two_languages_must_be_chosen(table):
    path = table("video,caption (en),caption (de)", ["a", "One.", "Eins."])
    assert follow(read_predictions, path, "two columns are named") == {"a": "One."}
    assert read_predictions(path, {"sentence": "caption (de)"}) == {"a": "Eins."}
    with pytest.raises(VidparaError, match=r"no column 'caption \(fr\)'"):
        read_entries(table("video,caption (en)", ["a", "One."]), {"sentence": "caption (fr)"})


def test_many_rows_about_one_video_are_sorted_into_one_paragraph(table):
    rows = (["a.mp4" if second % 2 else "a", second, second, second + 1] for second in reversed(range(5000)))
    assert read_predictions(table("video,sentence,start,end", *rows)) == {"a.mp4": list(map(str, range(5000)))}


@pytest.fixture
def sheet(tmp_path):
    """A sheet with a header, and a function that saves and reads it."""
    book = openpyxl.Workbook()
    book.active.append(["video", "sentence", "start", "end"])

    def read():
        book.save(tmp_path / "a.xlsx")
        entries = read_entries(tmp_path / "a.xlsx")
        return [(video, c.text, c.start, c.end) for video, entry in entries.items() for c in entry.captions]

    return book.active, read


def test_cells_are_read_as_displayed(sheet):
    cells, read = sheet
    cells.append([7, "One._x000D_\nTwo.", 0, 1.2])
    cells.append([None, "Three.", 2, 3])
    cells.append([12, 1984, 0, 1])
    cells.append([datetime.date(2024, 1, 5), "Four.", 0, 1])
    cells["A2"].number_format, cells["A4"].number_format = "000", '"clip_"0000'
    cells.merge_cells("A2:A3")
    assert read() == [
        ("007", "One.\nTwo.", 0, 1.2),
        ("007", "Three.", 2, 3),
        ("clip_0012", "1984", 0, 1),
        ("2024-01-05", "Four.", 0, 1),
    ]


@pytest.mark.parametrize(
    ("number_format", "start", "end", "expected"),
    [
        ("h:mm", datetime.time(0, 5), datetime.time(1, 23), (5, 83)),
        ("[h]:mm", datetime.timedelta(minutes=5), datetime.timedelta(hours=25, minutes=30), (5, 1530)),
        ("hh:mm", datetime.time(0, 0, 5), datetime.time(0, 2), (5, 120)),
        ("mm:ss", datetime.time(0, 0, 5), datetime.time(0, 1, 23, 500_000), (5, 83.5)),
        ("h:mm:ss", datetime.time(0, 5), datetime.time(1, 23), (300, 4980)),
    ],
)
def test_a_typed_1_23_is_83_seconds(number_format, start, end, expected, sheet):
    cells, read = sheet
    cells.append(["a", "One.", start, end])
    cells["C2"].number_format = cells["D2"].number_format = number_format
    assert read() == [("a", "One.", *expected)]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        (["#NAME?", "One.", 0, 1], "A2 holds the error #NAME"),
        ([datetime.datetime(2024, 1, 2, 3), "One.", 0, 1], "A2 into a date"),
        (["a", "One.", 0, datetime.timedelta(hours=25, minutes=30)], "minutes in the cell D2 for hours"),
    ],
)
def test_what_excel_has_spoiled_is_refused(row, cause, sheet):
    cells, read = sheet
    cells.append(row)
    with pytest.raises(VidparaError, match=f"row 2: .*{cause}"):
        read()


def test_a_formatted_cell_far_away_costs_nothing(sheet):
    cells, read = sheet
    cells.append(["a", "One."])
    cells["XFD30"].number_format = "0.00"
    tracemalloc.start()
    try:
        assert read() == [("a", "One.", None, None)]
        assert tracemalloc.get_traced_memory()[1] < 10 * 2**20
    finally:
        tracemalloc.stop()


def test_a_second_sheet_of_captions_is_reported(sheet):
    cells, read = sheet
    cells.append(["a", "One."])
    cells.parent.copy_worksheet(cells)
    with pytest.warns(VidparaWarning, match="only the first is read"):
        read()
