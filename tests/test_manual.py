"""The manual's code, the notebooks and the example script run as they are written, on the real models."""

import doctest
import importlib
import pickle
import re
import shlex
import shutil
from pathlib import Path

import nbclient
import nbformat
import pytest

import vidpara
from examples.make_clips import make_clips
from tests.toys import launch
from tests.toys.commands import check_arguments

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
WITH_EXAMPLES = [path for path in sorted((ROOT / "vidpara").rglob("*.py")) if ">>>" in path.read_text("utf-8")]


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


def commands(code):
    return [shlex.split(line, comments=True)[1:] for line in code.splitlines() if line.startswith("vidpara ")]


@pytest.fixture(scope="session")
def examples(tmp_path_factory):
    folder = shutil.copytree(ROOT / "examples", tmp_path_factory.mktemp("manual") / "examples")
    make_clips(folder)
    return folder


@pytest.fixture
def here(examples, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(examples, tmp_path / "here"))
    return Path.cwd()


@pytest.mark.slow
@pytest.mark.hub
@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_the_code_runs(page, here, run):
    """`python` and `bash` blocks run in turn. `py` and `sh` blocks need data or time: they are only parsed."""
    names = {"__name__": "manual"}
    for language, code in blocks(page):
        if language == "python":
            exec(code, names)
        elif language == "py":
            compile(code, page.name, "exec")
        elif language == "yaml":
            Path(code.splitlines()[0].removeprefix("# ")).write_text(code)
        for command in commands(code):
            if language == "bash":
                status, _, errors = run(*command)
                assert status == 0, errors
            else:
                check_arguments(command)


@pytest.mark.slow
@pytest.mark.hub
@pytest.mark.parametrize("path", WITH_EXAMPLES, ids=lambda path: path.stem)
def test_the_docstring_examples_run(path, here):
    module = importlib.import_module(".".join(path.relative_to(ROOT).with_suffix("").parts))
    assert doctest.testmod(module, optionflags=doctest.ELLIPSIS).failed == 0


@pytest.mark.parametrize("page", [*PAGES, ROOT / "examples/README.md"], ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]+)#?([^)]*)\)", page.read_text("utf-8")):
        assert (page.parent / path).exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", (page.parent / path).read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("package", ["", ".pipeline", ".stages", ".models", ".data", ".metrics", ".export"])
def test_every_public_name_exists_and_is_in_the_reference(package):
    module = importlib.import_module(vidpara.__name__ + package)
    for name in module.__all__:
        assert getattr(module, name)
        assert f"`{name}`" in (ROOT / "docs/api.md").read_text("utf-8")


def outputs_of(name, then=""):
    """Run a notebook of the current folder, and `then` as one more cell."""
    notebook = nbformat.read(f"{name}.ipynb", as_version=4)
    notebook.cells.append(nbformat.v4.new_code_cell(then))
    nbclient.NotebookClient(notebook, timeout=500).execute()
    return str([cell.get("outputs") for cell in notebook.cells])


@pytest.mark.slow
@pytest.mark.hub
@pytest.mark.parametrize(
    ("name", "shows"), [("fine_tune", "cockatoo|fluffy dog"), ("summarizer", "onion"), ("train_vpcsum", "cockatoo")]
)
def test_the_notebooks_run(name, shows, here):
    assert re.search(shows, outputs_of(name))


@pytest.mark.hub
def test_the_captioning_notebook_describes_the_sample(here):
    assert "dog" in outputs_of("caption_a_video", then="import pickle; pickle.dump(paragraph, open('result', 'wb', 0))")
    paragraph = pickle.loads((here / "result").read_bytes())
    assert any(word in paragraph.captions[0].text for word in ("bird", "parrot", "cockatoo"))
    assert any("dog" in caption.text and caption.start <= 8 <= caption.end for caption in paragraph.captions)
    assert 9 < paragraph.captions[-1].end <= paragraph.duration == pytest.approx(15, abs=0.1)
    assert all(0 < caption.confidence < 1 for caption in paragraph.captions)


@pytest.mark.slow
def test_the_multi_gpu_script_runs_under_torchrun(toy, tmp_path):
    flags = "--devices", 2, "--epochs", 1, "--output", tmp_path
    launch.torchrun(ROOT / "examples/multi_gpu.py", toy / "train.csv", toy / "features", *flags)
    assert "anna" in vidpara.MemoryParagraphCaptioner.from_pretrained(tmp_path / "model").vocabulary.words
