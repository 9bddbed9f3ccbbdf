import json
import shutil
from importlib.resources import files

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocoevalcap.bleu.bleu import Bleu as CocoBleu
from pycocoevalcap.cider.cider import Cider as CocoCider
from pycocoevalcap.rouge.rouge import Rouge as CocoRouge

from vidpara import VidparaError, VidparaWarning
from vidpara.metrics import Bleu, Cider, Diversity, Meteor, Repetition, RougeL, evaluate, meteor
from vidpara.text.tokens import detokenize

needs_java = pytest.mark.skipif(not shutil.which("java"), reason="METEOR needs Java")
FAST = ["bleu4", "cider", "rouge_l", "rep4"]
REFERENCES = {"a": ["A man rides a brown horse.", "Someone is riding."], "b": ["Two dogs run in the snow."]}

text = st.lists(st.sampled_from("a b c d e".split()), min_size=1, max_size=9).map(" ".join)


@given(st.lists(st.tuples(text | st.just(""), st.lists(text, min_size=1, max_size=3)), min_size=2, max_size=6))
def test_equal_to_pycocoevalcap(videos):
    predictions, references = zip(*videos, strict=True)
    truth, guesses = dict(enumerate(references)), {i: [prediction] for i, prediction in enumerate(predictions)}
    expected = {
        Bleu: CocoBleu(4).compute_score(truth, guesses, verbose=0)[0][3],
        Cider: CocoCider().compute_score(truth, guesses)[0],
        RougeL: CocoRouge().compute_score(truth, guesses)[0],
    }
    for metric, value in expected.items():
        assert metric()(predictions, references, list(map(str, truth))) == pytest.approx(100 * value, abs=1e-3)


def test_diversity_by_hand():
    paragraph = ["The cat sat down, the cat sat down. The cat sat down"]  # 12 words; 4-grams: 5 and 1.
    assert Diversity(1)(paragraph, [[]], ["a"]) == pytest.approx(100 * 4 / 12)
    assert Diversity(2)(paragraph, [[]], ["a"]) == pytest.approx(100 * 4 / 12)
    assert Repetition()(paragraph, [[]], ["a"]) == pytest.approx(100 * 2 / 6)
    assert Repetition()(["Too short."], [[]], ["a"]) == 0


def test_a_repeated_video_counts_once():
    metric = RougeL()
    metric.update(["x", "y", "x"], [["x"], ["z"], ["x"]], ["a", "b", "a"])
    assert metric.compute() == 50


def test_missing_videos_are_never_silent():
    perfect = {"v_b.mp4": REFERENCES["b"][0]}
    with pytest.warns(VidparaWarning, match="1 of 2 videos have no prediction"):
        assert evaluate(perfect, REFERENCES, metrics=["rouge_l"]).summary()["rouge_l"] == 50
    with pytest.warns(VidparaWarning, match="single video"):
        only = evaluate(perfect, REFERENCES, only_predicted=True, metrics=FAST).summary()
    assert (only["rouge_l"], only["predicted"], only["total"]) == (100, 1, 2)
    with pytest.raises(VidparaError, match="No predicted id"):
        evaluate({"c": "x"}, REFERENCES)


def test_the_protocol_follows_the_script():
    texts = {"a": "Кот спит на окне.", "b": "Собака бежит по снегу."}
    evaluation = evaluate(texts, texts, metrics=FAST)
    assert (evaluation.protocol, evaluation.scores["rouge_l"]) == ("tokens", 100)
    assert RougeL()(list(texts.values()), list(texts.values()), list(texts)) == 100
    with pytest.warns(VidparaWarning, match="erases"):
        assert evaluate(texts, texts, protocol="letters", metrics=FAST).scores["rouge_l"] == 0


