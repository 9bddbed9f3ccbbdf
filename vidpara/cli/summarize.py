"""``vidpara summarize``: captions, transcripts or prose to paragraphs, with a summarizer or a writer."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import groupby, islice
from pathlib import Path
from typing import Any

from vidpara import zoo
from vidpara.cli import flags
from vidpara.cli.output import Output
from vidpara.errors import DataError
from vidpara.readers.captions import read_entries
from vidpara.readers.entries import VideoCaptions
from vidpara.records import Caption, Paragraph

VIDEOS_AT_ONCE = 64

Summarize = Callable[[list[list[Caption]]], list[Paragraph]]


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("captions", metavar="TEXT", help="subtitles, a transcript, prose, JSON, a table, or a folder")
    parser.add_argument(
        "--model",
        help=f"a summarizer or a writer: a zoo name, folder or hub id ({zoo.TRANSCRIPT_SUMMARIZER} for speech and "
        f"prose, {zoo.DEFAULTS['CaptionSummarizer']} for captions)",
    )
    parser.add_argument("--query", metavar="QUESTION", help="choose the sentences that bear on this question or topic")
    flags.add_paragraph_output(parser)
    parser.add_argument("--max-words", type=flags.count, metavar="N", help="the most words in a paragraph")
    parser.add_argument("--blocking", choices=["content", "trigram", "none"], help="what counts as a repeat")
    flags.add_columns(parser)
    flags.add_encoding(parser)
    flags.add_device(parser)


def run(options: Namespace) -> int:
    source = Path(options.captions)
    entries = read_entries(source, options.columns, encoding=options.encoding)
    output = Output(options, [source], entries)
    load = cache(lambda model: _load_model(options, *model))

    def results(videos: Sequence[str], summarize: Summarize) -> Iterator[Paragraph | DataError]:
        try:
            paragraphs = summarize([entries[video].as_sentences() for video in videos])
        except DataError as error:
            if len(videos) == 1:
                yield DataError(f"{source}, video {videos[0]}: {error}")
            else:  # Find the videos at fault, and do the others.
                yield from (result for video in videos for result in results([video], summarize))
        else:
            for video, paragraph in zip(videos, paragraphs, strict=True):
                yield replace(paragraph, video_id=video, duration=entries[video].duration)

    def all_results() -> Iterator[Paragraph | DataError]:
        for model, videos in groupby(entries, lambda video: _model_for(entries[video], options.model)):
            while batch := list(islice(videos, VIDEOS_AT_ONCE)):
                yield from results(batch, load(model))

    return output.write_all(all_results())


def _model_for(entry: VideoCaptions, given: str | None) -> tuple[str, str | None]:
    """Name the model that suits a text, unless one is `given`, and any encoder that should replace its own."""
    from vidpara.models.vpcsum.summarizer.module import MULTILINGUAL_ENCODER, needs_multilingual

    multilingual = needs_multilingual(entry.captions)
    is_transcript = entry.spoken or all(caption.heard or caption.speaker for caption in entry.captions)
    for_captions = "summarizer-multilingual" if multilingual else zoo.DEFAULTS["CaptionSummarizer"]
    name = given or (zoo.TRANSCRIPT_SUMMARIZER if is_transcript else for_captions)
    return name, MULTILINGUAL_ENCODER if multilingual and name == zoo.TRANSCRIPT_SUMMARIZER else None


def _load_model(options: Namespace, name: str, encoder: str | None) -> Summarize:
    """Load a summarizer or a writer, and return the function that makes a batch of paragraphs with it."""
    from vidpara.models import CaptionSummarizer, ParagraphWriter
    from vidpara.runtime import Runtime
    from vidpara.storage.pretrained import is_checkpoint, locate
    from vidpara.storage.saved_format import read_config

    runtime = Runtime.choose(options.device)
    given = {key: getattr(options, key) for key in ("max_sentences", "max_words", "blocking", "query")}
    selection = {key: value for key, value in given.items() if value is not None}
    overrides: dict[str, Any] = {"encoder": encoder} if encoder else {}
    if is_checkpoint(name) or read_config(locate(name)).class_name != ParagraphWriter.__name__:
        summarizer = CaptionSummarizer.from_pretrained(name, **overrides)
        summarizer.place(runtime)
        return lambda videos: summarizer.summarize(videos, **selection)
    writer = ParagraphWriter.from_pretrained(name)
    writer.place(runtime)

    def write(videos: list[list[Caption]]) -> list[Paragraph]:
        written = writer.write(videos)
        if selection:
            written = [paragraph.captions for paragraph in writer.summarizer.summarize(written, **selection)]
        return list(map(Paragraph, written, videos))

    return write
