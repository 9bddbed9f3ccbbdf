"""Every migration of what earlier releases stored.

To add, drop or change a saved setting, give its class an entry in `ADDED`, `REMOVED` or `REWRITES`.
"""

import hashlib
import inspect
from collections.abc import Callable, Mapping
from itertools import islice
from pathlib import Path
from typing import Any, TypeAlias

from vidpara.storage.caching import digest

Settings: TypeAlias = dict[str, Any]

# By class: settings that an earlier release lacked, with the value that behaves as it did. A setting whose
# default behaves so needs no entry.
ADDED: dict[str, Settings] = {
    "VLMCaptioner": {"one_actor": True},
}
# By class: settings that an earlier release saved, and that no longer mean anything.
REMOVED: dict[str, set[str]] = {}
# By class: any other change. The function is given the settings of every save, new ones too.
REWRITES: dict[str, Callable[[Settings], Settings]] = {}


def upgrade_settings(cls: type, saved: Mapping[str, Any]) -> Settings:
    """Turn the constructor arguments that any release saved for `cls`, or for a base of it, into today's."""
    bases = [base for base in cls.__mro__ if base.__module__.startswith("vidpara.")]
    parameters = inspect.signature(cls).parameters
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        accepted = {*parameters, *(name for base in bases for name in inspect.signature(base).parameters)}
    else:
        accepted = set(parameters)
    settings = dict(saved)
    for name in (base.__name__ for base in bases):
        settings = REWRITES.get(name, dict)(settings)
        settings = {key: value for key, value in ADDED.get(name, {}).items() if key in accepted} | settings
        settings = {key: value for key, value in settings.items() if key not in REMOVED.get(name, set()) - accepted}
    return settings


SETTINGS_0_1_0 = {
    "MemoryParagraphCaptioner": """features vocabulary max_clips max_words min_count width heads encoder_layers
        decoder_layers feedforward dropout feature_dropout anchors text_only exposure decay start_window history
        keyframes keyframe_ratio reconstruction_weight sparsity_weight embedding_width objective unlikelihood
        label_smoothing diversity_weight learning_rate warmup_steps schedule weight_decay beams block_ngrams
        cuda_graphs frozen""".split(),
    "ProposalCaptioner": """features vocabulary architecture max_clips stride max_words min_count max_events segments
        width heads layers feedforward dropout feature_dropout word_vectors word_width objective label_smoothing
        learning_rate schedule weight_decay average_weights beams block_ngrams frozen""".split(),
    "ProposalNet": """features steps width samples proposals feature_dropout learning_rate weight_decay
        decay_after""".split(),
    "CaptionSummarizer": """encoder encoder_mode reads max_tokens width heads layers feedforward dropout times
        agreement time_dropout labels sentences selection learning_rate schedule encoder_width encoder_config
        vocabulary""".split(),
    "ESGNScorer": """features width heads layers feedforward dropout feature_dropout max_events learning_rate
        weight_decay halve_every""".split(),
}


def added_settings(cls: type) -> dict[str, Any]:
    """Return the arguments that a module of 0.1.0, or a subclass of one, has gained since, with their defaults."""
    for base in cls.__mro__:
        if base.__module__.startswith("vidpara.") and (old := SETTINGS_0_1_0.get(base.__name__)):
            parameters = inspect.signature(base).parameters
            return {name: parameter.default for name, parameter in parameters.items() if name not in old}
    return {}


def released_settings(module: Any) -> dict[str, Any]:
    """Return a module's hyper-parameters without those added since 0.1.0."""
    added = added_settings(type(module))
    return {name: value for name, value in module.hparams.items() if name not in added}


def changed_added_settings(module: Any) -> dict[str, Any]:
    """Return the hyper-parameters added since 0.1.0 that differ from their defaults, which behave as 0.1.0 did."""
    added = added_settings(type(module))
    return {name: value for name, value in module.hparams.items() if _listed(added.get(name, value)) != _listed(value)}


def _listed(value: Any) -> Any:
    return list(value) if isinstance(value, tuple) else value  # A saved tuple comes back from JSON as a list.


def earlier_stamp(path: Path) -> str:
    """Identify a file as 0.1.0 and 0.2.0 did: by its size, its modification time and its first 64 KiB."""
    status = path.stat()
    with path.open("rb") as file:
        return digest(status.st_size, status.st_mtime_ns, hashlib.sha256(file.read(2**16)).hexdigest())


def pop_reranker_texts(state: dict[str, Any], prefix: str) -> tuple[Any, list[list[list[int]]]] | None:
    """Take from `state` what 0.2.0's reranker held for each training video: coefficients, and paragraphs as ids."""
    if prefix + "tokens" not in state:
        return None
    tokens, lengths, counts = (iter(state.pop(prefix + name).tolist()) for name in ("tokens", "lengths", "counts"))
    paragraphs = (list(islice(tokens, length)) for length in lengths)
    return state.pop(prefix + "coefficients"), [list(islice(paragraphs, count)) for count in counts]