@pytest.mark.parametrize("end", ["", " ."])
def test_the_tokens_protocol_spells_predictions_as_the_references_are(end):
    references = {"a": "a man 's dog ca n't sit , so it runs . he can not" + end, "b": "she reads and/or naps" + end}
    predictions = {"a": ["A man’s dog can't sit, so it runs.", "He cannot."], "b": "She reads and/or naps."}
    assert evaluate(predictions, references, protocol="tokens", metrics=FAST).scores["bleu4"] == pytest.approx(100)
    no_comma = predictions | {"a": "A man's dog can't sit so it runs. He cannot."}
    assert evaluate(no_comma, references, protocol="tokens", metrics=FAST).scores["bleu4"] < 90


@pytest.mark.parametrize("protocol", ["letters", "tokens"])
@pytest.mark.parametrize(
    "marked",
    [
        "<s> {} </s>",
        "<BOS>{}<EOS><pad><pad>",
        "[CLS] {} [SEP]",
        "{}<|eot_id|>",
        "{}<end_of_turn>",
        "startseq {} endseq",
    ],
)
def test_a_decoders_markers_are_not_words(marked, protocol):
    plain = {"a": "A man rides a brown horse.", "b": "Two dogs run in the snow."}
    options = {"protocol": protocol, "metrics": [*FAST, "div1"]}
    predictions = {video: marked.format(text) for video, text in plain.items()}
    assert evaluate(predictions, REFERENCES, **options).scores == evaluate(plain, REFERENCES, **options).scores


def test_blank_references_and_unknown_options_are_refused():
    with pytest.raises(VidparaError, match="no text for b"):
        evaluate({"a": "x"}, REFERENCES | {"b": [" ", "..."]})
    with pytest.raises(VidparaError, match=r"no option metric\. It has: .*metrics"):
        evaluate({"a": "x"}, REFERENCES, metric=FAST)


@pytest.mark.parametrize("prediction", ["狗在跑狗在跑狗在跑狗在跑。", ["狗在跑狗在跑狗在跑狗在跑。"]])
def test_diversity_counts_characters_in_scripts_without_spaces(prediction):
    scores = evaluate({"a": prediction}, {"a": "狗在跑。"}, protocol="tokens", metrics=["div1", "rep4"]).scores
    assert scores == pytest.approx({"div1": 100 * 3 / 12, "rep4": 100 * 6 / 9})


def test_an_unknown_metric_is_refused_and_a_near_miss_is_named():
    with pytest.raises(VidparaError, match=r"cannot be 'CIDEr'\. Choose from: bleu4, meteor, cider"):
        evaluate({"a": "x"}, REFERENCES, metrics=["bleu4", "CIDEr"])
    with pytest.raises(VidparaError, match=r"nearly matches .*talk\.en"):
        evaluate({"talk.en": "x"}, {"talk": "x"})


def test_the_paired_bootstrap_tells_better_from_equal():
    generator = np.random.default_rng(0)
    truth = {str(i): " ".join(generator.choice(list("abcdefghij"), 8)) for i in range(40)}
    good, bad = (evaluate({v: text[:cut] for v, text in truth.items()}, truth, metrics=FAST) for cut in (13, 7))
    test = good.compare(bad)["cider"]
    assert 0 < test["low"] < test["difference"] < test["high"]
    assert test["p"] < 0.01
    assert good.compare(bad) == good.compare(bad)
    assert good.compare(good)["cider"] == {"difference": 0, "low": 0, "high": 0, "p": 1}


