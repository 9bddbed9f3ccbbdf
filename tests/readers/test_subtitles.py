import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.readers.advice import follow
from vidpara import Caption, Paragraph, VidparaError, export
from vidpara.readers.captions import read_entries
from vidpara.readers.subtitles import DESCRIPTIONS_NOTE, WORD_JOINER
from vidpara.readers.subtitles import parse_subtitles as parse_entry

SAID = [Caption("Rain & wind came", start=1, end=2.5), Caption("in 1984", start=3, end=64)]
SEGMENTS = [{"id": n, "seek": 0, "start": c.start, "end": c.end, "text": f" {c.text}"} for n, c in enumerate(SAID)]
ASS_HEAD = "[Script Info]\nTitle: x\n\n[Events]\nFormat: Layer, Start, End, Style, Name, MarginL, MarginR, MarginV, Effect, Text\n"  # noqa: E501
FILES = {
    "styled.srt": "1\n00:00:01,000 --> 00:00:02,500 X1:4 X2:60\n"
    '{\\an8}<font color="red"><c.loud>Rain</c></font> &amp; <b>wind\\Ncame\n\n'
    "2\n00:00:03,000 --> 00:01:04,000\nin\n1984\n",
    "double_spaced.srt": "1\n\n00:00:01,000 --> 00:00:02,500\n\nRain & wind came\n\n\n\n"
    "2\n\n00:00:03,000 --> 00:01:04,000\n\nin 1984",
    "padded.vtt": "WEBVTT\n\n00:01.000 --> 00:02.500\n \nRain &amp; wind\n \ncame\n\n"
    "00:02.500 --> 00:03.000\n\n00:03.000 --> 01:04.000\nin 1984\n",
    "named_cues.vtt": "WEBVTT\n \none\n00:01.000 --> 00:02.500\nRain &amp; wind came\n \nNOTE\nhm\n \n"
    "two\n00:03.000 --> 01:04.000\nin 1984\n",
    "youtube.sbv": "0:00:01.000,0:00:02.500\nRain & wind\ncame\n\n0:00:03.000,0:01:04.000\nin\n1984\n",
    "script.ass": ASS_HEAD + "Dialogue: 0,0:00:03.00,0:01:04.00,Default,,0,0,0,,in 1984\n"
    "Comment: 0,0:00:00.00,0:00:09.00,Default,,0,0,0,,check this\n"
    "Dialogue: 0,0:00:00.00,0:00:09.00,Default,,0,0,0,,{\\p1}m 0 0 l 9 9\n"
    "Dialogue: 0,0:00:01.00,0:00:02.50,Default,,0,0,0,,{\\i1}Rain & wind\\Ncame\n"
    "Dialogue: 1,0:00:01.00,0:00:02.50,Default,,0,0,0,,{\\blur2}Rain & wind\\Ncame\n",
    "broadcast.ttml": '<?xml version="1.0"?>\n<tt xmlns="http://www.w3.org/ns/ttml"><body><div>'
    '<p begin="00:00:01.000" end="00:00:02.500">Rain &amp; <span>wind</span><br/>came</p>'
    '<p begin="3s" end="64s">in 1984</p></div></body></tt>',
    "whisper.json": json.dumps({"text": "Rain...", "segments": SEGMENTS, "language": "en"}),
    "whisperx.json": json.dumps({"segments": SEGMENTS, "word_segments": [{"word": "Rain"}], "language": "en"}),
    "segments.json": json.dumps(SEGMENTS),
    "segments.jsonl": "\n".join(map(json.dumps, SEGMENTS)),
    "transformers.json": json.dumps({"text": "", "chunks": [{"timestamp": c.span[:2], "text": c.text} for c in SAID]}),
    "whisper_cpp.json": json.dumps(
        {
            "systeminfo": "AVX = 1",
            "transcription": [{"timestamps": {"from": c.start, "to": c.end}, "text": c.text} for c in SAID],
        }
    ),
    "youtube.json": json.dumps([{"text": c.text, "start": c.start, "duration": c.end - c.start} for c in SAID]),
    "whisper.tsv": "start\tend\ttext\n1000\t2500\tRain & wind came\n3000\t64000\tin 1984\n",
    "empty_row.tsv": "start\tend\ttext\n1000\t2500\tRain & wind came\n2500\t3000\t\n3000\t64000\tin 1984\n",
    "seconds.csv": "start,end,text\n1,2.5,Rain & wind came\n3,64,in 1984\n",
    "whisper.txt": "[00:01.000 --> 00:02.500]  Rain & wind came\n[00:03.000 --> 01:04.000]  in 1984\n",
    "audacity.txt": "1.000000\t2.500000\tRain & wind came\n3.000000\t64.000000\tin 1984\n",
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", FILES)
def test_every_format_gives_one_video_with_what_is_said_and_when(name, tmp_path):
    (path := tmp_path / name).write_text(FILES[name])
    ((video, entry),) = read_entries(path).items()
    assert (video, entry.captions, entry.sentences, entry.spoken) == (path.stem, SAID, True, True)


def test_a_transcripts_whole_numbers_are_seconds_if_they_are_small(tmp_path):
    (path := tmp_path / "a.tsv").write_text("start\tend\ttext\n0\t4\tOne.")
    assert read_entries(path)["a"].captions == [Caption("One.", start=0, end=4)]
    path.write_text("start\tend\ttext\n0\t240\tOne.")
    assert follow(read_entries, path, "milliseconds or seconds")["a"].captions[0].end == 0.24
    (path := tmp_path / "a.csv").write_text("Start;End;Text\n1 000;2 500;One.")
    assert follow(read_entries, path, "milliseconds or seconds")["a"].captions == [Caption("One.", start=1, end=2.5)]


def test_a_last_segment_with_no_end_lasts_as_long_as_it_takes_to_say():
    chunks = [{"timestamp": [0, 2], "text": " One."}, {"timestamp": [2, None], "text": " Two, and three."}]
    (entry,) = read_entries({"text": "One. Two, and three.", "chunks": chunks}).values()
    assert entry.as_sentences() == [Caption("One.", start=0, end=2), Caption("Two, and three.", start=2, end=3)]


@pytest.mark.parametrize(
    "result",
    [
        {"chunks": [{"timestamp": [None, 2], "text": " One and"}, {"timestamp": [2, 3], "text": " two."}]},
        {
            "segments": [
                {"start": a, "end": b, "text": t} for a, b, t in [(0, 0, ""), (0, 2, " One and"), (2, 3, " two.")]
            ]
        },
    ],
)
def test_a_first_segment_may_lack_its_start_or_its_text(result):
    (entry,) = read_entries(result).values()
    assert entry.as_sentences() == [Caption("One and two.", start=0, end=3)]


def test_a_transcripts_quotation_marks_are_text(tmp_path):
    (path := tmp_path / "a.tsv").write_text('start\tend\ttext\n0\t900\t"Go," he said.\n900\t2000\t"Now')
    assert read_entries(path)["a"].prediction == ['"Go," he said.', '"Now']


def parse_subtitles(text, where):
    return parse_entry(text, where).captions


def cues(*timed):
    return "WEBVTT\n\n" + "".join(f"00:{start:06.3f} --> 00:{end:06.3f}\n{text}\n\n" for start, end, text in timed)


@pytest.mark.parametrize("padding", [" \n", "\n", ""])
def test_rolling_captions_give_each_line_once(padding):
    youtube = cues(
        (0, 2, f"{padding}sand<00:00:01.000><c> it</c>"),
        (2, 2.01, "sand it\n "),
        (2.01, 4, "sand it\nagain"),
        (4, 4.01, "again\n "),
        (4.01, 6, "again\nagain"),
    )
    expected = [("sand it", 0, 2), ("again", 2.01, 4), ("again", 4.01, 6)]
    assert [(c.text, c.start, c.end) for c in parse_subtitles(youtube, "a")] == expected
    roll_up = cues((0, 1, "a"), (1, 2, "a\nb"), (2, 3, "a\nb\nc"), (3, 4, "b\nc\nd"))
    assert [caption.text for caption in parse_subtitles(roll_up, "a")] == ["a", "b", "c", "d"]


def test_a_speaker_may_say_the_same_twice():
    assert len(parse_subtitles(cues((0, 1, "No."), (1, 2, "No."), (2, 3, "No.")), "a")) == 3


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("Just prose.", "no subtitle cues"),
        ("1\n00:00:01,000 -> 00:00:02,000\nOne.", "line 2: a cue's times are malformed"),
        ("{10}{50}One.", "in frames"),
        ("[Events]\nFormat: Start, End, Text\nDialogue: 0:00:01.00,0:00:02.00,One.", "ten standard fields"),
        (ASS_HEAD + "Dialogue: 0,soon,later,Default,,0,0,0,,One.", "not readable as ASS"),
        ('<tt xmlns="http://www.w3.org/ns/ttml"><body>', "not readable as TTML"),
    ],
)
def test_bad_subtitles_are_named(text, cause):
    with pytest.raises(VidparaError, match=f"^a.*{cause}"):
        parse_subtitles(text, "a")


