import json
import math
import shutil
import subprocess
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from vidpara import Caption, Paragraph, VidparaError, VidparaWarning
from vidpara.metrics import DenseCider, DenseMeteor, Localization, SodaC, dense, evaluate_dense, meteor
from vidpara.metrics.dense import coco_tokenize

needs_java = pytest.mark.skipif(not shutil.which("java"), reason="needs Java")
TIMES = ["precision", "recall", "f1"]
DOG, CAT = "a dog runs up hills", "two cats sleep at home"
EVENTS = [(DOG, 0, 10), (CAT, 10, 20)]


@pytest.fixture
def exact_match_meteor(monkeypatch):
    """Replace Java: a pair scores 1 if its texts are equal, and a corpus scores the fraction of such pairs."""
    monkeypatch.setattr(dense, "coco_tokenize", lambda texts: {text: text for text in texts})
    monkeypatch.setattr(meteor, "statistics", lambda pairs: np.array([[[a] == b, 1.0] for a, b in pairs]))
    monkeypatch.setattr(meteor, "score", lambda totals: totals[..., 0] / totals[..., 1])


@given(st.integers(0, 4), st.integers(0, 5), st.integers(0, 999))
def test_the_ordered_matching_is_the_best_of_all(rows, columns, seed):
    values = np.random.default_rng(seed).random((rows, columns)) ** 3
    sums = [
        values[list(some), list(others)].sum()
        for count in range(1, rows + 1)
        for some in combinations(range(rows), count)
        for others in combinations(range(columns), count)
    ]
    assert dense.best_ordered_matching(values) == pytest.approx(max(sums, default=0))


def test_localization_by_hand():
    # tIoU 0.8 passes three thresholds. The first file gives the best precision, and the second the best recall.
    predictions = {"a": [(DOG, 0, 8), (CAT, 10, 20)]}
    files = [{"a": [*EVENTS, (DOG, 30, 40)], "b": EVENTS}, {"v_a.mp4": [(CAT, 10, 20)]}]
    with pytest.warns(VidparaWarning, match="1 of 2 videos have no prediction"):
        evaluation = evaluate_dense(predictions, files, metrics=TIMES)
    assert evaluation.per_video()["a"] == pytest.approx({"precision": 87.5, "recall": 100, "f1": 2 * 87.5 / 1.875})
    assert evaluation.scores == pytest.approx({"precision": 43.75, "recall": 50, "f1": 87.5 / 1.875})
    assert Localization()([[(DOG, 0, 5)]], [[EVENTS]], ["a"])["precision"] == 25  # Exactly 0.5 is not above 0.5.


def test_the_text_scores_by_hand(exact_match_meteor):
    predictions = {"a": Paragraph([Caption(CAT, start=10, end=20), Caption(DOG, start=0, end=8)]), "b": []}
    files = [{"a": EVENTS, "b": EVENTS, "c": EVENTS}, {"a": [(CAT, 0, 20)]}]
    with pytest.warns(VidparaWarning, match="no prediction"):
        evaluation = evaluate_dense(predictions, files)
    # SODA_c: 1.8 over 2 + 2 in the first file, and 0.5 over 2 + 1 in the second. It leaves out c, but not b.
    assert evaluation.scores["soda_c"] == pytest.approx(100 * (0.9 / 2 + 1 / 3) / 2)
    # METEOR: both pairs are right at 0.5 and 0.7. At 0.3 the long event adds a pair each; at 0.9 DOG has no partner.
    assert evaluation.scores["dense_meteor"] == pytest.approx(100 * (3 / 4 + 1 + 1 + 1 / 2) / 4 / 3)
    # CIDEr: an exact pair scores 10, unless every pair has that reference.
    assert evaluation.per_video()["a"]["dense_cider"] == pytest.approx(1000 * (3 / 4 + 1 + 1 + 1 / 2) / 4)

    arguments = [predictions["a"], [], None], [[file.get(video, []) for file in files] for video in "abc"], list("abc")
    for name, metric in [("soda_c", SodaC), ("dense_meteor", DenseMeteor), ("dense_cider", DenseCider)]:
        assert metric()(*arguments) == pytest.approx(evaluation.scores[name])


