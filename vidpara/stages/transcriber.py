"""A video's speech as timed sentences: from a transcript, from subtitles, or by speech recognition."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from vidpara.errors import DataError
from vidpara.export.subtitles import DESCRIPTIONS_NOTE
from vidpara.paths import PathLike
from vidpara.progress import track
from vidpara.readers.captions import read_entries
from vidpara.records import Caption
from vidpara.runtime import Runtime
from vidpara.storage import hub
from vidpara.storage.caching import digest, file_stamp
from vidpara.storage.pretrained import Pretrained
from vidpara.storage.text_files import read_text
from vidpara.text.fragments import join_fragments
from vidpara.text.ids import match_ids
from vidpara.video.source import Video

if TYPE_CHECKING:
    from vidpara.backbones.whisper import Whisper

# What follows the video's stem in the name of its subtitles: ".srt", ".de.srt", ".pt-BR.sdh.vtt".
_SUBTITLE_ENDING = re.compile(
    r"(?:\.(?P<language>[a-z]{2,3})(?:[-_][a-z]{2,4})?)?(?:\.(?:sdh|cc))?\.(?:srt|vtt|ass|ssa|sbv|ttml)", re.IGNORECASE
)


@dataclass
class SpeechTranscriber(Pretrained):
    r"""Finds what is said in a video.

    It takes the first of these that exists: the `transcript`, a subtitle file beside the video (``talk.srt`` or
    ``talk.en.vtt`` for ``talk.mp4``), a text subtitle track inside the video, and Whisper's reading of the soundtrack.

    Attributes:
        model: A Whisper model's id on the Hugging Face hub, or its folder. It is loaded only when it is needed.
        transcript: A file of what is said: subtitles, Whisper's JSON, or plain lines. A folder, or a file that
            covers several videos, is matched to each video by its id. This setting is never saved.
        language: The code of the spoken language, such as ``"de"``. By default Whisper detects it. It also chooses
            among subtitle files.
        subtitles: Whether to use subtitles where they exist. With False, Whisper always listens.

    Example:
        >>> from pathlib import Path
        >>> from vidpara import Video
        >>> _ = Path("said.srt").write_text("1\n00:00:01,000 --> 00:00:02,500\nWatch the ball. [Music]\n")
        >>> video = Video(None, "clip00", Path("clips/clip00.mp4"))
        >>> [(said.text, said.start, said.end) for said in SpeechTranscriber(transcript="said.srt").transcribe(video)]
        [('Watch the ball.', 1.0, 2.5)]
    """

    model: str = "openai/whisper-base"
    transcript: PathLike | None = None
    language: str | None = None
    subtitles: bool = True

    def __post_init__(self) -> None:
        self.model = hub.portable_name(str(self.model))
        if self.transcript is not None and not Path(self.transcript).exists():
            raise DataError(f"{self.transcript}: no such transcript. Check the path.")
        self._runtime: Runtime | None = None
        self._whisper: Whisper | None = None
        self._transcripts: tuple[str, dict[str, list[Caption]]] = "", {}

    def place(self, runtime: Runtime) -> None:
        """Run Whisper on the device and in the precision of `runtime`."""
        if runtime != self._runtime:
            self._runtime, self._whisper = runtime, None

    def transcribe(self, video: Video) -> list[Caption]:
        """Return the speech in `video` as whole sentences with ``heard=True``, timed from its start.

        A video with no sound, or with only silence or music, gives an empty list.
        """
        if (cues := self._written_cues(video)) is not None:
            sentences = list(_during(join_fragments(cues), video))
        else:
            sentences = join_fragments(self._recognized(video))
        return [replace(sentence, heard=True) for sentence in sentences]

    def fingerprint_for(self, path: PathLike) -> str:
        """Return a digest of the transcript or subtitle file that the video at `path` would use, for a cache key."""
        if self.transcript is not None:
            return _stamp(Path(self.transcript))
        file = self._subtitle_file(Path(path))
        return digest(file and file.name, file and file_stamp(file))

    def _written_cues(self, video: Video) -> list[Caption] | None:
        """Read what someone has already written down, in the file's times. Return None if there is nothing."""
        if self.transcript is not None:
            return self._from_transcript(Path(self.transcript), video)
        if video.path is None or not self.subtitles:
            return None
        if file := self._subtitle_file(video.path):
            return [cue for entry in read_entries(file).values() for cue in entry.captions]
        from vidpara.video.audio import embedded_subtitles

        return embedded_subtitles(video.path)

    def _from_transcript(self, path: Path, video: Video) -> list[Caption]:
        if (stamp := _stamp(path)) != self._transcripts[0]:
            self._transcripts = stamp, {name: entry.captions for name, entry in read_entries(path).items()}
        by_video = self._transcripts[1]
        if len(by_video) == 1 and not path.is_dir():
            return next(iter(by_video.values()))
        if video.id is None or (cues := match_ids(by_video, [video.id]).get(video.id)) is None:
            raise DataError(f"{video}: {path} has no transcript of it. Add one under the video's name.")
        return cues

    def _subtitle_file(self, video: Path) -> Path | None:
        """Find the video's subtitles in its folder: in `language` if one is set, else untagged, else in English."""
        if not self.subtitles or not video.parent.is_dir():
            return None
        preferred = [self.language.lower(), ""] if self.language else ["", "en", "eng"]
        found = []
        for file in video.parent.iterdir():
            ending = file.name.startswith(video.stem) and _SUBTITLE_ENDING.fullmatch(file.name[len(video.stem) :])
            if not ending or not file.is_file():
                continue
            if (language := (ending["language"] or "").lower()) in preferred:
                found.append((preferred.index(language), file))
            elif not self.language:
                found.append((len(preferred), file))
        return next((file for _, file in sorted(found) if not _holds_descriptions(file)), None)

    def _recognized(self, video: Video) -> Iterator[Caption]:
        if video.path is None:
            raise DataError(f"{video}: features have no sound. Give the video file, or a transcript.")
        from vidpara.backbones.whisper import Whisper
        from vidpara.video.audio import has_sound, stream_audio

        if not has_sound(video.path):
            return iter([])
        if self._whisper is None or self._whisper.name != self.model:
            self._whisper = Whisper(self.model, self._runtime or Runtime.choose())
        blocks = stream_audio(video.path, video.offset, video.offset + video.duration)
        return track(self._whisper.transcribe(blocks, self.language), "Transcribing")

    def _save(self, folder: Path) -> dict[str, Any]:
        return {name: value for name, value in super()._save(folder).items() if name != "transcript"}

    @classmethod
    def _load(cls, folder: Path, settings: dict[str, Any], overrides: dict[str, Any]) -> Self:
        # A config from someone else must not choose which of the user's files is read.
        return super()._load(folder, settings | {"transcript": None}, overrides)


def _during(sentences: list[Caption], video: Video) -> Iterator[Caption]:
    """Keep the sentences that overlap the video, which may be a part of its file, and time them from its start."""
    for sentence in sentences:
        if (span := sentence.span) is None:
            yield sentence
            continue
        start, end = span.start - video.offset, span.end - video.offset
        if start < video.duration and (end > 0 or start >= 0):
            yield replace(sentence, start=max(start, 0.0), end=min(end, video.duration))


def _holds_descriptions(file: Path) -> bool:
    return file.suffix.lower() == ".vtt" and DESCRIPTIONS_NOTE in read_text(file)[:200]


def _stamp(path: Path) -> str:
    files = sorted(path.rglob("*")) if path.is_dir() else [path]
    return digest([(file.name, file_stamp(file)) for file in files if file.is_file()])
