"""Every command's flags. Nothing heavy is imported here, so that ``--help`` is instant."""

import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from typing import NoReturn

from vidpara import __version__

FORMATS = ["text", "json", "srt", "vtt", "html"]
_RECIPE_COMMANDS = {
    "fit": ("Train one module from a recipe, or resume its training.", "train"),
    "validate": ("Score a trained module on the validation split.", "train"),
    "test": ("Score a trained module on the test split, and write its predictions.", "train"),
    "predict": ("Write a trained module's predictions for the test split.", "train"),
    "fit-pipeline": ("Train all of VPCSum from a recipe, or resume its training.", "fit_pipeline"),
}


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message}. See {self.prog} --help.\n")


def parse(arguments: list[str]) -> Namespace:
    parser = _Parser(prog="vidpara", description="Describe an untrimmed video in a paragraph.")
    parser.add_argument("--version", action="version", version=f"vidpara {__version__}")
    commands = parser.add_subparsers(title="commands", dest="command", metavar="COMMAND", required=True)

    def command(name: str, summary: str, module: str | None = None) -> ArgumentParser:
        added = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        added.set_defaults(module=module or name.replace("-", "_"))
        return added

    _caption(command("caption", "Describe videos, folders of videos, or feature files."))
    _summarize(command("summarize", "Pick paragraphs from candidate captions."))
    _evaluate(command("evaluate", "Score predicted paragraphs against references."))
    _extract(command("extract", "Write a feature file for each video."))
    models = command("models", "List the pretrained models, or show one's card.")
    models.add_argument("name", nargs="?", metavar="NAME")
    for name, (summary, module) in _RECIPE_COMMANDS.items():
        command(name, summary, module)
    if arguments and arguments[0] in _RECIPE_COMMANDS:  # These have Lightning's parser, and its flags.
        return Namespace(command=arguments[0], module=_RECIPE_COMMANDS[arguments[0]][1], rest=arguments[1:])
    return parser.parse_args(arguments or ["--help"])


def _caption(parser: ArgumentParser) -> None:
    _inputs(parser)
    parser.add_argument("--model", default="vpcsum-zeroshot", help="a zoo name, folder or hub id (%(default)s)")
    _paragraph_output(parser)
    parser.add_argument("--max-frames", type=_count, metavar="N", help="the most frames of a video that the VLM sees")
    parser.add_argument("--vlm", metavar="NAME", help="another image-text-to-text model, by hub id or folder")
    _runtime(parser)


def _summarize(parser: ArgumentParser) -> None:
    parser.add_argument("captions", metavar="CAPTIONS", help="JSON, SRT, WebVTT, a table, or one caption a line")
    parser.add_argument("--model", default="summarizer-activitynet", help="a zoo name, folder or hub id (%(default)s)")
    _paragraph_output(parser)
    parser.add_argument("--blocking", choices=["content", "trigram", "none"], help="what counts as a repeat")
    _device(parser)


def _extract(parser: ArgumentParser) -> None:
    _inputs(parser)
    parser.add_argument("--output", required=True, metavar="DIR", help="where to write; what is done is skipped")
    parser.add_argument("--extractor", metavar="NAME", help="an image encoder, by hub id or folder (SigLIP)")
    parser.add_argument("--step", type=float, default=1.0, metavar="SECONDS", help="between rows (%(default)s)")
    _runtime(parser)


def _evaluate(parser: ArgumentParser) -> None:
    parser.add_argument("predictions", metavar="PREDICTIONS", help="JSON, a table, or a folder that caption wrote")
    parser.add_argument(
        "--references", nargs="+", action="extend", required=True, metavar="FILE", help="JSON or tables"
    )
    parser.add_argument("--only-predicted", action="store_true", help="leave out videos with no prediction")
    parser.add_argument("--compare", metavar="OTHER", help="other predictions, for a paired bootstrap")
    parser.add_argument("--seed", type=int, default=0, help="of the bootstrap (%(default)s)")
    parser.add_argument("--per-video", metavar="FILE", help="write each video's scores, as .json or .csv")
    parser.add_argument(
        "--protocol",
        choices=["letters", "tokens"],
        default="letters",
        help="letters: a-z only, as Lei et al. (the default); tokens: any script, and punctuation, as Song et al.",
    )
    parser.add_argument("--format", choices=["text", "json"], default="text")


def _inputs(parser: ArgumentParser) -> None:
    parser.add_argument("inputs", nargs="*", metavar="INPUT", help="files, or folders to search at any depth")
    parser.add_argument("--inputs-from", metavar="FILE", help="a list of further inputs, one a line")
    parser.add_argument("--shard", type=_shard, default=(0, 1), metavar="I/N", help="do share I of N, from 0/N")


def _paragraph_output(parser: ArgumentParser) -> None:
    parser.add_argument("--format", choices=FORMATS, help="by default, that of --output's extension, or text")
    parser.add_argument("--output", metavar="PATH", help="a file, or a folder for one file a video (stdout)")
    parser.add_argument("--max-sentences", type=_count, metavar="N", help="by default the length follows the content")


def _device(parser: ArgumentParser) -> None:
    parser.add_argument("--device", default="auto", help="cpu, cuda, cuda:1, mps... (%(default)s)")


def _runtime(parser: ArgumentParser) -> None:
    _device(parser)
    parser.add_argument("--precision", choices=["auto", "float32", "bfloat16", "float16"], default="auto")


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise ArgumentTypeError(f"{text!r} is not a whole number above zero")
    return int(text)


def _shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d+)/(\d+)", text)
    if not match or int(match[1]) >= int(match[2]):
        raise ArgumentTypeError(f"{text!r} is not a shard; four processes take 0/4, 1/4, 2/4 and 3/4")
    return int(match[1]), int(match[2])
