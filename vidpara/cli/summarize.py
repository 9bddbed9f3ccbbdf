"""``vidpara summarize``: captions or transcripts to paragraphs, with a summarizer or a writer."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from vidpara.cli import flags
from vidpara.cli.columns import add_columns, add_encoding
from vidpara.cli.output import Output
from vidpara.errors import DataError
from vidpara.progress import track
from vidpara.readers.captions import read_entries
from vidpara.records import Caption, Paragraph
from vidpara.text.fragments import join_fragments


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("captions", metavar="CAPTIONS", help="JSON, subtitles, a table, or one caption a line")
    parser.add_argument(
        "--model",
        default="summarizer-activitynet",
        help="a summarizer or a writer: a zoo name, folder or hub id (%(default)s)",
    )
    flags.add_paragraph_output(parser)
    parser.add_argument("--max-words", type=flags.count, metavar="N", help="the most words in a paragraph")
    parser.add_argument("--blocking", choices=["content", "trigram", "none"], help="what counts as a repeat")
    add_columns(parser)
    add_encoding(parser)
    flags.add_device(parser)


def run(options: Namespace) -> int:
    source = Path(options.captions)
    entries = read_entries(source, options.columns, encoding=options.encoding)
    output = Output(options, [source], len(entries), ids=entries)
    summarize = _load_model(options)
    with output.collecting() as add:
        for video, entry in track(entries.items(), "Videos"):
            try:
                paragraph = summarize(join_fragments(entry.captions) if entry.spoken else entry.captions)
            except DataError as error:
                raise DataError(f"{source}, video {video}: {error}") from None
            add(replace(paragraph, video_id=video, duration=entry.duration))
    return 0


def _load_model(options: Namespace) -> Callable[[list[Caption]], Paragraph]:
    """Load ``--model``, and return the function that makes one video's paragraph with it."""
    from vidpara.models import CaptionSummarizer, ParagraphWriter
    from vidpara.runtime import Runtime
    from vidpara.storage.pretrained import is_checkpoint, locate
    from vidpara.storage.saved_format import read_config

    device = Runtime.choose(options.device).device
    selection = {
        name: value for name in ("max_sentences", "max_words", "blocking") if (value := getattr(options, name))
    }
    if is_checkpoint(options.model) or read_config(locate(options.model))[0] != ParagraphWriter.__name__:
        summarizer = CaptionSummarizer.from_pretrained(options.model).to(device)
        return lambda captions: summarizer.summarize(captions, **selection)
    writer = ParagraphWriter.from_pretrained(options.model).to(device)

    def write(captions: list[Caption]) -> Paragraph:
        written = writer.write(captions)
        if selection:
            written = [written[c.index or 0] for c in writer.summarizer.summarize(written, **selection).captions]
        return Paragraph(written, captions)

    return write