def test_a_header_alone_is_a_video_with_no_captions():
    assert parse_subtitles("WEBVTT\n\nNOTE Nothing to say.\n", "a") == []


def test_subtitles_lose_their_styling_and_keep_their_words():
    vtt = "WEBVTT\n\nNOTE hi\n\nintro\n00:01.000 --> 00:02.500 align:start\n<c.a>Tom &amp; <i>Jo</i>\nrun\n\nNOTE bye"
    srt = "1\n00:00:01,000 --> 00:00:02,500\n{\\an8}Tom & <i>Jo</i>\nrun\n"
    assert parse_subtitles(vtt, "a") == parse_subtitles(srt, "a") == [Caption("Tom & Jo run", start=1, end=2.5)]


def test_a_cues_comma_is_always_decimal():
    assert parse_subtitles("1,500 --> 3,000\nOne.", "a") == [Caption("One.", start=1.5, end=3)]


pieces = ["<script>", "-->", "<i>", "&amp;", "{\\an8}", "\\N", "é", "1", "00:00:01,000", "\n\n", " ", "a"]


@given(st.lists(st.lists(st.sampled_from(pieces), max_size=6).map("".join), min_size=1, max_size=3))
def test_any_text_survives_subtitles(texts):
    captions = [Caption(f"{text}.", start=3599.5 + i, end=3601.25 + i) for i, text in enumerate(texts)]
    for format in ("srt", "vtt"):
        written = export.render(Paragraph(captions), format)
        assert written.count("-->") == len(captions)
        assert "<script>" not in written
        read = parse_subtitles(written, "a")
        assert [(c.text, c.span) for c in read] == [(c.sentence, c.span) for c in captions]


