import pytest
import torch

from benchmarks.literal_memory import literal_hidden
from benchmarks.measuring import PeakMemory
from vidpara.models.layers import dropout
from vidpara.models.memory.decoder import DecoderRun, MemoryDecoder
from vidpara.models.memory.encoder import Clips, KeyframeEncoder
from vidpara.models.memory.fast_linear import reused
from vidpara.models.memory.video_memory import VideoMemory

WORDS, WIDTH, HISTORY = 11, 12, 3


def decoder_and_inputs(exposure=True, decay=True, start_window=3):
    memory = VideoMemory(WIDTH, exposure, decay, start_window, HISTORY) if exposure or decay else None
    decoder = MemoryDecoder(WORDS, WIDTH, heads=3, layers=2, feedforward=8, dropout=0.0, memory=memory).double()
    for parameter in decoder.parameters():
        parameter.data += 0.2 * torch.randn_like(parameter)
    clips = torch.randn(3, 7, WIDTH, dtype=torch.float64, requires_grad=True)
    return decoder, torch.randint(WORDS, (3, 3 * HISTORY)), clips, torch.arange(7) < torch.tensor([[7], [4], [1]])


@pytest.mark.parametrize("start_window", [3, 0.4])
@pytest.mark.parametrize("decay", [False, True])
@pytest.mark.parametrize("exposure", [False, True])
def test_the_fast_form_equals_the_equations(exposure, decay, start_window):
    decoder, tokens, clips, mask = decoder_and_inputs(exposure, decay, start_window)
    fast, literal = decoder(tokens, clips, mask), literal_hidden(decoder, tokens, clips, mask)
    torch.testing.assert_close(fast, literal, rtol=0, atol=1e-10)
    direction, inputs = torch.randn_like(fast), [clips, *decoder.parameters()]
    torch.testing.assert_close(
        *(torch.autograd.grad(out, inputs, direction) for out in (fast, literal)), rtol=0, atol=1e-9
    )


@pytest.mark.parametrize("memory", [False, True])
def test_stepping_with_a_cache_and_dropping_rows_changes_nothing(memory):
    decoder, tokens, clips, mask = decoder_and_inputs(memory, memory)
    expected = decoder.logits(decoder(tokens, clips, mask))
    with torch.no_grad():
        run, rows = DecoderRun(decoder, clips, mask, tokens.shape[1]), torch.arange(3)
        for step in range(tokens.shape[1]):
            if step == 4:
                run.select(rows := torch.tensor([2, 0]))
            torch.testing.assert_close(run.step(tokens[rows, step])[0], expected[rows, step])


def test_the_memory_of_training_is_linear_in_the_words():
    decoder, _, clips, mask = decoder_and_inputs()

    def peak(words):
        with PeakMemory() as memory:
            decoder(torch.zeros(3, words, dtype=torch.long), clips, mask)
        return memory.peak

    assert peak(40) < 4.4 * peak(10)


def test_dropout_drops_its_share_of_every_column_and_keeps_the_mean():
    torch.manual_seed(0)
    dropped = dropout(torch.ones(20_001, 7), 0.2)
    assert dropped.unique().tolist() == [0, 1.25]
    assert [dropped.flatten()[start::4].mean() for start in range(4)] == pytest.approx([1] * 4, abs=0.01)


def test_equation_12_by_hand():
    state = VideoMemory(2, True, True, 4, 2).initial(torch.ones(1, 6, 2), torch.ones(1, 6, dtype=torch.bool))
    assert state.scale.tolist() == state.exposed.tolist() == [[1, 0.75, 0.5, 0.25, 0, 0]]


def test_the_memory_stays_in_float32_under_autocast():
    decoder, tokens, clips, mask = decoder_and_inputs()
    with torch.autocast("cpu", torch.bfloat16):
        run = DecoderRun(decoder.float(), clips.bfloat16(), mask, 2)
        run.step(tokens[:, 0])
    assert {run.state.scale.dtype, run.state.exposed.dtype, run.state.sums.dtype} == {torch.float32}


@pytest.mark.parametrize("shape", [(3, 3), (2, 3, 3)])
def test_a_reused_matrix_gets_the_true_gradient(shape):
    def loop(x, weight):
        product = reused(weight)
        return product(product(x).tanh())

    inputs = [torch.randn(size, dtype=torch.float64, requires_grad=True) for size in [(2, 1, 3), shape]]
    assert torch.autograd.gradcheck(loop, inputs)


def test_keyframes_are_the_top_share_of_each_video_in_time_order():
    scores = torch.tensor([[0.1, 0.9, 0.3, 0.8, 0.7], [0.2, 0.1, 0.6, 1.0, 1.0]])
    mask = torch.arange(5) < torch.tensor([[5], [3]])
    clips = Clips(torch.arange(10.0).view(2, 5, 1), mask, torch.arange(5).expand(2, 5), scores)
    for kept, expected in [(clips.keyframes(0.5), [1, 3, 4, 5, 7]), (clips.evenly(0.5), [0, 2, 4, 5, 7])]:
        assert kept.vectors[kept.mask].flatten().tolist() == expected
    assert clips.keyframes(0.6).mask.sum(1).tolist() == [3, 2]


def test_keyframe_scores_have_their_contrast_however_small_the_gates_weights_and_ignore_padding():
    encoder, x = KeyframeEncoder(8, 2, 2, 8, 0.0, gated=True, contrast=2.0), torch.randn(1, 9, 8)
    output = encoder.gates[-1][1].contract
    output.weight.data *= 0.1
    logits = encoder(x, torch.arange(9)[None] < 6).scores[0, :6].logit()
    assert [logits.mean().item(), logits.std(correction=0).item()] == pytest.approx([output.bias.item(), 2], abs=0.02)


def test_the_last_gate_is_not_cancelled_by_the_norm():
    clips = KeyframeEncoder(8, 2, 2, 8, 0.0, gated=True)(torch.randn(1, 5, 8), torch.ones(1, 5, dtype=torch.bool))
    torch.testing.assert_close(clips.vectors.square().mean(-1).sqrt(), clips.scores, atol=1e-3, rtol=0)
