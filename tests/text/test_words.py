import pytest

from vidpara import Caption, VidparaError
from vidpara.models.losses import Rewards
from vidpara.text.cleanup import first_sentence, first_sentences, settle_on_one_actor
from vidpara.text.ids import IdIndex, match_ids
from vidpara.text.tokens import split_sentences
from vidpara.text.vocabulary import END, UNKNOWN, Vocabulary


@pytest.mark.parametrize(
    "text",
    [
        "Then I add 1.5 cups, and Anna's close-up ends.",
        "Éloïse mélange la crème à Zürich.",
        "Кот спит, а Маша читает.",
        "लड़की किताब पढ़ती है।",
        "一个人在厨房做饭，然后离开。",
    ],
)
def test_a_vocabulary_gives_text_back_as_it_was_written(text):
    vocabulary = Vocabulary.build([text])
    assert vocabulary.decode(vocabulary.encode(text)) == text


def test_growing_keeps_ids_and_a_cut_text_has_no_end():
    old = Vocabulary.build(["a cat and a dog", "a bird"], min_count=2)
    new = old.grown(["a fish"])
    assert old.encode("a fish") == [4, UNKNOWN, END]
    assert new.encode("a fish") == [4, 5, END]
    assert new.encode("a fish a", max_words=2) == [4, 5]


def test_a_sentence_cut_off_by_the_limit_is_dropped_unless_it_is_alone():
    vocabulary = Vocabulary.build(["a b . c"])
    assert vocabulary.sentences(vocabulary.encode("a b . c")) == [range(3), range(3, 4)]
    assert vocabulary.sentences(vocabulary.encode("a b . c c", 4)) == [range(3)]
    assert vocabulary.sentences(vocabulary.encode("a b c", 2)) == [range(2)]


@pytest.mark.parametrize(
    ("text", "sentence"), [("a\n b ", "a b."), ("Why?", "Why?"), ('He says "no."', 'He says "no."'), ("so,", "so.")]
)
def test_full_stops(text, sentence):
    assert Caption(text).sentence == sentence


@pytest.mark.parametrize(
    ("answer", "finished", "sentence"),
    [
        (" The video shows a cat jumps up. It is", False, "A cat jumps up."),
        ("A man is cooking pasta, and then he is", False, "A man is cooking pasta."),
        ("A young woman sitting on a bench", True, "A young woman is sitting on a bench."),
        ("A close-up of a leaf.", True, "The video shows a close-up of a leaf."),
        ("A man wearing a hat is singing.", True, "A man wearing a hat is singing."),
        ("", True, ""),
    ],
)
def test_answers_become_whole_sentences(answer, finished, sentence):
    assert first_sentence(answer, finished) == sentence


@pytest.mark.parametrize(
    ("captions", "mended"),
    [
        ("A man ties his shoe. An older woman drops her shoe.", "A person ties their shoe. A person drops their shoe."),
        ("A man sits. A woman reads. A man leaves.", "A person sits. A person reads. A person leaves."),
        ("A man sits. A person ties their shoe.", "A person sits. A person ties their shoe."),
        ("A man sits. A man reads.", "A man sits. A man reads."),
    ],
)
def test_one_actor_keeps_one_name(captions, mended):
    assert " ".join(settle_on_one_actor(split_sentences(captions))) == mended


@pytest.mark.parametrize(
    "captions",
    ["A woman opens a door. A boy kicks his ball.", "A man greets a woman. A woman leaves.", "A dog runs. A cat sits."],
)
def test_different_people_stay_different(captions):
    assert " ".join(settle_on_one_actor(split_sentences(captions))) == captions


@pytest.mark.parametrize(
    ("answer", "plain"),
    [
        ("## Summary\n\n**A man** opens a *door*.", "A man opens a door."),
        ("Here is what happens:\n- A dog runs\n- It sits down.", "A dog runs. It sits down."),
        ("```\nA cat sleeps.\n```", "A cat sleeps."),
        ("A sign reads [exit](http://a.example) in `red`.", "A sign reads exit in red."),
    ],
)
def test_markdown_never_reaches_a_caption(answer, plain):
    assert first_sentences(answer, finished=True, count=3) == plain


@pytest.mark.parametrize(
    ("asked", "found"),
    [
        ("v_dkYNq8G9Y", "v_v_dkYNq8G9Y"),
        ("v_-abcdefghij", "-abcdefghij"),
        ("clip.v2", "clip.v2.MP4"),
        ("clips/007.mp4", "007"),
        ("deep", "a/b/deep.mp4.npy"),
        ("y\\same.mp4", "y/same.npy"),
        ("7", None),
        ("z/deep", None),
    ],
)
def test_ids_match_across_spellings(asked, found):
    ids = ["v_v_dkYNq8G9Y", "-abcdefghij", "clip.v2.MP4", "007", "a/b/deep.mp4.npy", "x/same.npy", "y/same.npy"]
    assert IdIndex(ids).find(asked) == found


def test_ambiguous_ids_are_refused():
    with pytest.raises(VidparaError, match="could mean"):
        IdIndex(["x/same.npy", "y/same.npy"]).find("same")
    with pytest.raises(VidparaError, match="both mean"):
        match_ids({"a": 1, "a.mp4": 2}, ["a"])


def test_the_phrase_reward_by_hand():
    stop = 9
    rewards = Rewards([[[1, 2, 3, stop, 1, 2]], [[1, 2, 4]]], {stop}, n=2)
    # "1 2" occurs three times and "2 3" once. "3 ." crosses punctuation, and no one wrote "4 1".
    assert rewards.diversity([1, 2, 3, stop, 4, 1]) == pytest.approx([1 / 3, 2 / 3, 1, 0, 0, 0])
    references = [[1, 2, 3]]
    gain = rewards.relevance([2, 3], references) - rewards.relevance([1, 2], references)
    assert gain > 0
    assert rewards.advantages([2, 3], [1, 2], references, 0.3) == pytest.approx([gain + 0.3 * (1 - 1 / 3)] * 2)
