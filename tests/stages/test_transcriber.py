import json

import numpy as np
import pytest
from av.stream import Disposition

from tests.toys import sounds
from vidpara import export
from vidpara.errors import DataError
from vidpara.records import Caption, Features, FeatureSpec, Paragraph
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


def test_the_fingerprint_follows_the_file_that_would_be_read(video):
    file, transcriber = video.path.with_suffix(".srt"), SpeechTranscriber()
    stamps = [transcriber.fingerprint_for(video.path)]
    for text in "One.", "Two.":
        file.write_text(srt(text))
        stamps += [transcriber.fingerprint_for(video.path), SpeechTranscriber(transcript=file).fingerprint_for("b.mp4")]
    assert len(set(stamps)) == 5
    assert transcriber.fingerprint_for(video.path) == stamps[3]


def test_a_config_neither_holds_nor_chooses_a_transcript(video, tmp_path):
    SpeechTranscriber(transcript=video.path, language="de").save_pretrained(tmp_path / "saved")
    config = tmp_path / "saved/config.json"
    assert "talk" not in config.read_text()
    config.write_text(config.read_text().replace('"language"', '"transcript": "private.txt", "language"'))
    assert SpeechTranscriber.from_pretrained(tmp_path / "saved") == SpeechTranscriber(language="de")
