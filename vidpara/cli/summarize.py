"""``vidpara summarize``."""

from argparse import Namespace
from dataclasses import replace
from pathlib import Path

from vidpara import export
from vidpara.cli.output import Output
from vidpara.errors import DataError
from vidpara.formats.captions import read_entries
from vidpara.progress import track


def run(options: Namespace) -> int:
    source = Path(options.captions)
    entries = read_entries(source)
    output = Output(options, [source], len(entries))
    targets = {video: Path(options.output, video + output.suffix) for video in entries} if output.is_folder else {}
    for video, target in targets.items():
        if Path(video).name != video or target.resolve() in (source.resolve(), source.resolve() / target.name):
            raise DataError(f"{source}: the result for {video!r} cannot go to {target}. Choose another --output.")

    from vidpara.models import CaptionSummarizer
    from vidpara.runtime import Runtime

    summarizer = CaptionSummarizer.from_pretrained(options.model).to(Runtime.choose(options.device).device)
    selection = {"blocking": options.blocking} if options.blocking else {}
    with output.collecting() as add:
        for video, entry in track(entries.items(), "Videos"):
            paragraph = summarizer.summarize(entry.captions, options.max_sentences, **selection)
            paragraph = replace(paragraph, video_id=video, duration=entry.duration)
            if output.is_folder:
                export.save(paragraph, targets[video], output.format)
            else:
                add(paragraph)
    return 0
