"""The flags that several commands share."""

import re
from argparse import Action, ArgumentError, ArgumentParser, ArgumentTypeError, Namespace
from contextlib import suppress
from typing import Any

from vidpara.errors import DataError
from vidpara.export import SUFFIXES
from vidpara.readers.layouts import FIELDS, SETTINGS
from vidpara.readers.times import seconds


def add_inputs(parser: ArgumentParser) -> None:
    parser.add_argument("inputs", nargs="*", metavar="INPUT", help="files, or folders to search at any depth")
    parser.add_argument("--inputs-from", metavar="FILE", help="a list of further inputs, one a line")
    parser.add_argument("--shard", type=_shard, default=(0, 1), metavar="I/N", help="do share I of N, from 0/N")
    add_encoding(parser)


def add_columns(parser: ArgumentParser) -> None:
    """Add ``--columns FIELD=NAME...``, which is parsed into the ``columns`` dictionary that the readers take."""
    parser.add_argument(
        "--columns",
        nargs="+",
        action=_AddColumns,
        default={},
        metavar="FIELD=NAME",
        help="a file's own names, or paths into its records, such as video=Film sentence='captions[-1].text'; "
        "also unit=ms, fps=25 and rows=references",
    )


def add_encoding(parser: ArgumentParser, files: str = "the text files that are read") -> None:
    """Add ``--encoding``. `files` tells the help which files it applies to."""
    parser.add_argument("--encoding", metavar="NAME", help=f"of {files}, such as utf-16 or cp1252 (UTF-8)")


def add_output(parser: ArgumentParser) -> None:
    parser.add_argument("--format", choices=list(SUFFIXES), help="by default, that of --output's extension, or text")
    parser.add_argument("--output", metavar="PATH", help="a file, or a folder for one file a video (stdout)")


def add_paragraph_output(parser: ArgumentParser) -> None:
    add_output(parser)
    parser.add_argument("--max-sentences", type=count, metavar="N", help="by default the length follows the content")


def add_device(parser: ArgumentParser) -> None:
    parser.add_argument("--device", default="auto", help="cpu, cuda, cuda:1, mps... (%(default)s)")


def add_runtime(parser: ArgumentParser) -> None:
    add_device(parser)
    parser.add_argument("--precision", choices=["auto", "float32", "bfloat16", "float16"], default="auto")


def count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise ArgumentTypeError(f"{text!r} is not a whole number above zero")
    return int(text)


def whole_number(text: str) -> int:
    if not text.isdecimal():
        raise ArgumentTypeError(f"{text!r} is not a whole number")
    return int(text)


def _shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d+)/(\d+)", text)
    if not match or int(match[1]) >= int(match[2]):
        raise ArgumentTypeError(f"{text!r} is not a shard; four processes take 0/4, 1/4, 2/4 and 3/4")
    return int(match[1]), int(match[2])


def time(text: str) -> float:
    with suppress(DataError):
        if (position := seconds(text, "")) is not None and position >= 0:
            return position
    raise ArgumentTypeError(f"{text!r} is not a time; write seconds such as 83.5, or 1:23.5")


class _AddColumns(Action):
    def __call__(self, parser: ArgumentParser, namespace: Namespace, values: Any, option: str | None = None) -> None:
        columns = dict(namespace.columns)
        for value in values:
            field, _, name = value.partition("=")
            if field not in (known := [*FIELDS, *SETTINGS]) or not name:
                raise ArgumentError(self, f"{value!r} is not FIELD=NAME, with one of the fields {', '.join(known)}")
            columns[field] = name
        namespace.columns = columns
