"""The ``vidpara`` command: arguments in, exit code out. A command imports PyTorch only when it runs."""

import ast
import io
import json
import os
import re
import shlex
import sys
import warnings
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from contextlib import nullcontext
from contextvars import ContextVar
from importlib import import_module
from typing import Any, NoReturn

from vidpara import __version__
from vidpara.errors import INTERRUPTED, TERMINATED, VidparaError, VidparaWarning, exiting_on_sigterm, reason

COMMANDS = {  # Name: its module in this package, and its summary.
    "caption": ("caption", "Describe videos, folders of videos, or feature files."),
    "summarize": ("summarize", "Make paragraphs from candidate captions, subtitles or transcripts."),
    "render": ("render", "Write saved or corrected results in another format. No model runs."),
    "evaluate": ("evaluate", "Score predicted paragraphs against references."),
    "extract": ("extract", "Write a feature file for each video."),
    "models": ("models", "List the pretrained models, or show one's card."),
    "fit": ("train", "Train one module from a recipe, or resume its training."),
    "validate": ("train", "Score a trained module on the validation split."),
    "test": ("train", "Score a trained module on the test split, and write its predictions."),
    "predict": ("train", "Write a trained module's predictions for the test split."),
    "fit-pipeline": ("fit_pipeline", "Train all the stages of a pipeline from a recipe, or resume their training."),
}
_RECIPE_MODULES = {"train", "fit_pipeline"}  # These parse their own arguments, with jsonargparse.
_ARGUMENT = re.compile(r'(?<![^\s(])(\w+)=(?:"([\w.-]+)"|(?=[.,;)]*(?:\s|$)))')
_COLUMNS = re.compile(r"(--columns (?:(?!--columns).)*?) \(in Python, columns=(\{.*?\})\)")
_running: ContextVar[Namespace] = ContextVar("running")  # The options of the command that is running.


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status. PyTorch is imported only once the `arguments` are good."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # Results are UTF-8, as in files: the locale may lack a letter.
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    options = parse(sys.argv[1:] if arguments is None else list(arguments))
    _running.set(options)
    # Lightning handles SIGTERM in training, where it first saves a checkpoint.
    with warnings.catch_warnings(), nullcontext() if options.module in _RECIPE_MODULES else exiting_on_sigterm():
        _show_warnings_plainly()
        try:
            return import_module(f"vidpara.cli.{options.module}").run(options)
        except VidparaError as error:
            report(error)
            return 1
        except KeyboardInterrupt:
            report("interrupted. What was finished is kept.")
            return INTERRUPTED
        except SystemExit as stop:
            if stop.code != TERMINATED:
                raise
            report("terminated. What was finished is kept. Run the same command again to finish.")
            return TERMINATED
        except BrokenPipeError:  # As with `| head`. Keep Python from flushing into it at exit.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return 1
        except OSError as error:  # Such as a logger's, on a full disk.
            report(f"{error.filename or options.command}: {reason(error)}. Check the disk, and run it again.")
            return 1


def report(message: object) -> None:
    """Print a message to stderr, as one line."""
    print("vidpara:", *_with_flags(str(message), _running.get(Namespace())).splitlines(), file=sys.stderr)


def _with_flags(message: str, options: Namespace) -> str:
    """Where the library's advice names an argument, as ``max_tokens=``, name this command's flag for it."""
    has_recipe = "rest" in options
    flags = {"encoding": "--data.encoding"} if has_recipe else {n: f"--{n.replace('_', '-')}" for n in vars(options)}

    def argument(found: re.Match[str]) -> str:
        return f"{flags[found[1]]} {found[2] or ''}".rstrip() if found[1] in flags else found[0]

    def columns(found: re.Match[str]) -> str:
        return f"--data.columns {shlex.quote(json.dumps(ast.literal_eval(found[2])))}" if has_recipe else found[1]

    return _ARGUMENT.sub(argument, _COLUMNS.sub(columns, message))


def _show_warnings_plainly() -> None:
    show_others = warnings.showwarning

    def show(message: Warning | str, category: type[Warning], *where: Any, **options: Any) -> None:
        if issubclass(category, VidparaWarning):
            report(f"warning: {message}")
        else:
            show_others(message, category, *where, **options)

    os.environ.setdefault("HF_HUB_VERBOSITY", "error")  # Its retries would bury the one line that says what failed.
    warnings.simplefilter("default", VidparaWarning)
    warnings.showwarning = show


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message}. See {self.prog} --help.\n")


def parse(arguments: list[str]) -> Namespace:
    parser = _Parser(prog="vidpara", description="Describe an untrimmed video in a paragraph.")
    parser.add_argument("--version", action="version", version=f"vidpara {__version__}")
    commands = parser.add_subparsers(title="commands", dest="command", metavar="COMMAND", required=True)
    for name, (module, summary) in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        command.set_defaults(module=module)
        if arguments[:1] == [name]:
            if module in _RECIPE_MODULES:
                return Namespace(command=name, module=module, rest=arguments[1:])
            import_module(f"vidpara.cli.{module}").add_arguments(command)
    return parser.parse_args(arguments or ["--help"])
