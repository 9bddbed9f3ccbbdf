import pytest

from tests.readers.advice import advised
from vidpara import VidparaError, VidparaWarning
from vidpara.readers.captions import read_entries
from vidpara.readers.times import seconds

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize("written", [83.5, "83.5", " 83,5 ", "1:23.5", "00:01:23,500", "83.5s", "83500 ms", "８３．５"])
def test_times(written):
    assert seconds(written, "here") == 83.5


@pytest.mark.parametrize(
    ("written", "fps", "frames"),
    [
        ("00:00:01:12", 24, 36),
        ("00:01:00:00", 30000 / 1001, 1800),
        ("00:01:00;02", 29.97, 1800),
        ("00;10;00;00", 29.97, 17982),
    ],
)
def test_timecode_counts_frames_and_drops_numbers_after_a_semicolon(written, fps, frames):
    assert seconds(written, "here", fps=fps) == pytest.approx(frames / fps)


def test_a_timecode_must_fit_its_frame_rate():
    with pytest.raises(VidparaError, match="cannot be at 25 frames"):
        seconds("00:00:01:29", "here", fps=25)


@pytest.mark.parametrize("written", ["12¹", "①"])
def test_a_footnote_mark_is_not_a_digit(written):
    with pytest.raises(VidparaError, match="is not a time"):
        seconds(written, "here")


@pytest.mark.parametrize("written", ["1,095.25", "1.095,25", "1 095,25"])
def test_times_with_thousands(written):
    assert seconds(written, "here") == 1095.25


@pytest.mark.parametrize(
    ("start", "end", "expected"),
    [("0,5", "1,200", 1.2), ("0,000", "1,200", 1.2), ("0.5", "1.200", 1.2), ("0", "1.200", 1.2), ("0", "1 200", 1200)],
)
def test_a_tables_other_times_say_which_mark_is_decimal(start, end, expected, tmp_path):
    (path := tmp_path / "a.csv").write_text(f"video;sentence;start;end\na;One.;{start};{end}")
    assert read_entries(path)["a"].captions[0].end == expected


@pytest.mark.parametrize(("start", "end"), [("0", "1,200"), ("1,095.25", "1,200"), ("0,5", "1.200"), ("0", "1,200 s")])
def test_thousands_are_not_taken_for_a_fraction(start, end, tmp_path):
    (path := tmp_path / "a.csv").write_text(f"video;sentence;start;end\na;One.;{start};{end}")
    with pytest.raises(VidparaError, match=f"a.csv, line 2: '{end}' may be thousands"):
        read_entries(path)


@pytest.fixture
def read(tmp_path):
    def spans_and_duration(header, *rows, **columns):
        (path := tmp_path / "a.csv").write_text("\n".join([f"video,sentence,{header}", *(f"a,One.,{r}" for r in rows)]))
        entry = read_entries(path, columns)["a"]
        return [(caption.start, caption.end) for caption in entry.captions], entry.duration

    return spans_and_duration


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("start (ms),end (ms)", "30000,90000"),
        ("start_ms,endMs", "30000,90000"),
        ("Start [msec],End", "30000,90000"),
        ("Start time in minutes,End time (in min)", "0.5,1.5"),
        ("start (min),end (min)", "0:30,1:30"),
        ("start (mm:ss),end (mm:ss)", "00:30,01:30"),
        ("start_frame,end_frame,fps", "750,2250,25"),
        ("start_frame,stop_frame,start_timestamp,stop_timestamp", "1,2,00:00:30.00,00:01:30.00"),
        ("start,duration", "30,60"),
        ("timestamp,duration", "30,60"),
        ("timestamp", "0:30 - 1:30"),
        ("timestamp", '"(30.0, 90.0)"'),
        ("segment,start,end", "3,30,90"),
    ],
)
def test_a_header_gives_the_unit(header, row, read):
    assert read(header, row) == ([(30, 90)], None)


def test_a_mapping_of_columns_may_give_the_unit(read):
    assert read("t0,t1", "500,2500", start="t0 (ms)", end="t1 (ms)") == ([(0.5, 2.5)], None)
    assert read("start (hh:mm),end (hh:mm)", "0:01,1:00") == ([(60, 3600)], None)


def test_frames_need_a_rate(read):
    with pytest.raises(VidparaError, match="line 2: it counts frames, and gives no frame rate"):
        read("start (frame),end (frame)", "30,150")


@pytest.mark.parametrize(
    ("header", "row", "duration"),
    [("fps", "30", None), ("fps,num_frames", "30,300", 10), ("fps,duration", "30,200", 200)],
)
def test_whole_numbers_beside_a_frame_rate_are_asked_about(header, row, duration, read):
    table = f"start,end,{header}", f"30,150,{row}"
    with pytest.raises(VidparaError, match="may be frames or seconds") as refusal:
        read(*table)
    assert read(*table, **advised(refusal.value)) == ([(1, 5)], duration)
    assert read(*table, unit="s") == ([(30, 150)], duration)
    assert read(table[0], f"30.5,150,{row}") == ([(30.5, 150)], duration)


def test_duration_is_the_videos_unless_it_is_each_events(read):
    spans = [(0, 2.04), (10.5, 14.26)]
    assert read("start,end,duration", "0,2.04,2.0", "10.5,14.26,3.8") == (spans, None)
    assert read("start,end,duration", "0,2.04,2", "10.5,14.26,4") == (spans, None)
    assert read("start,end,duration", "0,2.04,20", "10.5,14.26,20") == (spans, 20)
    assert read("start,end,duration,video_duration", "0,2.04,2", "10.5,14.26,4,20") == (spans, 20)
    assert read("start,end,duration", "0,2.04,2", "10.5,14.26,9") == (spans, None)
    assert read("start,end,duration", "0,2040,2040", unit="ms") == (spans[:1], None)


@pytest.mark.parametrize(
    ("header", "row"), [("clip_start,clip_end", "1,2"), ("In,Out", "0:01,0:02"), ("von,bis", "1,2")]
)
def test_unknown_time_columns_are_named(header, row, read):
    with pytest.warns(VidparaWarning, match="read without times") as warned:
        assert read(header, row) == ([(None, None)], None)
    assert read(header, row, **advised(warned[0].message)) == ([(1, 2)], None)


@pytest.mark.parametrize(
    ("header", "row", "end"), [("start,finish", "1,2", 2), ("start", "1", 1), ("timestamp", "0:01", 1)]
)
def test_a_missing_end_is_asked_for(header, row, end, read):
    with pytest.raises(VidparaError, match="line 2: it has a start and no end") as refusal:
        read(header, row)
    assert read(header, row, **advised(refusal.value)) == ([(1, end)], None)


def test_an_unknown_unit_is_asked_about(read):
    with pytest.raises(VidparaError, match="'ticks' is not a known unit") as refusal:
        read("start (ticks),end (ticks)", "1,2")
    assert read("start (ticks),end (ticks)", "1,2", **advised(refusal.value)) == ([(1, 2)], None)
