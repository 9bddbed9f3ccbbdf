"""Each paper's table from its equations to the code stays true as files move."""

import re
from functools import reduce
from importlib import import_module
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1].resolve()


@pytest.mark.parametrize(("paper", "equations"), [("memory", 25), ("vpcsum", 4)])
def test_every_equation_names_a_function_that_exists(paper, equations):
    folder = ROOT / "vidpara/models" / paper
    text = (folder / "README.md").read_text("utf-8")
    rows = re.findall(r"^\| ([\d, ]+) \| .* \| \[.*\]\((\S+)\.py\) `(\S+)` \|$", text, re.MULTILINE)
    assert sorted(int(number) for numbers, _, _ in rows for number in numbers.split(",")) == [*range(1, equations + 1)]
    for _, path, name in rows:
        module = import_module(".".join((folder / path).resolve().relative_to(ROOT).parts))
        assert callable(reduce(getattr, name.split("."), module))
    assert [link for link in re.findall(r"\]\((?!https:)([^)#]+)", text) if not (folder / link).exists()] == []
