"""``vidpara render``: saved or corrected results in any format, with no model."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from vidpara import export
from vidpara.cli import flags
from vidpara.cli.output import Output
from vidpara.export.formats import attach_videos, result_files


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "results",
        nargs="+",
        type=Path,
        metavar="RESULTS",
        help="files or folders of results; a later one, such as corrections, replaces a video's earlier result",
    )
    parser.add_argument("--videos", type=Path, metavar="DIR", help="where the videos are, for a page to play them")
    flags.add_output(parser)
    flags.add_columns(parser)
    flags.add_encoding(parser)


def run(options: Namespace) -> int:
    paragraphs = {
        str(paragraph.video_id): paragraph
        for path in options.results
        for paragraph in export.load_all(path, columns=options.columns, encoding=options.encoding)
    }
    if options.videos:
        attach_videos(paragraphs, options.videos)
    sources = [file for path in options.results for file in result_files(path)]
    sources += [paragraph.source for paragraph in paragraphs.values() if paragraph.source]
    return Output(options, sources, paragraphs).write_all(paragraphs.values())
