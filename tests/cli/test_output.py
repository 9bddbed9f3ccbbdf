"""No command overwrites its own input, an earlier result, or a file that vidpara did not write."""

import json
import os
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from tests.toys import release, release_videos
from vidpara import Caption, Paragraph, Pipeline, export
from vidpara.cli.output import SharedFile
from vidpara.errors import DataError
from vidpara.export.formats import SHARED_FORMATS

FIXTURES = Path(__file__).parents[1] / "fixtures/format-1"
SUMMARIZER = "--model", FIXTURES / "pipeline/summarizer"
CUE = "1\n00:00:00,000 --> 00:00:02,000\n{}\n"


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", "")  # No Java, and so no METEOR.
    shutil.copytree(FIXTURES / "model", "model")
    shutil.copy(FIXTURES / "features.npz", "a.npz")
    Path("subs").mkdir()
    Path("subs/talk.srt").write_text(CUE.format("A dog runs up a hill."))
    for name in ("pred.csv", "truth.csv"):
        Path(name).write_text("video,sentence\na,A dog runs.\nb,A cook stirs.\n")
    Path("list.txt").write_text("a.npz\n")
    Path("link.csv").symlink_to("truth.csv")
    os.link("truth.csv", "hard.csv")


def snapshot():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "command",
    [
        *(
            ["evaluate", "pred.csv", "--references", "truth.csv", "--per-video", name]
            for name in ("truth.csv", "pred.csv", "subs/../truth.csv", "link.csv", "hard.csv")
        ),
        ["summarize", "subs", "--output", "subs/talk.srt", *SUMMARIZER],
        ["summarize", "subs/talk.srt", "--output", "subs/", "--format", "srt", *SUMMARIZER],
        ["render", "pred.csv", "--output", "pred.csv"],
        ["render", "subs", "--output", "subs", "--format", "srt"],
        ["caption", "--inputs-from", "list.txt", "--model", "model", "--output", "list.txt"],
        ["caption", "a.npz", "--model", "model", "--output", "model/config.json"],
    ],
    ids=lambda command: " ".join(map(str, command[:6])),
)
def test_an_input_is_refused_as_the_output(command, run):
    before = snapshot()
    code, _, error = run(*command)
    assert (code, error.count("\n")) == (1, 1)
    assert "this is an input" in error
    assert snapshot() == before


def test_summarize_keeps_a_users_file_and_writes_the_other_results(run):
    write = "summarize", "pred.csv", "--output", "subs/", *SUMMARIZER
    Path("subs/a.txt").write_text("mine")
    code, _, error = run(*write)
    assert (code, Path("subs/a.txt").read_text(), Path("subs/b.txt").read_text()) == (1, "mine", "A cook stirs.\n")
    assert "a.txt: another program wrote this file" in error


def test_summarize_replaces_its_own_results(run):
    for sentence in ("A dog runs.", "A cook stirs."):
        Path("in.json").write_text(json.dumps({"results": {v: [{"sentence": sentence}] for v in ("a.b", "c")}}))
        assert run("summarize", "in.json", "--output", "out/", *SUMMARIZER)[0] == 0
        assert Path("out/a.b.txt").read_text() == sentence + "\n"


def test_an_id_cannot_lead_out_of_the_folder(run):
    Path("in.json").write_text(json.dumps({"results": {"../list": [{"sentence": "A dog runs."}]}}))
    before = snapshot()
    assert run("summarize", "in.json", "--output", "out/", *SUMMARIZER)[0] == 1
    assert snapshot() == before


def terminate():
    os.kill(os.getpid(), signal.SIGTERM)


def interrupt():
    raise KeyboardInterrupt


def fail():
    raise DataError("it broke. Try again.")


class Writer:
    """Writes one sentence, after doing whatever `before` holds for this call."""

    def __init__(self, sentence, before=()):
        self.sentence, self._before = sentence, list(before)

    def generate(self, video):
        return Paragraph([Caption("Seen.", start=0, end=1)])

    def write(self, captions, speech):
        if self._before and (action := self._before.pop(0)):
            action()
        return [Caption(self.sentence, start=0, end=1)]


@pytest.fixture
def caption(run, monkeypatch):
    """Run `caption` on three inputs, with a `Writer` of this sentence."""
    for number, name in enumerate("abc"):
        Path("in").mkdir(exist_ok=True)
        np.save(f"in/{name}.npy", np.eye(2, 8, number, np.float32))

    def command(sentence, *flags, before=(), inputs=("in",)):
        def load(*_, **__):
            return Pipeline(describer=Writer(""), writer=Writer(sentence, before))

        monkeypatch.setattr(Pipeline, "from_pretrained", load)
        monkeypatch.setattr(Pipeline, "fingerprint", lambda self: self.writer.sentence)
        return run("caption", *inputs, *flags)

    return command


