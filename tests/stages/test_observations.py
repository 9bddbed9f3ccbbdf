import pytest

from vidpara import Caption, Selection
from vidpara.stages.observations import Observation, to_captions, without_doubtful


def texts(*observations, **options):
    return [caption.text for caption in to_captions(observations, **options)]


@pytest.mark.parametrize(
    ("description", "sentence"),
    [
        (' A slide titled "Fees, then taxes" with a red logo.', 'The video shows a slide titled "Fees, then taxes".'),
        (" A close-up shot of a bee on a large pink flower, resting.", "The video shows a bee on a large pink flower."),
        (" A large, brown horse is grazing in a field, with a", "A large, brown horse is grazing in a field."),
        (" A poster of a man with a beard.", "The video shows a poster of a man with a beard."),
        (" A desk with a lamp, a book, and a pen.", "The video shows a desk with a lamp and a book."),
        (" A dim garage, where a car is parked.", "The video shows a dim garage, where a car is parked."),
        (' A black screen with white text that reads "Fin".', 'The video shows the words "Fin".'),
        (' A sign that reads "Mind the', 'The video shows a sign that reads "Mind the…"'),
        ("", ""),
    ],
)
def test_a_frame_without_people_keeps_its_first_clause(description, sentence):
    assert Observation(description, 1.0).actor is None
    assert texts(Observation(description, 1.0)) == [sentence]


@pytest.mark.parametrize(
    ("description", "sentence"),
    [
        ("An elderly woman in a coat, looking up.", "A woman is pouring tea."),
        ("A close-up of a person's hand.", "A person is pouring tea."),
        ("Two young men standing by a wall.", "Two men are pouring tea."),
        ("A group of people at a table.", "A group of people are pouring tea."),
    ],
)
def test_the_description_says_who_acts(description, sentence):
    assert texts(Observation(description, 1.0, "pouring tea")) == [sentence]


def test_the_place_is_told_once_and_only_if_frames_agree_on_it():
    first = Observation("A man is standing in a kitchen, holding a cup.", 1.0, "drinking", 0.4)
    second = first._replace(action="washing dishes", action_confidence=0.6)
    assert texts(first, second) == ["A man is drinking.", "A man is standing in a kitchen and washing dishes."]
    assert texts(second) == ["A man is washing dishes."]


def test_scores_are_confidences_scaled_by_the_evidence():
    seen = [
        Observation("A man reading a book.", 1.0, "reading a book", 0.8),
        Observation("A man in a hat.", 1.0, "reading a book", 0.8),
        Observation("An empty hall.", 0.8),
        Observation('A card that says "The End".', 0.8),
    ]
    assert [caption.visual_score for caption in to_captions(seen)] == pytest.approx([0.8, 0.4, 0.6, 0.8])


def test_a_doubtful_action_gives_way_to_the_description():
    sure, unsure = Observation("A man eats.", 0.9, "eating"), Observation("A man is by a lake.", 0.9, "fishing", 0.3)
    lost = unsure._replace(confidence=0.3)
    assert texts(sure, unsure, lost, min_score=0.5) == ["A man is eating.", "A man is by a lake.", ""]
    assert texts(unsure, min_score=0.5) == ["A man is fishing."]


def test_only_short_scenes_are_dropped_for_doubt():
    scenes = [(0, 2, 0.3), (2, 4, 0.1), (4, 30, 0.1)]
    captions = [Caption("A lake.", start=start, end=end, visual_score=score) for start, end, score in scenes]
    assert [caption.text for caption in without_doubtful(captions, min_score=0.5)] == ["A lake.", "", "A lake."]


def test_full_detail_keeps_the_description():
    seen = Observation("A man is sitting by a fire, holding a mug.", 1.0, "drinking")
    assert texts(seen, full=True) == ["A man is drinking. A man is sitting by a fire, holding a mug."]


def test_slides_with_different_titles_are_not_repeats():
    captions = [Caption(f'A white slide is titled "{title}".') for title in ("Costs", "Risks", "Costs")]
    assert Selection(paraphrase=0.6)(captions) == captions[:2]
