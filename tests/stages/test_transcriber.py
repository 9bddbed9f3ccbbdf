import json
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from av.stream import Disposition

from tests.test_manual import ROOT, blocks, commands
from tests.toys import sight, sounds
from vidpara import Pipeline, export
from vidpara.backbones import whisper
from vidpara.errors import DataError
from vidpara.records import Caption, Features, FeatureSpec, Paragraph
from vidpara.stages import transcriber
from vidpara.stages.transcriber import SpeechTranscriber
from vidpara.video.source import Video


def srt(*texts):
    cues = (f"{i + 1}\n00:00:0{2 * i},000 --> 00:00:0{2 * i + 2},000\n{text}\n\n" for i, text in enumerate(texts))
    return "".join(cues)


def said(video, **settings):
    return [sentence.text for sentence in SpeechTranscriber("./never-loaded", **settings).transcribe(video)]


@pytest.fixture
def video(tmp_path):
    path = sounds.write(tmp_path / "talk [1].mkv", tracks=[(srt("Inside."), Disposition.default)])
    return Video(None, path.stem, path, duration=6)


def test_the_order_of_sources(video, tmp_path):
    (tmp_path / "talk [1].part2.srt").write_text(srt("Another video."))
    export.save(Paragraph([Caption("Our own description.", start=0, end=1)]), tmp_path / "talk [1].vtt")
    export.save(Paragraph([Caption("Our own description.", start=0, end=1)]), tmp_path / "talk [1].fr.srt")
    assert said(video) == ["Inside."]
    for ending, text in [("de.srt", "Deutsch."), ("en-GB.sdh.srt", "English."), ("SRT", "Untagged.")]:
        (tmp_path / f"talk [1].{ending}").write_text(srt(text))
        assert said(video) == [text]
    assert said(video, language="de") == ["Deutsch."]
    assert said(video, transcript=tmp_path / "talk [1].part2.srt") == ["Another video."]
    assert said(video, subtitles=False) == [], "there is no sound, so no model is needed"


def test_cues_become_sentences_within_the_part_that_was_opened(video):
    video.path.with_suffix(".srt").write_text(srt("Hello.", "Push the piston", "back in. [Music]", "Bye."))
    part = Video(None, video.id, video.path, offset=3, duration=2.5)
    assert SpeechTranscriber().transcribe(part) == [Caption("Push the piston back in.", start=0, end=2.5, heard=True)]


def test_a_transcript_of_several_videos_is_matched_by_id(tmp_path):
    (file := tmp_path / "all.json").write_text(json.dumps({"a": ["Boil it."], "b": ["Fry it."]}))
    features = Features(np.ones((1, 2), np.float32), np.zeros(1), 1.0, FeatureSpec(2))
    assert said(Video(features, "b"), transcript=file) == ["Fry it."]
    with pytest.raises(DataError, match="has no transcript of it"):
        said(Video(features, "c"), transcript=file)
    with pytest.raises(DataError, match="features have no sound"):
        said(Video(features, "b"))


def test_the_fingerprint_follows_what_would_be_read_and_needs_no_whisper(video):
    file, transcriber = video.path.with_suffix(".srt"), SpeechTranscriber("./never-loaded")
    stamps = [transcriber.fingerprint_for(video.path)]
    for text in "One.", "Two.":
        file.write_text(srt(text))
        stamps.append(transcriber.fingerprint_for(video.path))
    given = SpeechTranscriber("./never-loaded", transcript=file)
    assert len(set(stamps)) == 3
    assert given.fingerprint_for("b.mp4") == stamps[2]
    assert Pipeline(describer=Silent(), transcriber=given).fingerprint()


class Silent:
    def generate(self, video):
        return Paragraph([])