def sentences_in(path):
    if path.endswith(".txt"):
        return [tuple(line.split(": ")) for line in Path(path).read_text().splitlines()]
    return [(paragraph.video_id, paragraph.text) for paragraph in export.load_all(path)]


ONE_FILE = [f"all{export.SUFFIXES[format]}" for format in SHARED_FORMATS]


@pytest.mark.parametrize("path", ONE_FILE)
@pytest.mark.parametrize(
    ("stop", "code", "last"), [(interrupt, 130, "Old."), (terminate, 143, "Old."), (fail, 1, "New.")]
)
def test_a_rerun_that_stops_or_fails_keeps_the_earlier_results(path, stop, code, last, caption):
    assert caption("Old.", "--output", path) == (0, "", "")
    status, _, error = caption("New.", "--output", path, before=[None, stop])
    assert (status, sentences_in(path)) == (code, [("a", "New."), ("b", "Old."), ("c", last)])
    assert "kept from other runs" in error


@pytest.mark.parametrize("path", ONE_FILE)
def test_shards_and_a_retry_share_one_file(path, caption):
    assert caption("Second.", "--output", path, "--shard", "1/2")[0] == 0
    assert caption("First.", "--output", path, "--shard", "0/2")[0] == 0
    assert caption("Again.", "--output", path, inputs=["in/c.npy"])[0] == 0
    assert sentences_in(path) == [("a", "First."), ("b", "Second."), ("c", "Again.")]


@pytest.mark.parametrize("path", ONE_FILE)
def test_a_retry_keeps_the_only_result_of_a_larger_job(path, caption):
    assert caption("First.", "--output", path, before=[None, interrupt])[0] == 130
    assert caption("Again.", "--output", path, inputs=["in/b.npy"])[0] == 0
    assert sentences_in(path) == [("a", "First."), ("b", "Again.")]


def test_videos_that_a_table_names_by_path_get_a_file_each(run):
    Path("in.csv").write_text("video,sentence\n/data/day1/cam.mp4,A dog runs.\nC:\\day2\\cam.mp4,A cat naps.\n")
    assert run("render", "in.csv", "--output", "out/")[0] == 0
    written = {file.name: file.read_text() for file in Path("out").glob("*.txt")}
    assert written == {"data__day1__cam.mp4.txt": "A dog runs.\n", "C__day2__cam.mp4.txt": "A cat naps.\n"}


def test_the_encoding_of_corrections_does_not_garble_the_results(run):
    export.save([Paragraph([Caption("Zoé pays €3.")], video_id=video) for video in "ab"], "all.json")
    Path("fixed.csv").write_text("video,sentence\nb,Zoé pays €4.\n", encoding="cp1252")
    assert run("render", "all.json", "fixed.csv", "--encoding", "cp1252")[1] == "a: Zoé pays €3.\nb: Zoé pays €4.\n"


def test_shards_at_once_take_turns():
    def shard(videos):
        file = SharedFile(Path("all.json"), "json", ids)
        for video in videos:
            file.add(Paragraph([], video_id=video))
        file.close()

    ids = [str(number) for number in range(20)]
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(shard, [ids[start::4] for start in range(4)]))
    assert [video for video, _ in sentences_in("all.json")] == ids


def test_a_result_is_on_disk_before_the_next_video_begins(caption):
    seen = []
    caption("Hi.", "--output", "all.json", before=[None, lambda: seen.extend(sentences_in("all.json"))])
    assert seen == [("a", "Hi.")]


def test_one_videos_file_is_replaced_by_anothers(caption):
    for name in "ab":
        caption("Hi.", "--output", "one.json", inputs=[f"in/{name}.npy"])
    assert sentences_in("one.json") == [("b", "Hi.")]


@pytest.mark.parametrize("path", ONE_FILE)
def test_a_file_that_holds_something_else_waits_for_the_whole_job(path, caption):
    Path(path).write_text("Notes of mine.\n")
    unfinished = path.replace(".", ".unfinished.")
    assert unfinished in caption("Hi.", "--output", path, "--shard", "0/2")[2]
    assert (Path(path).read_text(), len(sentences_in(unfinished))) == ("Notes of mine.\n", 2)
    caption("Hi.", "--output", path, "--shard", "1/2")
    assert (len(sentences_in(path)), Path(unfinished).exists()) == (3, False)


@pytest.mark.parametrize(
    ("path", "old", "new", "encoding"),
    [("all.json", '"Old.",', '"Old."', "utf-8"), ("all.csv", ",", ";", "utf-8"), ("all.csv", ",", "\t", "utf-16")],
)
def test_a_retry_keeps_results_that_were_saved_in_another_form(path, old, new, encoding, caption):
    caption("Old.", "--output", path)
    Path(path).write_text(Path(path).read_text().replace(old, new), encoding=encoding)
    before = snapshot()
    assert "so it is kept" in caption("New.", "--output", path, inputs=["in/c.npy"])[2]
    assert snapshot() == before


