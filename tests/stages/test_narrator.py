import pytest
from hypothesis import given
from hypothesis import strategies as st

from vidpara import Caption, Paragraph
from vidpara.stages import Narrator
from vidpara.text.tokens import split_sentences


def narrate(text):
    return Paragraph(Narrator().write([Caption(sentence) for sentence in split_sentences(text)])).text


@pytest.mark.parametrize(
    ("captions", "prose"),
    [
        (
            "A person is cooking. A person is eating. A person is lying down. A dog is getting up.",
            "A person is cooking. Then the person is eating. Next, the person is lying down. "
            "Finally, a dog is getting up.",
        ),
        (
            "A woman is smiling. A woman is wearing a veil and wedding ring.",
            "A woman is smiling. Then she is wearing a veil and wedding ring.",
        ),
        (
            "A man is cooking in a kitchen. A woman is cleaning a kitchen. A person is eating food in front of them.",
            "A man is cooking in a kitchen. Then a woman is cleaning a kitchen. "
            "Next, a person is eating food in front of them.",
        ),
        ("A man is waving. A man in a red hat is waving.", "A man is waving. Then a man in a red hat is waving."),
        ("A man is hugging a boy. A man is leaving.", "A man is hugging a boy. Then a man is leaving."),
        ("A dog is running. The video shows a lake.", "A dog is running. Then we see a lake."),
        ("A man is cooking. A man is waving a U.S. flag.", "A man is cooking. Then he is waving a U.S. flag."),
    ],
)
def test_captions_become_prose(captions, prose):
    assert narrate(captions) == prose


@pytest.mark.parametrize("text", ["Un homme ouvre une porte. Un homme lit.", "A mulher abre a porta. A mulher sai."])
def test_other_languages_pass_through(text):
    assert narrate(text) == text


def test_speech_stays_word_for_word():
    captions = [Caption("A man is cooking."), Caption("A man is melting butter.", heard=True)]
    assert Narrator().write(captions) == captions


SUBJECTS = st.sampled_from(["A man is", "A woman is", "A person is", "Two girls are", "A dog is", "A man in blue is"])
ACTIONS = st.sampled_from(["opening a box", "washing his cup", "being interviewed", "reading a map and yawning"])


@given(st.lists(st.tuples(SUBJECTS, ACTIONS), max_size=7))
def test_what_happens_is_never_reworded(parts):
    captions = [Caption(f"{subject} {action}.", start=i, confidence=0.7) for i, (subject, action) in enumerate(parts)]
    for (subject, action), caption, written in zip(parts, captions, Narrator().write(captions), strict=True):
        assert written.text.endswith(f"{subject.split()[-1]} {action}.")
        assert (written.start, written.confidence) == (caption.start, 0.7)
