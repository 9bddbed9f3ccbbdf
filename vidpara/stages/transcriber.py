"""A video's speech as timed sentences: from a transcript, from subtitles, or by speech recognition."""

import functools
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from vidpara.errors import DataError
from vidpara.paths import FEATURE_SUFFIXES, PathLike, files_under
from vidpara.progress import track
from vidpara.readers.captions import read_transcript
from vidpara.readers.entries import VideoCaptions
from vidpara.readers.subtitles import SUBTITLE_SUFFIXES, written_by_vidpara
from vidpara.records import Caption
from vidpara.runtime import Runtime
from vidpara.storage import hub
from vidpara.storage.caching import digest, file_fingerprint
from vidpara.storage.pretrained import Pretrained
from vidpara.text.fragments import join_fragments
from vidpara.text.ids import IdIndex
from vidpara.video.source import Video, measure_duration

if TYPE_CHECKING:
    from vidpara.backbones.whisper import Whisper

# The names of a video's subtitles, such as "talk.srt", "talk.de.srt" and "talk.pt-BR.sdh.vtt".
_SUBTITLE_ENDING = re.compile(
    r"(?:\.(?P<language>[a-z]{2,3})(?:[-_][a-z]{2,4})?)?(?:\.(?:sdh|cc))?\.(?:srt|vtt|ass|ssa|sbv|ttml)", re.IGNORECASE
)
_TRANSCRIPT_SUFFIXES = [".json", ".srt", ".vtt", *sorted(SUBTITLE_SUFFIXES), ".tsv", ".txt"]  # The best first.
_NUMBER = re.compile(r"[-+]?\d[\d.,:]*")
HOUR = 3600


@dataclass
class SpeechTranscriber(Pretrained):
    r"""Finds what is said in a video.

    It takes the first of these that exists: the `transcript`, a subtitle file beside the video (``talk.srt`` or
    ``talk.en.vtt`` for ``talk.mp4``), a text subtitle track inside the video, and Whisper's reading of the soundtrack.
    Subtitles that hold a camera's telemetry, or vidpara's own descriptions, are passed over.

    Attributes:
        model: A Whisper model's id on the Hugging Face hub, or its folder. It is loaded only when it is needed.
        transcript: A file of what is said: subtitles, Whisper's JSON, or plain lines. A folder with a file for each
            video, or one file that covers several, is matched by the video's id. This setting is never saved.
        language: The code of the spoken language, such as ``"de"``. By default Whisper detects it. It also chooses
            among subtitles and audio tracks.
        subtitles: Whether to use subtitles where they exist. With False, Whisper always listens.
        encoding: That of the transcript and the subtitle files, if it is not UTF-8. It is never saved.

    Examples:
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
    encoding: str | None = None

    def __post_init__(self) -> None:
        self.model = hub.portable_name(str(self.model))
        if self.transcript is not None and not Path(self.transcript).exists():
            raise DataError(f"{self.transcript}: no such transcript. Check the path.")
        self._runtime: Runtime | None = None
        self._whisper: Whisper | None = None
        self._transcript_files: dict[str, Path] = {}
        self._transcript_ids = IdIndex([])

    def place(self, runtime: Runtime) -> None:
        """Run Whisper on the device and in the precision of `runtime`."""
        if runtime != self._runtime:
            self._runtime, self._whisper = runtime, None

    def transcribe(self, video: Video) -> list[Caption]:
        """Return the speech in `video` as whole sentences with ``heard=True``, timed from its start.

        A video with no sound, or with only silence or music, gives an empty list.
        """
        if (written := self._written(video.path, video.id)) is None:
            sentences = self._recognized(video)
        else:
            sentences = list(_during(written, video))
        return [replace(sentence, heard=True) for sentence in sentences]

    def fingerprint(self) -> str:
        """Return a digest of the settings. What is read or heard with them is `fingerprint_for` each video."""
        return digest(type(self).__name__, self.language, self.subtitles)

    def fingerprint_for(self, path: PathLike, video_id: str | None = None) -> str:
        """Return a digest of what is written down for the video at `path`, or else of the model that would listen."""
        from vidpara.video.audio import soundtracks

        path = Path(path)
        file = None if path.suffix.lower() in FEATURE_SUFFIXES else path
        if (written := self._written(file, video_id or path.stem)) is not None:
            return digest([(said.text, said.start, said.end, said.speaker) for said in written])
        return digest(hub.fingerprint(self.model) if file and soundtracks(file) else None)

    def _written(self, video: Path | None, video_id: str | None) -> list[Caption] | None:
        """Read the sentences that someone has written down, timed from the file's start. None if there are none."""
        if self.transcript is not None:
            source, entry = self._transcript_of(video_id or "")
            if _is_telemetry(entry.captions):
                raise DataError(f"{source}: holds a camera's readings, not speech. Leave out the transcript.")
            said = [cue for cue in entry.captions if cue.heard] or entry.captions  # vidpara's results mark speech.
            return _on_video_clock(entry._replace(captions=said, spoken=True).as_sentences(self._code), video, source)
        if video is None or not self.subtitles:
            return None
        for source, cues in self._subtitles_of(video):
            if not _is_telemetry(cues):
                return _on_video_clock(join_fragments(cues, self._code), video, source)
        return None

    def _transcript_of(self, video_id: str) -> tuple[Path, VideoCaptions]:
        given = file = Path(self.transcript or "")
        if given.is_dir():
            if self._transcript_ids.find(video_id) is None:  # The folder is listed again only for a new video.
                self._transcript_files = _transcript_files(given)
                self._transcript_ids = IdIndex(self._transcript_files)
            file = self._transcript_files.get(self._transcript_ids.find(video_id) or "", given)
        if file.is_file():
            entries, ids = _indexed_transcript(file, file_fingerprint(file), self.encoding)
            if name := next(iter(entries)) if len(entries) == 1 else ids.find(video_id):
                return file, entries[name]
        raise DataError(f"{video_id}: {given} has no transcript of it. Add one under the video's name.")

    def _subtitles_of(self, video: Path) -> Iterator[tuple[Path, list[Caption]]]:
        """Yield the files beside a video (in `language`, else untagged, else in English), and then its own track."""
        from vidpara.video.audio import embedded_subtitles, same_language

        ranked = []
        for file in _files_by_first_name(video.parent, video.parent.stat().st_mtime_ns)[video.name.partition(".")[0]]:
            if file.name.startswith(video.stem) and (
                ending := _SUBTITLE_ENDING.fullmatch(file.name[len(video.stem) :])
            ):
                is_wanted = same_language(ending["language"], self._code or "en")
                if not self._code:
                    ranked.append((bool(ending["language"]), not is_wanted, file))
                elif is_wanted or not ending["language"]:
                    ranked.append((not is_wanted, False, file))
        for *_, file in sorted(ranked):
            entries = read_transcript(file, self.encoding).values()
            yield from ((file, entry.captions) for entry in entries if entry.spoken)
        if (cues := embedded_subtitles(video, self._code)) and not written_by_vidpara(cues[0].text):
            yield video, cues

    def _recognized(self, video: Video) -> list[Caption]:
        """Listen to each audio track in turn, until one has speech."""
        if video.path is None:
            raise DataError(f"{video}: features have no sound. Give the video file, or a transcript.")
        from vidpara.backbones.whisper import Whisper
        from vidpara.video.audio import soundtracks, stream_audio

        for number in soundtracks(video.path, self._code):
            if self._whisper is None or self._whisper.name != self.model:
                self._whisper = Whisper(self.model, self._runtime or Runtime.choose())
            blocks = stream_audio(video.path, video.offset, video.offset + video.duration, number)
            if heard := list(track(self._whisper.transcribe(blocks, self.language), "Transcribing")):
                return join_fragments(heard, self._code)
        return []

    @property
    def _code(self) -> str | None:
        """The `language` as a code, if it was given by its English name."""
        if self.language is None or len(self.language) <= 3:
            return self.language and self.language.lower()
        from transformers.models.whisper.tokenization_whisper import TO_LANGUAGE_CODE

        return TO_LANGUAGE_CODE.get(self.language.lower(), self.language)

    def _save(self, folder: Path) -> dict[str, Any]:
        return {name: value for name, value in super()._save(folder).items() if name not in ("transcript", "encoding")}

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


