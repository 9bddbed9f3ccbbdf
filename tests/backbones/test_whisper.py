import numpy as np
import pytest

from tests.toys.sounds import ToneReader, tone
from vidpara.backbones.whisper import RATE, Utterance, Whisper, complete_part, credible_speech
from vidpara.errors import SettingError
from vidpara.runtime import Runtime
from vidpara.video.audio import stream_audio


def test_windows_skip_silence_and_never_cut_an_utterance():
    samples = np.zeros(600 * RATE, np.float32)
    bursts = [(100, 3), (127, 6), (140, 2), (595, 5)]  # The second lies across the end of the first window.
    for start, length in bursts:
        samples[start * RATE : (start + length) * RATE] = tone(length)
    reader = ToneReader()
    heard = [(c.start, c.end, c.text) for c in reader.transcribe(np.split(samples, 600))]
    assert heard == [(start, start + length, str(length)) for start, length in bursts]
    assert reader.windows == 3


@pytest.mark.parametrize(
    ("written", "kept", "ticks"),
    [
        ([], 0, 1250),
        ([(0, 100, "He stops early.")], 1, 100),
        ([(0, 900, "[Music]"), (900, None, "")], 1, 900),
        ([(0, 1500, "One long utterance")], 1, 1500),
    ],
)
def test_the_next_window_begins_where_speech_may_have_been_missed(written, kept, ticks):
    utterances = [Utterance(*utterance, -0.1, 4) for utterance in written]
    assert complete_part(utterances, 1500, is_last=False) == (utterances[:kept], ticks)


def test_the_stream_is_read_only_one_window_ahead():
    blocks = iter([np.pad(tone(1), (0, RATE))] * 100)
    next(ToneReader().transcribe(blocks))
    assert len(list(blocks)) == 100 - 16


def test_only_credible_words_are_kept():
    audible = np.arange(100) < 50
    utterances = [
        Utterance(0, 10, "[Music] ♪ la la la ♪ (door slams", -0.1, 4),
        Utterance(10, 20, "Red", -1.4, 4),
        Utterance(20, 40, "Thank you.", -0.2, 0.2),
        Utterance(40, 70, "(laughs) Sit down.", -0.3, 4),
        Utterance(70, None, "Thanks for watching!", -0.2, 4),
    ]
    assert list(credible_speech(utterances, audible)) == [(40, 50, "Sit down.")]


@pytest.fixture(scope="module")
def whisper():
    return Whisper("openai/whisper-base", Runtime.choose("cpu", "float32"))


@pytest.mark.slow
@pytest.mark.hub
def test_whisper_hears_speech_at_its_time(real_data, whisper):
    blocks = [np.zeros(40 * RATE, np.float32), *stream_audio(real_data / "speech/rabbit.mp4", 9.5)]
    (heard,) = whisper.transcribe(blocks, "English")
    assert "stops to scratch" in heard.text
    assert 40 <= heard.start < heard.end <= 44.5


@pytest.mark.slow
@pytest.mark.hub
def test_no_words_are_invented_for_a_room_even_without_the_no_speech_probability(real_data, whisper, monkeypatch):
    monkeypatch.setattr("vidpara.backbones.whisper.MAX_NO_SPEECH", 1.0)
    assert list(whisper.transcribe(stream_audio(real_data / "dev/charades/0A8ZT.mp4"))) == []


@pytest.mark.slow
@pytest.mark.hub
def test_whisper_writes_nothing_for_music(whisper):
    time = np.arange(RATE // 2) / RATE
    pitches = 220 * 2 ** (np.random.default_rng(0).choice([0, 2, 4, 7, 9, 12], 20) / 12)
    notes = [sum(np.sin(2 * np.pi * k * pitch * time) / k for k in (1, 2, 3)) * np.exp(-4 * time) for pitch in pitches]
    assert list(whisper.transcribe([0.2 * np.concatenate(notes).astype(np.float32)])) == []
    with pytest.raises(SettingError, match="Klingon"):
        list(whisper.transcribe([], "Klingon"))
