"""Checking a command line without running it."""

from importlib import import_module

from vidpara.cli import parse


def check_arguments(arguments):
    """Parse a command line without running it or reading any data. Raise an exception if it is wrong."""
    options = parse(list(arguments))
    if hasattr(options, "rest"):  # A command that takes a recipe parses its own flags.
        import_module(f"vidpara.cli.{options.module}").parse(options)
