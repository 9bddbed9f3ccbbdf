"""A result is data: it loads whole, and `vidpara render` makes any format of it."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.toys import films, launch
from vidpara import Caption, Paragraph, VideoTextDataModule, VidparaError, export
from vidpara.records import Section

texts = st.text(st.characters(exclude_categories=["Cs"]), max_size=8) | st.just("</script>'\"")
scores = st.none() | st.floats(-5, 5)
spans = st.lists(st.floats(0, 1e4), min_size=2, max_size=2).map(sorted)
captions = st.builds(
    lambda span, **fields: Caption(start=span[0], end=span[1], **fields),
    spans | st.just([None, None]) | st.just([1.5, None]),
    text=texts,
    index=st.none() | st.integers(0, 9),
    score=scores,
    text_score=scores,
    visual_score=scores,
    confidence=st.none() | st.floats(0, 1),
    heard=st.booleans(),
    speaker=st.none() | texts,
)
few = st.lists(captions, max_size=2)
paragraphs = st.builds(
    Paragraph,
    few,
    few,
    video_id=texts.filter(bool),
    duration=st.none() | st.floats(0, 1e4),
    speech=few,
    sections=st.lists(st.builds(lambda title, span: Section(title, *span), texts, spans), max_size=2),
)


@pytest.fixture(autouse=True)
def _here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def told(video, *texts):
    captions = [Caption(text, start=2 * n, end=2 * n + 2, confidence=0.5) for n, text in enumerate(texts)]
    return Paragraph(captions, video_id=video, duration=6)


@pytest.mark.parametrize("name", ["a.json", "a.html"])
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=15)
@given(paragraph=paragraphs)
def test_a_paragraph_comes_back_whole(name, paragraph):
    export.save(paragraph, name)
    assert export.load(name) == paragraph


def test_numpy_numbers_are_saved_and_the_file_is_strict_json():
    caption = Caption("Hi.", start=np.float32(0.5), end=np.int64(2), score=float("-inf"), heard=np.False_)
    assert json.loads(export.render(Paragraph([caption]), "json"))["results"] == {
        "video": [{"sentence": "Hi.", "timestamp": [0.5, 2]}]
    }


@pytest.mark.parametrize("name", ["videos-0.1.0", "videos-0.2.0"])
def test_a_releases_results_load(name):
    folder = Path(__file__).parents[1] / "fixtures" / name
    first, _ = export.load_all(folder / "captions", videos=folder / "data")
    saved = json.loads((folder / "captions/val0.json").read_text())["results"]["val0"]
    assert [{"sentence": c.text, "timestamp": [c.start, c.end]} for c in first.captions] == saved
    assert first.source == folder / "data/videos/val0.mp4"


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("[2, 4]", "[4, 2]", "a.json, video a, sentence 2: it runs from 4 to 2 s"),
        ("[2, 4]", '["soon", 4]', "sentence 2, timestamp: input should be a valid number"),
        ('"sentence": "Two."', '"sentance": "Two."', "sentence 2: it has no text"),
        ('"confidence": 0.5', '"confidence": "high"', "sentence 1, confidence: input should be a valid number"),
        ('"Two.",', '"Two."', "a.json: not valid JSON"),
        ('"a": 6', '"a": 6, "a": 7', "a key appears twice"),
    ],
)
def test_a_slip_in_a_correction_is_named(old, new, cause):
    Path("a.json").write_text(export.render(told("a", "One.", "Two."), "json").replace(old, new))
    with pytest.raises(VidparaError, match=cause):
        export.load("a.json")


def test_load_takes_one_video_and_a_folder_has_each_once():
    export.save([told("a", "One."), told("b", "Two.")], "out/all.json")
    with pytest.raises(VidparaError, match=r"2 videos.*load_all"):
        export.load("out")
    export.save(told("b", "Again."), "out/b.json")
    with pytest.raises(VidparaError, match="describes b too"):
        export.load_all("out")


def test_corrections_replace_results_and_become_training_data(run):
    for name, colour in [("a", "red"), ("x/same", "green"), ("y/same", "blue")]:
        films.write(Path(f"films/{name}.mp4"), [colour] * 3)
    export.save(
        [told("a", "Wrong."), told("x__same.mp4", "Green.", "-18 °C."), told("y__same.mp4", "Blue.")], "all.json"
    )
    export.save(told("a", "Red."), "a.corrected.json")
    for name in "final.csv", "final.json":
        assert run("render", "all.json", "a.corrected.json", "--videos", "films", "--output", name) == (0, "", "")
        examples = VideoTextDataModule(name, val=0, videos="films").examples("train")
        assert [[tuple(event) for event in example.events] for example in examples] == [
            [("Red.", 0, 2)],
            [("Green.", 0, 2), ("-18 °C.", 2, 4)],
            [("Blue.", 0, 2)],
        ]


def test_a_video_that_a_format_cannot_hold_costs_only_itself(run):
    export.save([Paragraph([Caption("No times.")], video_id="a"), told("b", "Timed.")], "all.json")
    code, _, error = run("render", "all.json", "--format", "vtt", "--output", "subs/")
    assert (code, [path.name for path in Path("subs").glob("*.vtt")]) == (1, ["b.vtt"])
    assert "a: subtitles need times" in error


def test_a_folder_of_pages_has_an_index_of_all_of_them(run):
    for name in "a #1", "index":
        films.write(Path(f"films/{name}.mp4"))
        export.save(told(name, f"About {name}."), f"results/{name}.json")
    for _ in range(2):
        assert run("render", "results", "--videos", "films", "--format", "html", "--output", "results")[0] == 0
    index = Path("results/vidpara-index.html").read_text()
    assert all(text in index for text in ("About a #1.", "About index.", 'href="a%20%231.html#t=0.0"'))
    assert index.count("data:image/jpeg") == 2
    assert export.load("results/index.html") == told("index", "About index.")


def test_rendered_corrections_count_as_done_and_survive_new_settings(run):
    fixtures = Path(__file__).parents[1] / "fixtures/format-1"
    job = "caption", fixtures / "features.npz", "--model", fixtures / "model", "--output", "out/"
    run(*job)
    for text in "Corrected.", "Corrected again.":
        export.save(told("features", text), "a.json")
        assert run("render", "a.json", "--output", "out/")[0] == 0
    assert "1 already done" in run(*job)[2]
    assert "may have held corrections" in run(*job, "--max-sentences", 1)[2]
    assert Path("out/features.txt").read_text() == "Corrected again.\n"


def test_missing_videos_are_named(run):
    films.write(Path("films/a.mp4"))
    export.save([told("a", "One."), told("b", "Two.")], "all.json")
    assert "no video there is named b," in run("render", "all.json", "--videos", "films", "--output", "all.html")[2]
    export.save(told("c", "Three."), "c.json")
    assert run("render", "c.json", "--videos", "films")[0] == 1
    assert export.load("c.json", videos="films/a.mp4").source == Path("films/a.mp4")


@pytest.mark.slow
def test_rendering_imports_no_pytorch():
    films.write(Path("a.mp4"))
    export.save(told("a", "One."), "a.json")
    script = "import sys, vidpara.cli as cli; print(cli.main(sys.argv[1:]), 'torch' in sys.modules)"
    command = [sys.executable, "-c", script, "render", "a.json", "--videos", ".", "--output", "a.html"]
    assert subprocess.check_output(command, env=launch.environment(), text=True) == "0 False\n"
