"""Measure speech: Whisper's word error rate, and what --speech does to videos that have little of it.

python benchmarks/speech.py --data DATA --output runs/speech [--captions CAPTIONS.json]
"""

import json
import time
from dataclasses import asdict
from pathlib import Path

from common import hardware, lead, parser, print_scores, print_table
from torchmetrics.functional.text import word_error_rate

from vidpara import Caption, Paragraph, Pipeline
from vidpara.metrics import evaluate
from vidpara.pipeline.key_speech import with_key_speech
from vidpara.readers.captions import read_entries, read_references
from vidpara.stages.transcriber import SpeechTranscriber
from vidpara.storage.atomic import write_json
from vidpara.text.content import content_stems
from vidpara.text.tokens import words
from vidpara.video.source import Video


def transcribe(transcriber: SpeechTranscriber, path: Path, output: Path) -> list[Caption]:
    """Transcribe a video, unless its transcript is in `output` already."""
    file = output / Path(transcriber.model).name / f"{path.stem}.json"
    if not file.exists():
        video, started = Video(None, path.stem, path), time.process_time()
        sentences = [asdict(sentence) for sentence in transcriber.transcribe(video)]
        write_json(file, {"sentences": sentences, "duration": video.duration, "cpu": time.process_time() - started})
    return [Caption(**sentence) for sentence in json.loads(file.read_bytes())["sentences"]]


def spoken_videos(transcriber: SpeechTranscriber, data: Path, output: Path) -> None:
    """Compare transcripts with the subtitles, and count the subtitles' content words that reach the paragraph."""
    rows, heard, truths = [], [], []
    for path in sorted(data.glob("speech/*.mp4")):
        speech = transcribe(transcriber, path, output)
        truth = " ".join(cue.text for cue in read_entries(path.with_suffix(".vtt"))[path.stem].captions)
        heard.append(" ".join(words(Paragraph([Caption(said.text) for said in speech]).text)))
        truths.append(" ".join(words(truth)))
        wanted, told = set(content_stems(truth)), set(content_stems(Paragraph(with_key_speech([], speech)).text))
        error = f"{word_error_rate(heard[-1], truths[-1]):.1%}"
        rows.append([path.stem, str(len(words(truth))), error, f"{len(wanted & told)} of {len(wanted)}"])
    rows.append(["both", str(len(" ".join(truths).split())), f"{word_error_rate(heard, truths):.1%}", ""])
    print_table(["Video", "Words", "Word error rate", "Content words in the paragraph"], rows)


def quiet_videos(transcriber: SpeechTranscriber, data: Path, output: Path, captions: Path | None) -> None:
    """Score the Charades development videos with and without their key speech."""
    paths = sorted([*data.glob("videos/charades/*.mp4"), *data.glob("dev/charades/*.mp4")])
    speech = {path.stem: transcribe(transcriber, path, output) for path in paths}
    if captions:
        seen = {video: entry.captions for video, entry in read_entries(captions).items() if video in speech}
    else:
        seen = {paragraph.video_id: paragraph.captions for paragraph in Pipeline.from_pretrained()(paths)}
    merged = {video: with_key_speech(sentences, speech[video]) for video, sentences in seen.items()}
    references = read_references([data / "videos/charades_references.json", data / "dev/charades_references.json"])
    without, with_speech = (
        evaluate({video: Paragraph(sentences).text for video, sentences in system.items()}, references)
        for system in (seen, merged)
    )
    changed = sum(len(merged[video]) > len(seen[video]) for video in seen)
    print(f"Of {len(paths)} videos, {sum(map(bool, speech.values()))} have words, and {changed} paragraphs change.\n")
    print_scores({"Default": without, "With --speech": with_speech})
    print(f"Change in CIDEr: {lead(with_speech, without)}")


def main() -> None:
    flags = parser(__doc__, output=True)
    flags.add_argument("--model", default="openai/whisper-base", help="the Whisper model (%(default)s)")
    flags.add_argument("--captions", type=Path, help="the Charades videos' paragraphs, from caption --format json")
    options = flags.parse_args()
    transcriber = SpeechTranscriber(options.model, subtitles=False)
    print(hardware(), end="\n\n")
    spoken_videos(transcriber, options.data, options.output)
    quiet_videos(transcriber, options.data, options.output, options.captions)


if __name__ == "__main__":
    main()
