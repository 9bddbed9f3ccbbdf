import io
import json
import re
import shlex
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.toys import films
from tests.toys.server import completion, failure, serving
from tests.toys.stages import ColourNamer, colour_pipeline
from vidpara import Pipeline, VidparaError
from vidpara.cli import main
from vidpara.storage.features import read_features


@pytest.fixture(autouse=True)
def _in_a_folder_of_films(encoder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Pipeline, "from_pretrained", lambda _, **options: colour_pipeline(encoder, **options))
    for name, colour in [("films/a.mp4", "red"), ("films/x/same.mp4", "green"), ("films/y/same.mp4", "blue")]:
        films.write(tmp_path / name, [colour])


def texts(folder):
    return {path.stem: path.read_text().strip() for path in folder.glob("*.txt")}


def test_one_video_prints_its_paragraph(run):
    assert run("caption", "films/a.mp4") == (0, "It is red.\n", "")


def test_a_bad_file_costs_only_itself_and_namesakes_stay_apart(run, tmp_path):
    (tmp_path / "films/empty.mp4").touch()
    code, out, err = run("caption", "films", "gone.mp4", "--format", "json")
    assert {video: found[0]["sentence"] for video, found in json.loads(out)["results"].items()} == {
        "a": "It is red",
        "x__same.mp4": "It is green",
        "y__same.mp4": "It is blue",
    }
    assert code == 1
    assert [line.split(": ")[1] for line in err.splitlines()] == ["films/empty.mp4", "gone.mp4"]


def test_shards_fill_one_folder_and_a_second_run_skips_what_is_valid(run, tmp_path):
    (tmp_path / "list.lst").write_text("films/a.mp4\r\n\r\nfilms/x\r\nfilms/y/same.mp4\r\n")
    job = "caption", "--inputs-from", "list.lst", "--output", "out"
    assert "2 written" in run(*job, "--shard", "0/2")[2]
    assert "1 written" in run(*job, "--shard", "1/2")[2]
    assert "0 written, 3 already done" in run(*job)[2]
    films.write(tmp_path / "films/a.mp4", ["blue"])
    assert "1 written, 2 already done" in run(*job)[2]
    assert texts(tmp_path / "out")["a"] == "It is blue."
    assert "3 written" in run(*job, "--max-sentences", "1")[2]


def test_a_later_job_overwrites_neither_a_namesake_nor_a_strangers_file(run, tmp_path):
    run("caption", "films/x", "--output", "out")
    run("caption", "films/y", "--output", "out")
    assert sorted(texts(tmp_path / "out").values()) == ["It is blue.", "It is green."]
    (tmp_path / "out/a.txt").write_text("mine")
    code, _, err = run("caption", "films/a.mp4", "--output", "out")
    assert (code, texts(tmp_path / "out")["a"]) == (1, "mine")
    assert "another program" in err


