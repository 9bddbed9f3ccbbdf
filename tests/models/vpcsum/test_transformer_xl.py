import math

import torch

from vidpara.models.vpcsum.proposal_captioner.recurrent import TransformerXL
from vidpara.models.vpcsum.proposal_captioner.segments import SegmentBatch
from vidpara.text.vocabulary import END, PAD, START

WIDTH, HEADS = 8, 2


def encoding(distance):
    angles = [distance / 10_000 ** (index / WIDTH) for index in range(0, WIDTH, 2)]
    return torch.tensor([wave(angle) for angle in angles for wave in (math.sin, math.cos)], dtype=torch.float64)


def plain_layer(layer, past, x, video_length):
    """Dai et al.'s equations, one query and one key at a time, with no padding or cache."""
    attention, states, outputs = layer.attention, torch.cat([past, x]), []
    keys, values = attention.key_value(states).view(-1, 2, HEADS, WIDTH // HEADS).unbind(1)
    for i in range(len(past), len(states)):
        query, scores = attention.query(states[i]).view(HEADS, -1), []
        for j in range(max(i + 1, len(past) + video_length)):
            relative = attention.position(encoding(i - j)).view(HEADS, -1)
            scores.append((query * keys[j] + (query + attention.position_bias[:, 0]) * relative).sum(1))
        weights = (torch.stack(scores) / math.sqrt(WIDTH // HEADS)).softmax(0)
        outputs.append((weights[..., None] * values[: len(weights)]).sum(0).flatten())
    x = layer.after_attention(x, attention.out(torch.stack(outputs)))
    return layer.after_feedforward(x, layer.feedforward(x))


def plain_logits(network, events):
    """Return the logits for one video's (clips, words) events."""
    past, logits = [torch.empty(0, WIDTH, dtype=torch.float64)] * len(network.layers), []
    for clips, words in events:
        cls, video, sep, text = network.kinds.weight
        sentence = network.from_words(network.embedding(torch.tensor([START, *words]))) + text
        x = network.norm(torch.cat([cls[None], network.project(clips) + video, sep[None], sentence]))
        for depth, layer in enumerate(network.layers):
            x, past[depth] = plain_layer(layer, past[depth], x, len(clips) + 2), x.detach()
        logits.append(network.out(x[len(clips) + 2 : -1]))
    return torch.cat(logits)


def test_a_padded_batch_equals_the_equations_with_no_gradient_through_the_memory():
    network = TransformerXL(3, 9, WIDTH, HEADS, layers=2, feedforward=6, dropout=0.0, word_width=4).double()
    for parameter in network.parameters():
        parameter.data += 0.3 * torch.randn_like(parameter)
    features = torch.randn(2, 6, 3, dtype=torch.float64, requires_grad=True)
    video, order, rows = torch.tensor([0, 1, 1, 1]), torch.tensor([0, 0, 1, 2]), torch.randint(6, (4, 4))
    mask = torch.arange(4) < torch.tensor([[3], [1], [4], [2]])
    targets = torch.tensor([[5, 6, END, PAD], [7, END, PAD, PAD], [8, 5, 6, END], [6, 4, END, PAD]])

    found = network(SegmentBatch(features, video, order, rows, mask, None, None), targets)[targets != PAD]
    events = [(features[video[i], rows[i, mask[i]]], targets[i, targets[i] != PAD].tolist()) for i in range(4)]
    expected = torch.cat([plain_logits(network, events[:1]), plain_logits(network, events[1:])])
    direction, inputs = torch.randn_like(found), [features, *network.parameters()]
    results = ([logits, *torch.autograd.grad(logits, inputs, direction)] for logits in (found, expected))
    torch.testing.assert_close(*results, rtol=1e-5, atol=1e-5)