def said(text):
    return [(c.speaker, c.text, c.start, c.end) for c in parse_entry(text, "a").as_sentences()]


@pytest.mark.parametrize("label", ["{}: ", "<v {}>", "<v.loud {}>", "- {}: ", ">> {}: ", "{}\n"])
def test_a_speakers_name_is_never_inside_a_sentence(label):
    ann, bo = label.format("Ann Lee"), label.format("Bo")
    text = cues((0, 2, f"{ann}We are late because"), (2, 4, f"{ann}the bus left."), (5, 6, f"{bo}Then we\nwalk."))
    assert said(text) == [("Ann Lee", "We are late because the bus left.", 0, 4), ("Bo", "Then we walk.", 5, 6)]


@pytest.mark.parametrize("name", ["ann lee", "Lee, Ann (she/her)", "Ann's iPhone"])
def test_a_meetings_speakers_may_have_any_screen_name(name):
    text = cues((0, 2, f"{name}: We are late because"), (2, 4, f"{name}: the bus left."), (5, 6, "Bo: Then we walk."))
    assert said(text) == [(name, "We are late because the bus left.", 0, 4), ("Bo", "Then we walk.", 5, 6)]


@pytest.mark.parametrize("cue", ["ANN: Wait\nBO: No.", "<v ANN>Wait</v> <v BO>No.</v>"])
def test_two_speakers_in_one_cue(cue):
    assert said(cues((0, 2, cue))) == [("ANN", "Wait", 0, 2), ("BO", "No.", 0, 2)]


