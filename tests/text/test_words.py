import pytest

from vidpara import Caption
from vidpara.text.vocabulary import END, UNKNOWN, Vocabulary


@pytest.mark.parametrize(
    "text",
    [
        "Then I add 1.5 cups, and Anna's close-up ends.",
        "Éloïse mélange la crème à Zürich.",
        "Кот спит, а Маша читает.",
        "लड़की किताब पढ़ती है।",
        "一个人在厨房做饭，然后离开。",
        "A red tag shows $5 and 20% off, or 4,50 € at H&M.",
        "It reads -18 °C, not +4°C or −0.5, at 30 km/h for 5–10 s.",
        "Dr. Vale waves a U.S. flag at 5 p.m. beside No. 7.",
        "Add 2 tbsp. of oil, e.g. olive, and cut it .5 mm thin.",
        "Salt & pepper aren't < 5 g, and the #1 cook can't add ~2 g.",
    ],
)
def test_a_vocabulary_gives_text_back_as_it_was_written(text):
    vocabulary = Vocabulary.build([text])
    assert vocabulary.decode(vocabulary.encode(text)) == text
    assert len(vocabulary.sentences(vocabulary.encode(text))) == 1


def test_a_vocabulary_without_symbols_reads_text_without_them_until_it_grows():
    old, text = Vocabulary(["5", "18", "C", "Anna's", "s"]), "$5 -18 °C Anna's 's"
    assert old.encode(text) == [4, 5, 6, 7, 8, END]
    new = old.grown([text])
    assert new.decode(new.encode("$5 -18 °C Anna's")) == "$5 -18 °C Anna's"
    assert new.encode("Anna's") == [7, END]


def test_treebank_tokens_are_read_and_joined():
    vocabulary = Vocabulary(["the", "dog", "'s", "do", "n't"])
    assert vocabulary.encode("The dog's don't") == vocabulary.encode("the dog 's do n't") == [4, 5, 6, 7, 8, END]
    assert vocabulary.decode([4, 5, 6, 7, 8]) == "The dog's don't"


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
