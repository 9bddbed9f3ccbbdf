"""Reading the checkpoints of Song et al.'s own code (github.com/syuqings/video-paragraph)."""

import math
import pickle
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from vidpara.errors import ModelError, first_few, reason
from vidpara.models.layers import sinusoids
from vidpara.storage.text_files import read_json
from vidpara.text.vocabulary import SPECIALS

_THEIR_SPECIALS = ["<unk>", "<pad>", "<sos>", "<eos>"]
_SPECIAL_ROWS = [1, 2, 3, 0]  # Their ids of PAD, START, END and UNKNOWN.
_ADVICE = "Give an epoch.N.th of the authors' main model (dm.token or dm.token.rl): their keyframe variant cannot load."


def read_original(checkpoint: Path, vocabulary: Path) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """Return the constructor arguments and the weights of the `MemoryParagraphCaptioner` that equals a checkpoint."""
    theirs, words = _read_checkpoint(checkpoint), _read_words(vocabulary)
    try:
        width, in_width = theirs["encoder.embed.weight"].shape
        hparams = {
            "features": {"width": in_width},
            "vocabulary": words,
            "max_generated": 59,
            "width": width,
            "feedforward": len(theirs["decoder.layers.0.ff.linear_1.weight"]),
            "keyframes": "all",
            "original": True,
        }
        for part in ("encoder", "decoder"):
            hparams[f"{part}_layers"] = len({key.split(".")[2] for key in theirs if key.startswith(f"{part}.layers.")})
        weights = _convert(theirs, hparams)
    except (KeyError, ValueError, RuntimeError) as error:
        cause = f"it has no {error.args[0]}" if isinstance(error, KeyError) else reason(error)
        raise ModelError(f"{checkpoint}: not the authors' network ({cause}). {_ADVICE}") from None
    if (known := len(weights["decoder.output_bias"]) - len(SPECIALS)) != len(words):
        raise ModelError(
            f"{vocabulary}: it has {len(words):,} words, and {checkpoint.name} has {known:,}. "
            "Give the int2word.json of the data set that it was trained on."
        )
    return hparams, weights


def _read_checkpoint(path: Path) -> dict[str, Tensor]:
    if _is_keyframe_variant(path):
        raise ModelError(f"{path}: it comes from a key_frames run. {_ADVICE}")
    try:
        saved = torch.load(path, "cpu", weights_only=True)
    except (OSError, RuntimeError, ValueError, LookupError, EOFError, pickle.UnpicklingError) as error:
        raise ModelError(f"{path}: not a checkpoint that loads safely ({reason(error)}). Check the path.") from None
    weights = saved.get("transformer") if isinstance(saved, dict) else None
    if not isinstance(weights, dict) or not all(isinstance(tensor, Tensor) for tensor in weights.values()):
        raise ModelError(f"{path}: it holds no 'transformer'. {_ADVICE}")
    return {name: tensor.float() for name, tensor in weights.items()}


def _is_keyframe_variant(path: Path) -> bool:
    """Its tensors have the main model's names and shapes, so only its run, ``RUN/model/epoch.N.th``, can tell."""
    run = path.resolve().parent.parent
    config = read_json(run / "model.json") if (run / "model.json").is_file() else None
    match config:
        case {"subcfgs": {"transformer": {"keyframes": keyframes}}}:
            return bool(keyframes)
    return "key_frames" in (run.name, path.resolve().parent.name)


def _read_words(path: Path) -> list[str]:
    table = read_json(path)
    tokens = [table.get(str(index)) for index in range(len(table))] if isinstance(table, dict) else []
    words = [token for token in tokens if isinstance(token, str)]
    if words != tokens or [word.lower() for word in words[: len(SPECIALS)]] != _THEIR_SPECIALS:
        raise ModelError(f'{path}: not a table that starts {{"0": "<unk>", ...}}. Give the authors\' int2word.json.')
    return words[len(SPECIALS) :]


