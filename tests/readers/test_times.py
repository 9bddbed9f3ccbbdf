import pytest

from vidpara import VidparaError, VidparaWarning
from vidpara.readers.captions import read_entries
from vidpara.readers.times import seconds

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize("written", [83.5, "83.5", " 83,5 ", "1:23.5", "00:01:23,500", "83.5s", "83500 ms", "８３．５"])
def test_times(written):
    assert seconds(written, "here") == 83.5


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
    with pytest.raises(VidparaError, match="line 2: the times are in frames, and no frame rate"):
        read("start (frame),end (frame)", "30,150")


@pytest.mark.parametrize(
    ("header", "row", "expected"),
    [
        ("fps,num_frames", "30,150,30,300", ([(1, 5)], 10)),
        ("fps,duration", "30,150,30,10", ([(1, 5)], 10)),
        ("num_frames,duration", "30,150,300,10", ([(1, 5)], 10)),
        ("fps,num_frames", "1,5,30,300", ([(1, 5)], None)),
        ("fps,duration", "30,150,30,200", ([(30, 150)], 200)),
        ("fps,duration", "30,90,30,60", ([(30, 90)], None)),
        ("fps", "1,5,30", ([(1, 5)], None)),
        ("fps", "30.5,150,30", ([(30.5, 150)], None)),
    ],
)
def test_times_beside_a_frame_rate_are_frames_if_seconds_cannot_fit(header, row, expected, read):
    assert read(f"start,end,{header}", row) == expected


def test_times_that_may_be_frames_or_seconds_are_refused(read):
    with pytest.raises(VidparaError, match="may be frames or seconds"):
        read("start,end,fps", "30,150,30")


def test_duration_is_the_videos_unless_it_is_each_events(read):
    spans = [(0, 2.04), (10.5, 14.26)]
    assert read("start,end,duration", "0,2.04,2.0", "10.5,14.26,3.8") == (spans, None)
    assert read("start,end,duration", "0,2.04,2", "10.5,14.26,4") == (spans, None)
    assert read("start,end,duration", "0,2.04,20", "10.5,14.26,20") == (spans, 20)
    assert read("start,end,duration,video_duration", "0,2.04,2", "10.5,14.26,4,20") == (spans, 20)
    with pytest.warns(VidparaWarning, match="'duration' differs between the rows"):
        assert read("start,end,duration", "0,2.04,2", "10.5,14.26,9") == (spans, None)
    with pytest.raises(VidparaError, match="only one of start and end"):
        read("start,duration", "0,20", "10.5,20")


@pytest.mark.parametrize(
    ("header", "row"), [("clip_start,clip_end", "1,2"), ("In,Out", "0:01,0:02"), ("von,bis", "1,2")]
)
def test_unknown_time_columns_are_named(header, row, read):
    with pytest.warns(VidparaWarning, match="without times, and the columns '{}', '{}'".format(*header.split(","))):
        assert read(header, row) == ([(None, None)], None)


def test_an_unknown_unit_is_named(read):
    with pytest.warns(VidparaWarning, match="'ticks' is not a known unit"):
        read("start (ticks),end (ticks)", "1,2")
