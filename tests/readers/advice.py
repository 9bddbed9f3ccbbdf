"""Following a message's advice, as a user at the command line would."""

import ast
import re
import shlex
from argparse import ArgumentParser

import pytest

from vidpara import VidparaError
from vidpara.cli.flags import add_columns


def advised(message, choice=0):
    """Parse the flag in a message, and check that its Python form says the same."""
    flag, in_python = re.findall(r"(--columns .*?) \(in Python, columns=(\{.*?\})\)", str(message))[choice]
    add_columns(parser := ArgumentParser())
    columns = parser.parse_args(shlex.split(flag)).columns
    assert columns == {key: str(value) for key, value in ast.literal_eval(in_python).items()}
    return columns


def follow(read, source, cause, choice=0):
    """Expect a refusal for `cause`, and return what is read with the flag that it prints."""
    with pytest.raises(VidparaError, match=cause) as refusal:
        read(source)
    return read(source, advised(refusal.value, choice))