def test_the_right_words_at_no_time_score_nothing_and_lose_the_bootstrap(exact_match_meteor):
    truth = {str(video): EVENTS for video in range(8)}
    perfect, zeroed = (
        evaluate_dense(some, truth) for some in (truth, dict.fromkeys(truth, ((DOG, 0, 0), (CAT, 0, 0))))
    )
    assert list(perfect.scores.values()) == pytest.approx([100, 100, 1000, 100, 100, 100])
    assert set(zeroed.scores.values()) == {0}
    assert all(test["low"] > 99 and test["p"] < 0.01 for test in perfect.compare(zeroed).values())


@pytest.mark.parametrize("captions", ["A dog.", [DOG], [Caption(DOG)], [Caption(DOG, start=1)], [(DOG, 0, math.nan)]])
def test_untimed_input_is_refused_on_either_side(captions):
    for sides in [({"a": captions}, {"a": EVENTS}), ({"a": EVENTS}, {"a": captions})]:
        with pytest.raises(VidparaError, match="A sentence of a has no times"):
            evaluate_dense(*sides)


def test_without_java_the_times_are_still_scored(monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.warns(VidparaWarning, match="needs Java"):
        summary = evaluate_dense({"a": EVENTS}, {"a": EVENTS}).summary()
    assert list(summary.values()) == [None, None, None, 100, 100, 100, 1, 1, "dense"]


@needs_java
def test_awkward_texts_keep_their_own_tokens():
    expected = {
        "He can't,\nsee.": "he ca n't see",
        "a\rb\fc\u2028café": "a b c caf",
        "<a": "< a",
        "b>": "b >",
        "": "",
        "…": "",
    }
    assert coco_tokenize(expected) == expected


@needs_java
@pytest.mark.slow
def test_known_good_scores_from_one_start_of_meteor(real_data, run, tmp_path, monkeypatch):
    predicted = json.loads((real_data / "captions/bmt_activitynet.json").read_text())["results"]
    truths = [json.loads((real_data / f"activitynet/anet_entities_test_{n}.json").read_text()) for n in (1, 2)]
    ids = sorted(predicted.keys() & truths[0].keys() & truths[1].keys())[:100]
    files = {"ours": predicted, "first": truths[0], "second": truths[1]}
    files["blank"] = {video: [item | {"sentence": "…"} for item in predicted[video]] for video in ids}
    for name, content in files.items():
        (tmp_path / f"{name}.json").write_text(json.dumps({video: content[video] for video in ids}))
    commands, start = [], subprocess.run
    monkeypatch.setattr(
        subprocess, "run", lambda command, **options: commands.append(command) or start(command, **options)
    )
    monkeypatch.chdir(tmp_path)

    flags = "--dense", "--format", "json", "--compare", "blank.json"
    scores = json.loads(run("evaluate", "ours.json", "--references", "first.json", "second.json", *flags)[1])
    expected = {"soda_c": 7.6487, "dense_meteor": 10.6281, "dense_cider": 37.9296, "precision": 100, "recall": 100}
    assert {name: scores[name] for name in expected} == pytest.approx(expected, abs=0.01)
    assert scores["comparison"]["soda_c"]["difference"] == pytest.approx(scores["soda_c"])
    assert len(commands) == 2  # The tokeniser, and METEOR.

    ids = sorted(predicted.keys() & truths[1].keys())[:100]
    ours = {video: [(item["sentence"], *item["timestamp"]) for item in predicted[video]] for video in ids}
    second = {
        video: [
            (text, *span) for text, span in zip(*map(truths[1][video].get, ["sentences", "timestamps"]), strict=True)
        ]
        for video in ids
    }
    scores = evaluate_dense(ours, second, metrics=["dense_cider", "precision", "recall"]).scores
    assert scores == pytest.approx({"dense_cider": 15.3803, "precision": 39.1595, "recall": 38.3673}, abs=0.01)


@pytest.mark.parametrize(
    "texts", [("Кот спит на окне.", "Собака бежит по снегу."), ("猫在窗台上睡觉。", "两只狗跑过雪地。")]
)
def test_dense_scores_read_any_script(texts):
    events = {"a": [(texts[0], 0, 4), (texts[1], 4, 9)]}
    assert evaluate_dense(events, events, metrics=["dense_cider"]).scores["dense_cider"] == pytest.approx(1000)
    swapped = {"a": [(texts[1], 0, 4), (texts[0], 4, 9)]}
    assert evaluate_dense(swapped, events, metrics=["dense_cider"]).scores["dense_cider"] == 0