def _convert(theirs: dict[str, Tensor], hparams: dict[str, Any]) -> dict[str, Tensor]:
    """Rename the weights, and fold into them each difference that ``original=True`` does not cover."""
    width, ours, take = hparams["width"], {}, theirs.pop

    def linear(name: str, source: str, scale: float = 1.0) -> None:
        ours[f"{name}.weight"], ours[f"{name}.bias"] = scale * take(f"{source}.weight"), scale * take(f"{source}.bias")

    def norm(name: str, source: str) -> None:  # Theirs divides by the unbiased deviation.
        ours[f"{name}.weight"] = take(f"{source}.alpha") * math.sqrt((width - 1) / width)
        ours[f"{name}.bias"] = take(f"{source}.bias")

    def attention(name: str, source: str) -> None:
        linear(f"{name}.query", f"{source}.q_linear")
        linear(f"{name}.out", f"{source}.out")
        ours[f"{name}.key_value.weight"] = torch.cat([take(f"{source}.{part}_linear.weight") for part in "kv"])
        take(f"{source}.k_linear.bias")  # It cancels in the softmax.
        ours[f"{name}.out.bias"] += ours[f"{name}.out.weight"] @ take(f"{source}.v_linear.bias")

    def feedforward(layer: str, source_norm: str) -> None:
        norm(f"{layer}.feedforward_norm", f"{layer}.{source_norm}")
        linear(f"{layer}.feedforward.expand", f"{layer}.ff.linear_1")
        linear(f"{layer}.feedforward.contract", f"{layer}.ff.linear_2")

    ours["standardize.mean"] = torch.zeros(hparams["features"]["width"])  # They read the features as they are.
    ours["standardize.scale"] = torch.ones(hparams["features"]["width"])
    ours["embedding_pretrained"] = torch.tensor(False)
    linear("project", "encoder.embed", math.sqrt(width))
    for layer in (f"encoder.layers.{index}" for index in range(hparams["encoder_layers"])):
        norm(f"{layer}.attention_norm", f"{layer}.norm_1")
        attention(f"{layer}.attention", f"{layer}.attn")
        feedforward(layer, "norm_2")
    for layer in (f"decoder.layers.{index}" for index in range(hparams["decoder_layers"])):
        norm(f"{layer}.self_norm", f"{layer}.norm_1")
        for kind in ("weight", "bias"):
            parts = [take(f"{layer}.attn_1.{part}_linear.{kind}") for part in "qkv"]
            ours[f"{layer}.self_projection.{kind}"] = torch.cat(parts)
        linear(f"{layer}.self_out", f"{layer}.attn_1.out")
        norm(f"{layer}.video_norm", f"{layer}.norm_2")
        attention(f"{layer}.video_attention", f"{layer}.attn_2")
        feedforward(layer, "norm_3")
    for part in ("encoder", "decoder"):
        norm(f"{part}.norm", f"{part}.norm")
        table = take(f"{part}.pe.pe")[0]
        if not torch.allclose(table, sinusoids(len(table), table, paired=False), atol=1e-3):
            raise ValueError("it has another position table")
    linear("decoder.memory.add_gate", "add_gate")
    linear("decoder.memory.erase_gate", "remove_gate")
    linear("decoder.memory.visual_relevance", "next_attn")
    ours["decoder.memory.semantic_relevance.weight"] = take("q_linear.weight")

    embedding = take("decoder.embed.embed.weight")
    if not embedding.equal(take("logit.weight")):
        raise ValueError("its output layer is not tied to its embedding")
    order = [*_SPECIAL_ROWS, *range(len(SPECIALS), len(embedding))]
    ours["decoder.embedding.weight"], ours["decoder.output_bias"] = embedding[order], take("logit.bias")[order]
    if theirs:
        raise ValueError(f"it also has {first_few(theirs)}")
    return ours
