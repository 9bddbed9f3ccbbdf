from functools import partial

import pytest
import torch

from tests.toys import backbones, films
from vidpara.backbones.smolvlm import Question, SmolVLMDecoder
from vidpara.backbones.vlm import frames_prompt, load_backend
from vidpara.runtime import Runtime

IMAGES = [films.picture(colour, 0) for colour in films.COLOURS]


@pytest.fixture
def decoder(tmp_path):
    backend = load_backend(backbones.smolvlm(tmp_path), Runtime.choose("cpu", "float32"))
    return SmolVLMDecoder(backend.inputs, partial(frames_prompt, backend.processor))


@torch.inference_mode()
def plain_answer(decoder, question, length):
    """Run the whole model on the whole chat for each token."""
    inputs, tokens = decoder.inputs, []
    ids = inputs.token_ids(frames_prompt(inputs.processor, 1, question.prompt) + question.opening)
    frames = inputs.encode([IMAGES[question.frame]])
    while len(tokens) < length and not set(tokens) & set(decoder.tokenizer.all_special_ids):
        logits = decoder.model(inputs_embeds=inputs.embed(torch.tensor([ids + tokens]), frames)).logits[0, -1]
        tokens.append(int(logits.argsort(descending=True)[0 if tokens else question.rank]))
    return decoder.tokenizer.decode(tokens, skip_special_tokens=True)


def test_sharing_frames_and_questions_changes_no_answer(decoder):
    questions = [Question(2, "Say."), Question(0, "Name the colours.", " A"), Question(0, "Name the colours.", " A", 1)]
    questions += [Question(1, "Say.", rank=2), Question(0, "Say.")]
    seen, expected = decoder.look(IMAGES), [plain_answer(decoder, question, 5) for question in questions]
    assert len(set(expected)) > 2
    assert [answer.text for answer in decoder.ask(seen, questions, 5, lambda _: None)] == expected
    # One answer ends early, and the frames can be asked about again.
    early = decoder.ask(seen, questions, 5, lambda text: 1 if text[:2] == expected[1][:2] else None)
    assert early[1] == (expected[1][:1], True)
    assert [text for text, _ in early] == [text[:1] if text[:2] == expected[1][:2] else text for text in expected]
