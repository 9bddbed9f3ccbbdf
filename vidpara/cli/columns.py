"""The flags that say how to read a file: ``--columns`` and ``--encoding``."""

from argparse import Action, ArgumentError, ArgumentParser, Namespace
from typing import Any

from vidpara.readers.fields import NAMES


def add_columns(parser: ArgumentParser) -> None:
    """Add ``--columns FIELD=NAME...``, which is parsed into the ``columns`` dictionary that the readers take."""
    parser.add_argument(
        "--columns",
        nargs="+",
        action=_AddColumns,
        default={},
        metavar="FIELD=NAME",
        help=f"a table's own column names, such as video=Film sentence='What happens'; fields: {', '.join(NAMES)}",
    )


def add_encoding(parser: ArgumentParser, files: str = "the text files that are read") -> None:
    """Add ``--encoding``. `files` tells the help which files it applies to."""
    parser.add_argument("--encoding", metavar="NAME", help=f"of {files}, such as utf-16 or cp1252 (UTF-8)")


class _AddColumns(Action):
    def __call__(self, parser: ArgumentParser, namespace: Namespace, values: Any, option: str | None = None) -> None:
        columns = dict(namespace.columns)
        for value in values:
            field, _, name = value.partition("=")
            if field not in NAMES or not name:
                raise ArgumentError(self, f"{value!r} is not FIELD=NAME, with one of the fields {', '.join(NAMES)}")
            columns[field] = name
        namespace.columns = columns