@needs_java
@pytest.mark.slow
def test_meteor_survives_awkward_captions_a_decimal_comma_and_a_read_only_install(tmp_path, monkeypatch):
    def listing():  # Permissions do not stop root, so look for writes as well.
        return {path: path.stat().st_mtime_ns for path in [install, *install.rglob("*")]}

    install = shutil.copytree(files("pycocoevalcap.meteor").joinpath("meteor-1.5.jar").parent, tmp_path / "install")
    monkeypatch.setattr(meteor, "files", lambda package: install)
    monkeypatch.chdir(install)
    for path in (before := listing()):
        path.chmod(0o555)
    monkeypatch.setenv("JAVA_TOOL_OPTIONS", "-Duser.language=de -Duser.country=DE")
    rows = meteor.statistics([("a man\nrides ||| home", ["a man rides home"]), ("", ["a dog"]), ("a cat", ["a cat"])])
    assert Meteor().pool(rows).tolist() == [100, 0, 100]
    assert listing() == before
    for path in before:
        path.chmod(0o755)


@pytest.mark.parametrize(
    ("script", "cause"),
    [(None, "needs Java"), ("echo 'no heap' >&2; exit 1", "no heap"), ("exec /bin/sleep 30", "no answer")],
)
def test_a_missing_dying_or_hanging_java_costs_meteor_alone(script, cause, tmp_path, monkeypatch):
    if script:
        (tmp_path / "java").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "java").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(meteor, "STARTUP_SECONDS", 0.5)
    with pytest.warns(VidparaWarning, match=cause):
        summary = evaluate({"a": "a man", "b": "dogs"}, REFERENCES).summary()
    assert summary["meteor"] is None
    assert summary["rouge_l"] > 0
    with pytest.raises(VidparaError, match=cause):
        Meteor()(["a"], [["a"]], ["a"])


ANET = [f"activitynet/anet_entities_test_{n}_para.json" for n in (1, 2)]
BMT = "captions/bmt_activitynet.json"


@needs_java
@pytest.mark.slow
@pytest.mark.parametrize(
    ("predictions", "references", "flags", "expected"),
    [
        (ANET[1], ANET[:1], [], [5.3276, 13.2865, 26.4532, 25.3263]),
        (BMT, ANET, [], [6.3630, 9.6713, 10.9646, 16.9422, 50.15, 66.25, 13.59]),
        (BMT, ANET, ["--only-predicted"], [9.3424, 16.1062, 18.4720, 28.2025, 50.15, 66.25, 13.59]),
        (
            "captions/mart_youcook2.json",
            ["youcook2/yc2_val_anet_format_para.json"],
            [],
            [8.781, 15.9741, 36.9327, 32.7212],
        ),
    ],
)
def test_known_good_scores(predictions, references, flags, expected, real_data, run):
    paths = [real_data / name for name in references]
    _, out, _ = run("evaluate", real_data / predictions, "--references", *paths, "--format", "json", *flags)
    assert list(json.loads(out).values())[: len(expected)] == pytest.approx(expected, abs=0.01)


@pytest.mark.slow
def test_charades_scores_as_song_et_al_do(real_data):
    paragraphs = json.loads((real_data / "charades/ref_paragraphs.json").read_text())
    references = {video: paragraphs[video][1:] for video in np.load(real_data / "charades/tst.npy")}
    theirs = {video: paragraphs[video][0] for video in references}
    ours = {video: detokenize([*text.split(), "."]) for video, text in theirs.items()}
    for predictions in (theirs, ours):
        scores = evaluate(predictions, references, protocol="tokens", metrics=["bleu4", "cider"]).scores
        assert list(scores.values()) == pytest.approx([17.26, 43.90], abs=0.005)


def test_known_good_diversity(real_data):
    from vidpara.readers.captions import read_predictions

    charades = json.loads((real_data / "charades/ref_paragraphs.json").read_text())
    for paragraphs, expected in [
        (read_predictions(real_data / "activitynet/anet_entities_test_1.json"), [68.67, 85.40, 0.83]),
        ({video: charades[video][0] for video in np.load(real_data / "charades/tst.npy")}, [79.91, 90.81, 0.10]),
    ]:
        scores = evaluate(paragraphs, dict.fromkeys(paragraphs, "x"), metrics=["div1", "div2", "rep4"]).scores
        assert list(scores.values()) == pytest.approx(expected, abs=0.01)