def _on_video_clock(sentences: list[Caption], video: Path | None, source: Path) -> list[Caption]:
    """Subtract the whole hours at which an editor's timeline starts, as a rule 01:00:00, if the video needs that."""
    starts = [said.start for said in sentences if said.start is not None]
    if video is None or not starts or (first := min(starts)) < HOUR or max(starts) < (end := measure_duration(video)):
        return sentences
    if first % HOUR >= end:
        raise DataError(f"{source}: its speech starts after the end of {video}. Retime it, or give that video's own.")
    shift = first // HOUR * HOUR
    return [
        replace(said, start=round(span.start - shift, 3), end=round(span.end - shift, 3))
        if (span := said.span)
        else said
        for said in sentences
    ]


def _is_telemetry(cues: Sequence[Caption]) -> bool:
    """Tell readings from speech: cue after cue has the same words, and only its several numbers change."""
    forms = [_NUMBER.subn("", cue.text) for cue in cues]
    has_readings = 2 * sum(numbers >= 3 for _, numbers in forms) > len(cues)
    return has_readings and 2 * len({words for words, _ in forms}) <= len(cues)


@functools.lru_cache(maxsize=1)
def _indexed_transcript(file: Path, fingerprint: str, encoding: str | None) -> tuple[dict[str, VideoCaptions], IdIndex]:
    """Read a file once for all the videos that it covers, and again when its `fingerprint` changes."""
    entries = read_transcript(file, encoding)
    return entries, IdIndex(entries)


def _transcript_files(folder: Path) -> dict[str, Path]:
    """Map each video's name to its transcript. Whisper writes one in several formats."""
    files = files_under(folder, _TRANSCRIPT_SUFFIXES)
    files = sorted(files, key=lambda file: _TRANSCRIPT_SUFFIXES.index(file.suffix.lower()), reverse=True)
    return {file.relative_to(folder).with_suffix("").as_posix(): file for file in files}


@functools.lru_cache(maxsize=8)
def _files_by_first_name(folder: Path, modified: int) -> defaultdict[str, list[Path]]:
    """Group a folder's files by their names up to the first dot. It is listed again only once it is `modified`."""
    files = defaultdict(list)
    for file in folder.iterdir():
        files[file.name.partition(".")[0]].append(file)
    return files
