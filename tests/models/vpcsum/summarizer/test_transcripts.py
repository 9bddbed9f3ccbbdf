import json
import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.toys import world
from tests.toys.modules import CASES
from vidpara import CandidateDataModule, Caption, CaptionSummarizer, VidparaError
from vidpara.models.vpcsum.summarizer import features
from vidpara.models.vpcsum.summarizer.labels import precision_labels
from vidpara.pipeline.key_speech import with_key_speech

MEETING = [
    "Hi everyone.",
    "Can you hear me?",
    "Yeah.",
    "Okay, let's get started.",
    "The launch has slipped because the payment tests keep failing.",
    "Right.",
    "Is that the sandbox again?",
    "Yes, the bank changed its sandbox last week.",
    "Maria will fix the payment tests by Thursday.",
    "Sounds good.",
    "Did anyone see the game last night?",
    "Tom will email the customers about the new launch date.",
    "Thanks everyone, bye.",
]
FRAMES = {
    "kitchen": [
        "A man is standing in a kitchen.",
        "A man stands in a kitchen.",
        "A man is standing in the kitchen near a counter.",
        "A man in a blue shirt is standing in a kitchen.",
        "A person is standing in a kitchen next to a fridge.",
        "A man is standing in a small kitchen.",
        "The man opens the fridge.",
        "He takes out a bottle of milk.",
        "He pours the milk into a glass.",
        "He drinks the milk.",
    ],
    "long captions": [
        "A young boy in a red helmet is standing at the top of a ramp with a skateboard.",
        "A boy wearing a helmet stands on top of a concrete ramp holding his skateboard.",
        "A child with a skateboard is waiting at the top of a ramp in a skate park.",
        "A young boy stands at the edge of a skateboard ramp and looks down at it.",
        "A boy in a red helmet and knee pads is standing on a ramp at a skate park.",
        "A young skateboarder is standing still at the top of a large concrete ramp.",
        "The boy leans forward and rolls quickly down the slope with his arms out.",
        "He loses his balance at the bottom and falls hard onto his back.",
        "A woman runs over from a bench and helps him to get up again.",
        "The two of them walk away together towards a parked car.",
    ],
}


@pytest.fixture(scope="module")
def pretrained():
    return CaptionSummarizer.from_pretrained("summarizer-transcripts")


@pytest.fixture(scope="module")
def untrained(toy):
    return CASES["summarizer"].build(toy, world.candidate_data(toy), preset="transcripts", layers=0)


def test_precision_labels_by_hand():
    # Against "a b c": 3 stems and 2 pairs in 3 + 4 words, none, and 1 stem in 1 + 4 words.
    shares = np.array([5 / 7, 0, 1 / 5])
    expected = 1 / (1 + np.exp(-(shares - shares.mean()) / shares.std()))
    assert precision_labels(["abc", "xy", "c"], ["abc"]) == pytest.approx(expected, abs=1e-5)


@given(st.lists(st.text(max_size=12), min_size=1, max_size=6), st.booleans())
def test_salience_is_finite_and_centred_for_any_text(texts, blank):
    vectors = np.random.default_rng(0).standard_normal((len(texts), 4), np.float32) * (not blank)
    table = features.salience_features(texts, [np.full(len(text), 0.5) for text in texts], vectors)
    assert table.shape == (len(texts), features.SALIENCE_FEATURES)
    assert table.mean(0) == pytest.approx(0, abs=1e-4)


def test_the_opening_of_prose_counts_for_more_than_that_of_talk():
    def lead(captions):
        return np.ptp(features.lead_prior(captions))  # 1/√1 - 1/√4 for prose.

    quoting = [*[world.SENTENCES[1]] * 3, 'The mayor asked, "Do you think I know?"']
    assert lead(list(map(Caption, quoting))) == pytest.approx(0.5)
    assert lead(list(map(Caption, MEETING[:5]))) == pytest.approx(1 / 8)  # Only the fifth is long enough.
    assert lead([Caption(text, heard=True) for text in quoting]) == pytest.approx(0.5 / 8)


def test_without_embeddings_it_learns_what_is_central_whatever_the_subject(toy):
    def document(topic):
        others = [text for text in world.SENTENCES + world.NOISE if text != topic]
        return random.sample([topic, topic.replace(".", " slowly."), *random.sample(others, 3)], 5)

    random.seed(0)
    topics = {str(number): world.SENTENCES[number % 3] for number in range(48)}
    data = CandidateDataModule({name: document(topic) for name, topic in topics.items()}, topics, val=0, batch_size=8)
    model = CaptionSummarizer.for_data(data, "transcripts", encoder=str(toy / "bert"), embeddings=False)
    world.trainer(10, limit_val_batches=0).fit(model, data)
    unseen = world.SENTENCES[3]  # It has only ever been a wrong answer.
    assert all("boys kick" in paragraph.text for paragraph in model.summarize([document(unseen) for _ in range(8)], 1))


