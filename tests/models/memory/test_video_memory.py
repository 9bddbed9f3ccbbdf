"""The settings that give the paper's own forms. `test_decoder.py` compares the defaults with the equations."""

import math

import torch

from vidpara.models.memory.video_memory import MemoryUpdate, VideoMemory


def first_update(memory):
    clips, hidden = torch.randn(1, 5, 4).double(), torch.randn(1, 4).double()
    attention, state = torch.rand(1, 5).double().softmax(1), memory.initial(clips, torch.ones(1, 5, dtype=torch.bool))
    return clips, hidden, attention, state, MemoryUpdate(memory, clips)(state, attention, hidden)


def test_without_renormalizing_the_first_word_has_its_weight_in_equation_10():
    memory = VideoMemory(4, False, True, 2, history=2, renormalize=False).double()
    clips, hidden, attention, _, after = first_update(memory)
    w0 = math.e / (math.e + math.exp(0.5) + 1)
    described = (clips[0] @ memory.semantic_relevance(w0 * hidden)[0]).sigmoid()
    torch.testing.assert_close(after.scale, 1 - memory.erase_gate(hidden).sigmoid() * w0 * attention * described)


def test_f_vis_with_a_hidden_layer_is_a_network_on_the_concatenation():
    memory = VideoMemory(4, True, False, 2, history=2, relevance_width=6).double()
    clips, hidden, attention, before, after = first_update(memory)
    joined = torch.cat([clips[0], (attention @ clips[0]).expand(5, 4)], 1)
    relevant = memory.visual_output[1](memory.visual_relevance(joined).relu())[:, 0].sigmoid()
    added = memory.add_gate(hidden).sigmoid() * (1 - before.exposed) * relevant
    torch.testing.assert_close(after.exposed, before.exposed + added)