def test_a_retry_keeps_lines_that_a_person_added_to_the_text(caption):
    Path("all.txt").write_bytes(b"a: Wrapped\r\nby hand.\r\n\r\nb: Old.\r\n")
    caption("New.", "--output", "all.txt", inputs=["in/b.npy"])
    assert Path("all.txt").read_text() == "a: Wrapped\nby hand.\n\nb: New.\n"


def test_another_programs_results_are_not_mixed_with_ours(caption):
    Path("all.json").write_text(json.dumps({"results": {"theirs": [{"sentence": "Hi."}]}}))
    caption("Hi.", "--output", "all.json")
    assert [video for video, _ in sentences_in("all.json")] == ["a", "b", "c"]


def test_an_interrupted_summarize_keeps_the_earlier_results(run, monkeypatch):
    def impatient(self, paragraph, add=SharedFile.add):
        return interrupt() if paragraph.video_id == "b" else add(self, paragraph)

    assert run("summarize", "pred.csv", "--output", "all.json", *SUMMARIZER)[0] == 0
    Path("pred.csv").write_text("video,sentence\na,A dog sits.\nb,A cook rests.\n")
    monkeypatch.setattr(SharedFile, "add", impatient)
    assert run("summarize", "pred.csv", "--output", "all.json", *SUMMARIZER)[0] == 130
    assert sentences_in("all.json") == [("a", "A dog sits."), ("b", "A cook stirs.")]


def test_a_writers_failure_does_not_count_as_done(caption):
    assert caption("Hi.", "--output", "out/", before=[None, fail])[0] == 1
    assert Path("out/failures.log").read_text() == "b: it broke. Try again.\n"
    assert "1 written, 2 already done." in caption("Hi.", "--output", "out/")[2]
    assert sorted(path.name for path in Path("out").glob("[!.]*")) == ["a.txt", "b.txt", "c.txt"]


def test_a_copied_project_is_not_redone_but_another_precision_is(run, tmp_path, monkeypatch):
    job = "caption", "a.npz", "--model", "model", "--output", "out/", "--precision"
    assert "1 written" in run(*job, "float32")[2]
    copy = shutil.copytree(".", tmp_path.with_name(f"{tmp_path.name}-copy"), copy_function=shutil.copy)
    monkeypatch.chdir(copy)
    assert "0 written, 1 already done" in run(*job, "float32")[2]
    assert "1 written" in run(*job, "bfloat16")[2]
    assert [path.name for path in Path("out").glob("*.txt")] == ["a.txt"]


def open_release(name, monkeypatch):
    """Work in a copy of what a release saved, with the dates that its files had."""
    monkeypatch.chdir(shutil.copytree(FIXTURES.with_name(name), Path(name).absolute()))
    release.fix_modification_times(Path())


@pytest.mark.parametrize("name", ["videos-0.1.0", "videos-0.2.0"])
@pytest.mark.parametrize("job", ["CAPTION", "CAPTION_BY_PIPELINE", "EXTRACT"])
def test_a_releases_folder_resumes_with_nothing_redone(name, job, run, monkeypatch):
    open_release(name, monkeypatch)
    assert "0 written, 2 already done" in run(*getattr(release_videos, job))[2]
    for file in Path().rglob("*"):  # From now on, only content counts.
        os.utime(file)
    assert "0 written, 2 already done" in run(*getattr(release_videos, job))[2]


def test_a_releases_folder_whose_videos_have_new_places_and_dates_keeps_its_names(run, monkeypatch):
    open_release("videos-0.2.0", monkeypatch)
    for video in Path("data/videos").iterdir():
        os.utime(video)
    assert "2 written" in run(*release_videos.CAPTION)[2]
    assert sorted(path.name for path in Path("captions").glob("[!.]*")) == ["val0.json", "val1.json"]


def test_a_releases_folder_finishes_what_failed_and_keeps_what_was_edited(run, monkeypatch):
    open_release("release-0.1.0", monkeypatch)
    np.save("data/wide.npy", np.ones((3, 4), np.float32))  # The input that failed.
    for record in Path("captions/.vidpara").iterdir():
        record.write_text(record.read_text().replace(str(release.ROOT), str(Path.cwd())))
    release.fix_modification_times(Path("captions"))
    Path("captions/val0.txt").write_text("Corrected by hand.\n")
    assert "1 written, 2 already done." in run(*release.CAPTION)[2]
    assert sorted(path.name for path in Path("captions").glob("[!.]*")) == ["val0.txt", "val1.txt", "wide.txt"]
    code, _, error = run(*release.CAPTION, "--max-sentences", 1)
    assert (code, Path("captions/val0.txt").read_text()) == (1, "Corrected by hand.\n")
    assert "val0.txt: it was edited" in error
    assert "2 written" in error