def test_a_folder_of_transcripts_is_listed_once_and_each_is_read_once(tmp_path, monkeypatch):
    for name in "abc":
        (tmp_path / f"{name}.srt").write_text(srt(f"This is {name}."))
        (tmp_path / f"{name}.txt").write_text("The same, with no times.")
    calls = []
    for function in (transcriber.files_under, transcriber.read_transcript):
        spy = partial(lambda real, *args, **kwargs: calls.append(real.__name__) or real(*args, **kwargs), function)
        monkeypatch.setattr(transcriber, function.__name__, spy)
    stage = SpeechTranscriber(transcript=tmp_path)
    assert [stage.transcribe(Video(None, name, duration=6))[0].text for name in "abc"] == [
        f"This is {n}." for n in "abc"
    ]
    assert calls == ["files_under", *["read_transcript"] * 3]


@pytest.mark.parametrize("hour", ["01", "10"])
def test_subtitles_on_an_editors_timeline_start_with_the_video(video, hour):
    video.path.with_suffix(".srt").write_text(f"1\n{hour}:00:00,200 --> {hour}:00:04,000\nCome in.\n")
    assert SpeechTranscriber().transcribe(video) == [Caption("Come in.", start=0.2, end=4, heard=True)]
    video.path.with_suffix(".srt").write_text(f"1\n{hour}:20:00,200 --> {hour}:20:04,000\nCome in.\n")
    with pytest.raises(DataError, match="starts after the end"):
        said(video)


def test_telemetry_is_not_speech_but_numbers_can_be(tmp_path):
    readings = srt(*(f"ISO 100, GPS (8.{n}, -47.2{n}), H {n}.5m" for n in range(3)))
    path = sounds.write(tmp_path / "drone.mkv", tracks=[(readings, Disposition.default)])
    video = Video(None, path.stem, path)
    path.with_suffix(".srt").write_text(readings)
    assert said(video) == []
    with pytest.raises(DataError, match="camera's readings"):
        said(video, transcript=path.with_suffix(".srt"))
    counting = ["Take 2 eggs, 1 cup and 3 figs.", "Bake 20, 30 or 40 minutes."]
    path.with_suffix(".srt").write_text(srt(*counting))
    assert said(video) == counting


def test_the_voice_is_found_on_a_later_track(tmp_path, monkeypatch):
    monkeypatch.setattr(whisper, "Whisper", lambda name, runtime: sounds.ToneReader(name))
    path = sounds.write(tmp_path / "a.mkv", [(1, sounds.tone(2))], languages=["und", "und"])
    assert said(Video(None, "a", path)) == ["2"]


def test_a_config_neither_holds_nor_chooses_a_transcript(video, tmp_path):
    SpeechTranscriber(transcript=video.path, language="de").save_pretrained(tmp_path / "saved")
    config = tmp_path / "saved/config.json"
    assert "talk" not in config.read_text()
    config.write_text(config.read_text().replace('"language"', '"transcript": "private.txt", "language"'))
    assert SpeechTranscriber.from_pretrained(tmp_path / "saved") == SpeechTranscriber(language="de")


@pytest.mark.hub
def test_the_manuals_speech_page_runs(tmp_path, monkeypatch, run):
    class Listener(sounds.ToneReader):
        def transcribe(self, blocks, language=None):
            return [replace(heard, text="Melt the butter first.") for heard in super().transcribe(blocks)]

    sight.script(monkeypatch)
    monkeypatch.setattr(whisper, "Whisper", lambda name, runtime: Listener(name))
    monkeypatch.chdir(tmp_path)
    sounds.write(tmp_path / "talk.mp4", [(1, sounds.tone(2))], codec="aac")
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes/talk.json").write_text('{"segments": [{"start": 1, "end": 3, "text": "Whisk the eggs well."}]}')
    (_, shell), (_, program) = blocks(ROOT / "docs/speech.md")
    heard, page, given = (run(*command) for command in commands(shell))
    assert "[Speech: Melt the butter first.]" in heard[1]
    assert (page[0], export.load("talk.html").speech[0].text) == (0, "Melt the butter first.")
    assert "[Speech: Whisk the eggs well.]" in given[1]
    exec(program, names := {})
    assert names["paragraph"].speech[0].span[:2] == pytest.approx((1, 3), abs=0.2)
