import pytest

from vidpara.text.cleanup import first_sentences


@pytest.mark.parametrize(
    "answer",
    [
        "<think>A door, I guess.</think>Dr. Smith opens a door.",
        "The frames show a door. So I say that.\n</think>\n\nDr. Smith opens a door.",
        "<|channel>thought\nA door.<channel|>Dr. Smith opens a door.",
        "◁think▷A door.◁/think▷Dr. Smith opens a door.",
        "<think>A door.</think>\n<answer>Dr. Smith opens a door.</answer>",
        "<|begin_of_box|>Dr. Smith opens a door.<|end_of_box|>",
        "**Caption:** Dr. Smith opens a door.",
        "Sure! Dr. Smith opens a door.",
        "**Certainly!** Here's a short description: Dr. Smith opens a door.",
        "Of course, I'd be happy to help. Here is a caption for the frames.\n\nDr. Smith opens a door.",
        "Bien sûr ! Dr. Smith opens a door.",
        "Dr. Smith opens a door. Let me know if you need more detail!",
    ],
)
def test_only_the_answer_becomes_a_caption(answer):
    assert first_sentences(answer, finished=True, count=3) == "Dr. Smith opens a door."


@pytest.mark.parametrize(
    ("answer", "finished"),
    [
        ("Sure!", True),
        ("I'm sorry, I can't help with that. Please send another picture.", True),
        ("Unfortunately, I am unable to view images.", True),
        ("I can’t assist with this request.", True),
        ("I can't make out the picture.", True),
        ("I'm not sure what this shows.", True),
        ("No image was provided.", True),
        ("Please upload the image.", True),
        ("...", True),
        ("Okay, so I see a red screen and the", False),
        ("As an AI, I have no eyes.", True),
        ("Lo siento, no puedo ayudar con eso.", True),
        ("<think>First I look at the", False),
        ("Okay, the user wants one sentence. The frames", False),
    ],
)
def test_what_is_no_answer_gives_no_caption(answer, finished):
    assert first_sentences(answer, finished) == ""


@pytest.mark.parametrize(
    "answer",
    [
        "Sure-footed goats climb a wall.",
        "OK buttons fill the screen.",
        "The user clicks a menu.",
        "Here is a clock that reads 10:30.",
        'A sign reads "Sorry, we are closed".',
        "I open the door.",
        "Yes. A dog runs.",
        "Fireworks explode!",
    ],
)
def test_a_caption_that_only_resembles_chatter_is_kept(answer):
    assert first_sentences(answer, finished=True) == answer
