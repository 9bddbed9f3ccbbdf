import csv
import json

import pytest

TRUTH = {
    "a": [("A man rides a horse.", 0, 5), ("He jumps off.", 5, 9)],
    "b": [("Dogs run.", 0, 4), ("They rest.", 4, 9)],
}


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")  # No Java: METEOR takes seconds to start.
    monkeypatch.chdir(tmp_path)
    rows = [f"{video},{text},{start},{end}\n" for video, events in TRUTH.items() for text, start, end in events]
    (tmp_path / "truth.csv").write_text("".join(["video,sentence,start,end\n", *rows]))
    (tmp_path / "own.csv").write_text("".join(["Film,What happens,start,end\n", *rows]))
    backwards = {
        video: [{"sentence": e[0], "timestamp": e[1:]} for e in events[::-1]] for video, events in TRUTH.items()
    }
    (tmp_path / "backwards.json").write_text(json.dumps({"results": backwards}))
    (tmp_path / "untimed.json").write_text(json.dumps({"a": "A man.", "b": "Dogs."}))


@pytest.fixture
def scores(run):
    def command(*arguments):
        code, out, err = run("evaluate", *arguments, "--format", "json")
        assert code == 0, err
        return json.loads(out), err

    return command


def test_sentences_out_of_time_order_get_a_warning_and_can_be_sorted(scores):
    as_listed, warnings = scores("backwards.json", "--references", "truth.csv")
    assert as_listed["rouge_l"] < 70
    assert "backwards.json: the sentences of a, b are out of time order" in warnings
    in_order, warnings = scores("backwards.json", "--references", "truth.csv", "--sort-by-time")
    assert in_order["rouge_l"] == 100
    assert "order" not in warnings


@pytest.mark.parametrize(("flags", "score"), [([], "rouge_l"), (["--dense"], "f1")])
def test_columns_apply_to_both_sides(flags, score, scores):
    columns = "--columns", "video=Film", "sentence=What happens"
    assert scores("own.csv", "--references", "own.csv", "truth.csv", *columns, *flags)[0][score] == 100


def test_dense_scores_are_compared_and_written_for_each_video(run, tmp_path):
    (tmp_path / "half.csv").write_text("video,sentence,start,end\nv_a,A man.,0,5\n")
    flags = "--dense", "--compare", "half.csv", "--only-predicted", "--per-video", "scores.json"
    _, out, _ = run("evaluate", "backwards.json", "--references", "truth.csv", *flags)
    assert "Recall     100.00   difference +50.00" in out
    assert "1 of 2 videos predicted; protocol: dense" in out
    assert json.loads((tmp_path / "scores.json").read_text()) == {"a": {"precision": 100, "recall": 100, "f1": 100}}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("untimed.json --references truth.csv --dense", "untimed.json: A sentence of a has no times"),
        ("truth.csv --references truth.csv untimed.json --dense", "untimed.json: A sentence of a has no times"),
        ("truth.csv --references truth.csv --dense --protocol tokens", "Omit --protocol"),
        ("untimed.json --references truth.csv --per-video ./truth.csv", "truth.csv"),
        ("truth.csv --references truth.csv --compare untimed.json --per-video untimed.json", "untimed.json"),
    ],
)
def test_mistakes_are_one_line_and_change_no_file(arguments, message, run, tmp_path):
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    code, out, err = run("evaluate", *arguments.split())
    assert (code, out, len(err.splitlines())) == (1, "", 1)
    assert message in err
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_spreadsheet_keeps_every_id_as_text(scores, tmp_path):
    risky = ["=1+1", "-6Xq3bV1k_c", "@SUM(1)", "+cmd", "007", "12E45", "2024-01-05", "MAR1", "true"]
    plain = ["0A8CF", "v_abc", "may", "猫"]
    (tmp_path / "ids.json").write_text(json.dumps(dict.fromkeys(risky + plain, "A dog runs.")))
    scores("ids.json", "--references", "ids.json", "--per-video", "scores.csv")
    assert (tmp_path / "scores.csv").read_bytes().startswith(b"\xef\xbb\xbfvideo,bleu4")
    with (tmp_path / "scores.csv").open(encoding="utf-8-sig", newline="") as file:
        assert {row["video"] for row in csv.DictReader(file)} == {*plain, *(f"'{video}" for video in risky)}


def test_references_in_another_script_and_encoding(scores, tmp_path):
    texts = {"a": "Кот спит на окне.", "b": "Собака бежит по снегу."}
    (tmp_path / "own.json").write_text(json.dumps(texts, ensure_ascii=False), "utf-8")
    (tmp_path / "excel.csv").write_text("video,sentence\n" + "".join(f"{v},{t}\n" for v, t in texts.items()), "cp1251")
    for predictions in ("own.json", "excel.csv"):
        summary, _ = scores(predictions, "--references", "excel.csv", "--encoding", "cp1251")
        assert (summary["protocol"], summary["rouge_l"]) == ("tokens", 100)


def test_dense_references_without_text_are_refused(run, tmp_path):
    (tmp_path / "blank.json").write_text('{"a": {"timestamps": [[0, 5]], "sentences": [""]}}')
    code, _, err = run("evaluate", "backwards.json", "--references", "blank.json", "--dense")
    assert (code, "blank.json: the references have no text for a" in err) == (1, True)
