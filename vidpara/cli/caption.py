"""``vidpara caption``."""

from argparse import ArgumentParser, Namespace
from collections.abc import Collection
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vidpara.cli import flags
from vidpara.cli.output import Output, named_inputs
from vidpara.errors import SettingError
from vidpara.paths import FEATURE_SUFFIXES, VIDEO_SUFFIXES
from vidpara.readers.captions import read_transcript
from vidpara.readers.subtitles import written_by_vidpara
from vidpara.records import DETAILS, Paragraph
from vidpara.storage import migrations
from vidpara.storage.caching import digest
from vidpara.storage.output_folder import ResultSettings

if TYPE_CHECKING:
    from vidpara.pipeline import Pipeline


def add_arguments(parser: ArgumentParser) -> None:
    flags.add_inputs(parser)
    flags.add_paragraph_output(parser)

    steering = parser.add_argument_group("what to write")
    steering.add_argument("--prompt", metavar="TEXT", help="what the VLM is asked about each part of a video")
    steering.add_argument("--language", metavar="NAME", help="such as French; the VLM or the writer must know it")
    steering.add_argument("--detail", choices=DETAILS, help="how much to tell (normal)")
    steering.add_argument(
        "--no-check", dest="check", action="store_false", default=None, help="do not check sentences against the frames"
    )
    steering.add_argument("--start", type=flags.time, metavar="TIME", help="describe from this time, as 90 or 1:30")
    steering.add_argument("--end", type=flags.time, metavar="TIME", help="describe up to this time")

    models = parser.add_argument_group("models")
    models.add_argument("--model", default="vpcsum-zeroshot", help="a zoo name, folder or hub id (%(default)s)")
    models.add_argument("--vlm", metavar="NAME", help="another image-text-to-text model, by hub id or folder")
    models.add_argument("--writer", metavar="NAME", help="a chat model or a ParagraphWriter, to rewrite the captions")
    models.add_argument("--max-frames", type=flags.count, metavar="N", help="the most frames that the VLM sees")
    models.add_argument("--max-tokens", type=flags.count, metavar="N", help="the longest answer of the VLM or writer")
    models.add_argument("--device-map", metavar="NAME", help="spread a large model over devices, such as with auto")

    server = parser.add_argument_group("servers")
    server.add_argument("--server", metavar="URL", help="run --vlm and --writer on this OpenAI-compatible server")
    server.add_argument("--timeout", type=flags.time, metavar="SECONDS", help="how long to wait for each reply")
    server.add_argument("--retries", type=flags.whole_number, metavar="N", help="how often to repeat a failed request")

    speech = parser.add_argument_group("speech")
    speech.add_argument("--speech", action="store_true", help="add what is said, from subtitles or else by Whisper")
    speech.add_argument("--speech-model", metavar="NAME", help="another Whisper model; implies --speech")
    speech.add_argument("--transcript", metavar="FILE", help="subtitles or a transcript to use; implies --speech")
    speech.add_argument("--ignore-subtitles", action="store_true", help="with --speech, listen even if there are some")
    flags.add_runtime(parser)


def run(options: Namespace) -> int:
    inputs = named_inputs(options, VIDEO_SUFFIXES, FEATURE_SUFFIXES)
    if options.end is not None and options.end <= (options.start or 0):
        raise SettingError("--end is not after --start. Give a later end.")
    output = Output(options, [*inputs.values(), *_transcripts(options, inputs.values())], inputs)
    pipeline = _pipeline(options)
    pending = output.pending(inputs, options.shard, _settings(pipeline, options))
    # A transcript is found by the video's own name, although its result may need another to keep a namesake's.
    own_names = {video: name for name, video in inputs.items()}
    videos = list(pending.values())
    outcomes = pipeline.describe_each(videos, ids=[own_names[v] for v in videos], start=options.start, end=options.end)
    results = (
        replace(outcome, video_id=name) if isinstance(outcome, Paragraph) else outcome
        for name, outcome in zip(pending, outcomes, strict=True)
    )
    return output.write_all(results, len(pending))


def _settings(pipeline: "Pipeline", options: Namespace) -> ResultSettings:
    def of_part(fingerprint: str) -> str:
        return digest(fingerprint, options.start, options.end) if options.start or options.end else fingerprint

    fingerprint = cache(pipeline.fingerprint)
    earlier = cache(lambda: [of_part(found) for found in migrations.earlier_fingerprints(pipeline)])
    speech = getattr(pipeline.transcriber, "fingerprint_for", lambda *_: "")
    return ResultSettings(lambda video, name: of_part(fingerprint()) + speech(video, name), lambda _: earlier())


def _wants_speech(options: Namespace) -> bool:
    return bool(options.speech or options.speech_model or options.transcript)


def _transcripts(options: Namespace, videos: Collection[Path]) -> list[Path]:
    """List the files that speech may be read from, so that the output never replaces one."""
    if options.transcript:
        transcript = Path(options.transcript)
        if len(videos) > 1 and not transcript.is_dir() and len(read_transcript(transcript, options.encoding)) == 1:
            raise SettingError(
                f"{transcript}: the transcript of one video, but there are {len(videos)}. "
                "Give a folder with a transcript named after each."
            )
        return [transcript]
    target = Path(options.output or "")
    if not (_wants_speech(options) and target.suffix.lower() in {".srt", ".vtt"} and target.is_file()):
        return []
    beside = (video for video in videos if video.parent.resolve() == target.parent.resolve())
    is_subtitles = any(target.name.startswith(f"{video.stem}.") for video in beside)
    return [target] if is_subtitles and not written_by_vidpara(target.read_text("utf-8", "replace")) else []


def _pipeline(options: Namespace) -> "Pipeline":
    from vidpara.pipeline import Pipeline
    from vidpara.pipeline.steering import Steering, load_writer
    from vidpara.stages import SpeechTranscriber

    passed_on = [*Steering.__annotations__, "max_sentences", "device", "device_map", "precision"]
    settings: dict[str, Any] = {name: getattr(options, name) for name in passed_on}
    if options.writer:
        settings["writer"] = load_writer(options.writer, options.server)
    if _wants_speech(options):
        model = options.speech_model or SpeechTranscriber.model
        settings["transcriber"] = SpeechTranscriber(
            model, options.transcript, subtitles=not options.ignore_subtitles, encoding=options.encoding
        )
    return Pipeline.from_pretrained(options.model, **settings)