def test_a_string_is_split_into_sentences_with_their_speakers(untrained):
    paragraph = untrained.summarize(
        "Ann: Ask Dr. Lee to open\nthe red door. A dog runs.\nBo: The cook stirs.", blocking="none"
    )
    assert [(caption.speaker, caption.text) for caption in paragraph.captions] == [
        ("Ann", "Ask Dr. Lee to open the red door."),
        ("Ann", "A dog runs."),
        ("Bo", "The cook stirs."),
    ]
    assert untrained.summarize(" \n").captions == []


def test_a_query_steers_the_choice(untrained):
    for sentence in world.SENTENCES:
        assert untrained.summarize(world.SENTENCES, 1, query=sentence).text == sentence
    assert [p.text for p in untrained.summarize([[], world.NOISE], 1, query=world.NOISE[1])] == ["", world.NOISE[1]]


def test_a_sentence_shares_in_the_relevance_of_its_passage():
    cosines = np.zeros((100, 1), np.float32)
    cosines[[20, 70, 71, 73]] = 1
    rated = features.relevance(cosines, np.ones(1, np.float32))
    assert rated[71] == 1 > rated[20] > rated[72] > rated[45] == 0


@pytest.mark.parametrize(("query", "message"), [("?", "in words"), (3, "in words"), ("谁开了门", "query's script")])
def test_a_query_that_cannot_be_used_is_refused(query, message, untrained):
    with pytest.raises(VidparaError, match=message):
        untrained.summarize(world.SENTENCES, query=query)


@pytest.mark.hub
def test_a_meeting_gives_its_problem_and_its_action_items(pretrained):
    assert [caption.index for caption in pretrained.summarize(MEETING, 3).captions] == [4, 8, 11]
    assert pretrained.summarize(MEETING, 1, query="Who tells our clients?").text == MEETING[11]
    assert not {"Yeah.", "Right.", "Can you hear me?"} & set(map(str, pretrained.summarize(MEETING).captions))


@pytest.mark.hub
def test_an_answer_is_not_padded(pretrained):
    assert pretrained.summarize(MEETING, query="email to customers").text == MEETING[11]
    picks = pretrained.summarize(MEETING, 9, query="email to customers").captions
    assert not {"Yeah.", "Right.", "Sounds good."} & set(map(str, picks))


@pytest.mark.slow
@pytest.mark.hub
@pytest.mark.filterwarnings("error::vidpara.errors.VidparaWarning")
def test_speech_in_another_script_is_read_by_the_multilingual_encoder(run, tmp_path):
    key = ["Склад отстаёт от графика на две недели, потому что сканеры не пришли.", "Том позвонит поставщику сегодня."]
    said = ["Всем привет.", "Меня слышно?", *key, "Ага.", "Спасибо всем, пока."]
    (tmp_path / "call.txt").write_text(" ".join(said), "utf-8")
    assert run("summarize", tmp_path / "call.txt", "--max-sentences", 2) == (0, " ".join(key) + "\n", "")
    assert [caption.text for caption in with_key_speech([], list(map(Caption, said)), 2)] == key


@pytest.mark.hub
@pytest.mark.parametrize("timed", [False, True])
@pytest.mark.parametrize("name", FRAMES)
def test_frame_captions_tell_the_opening_once_and_reach_the_end(name, timed):
    frames = [Caption(text, start=i, end=i + 1) if timed else text for i, text in enumerate(FRAMES[name])]
    first, middle, last = CaptionSummarizer.from_pretrained().summarize(frames, 3).captions
    assert first.index < 6 <= middle.index < last.index == 9


@pytest.mark.hub
def test_the_command_picks_its_model_by_the_kind_of_text(pretrained, run, tmp_path):
    def chosen(name, *flags):
        (sentences,) = json.loads(run("summarize", tmp_path / name, "--format", "json", *flags)[1])["results"].values()
        return [entry["sentence"] for entry in sentences]

    cues = (f"00:{n:02}.000 --> 00:{n:02}.900\n<v Ann>{text}\n" for n, text in enumerate(MEETING))
    (tmp_path / "call.vtt").write_text("\n".join(["WEBVTT\n", *cues]))
    (tmp_path / "prose.txt").write_text(" ".join(MEETING))
    for name in ("call.vtt", "prose.txt"):
        assert chosen(name, "--max-sentences", 3) == [MEETING[4], MEETING[8], MEETING[11]]
    assert chosen("call.vtt", "--max-sentences", 1, "--query", "Who tells our clients?") == [MEETING[11]]
    (tmp_path / "frames.txt").write_text("\n".join(FRAMES["kitchen"]))
    expected = CaptionSummarizer.from_pretrained("summarizer-activitynet").summarize(FRAMES["kitchen"], 3)
    assert chosen("frames.txt", "--max-sentences", 3) == list(map(str, expected.captions))
