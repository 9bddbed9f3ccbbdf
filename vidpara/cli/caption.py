"""``vidpara caption``."""

from argparse import ArgumentParser, Namespace
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vidpara import export
from vidpara.cli import flags
from vidpara.cli.batch import fill_folder, for_each, named_inputs
from vidpara.cli.output import Output
from vidpara.errors import SettingError
from vidpara.paths import FEATURE_SUFFIXES, VIDEO_SUFFIXES
from vidpara.readers.captions import read_entries
from vidpara.records import DETAILS, Paragraph
from vidpara.storage.caching import digest
from vidpara.storage.output_folder import OutputFolder

if TYPE_CHECKING:
    from vidpara.pipeline import Pipeline

_PIPELINE_FLAGS = [
    "max_sentences",
    "vlm",
    "server",
    "prompt",
    "language",
    "detail",
    "max_frames",
    "device",
    "precision",
]


def add_arguments(parser: ArgumentParser) -> None:
    flags.add_inputs(parser)
    flags.add_paragraph_output(parser)

    steering = parser.add_argument_group("what to write")
    steering.add_argument("--prompt", metavar="TEXT", help="what the VLM is asked about each part of a video")
    steering.add_argument("--language", metavar="NAME", help="such as French; the VLM or the writer must know it")
    steering.add_argument("--detail", choices=DETAILS, help="how much to tell (normal)")
    steering.add_argument("--start", type=flags.time, metavar="TIME", help="describe from this time, as 90 or 1:30")
    steering.add_argument("--end", type=flags.time, metavar="TIME", help="describe up to this time")

    models = parser.add_argument_group("models")
    models.add_argument("--model", default="vpcsum-zeroshot", help="a zoo name, folder or hub id (%(default)s)")
    models.add_argument("--vlm", metavar="NAME", help="another image-text-to-text model, by hub id or folder")
    models.add_argument("--writer", metavar="NAME", help="a chat model or a ParagraphWriter, to rewrite the captions")
    models.add_argument("--server", metavar="URL", help="run --vlm and --writer on this OpenAI-compatible server")
    models.add_argument("--max-frames", type=flags.count, metavar="N", help="the most frames that the VLM sees")

    speech = parser.add_argument_group("speech")
    speech.add_argument("--speech", action="store_true", help="add what is said, from subtitles or else by Whisper")
    speech.add_argument("--speech-model", metavar="NAME", help="another Whisper model; implies --speech")
    speech.add_argument("--transcript", metavar="FILE", help="subtitles or a transcript to use; implies --speech")
    speech.add_argument("--ignore-subtitles", action="store_true", help="with --speech, listen even if there are some")
    flags.add_runtime(parser)


def run(options: Namespace) -> int:
    inputs = named_inputs(options, VIDEO_SUFFIXES, FEATURE_SUFFIXES)
    output = Output(options, [*inputs.values(), *_transcripts(options, inputs.values())], len(inputs))
    if options.end is not None and options.end <= (options.start or 0):
        raise SettingError("--end is not after --start. Give a later end.")
    pipeline = _pipeline(options)

    def describe(name: str, path: Path) -> Paragraph:
        video = pipeline.open(path, options.start, options.end)
        video.id = name
        return pipeline(video)

    def write(source: Path, name: str, target: Path) -> None:
        export.save(describe(name, source), target, output.format)

    if output.is_folder:
        settings = pipeline.fingerprint()
        if options.start or options.end:
            settings = digest(settings, options.start, options.end)
        folder = OutputFolder(options.output, output.suffix, settings, options.shard)
        speech_stamp = getattr(pipeline.transcriber, "fingerprint_for", None)
        return fill_folder(folder, inputs, options.shard, write, depends_on=speech_stamp)
    with output.collecting() as add:
        return for_each(inputs, options.shard, lambda name, path: add(describe(name, path)))


def _wants_speech(options: Namespace) -> bool:
    return bool(options.speech or options.speech_model or options.transcript)


def _transcripts(options: Namespace, videos: Collection[Path]) -> list[Path]:
    """List the files that speech may be read from, so that the output never replaces one."""
    if options.transcript:
        transcript = Path(options.transcript)
        if len(videos) > 1 and not transcript.is_dir() and len(read_entries(transcript)) == 1:
            raise SettingError(
                f"{transcript}: the transcript of one video, but there are {len(videos)}. "
                "Give a folder with a transcript named after each."
            )
        return [transcript]
    target = Path(options.output or "")
    if not (_wants_speech(options) and target.suffix.lower() in {".srt", ".vtt"} and target.is_file()):
        return []
    beside = (video for video in videos if video.parent.resolve() == target.parent.resolve())
    return [target] if any(target.name.startswith(f"{video.stem}.") for video in beside) else []


def _pipeline(options: Namespace) -> "Pipeline":
    from vidpara.pipeline import Pipeline
    from vidpara.pipeline.steering import load_writer
    from vidpara.stages import SpeechTranscriber

    settings: dict[str, Any] = {name: getattr(options, name) for name in _PIPELINE_FLAGS}
    if options.writer:
        settings["writer"] = load_writer(options.writer, options.server)
    if _wants_speech(options):
        model = options.speech_model or SpeechTranscriber.model
        settings["transcriber"] = SpeechTranscriber(model, options.transcript, subtitles=not options.ignore_subtitles)
    return Pipeline.from_pretrained(options.model, **settings)
