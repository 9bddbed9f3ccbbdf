import textwrap

import pytest

from vidpara import Caption, VidparaError
from vidpara.readers.plain_text import parse_plain_text

SENTENCES = [
    "We start by sanding the whole board along the grain.",
    "Ask Dr. Lee which of the two oils suits it.",
    "Wipe the oil on and leave it for a night.",
]


@pytest.mark.parametrize("width", [20, 35, 50, 72, 1000])
def test_prose_gives_whole_sentences_however_it_is_wrapped(width):
    entry = parse_plain_text(textwrap.fill(" ".join(SENTENCES), width), "a")
    assert entry.spoken
    assert [caption.text for caption in entry.as_sentences()] == SENTENCES


@pytest.mark.parametrize(
    "lines",
    [
        SENTENCES,
        ["a man walks in", "he sits down.", "he reads"],
        ["A man walks in", "He sits down"],
        ["One.", "[Music] plays.", "10:30 is late."],
        ["200g flour", "50ml milk", "Mix them."],
    ],
)
def test_one_caption_a_line_stays_as_it_is(lines):
    entry = parse_plain_text("\n".join(lines), "a")
    assert (entry.spoken, entry.as_sentences()) == (False, list(map(Caption, lines)))


@pytest.mark.parametrize(
    "turn",
    [
        "{0}  0:{1}  \n{2}\n",
        "[{0}] 00:00:{1}\n{2}",
        "{0} (00:{1}):\n{2}",
        "[00:00:{1}] {0}: {2}",
        "{0} [0:{1}]: {2}",
        "{0}: 0:{1}\n{2}",
    ],
)
def test_a_transcripts_headers_give_speakers_and_times(turn):
    turns = [("Ann Lee", "02", "We go. Now go."), ("Speaker 2", "13", "That suits me!!")]
    text = "\n".join(["Weekly meeting", *(turn.format(*fields) for fields in turns), "Transcribed by example.org"])
    assert parse_plain_text(text, "a").as_sentences() == [
        Caption("We go.", start=2, end=7.077, speaker="Ann Lee"),
        Caption("Now go.", start=7.077, end=13, speaker="Ann Lee"),
        Caption("That suits me!!", start=13, end=14, speaker="Speaker 2"),
    ]


def test_several_people_may_speak_under_one_time():
    entry = parse_plain_text("00:00:00\nAnn: Are you\nready?\nBo: Yes.\n00:05:00\nAnn: Good.", "a")
    said = [(c.speaker, c.text, c.start) for c in entry.as_sentences()]
    assert said == [("Ann", "Are you ready?", 0), ("Bo", "Yes.", 0), ("Ann", "Good.", 300)]


@pytest.mark.parametrize("opening", ["", "Weekly sync\nAttendees\nAnn, Bo\nTranscript\n00:00:00\n\n"])
@pytest.mark.parametrize(
    "notice",
    [
        "Meeting ended after 00:04:10 👋\n\nThis editable transcript was computer generated and might contain errors.",
        "Transcription ended after 00:04:10",
        "Ann Lee stopped transcription",
    ],
)
def test_what_a_meeting_tool_adds_was_not_said(opening, notice):
    entry = parse_plain_text(f"{opening}Ann: It ended after noon.\nBo: Yes.\nAnn: Good.\n{notice}\n", "a")
    said = [(c.speaker, c.text) for c in entry.as_sentences()]
    assert said == [("Ann", "It ended after noon."), ("Bo", "Yes."), ("Ann", "Good.")]


@pytest.mark.parametrize("mark", ["{}. ", "{}) ", "- ", "• "])
def test_the_marks_of_a_list_are_no_part_of_its_captions(mark):
    lines = ["2 men walk in", "3 dogs follow them", "they sit down"]
    entry = parse_plain_text("\n".join(mark.format(n) + line for n, line in enumerate(lines, 1)), "a")
    assert (entry.spoken, entry.captions) == (False, list(map(Caption, lines)))


def test_markdown_is_prose():
    entry = parse_plain_text("# Oiling\n\nSand the board. Wipe the\ndust off.\n\n- Oil it.\n- Let it dry.", "a")
    expected = ["Oiling", "Sand the board.", "Wipe the dust off.", "Oil it.", "Let it dry."]
    assert [caption.text for caption in entry.as_sentences()] == expected


def test_a_dialogue_without_times():
    entry = parse_plain_text("Ann: Are you\nready?\nBo: Yes. Go.", "a")
    assert [(c.speaker, c.text) for c in entry.as_sentences()] == [
        ("Ann", "Are you ready?"),
        ("Bo", "Yes."),
        ("Bo", "Go."),
    ]


def test_vidparas_own_text_keeps_its_speech_apart_and_loses_its_titles():
    entry = parse_plain_text("## 0:00 Start\nHe waves. [Speech: Hi. Press [A].]\n\n## 1:02:05 End\nHe goes.", "a")
    heard = [Caption("Hi.", heard=True), Caption("Press [A].", heard=True)]
    assert (entry.spoken, entry.captions) == (False, [Caption("He waves."), *heard, Caption("He goes.")])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[00:01.00]One\n[00:04.00]Two", "hold times"),
        ("a.mp4 One.\nb.mov Two.", "begin with ids"),
        ("-Ab3_5_9 a dog runs\n-Ab3_5_9 a dog is running", "begin with ids"),
        ("QxabCdEfghi a dog runs\nZkLmNoPqrst a cat naps", "begin with ids"),
        ("1 a dog runs\n1 a dog is running\n2 a cat naps", "begin with ids"),
        ("v1 a dog runs\nv2 a cat naps", "begin with ids"),
        ("9: a dog runs\n17: a cat naps", "begin with ids"),
        ("dog,a dog runs\ncat,a cat naps", "begin with ids"),
        ("dog: It runs. [Speech: Sit.]\ncat: It naps.", "begin with ids"),
        ("AO8RW 0.0 6.9##one.\nAO8RW 7.0 9.0##two.", "hold times"),
        ("<!DOCTYPE html>\n<p>Sign in</p>", "HTML"),
    ],
)
def test_other_text_is_not_taken_for_prose(text, cause):
    with pytest.raises(VidparaError, match=f"^a: .*{cause}"):
        parse_plain_text(text, "a")
