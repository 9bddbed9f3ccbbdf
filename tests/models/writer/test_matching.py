from vidpara import Caption
from vidpara.models.writer.matching import align, consensus, with_source_times

TALK = ["welcome back", "we need onions and rice", "chop up those onions", "so good", "now the rice has to boil"]


def test_alignment_follows_the_words_and_never_goes_backwards():
    assert align(["Chop the onions.", "Boil the rice."], TALK) == [2, 4]
    assert align(["Chop the onions.", "Welcome, friends and neighbours.", "Boil the rice."], TALK) == [2, 2, 4]
    assert align(["x", "y", "z"], ["p", "q", "r", "s", "t", "u", "v", "w", "o"]) == [1, 4, 7]


def test_sentences_with_one_source_divide_its_span():
    sources = [Caption("chop and fry onions", start=2, end=6, heard=True), Caption("A plate is served.", start=9)]
    assert with_source_times(["Chop onions.", "Fry them.", "Serve."], sources) == [
        Caption("Chop onions.", start=2, end=4, heard=True),
        Caption("Fry them.", start=4, end=6, heard=True),
        Caption("Serve.", start=9),
    ]


def test_the_consensus_is_the_draft_most_like_the_others():
    drafts = ["Peel a mango.", "Chop the onion. Boil water.", "Chop the onion. Fry the rice.", "Fry the rice.", ""]
    assert consensus(drafts) == 2
    assert consensus([""]) == 0