def test_failures_are_listed_and_evaluate_reads_the_folder(run, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")  # No Java: METEOR is not the point here.
    assert run("caption", "films/a.mp4", "films/x", "gone.mp4", "--output", "out/", "--format", "json")[0] == 1
    assert "gone.mp4" in (tmp_path / "out/failures.log").read_text()
    (tmp_path / "truth.json").write_text(json.dumps({"a.mp4": ["It is red."], "same": ["It is green."]}))
    flags = "--per-video", "scores.csv", "--compare", "truth.json", "--format", "json"
    summary = json.loads(run("evaluate", "out", "--references", "truth.json", *flags)[1])
    assert (summary["rouge_l"], summary["predicted"], summary["comparison"]["cider"]["difference"]) == (100, 2, 0)
    assert len((tmp_path / "scores.csv").read_text().splitlines()) == 3


def test_ctrl_c_keeps_what_is_finished(run, tmp_path, monkeypatch):
    def impatient(self, video, segments, caption=ColourNamer.caption):
        if "same" in video.id:
            raise KeyboardInterrupt
        return caption(self, video, segments)

    monkeypatch.setattr(ColourNamer, "caption", impatient)
    assert run("caption", "films", "--output", "all.json")[0] == 130
    assert list(json.loads((tmp_path / "all.json").read_text())["results"]) == ["a"]


def cue(text):
    return f"1\n00:00:00,000 --> 00:00:01,000\n{text}\n"


def test_transcripts_fill_a_folder_with_no_whisper_and_an_edited_one_is_noticed(run, tmp_path):
    def caption(*videos):
        flags = "--transcript", "said", "--speech-model", "./no-whisper", "--encoding", "cp1252", "--output", "out/"
        return run("caption", *videos, *flags)[2]

    Path("said").mkdir()
    for name in "a", "same":
        Path(f"said/{name}.srt").write_text(cue("The café opens today."), encoding="cp1252")
    assert "2 written" in caption("films/a.mp4", "films/x")
    assert "1 written" in caption("films/y"), "a namesake's result has another name, but not its transcript"
    assert ["[Speech: The café opens today.]" in text for text in texts(tmp_path / "out").values()] == [True] * 3
    Path("said/a.srt").write_text(cue("The shop closes today."))
    assert "1 written, 1 already done" in caption("films/a.mp4", "films/x")


@pytest.mark.parametrize("output", ["films/a.srt", "films/a.en.vtt"])
def test_descriptions_beside_a_video_are_not_its_speech_and_its_subtitles_are_kept(output, run):
    for _ in range(2):
        assert run("caption", "films/a.mp4", "--speech", "--output", output) == (0, "", "")
    assert run("caption", "films/a.mp4", "--speech") == (0, "It is red.\n", "")
    Path(output).write_text(cue("Hello."))
    assert "this is an input" in run("caption", "films/a.mp4", "--speech", "--output", output)[2]


def test_the_writer_takes_the_limits_and_only_those_that_shape_its_text_redo_a_folder(run):
    def caption(*flags):
        return run("caption", "films/a.mp4", "--writer", "toy", "--server", server.url, "--output", "out/", *flags)

    with serving(lambda _: failure(500)) as server:
        assert caption("--retries", 0)[0] == 1
        assert len(server.requests) == 1
        server.reply = lambda _: completion("[1] It is", "length")
        assert "--max-tokens" in caption("--max-tokens", 7)[2]
        assert server.requests[-1]["max_tokens"] == 7
        server.reply = lambda _: "[1] It is red."
        assert "1 written" in caption("--max-tokens", 70)[2]
        assert "1 already done" in caption("--max-tokens", 70, "--timeout", 500, "--retries", 9)[2]


def test_the_check_and_the_device_map_reach_the_stages(run, encoder, monkeypatch):
    @dataclass
    class Checked(ColourNamer):
        check: bool = True

    def load(_, **options):
        loaded.append(colour_pipeline(encoder, captioner=Checked(), **options))
        return loaded[-1]

    loaded = []
    monkeypatch.setattr(Pipeline, "from_pretrained", load)
    for flags in [], ["--no-check", "--device-map", "auto"]:
        assert run("caption", "films/a.mp4", *flags)[0] == 0
    assert [(p.captioner.check, p.runtime.device_map) for p in loaded] == [(True, None), (False, "auto")]


def test_a_message_that_names_arguments_names_their_flags(run, monkeypatch):
    def refuse(*_, **__):
        raise VidparaError(
            'x/end=.mp4: raise max_tokens=, or set encoding="cp1252" (or vlm=). Not step=, nor end=NAME.'
        )

    monkeypatch.setattr(Pipeline, "from_pretrained", refuse)
    assert run("caption", "films/a.mp4")[2] == (
        "vidpara: x/end=.mp4: raise --max-tokens, or set --encoding cp1252 (or --vlm). Not step=, nor end=NAME.\n"
    )


@pytest.mark.parametrize(
    ("command", "then"), [("render t.csv", "Un café."), ("fit --config r.yaml --data.train t.csv", "event times")]
)
def test_advice_on_columns_and_encodings_can_be_followed(command, then, run):
    def reply(*flags):
        return "".join(run(*command.split(), *flags)[1:])

    classes = {"model": "vidpara.ProposalNet", "data": "vidpara.VideoTextDataModule"}
    Path("r.yaml").write_text(json.dumps({"output": "run"} | {k: {"class_path": v} for k, v in classes.items()}))
    Path("t.csv").write_text("video,one,two\na,Un café.,Un thé.\nb,Du pain.,Du riz.\n", encoding="utf-16")
    encoding = re.search(r"--\S+ utf-16", reply())[0].split()
    columns = shlex.split(re.search(r"--\S*columns ('.*?'|\w+=\w+)", reply(*encoding))[0])
    assert then in reply(*encoding, *columns)


def test_extract_records_its_extractor_and_resumes(run, encoder, tmp_path):
    job = "extract", "films", "--output", "features", "--extractor", encoder
    assert "3 written" in run(*job)[2]
    assert "3 already done" in run(*job)[2]
    assert "3 written" in run(*job, "--step", "0.5")[2]
    features = read_features(tmp_path / "features/a.npz")
    assert features.spec.extractor.startswith(Path(encoder).name)
    assert features.times.tolist() == [0.25, 0.75, 1.25, 1.75]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "No input"),
        (["films", "--format", "srt"], "Give a folder"),
        (["films", "--shard", "2/2"], "not a shard"),
        (["films/a.mp4", "--output", "films/a.mp4"], "would be overwritten"),
        (["films", "--output", "films/a.mp4/out.json"], "cannot be written"),
        (["films", "--max-frames", "4"], "max_frames"),
    ],
)
def test_mistakes_are_one_line(arguments, cause, run):
    code, out, err = run("caption", *arguments)
    assert code != 0
    assert (out, err.count("\n")) == ("", 1)
    assert cause in err


def test_import_and_help_load_nothing_heavy():
    script = "import sys, vidpara.cli as a; a.parse(['caption']); print({'torch', 'numpy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


@pytest.mark.parametrize("encoding", ["ascii", "cp1252"])
def test_results_are_utf8_whatever_the_locale(encoding, tmp_path, monkeypatch):
    films.write(tmp_path / "Łódź.mp4", ["red"])
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(written := io.BytesIO(), encoding))
    assert main(["caption", "Łódź.mp4", "films/a.mp4"]) == 0
    assert "Łódź" in written.getvalue().decode("utf-8")