def test_other_labels_are_text():
    texts = ["Step 1: Sand it.", "Step 2: Paint it.", "Let it dry.", "Go on.", "Wait.", "Go home.", "Sleep."]
    assert [text for _, text, *_ in said(cues(*((n, n + 1, text) for n, text in enumerate(texts))))] == texts


@pytest.mark.parametrize(
    "shown",
    [
        ["<u>Sand</u> it well.", "Sand it well.", "Sand <u>it</u> well.", "Sand it <u>well.</u>"],
        ['<font color="red">Sand</font> it well.', *["Sand it well.", "Sand <b>it</b> well.", "Sand it well."]],
        ["Sand", "Sand it", "Sand it very", "Sand it very well."],
    ],
)
def test_a_line_that_is_highlighted_word_by_word_is_said_once(shown):
    text = "Sand it very well." if shown[0] == "Sand" else "Sand it well."
    twice = cues(*((n, n + 1, cue) for n, cue in enumerate(shown * 2)))
    assert said(twice) == [(None, text, 0, 4), (None, text, 4, 8)]


@pytest.mark.parametrize(
    ("first", "second", "whole"),
    [
        ("先把木板的表面", "仔细打磨光滑。", "先把木板的表面仔细打磨光滑。"),
        ("Primero lija toda la superficie", "de la tabla con cuidado.", None),
    ],
)
@pytest.mark.parametrize("in_one_cue", [False, True])
def test_each_sentence_of_bilingual_subtitles_is_in_one_language(first, second, whole, in_one_cue):
    lines = [(0, 2, "First sand the whole surface"), (0, 2, first), (2, 4, "of the board with care."), (2, 4, second)]
    if in_one_cue:
        lines = [(*upper[:2], f"{upper[2]}\n{lower[2]}") for upper, lower in (lines[:2], lines[2:])]
    english = "First sand the whole surface of the board with care."
    assert said(cues(*lines)) == [(None, english, 0, 4), (None, whole or f"{first} {second}", 0, 4)]


def test_a_line_too_short_to_show_its_language_goes_by_its_place():
    english = ["Leave the boards to dry in the shed for", "ten minutes.", "Then sand all their edges smooth."]
    german = ["Lass die Bretter zehn Minuten lang", "im Schuppen.", "Schleife dann alle Kanten glatt."]
    text = cues(*((n, n + 1, "\n".join(lines)) for n, lines in enumerate(zip(english, german, strict=True))))
    assert [text for _, text, *_ in said(text)] == [" ".join(english[:2]), " ".join(german[:2]), english[2], german[2]]


def test_vidparas_own_subtitles_are_descriptions_with_marked_speech():
    srt = f"1\n00:00:01,000 --> 00:00:02,000\nHe presses [Start].{WORD_JOINER}\n"
    vtt = f"WEBVTT\n\n{DESCRIPTIONS_NOTE}\n\n00:01.000 --> 00:02.000\nHe presses [Start].\n"
    for text in (srt, vtt):
        assert not parse_entry(text, "a").spoken
        assert parse_entry(f"{text}\n00:00:02,000 --> 00:00:03,000\n[Speech] Go.", "a").as_sentences() == [
            Caption("He presses [Start].", start=1, end=2),
            Caption("Go.", start=2, end=3, heard=True),
        ]
