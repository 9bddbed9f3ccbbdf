"""The flags that several commands share."""

import re
from argparse import ArgumentParser, ArgumentTypeError
from contextlib import suppress

from vidpara.cli.columns import add_columns as add_columns
from vidpara.cli.columns import add_encoding as add_encoding
from vidpara.export import SUFFIXES
from vidpara.readers.times import parse_time


def add_inputs(parser: ArgumentParser) -> None:
    parser.add_argument("inputs", nargs="*", metavar="INPUT", help="files, or folders to search at any depth")
    parser.add_argument("--inputs-from", metavar="FILE", help="a list of further inputs, one a line")
    parser.add_argument("--shard", type=_shard, default=(0, 1), metavar="I/N", help="do share I of N, from 0/N")
    add_encoding(parser)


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
    with suppress(ValueError):
        if (seconds := parse_time(text)) >= 0:
            return seconds
    raise ArgumentTypeError(f"{text!r} is not a time; write seconds such as 83.5, or 1:23.5")
