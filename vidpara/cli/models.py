"""``vidpara models``: list the pretrained models."""

from argparse import ArgumentParser, Namespace

from vidpara import zoo
from vidpara.errors import require_choice


def add_arguments(parser: ArgumentParser) -> None:
    """Add this command's arguments to `parser`."""
    parser.add_argument("name", nargs="?", metavar="NAME", help="print this model's card, instead of the list")


def run(options: Namespace) -> int:
    """List the zoo, or print one model's card. Return the exit code."""
    names = zoo.list_pretrained()
    if options.name:
        require_choice("The model", options.name, names)
        print(zoo.card(options.name), end="")
        return 0
    width = max(map(len, names))
    for name in names:
        summary = zoo.card(name).split("\n\n")[1]  # The paragraph under the title.
        print(f"{name:{width}}  {' '.join(summary.split())}")
    return 0
