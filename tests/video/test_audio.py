import numpy as np
import pytest
from av.stream import Disposition

from tests.toys import sounds
from vidpara.video.audio import RATE, embedded_subtitles, soundtracks, stream_audio


def loud_spans(blocks):
    samples = np.concatenate(list(blocks))
    loud = samples[: len(samples) // 160 * 160].reshape(-1, 160).std(axis=1) > 0.05
    return (np.flatnonzero(np.diff(loud, prepend=False, append=False)) / 100).tolist()


@pytest.mark.parametrize(
    ("name", "codec", "rate"), [("a.mkv", "pcm_s16le", 8000), ("a.mp4", "aac", 44_100), ("a.ts", "mp2", 48_000)]
)
@pytest.mark.parametrize(("sound_at", "expected"), [(11, [1, 3]), (9, [0, 1])])
def test_sound_is_timed_from_the_first_picture(tmp_path, name, codec, rate, sound_at, expected):
    path = sounds.write(tmp_path / name, [(sound_at, sounds.tone(2, rate))], clock=10, codec=codec, rate=rate)
    assert loud_spans(stream_audio(path)) == pytest.approx(expected, abs=0.06)


def test_a_gap_is_silence_in_short_blocks_and_a_part_is_cut_exactly(tmp_path):
    path = sounds.write(tmp_path / "a.mkv", [(0, sounds.tone(1)), (4, sounds.tone(1))])
    assert loud_spans(stream_audio(path)) == [0, 1, 4, 5]
    assert max(map(len, stream_audio(path))) <= RATE
    assert loud_spans(stream_audio(path, 0.5, 4.25)) == [0, 0.5, 3.5, 3.75]
    assert sum(map(len, stream_audio(path, 2, 3))) == RATE


def test_recordings_that_were_joined_play_one_after_the_other(tmp_path):
    parts = [
        sounds.write(tmp_path / f"{rate}.ts", [(0, np.pad(sounds.tone(1, rate), rate))], codec="mp2", rate=rate)
        for rate in (48_000, 32_000)
    ]
    (tmp_path / "joined.ts").write_bytes(b"".join(part.read_bytes() for part in parts))
    assert loud_spans(stream_audio(tmp_path / "joined.ts")) == pytest.approx([1, 2, 4, 5], abs=0.1)


def test_the_full_subtitle_track_is_read_on_the_pictures_clock(tmp_path):
    cue = "1\n00:00:11,000 --> 00:00:12,500\n{}\n"
    tracks = [(cue.format("EXIT"), Disposition.forced), (cue.format("<i>Grüß</i>\ndich, du."), Disposition.default)]
    (read,) = embedded_subtitles(sounds.write(tmp_path / "a.mkv", clock=10, tracks=tracks))
    assert (read.text.split(), read.start, read.end) == (["Grüß", "dich,", "du."], 1, 2.5)


@pytest.mark.parametrize("right", [1, -1, -0.8, 0])
def test_sound_is_heard_whatever_the_phase_of_its_channels(tmp_path, right):
    path = sounds.write(tmp_path / "a.mkv", [(1, sounds.tone(2))], right=right)
    assert loud_spans(stream_audio(path)) == [1, 3]


@pytest.mark.parametrize(("language", "order"), [(None, [0, 1, 2]), ("en", [2, 1]), ("de", [0, 1]), ("fr", [0, 1, 2])])
def test_tracks_in_the_spoken_language_come_first(tmp_path, language, order):
    path = sounds.write(tmp_path / "a.mkv", [(0, sounds.tone(1))], languages=["ger", "und", "eng"])
    assert soundtracks(path, language) == order


def test_a_video_with_neither(tmp_path):
    path = sounds.write(tmp_path / "a.mp4")
    assert (list(stream_audio(path)), embedded_subtitles(path)) == ([], None)
