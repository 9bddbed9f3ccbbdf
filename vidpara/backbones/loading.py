"""Loading pretrained transformers models."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any
from weakref import WeakValueDictionary

import torch

from vidpara.errors import ModelError, first_few, reason
from vidpara.runtime import Runtime
from vidpara.storage import hub

_loaded: WeakValueDictionary[tuple[Any, ...], Any] = WeakValueDictionary()


def load(auto_class: str, name: str, *, revision: str | None = None, **options: Any) -> Any:
    """Call ``from_pretrained`` of a transformers class, without running the model's own code or any pickle.

    Args:
        auto_class: The name of the class, such as ``"AutoModel"`` or ``"AutoProcessor"``.
        name: A folder, or a hub id, which may end in ``@revision``.
        revision: A branch, tag or commit on the hub.
        **options: Further arguments of ``from_pretrained``.

    Returns:
        The model, configuration, tokenizer or processor.

    Raises:
        ModelError: If it cannot be found or loaded, or if transformers would fill in missing weights at random.
    """
    source, location = hub.load_arguments(name, revision)
    with quiet() as transformers:
        cls = getattr(transformers, auto_class)
        has_weights = auto_class.startswith("AutoModel") or issubclass(cls, torch.nn.Module)
        if has_weights:
            options |= {"use_safetensors": True, "output_loading_info": True}
        try:
            loaded = cls.from_pretrained(source, trust_remote_code=False, **location, **options)
        except ImportError as error:  # Such as the library of a quantised checkpoint.
            raise ModelError(f"{name}: it needs another package ({reason(error)}). Install that.") from None
        except Exception as error:  # A file that is damaged, or of another kind, can raise anything.
            raise hub.download_error(name, error) or ModelError(
                f"{name}: transformers' {auto_class} cannot load it ({reason(error)}). "
                "Give a complete model of that kind, with safetensors weights."
            ) from None
    if has_weights:
        loaded, report = loaded
        _check_weights(name, loaded, report["missing_keys"])
    else:
        _check_vocabulary(name, getattr(loaded, "tokenizer", loaded))
    return loaded


def _check_weights(name: str, model: Any, missing: Collection[str]) -> None:
    """Refuse a checkpoint that lacks weights. Many omit the top-level pooler, whose output vidpara never reads."""
    if needed := sorted(key for key in missing if not key.startswith("pooler.")):
        raise ModelError(
            f"{name}: its checkpoint lacks {len(needed)} of the weights of a {type(model).__name__} "
            f"({first_few(needed, 2)}), which would be left random. Choose a model that was trained for this use."
        )


def _check_vocabulary(name: str, tokenizer: Any) -> None:
    """Refuse the tokenizer that transformers builds when its files are missing, which knows no words."""
    if hasattr(tokenizer, "all_special_tokens") and len(tokenizer) <= len(tokenizer.all_special_tokens):
        raise ModelError(f"{name}: its tokenizer files are missing. Download or copy the whole model.")


def build(auto_class: str, config: dict[str, Any]) -> Any:
    """Build a model with random weights from its configuration, which can name only transformers' own classes."""
    with quiet() as transformers:
        built = transformers.AutoConfig.for_model(**config)
        return getattr(transformers, auto_class).from_config(built, trust_remote_code=False)


def load_frozen(auto_class: str, name: str, runtime: Runtime, device_map: str | None = None) -> Any:
    """Load a model for inference, on a device or as `device_map` says. Callers share one copy of it."""
    from vidpara.backbones import towers

    key = auto_class, hub.portable_name(name), runtime, device_map
    if (model := _loaded.get(key)) is None:
        # requires_grad stays on: without it, PyTorch copies the matrix of SigLIP's pooler for every patch.
        _loaded[key] = model = load(auto_class, name, dtype=runtime.dtype, device_map=device_map or runtime.device)
        if towers.is_supported(model):
            towers.speed_up(model)
    return model


@contextmanager
def quiet() -> Iterator[Any]:
    """Import transformers, and silence its progress bars and its warnings about a model's configuration."""
    import transformers
    from transformers.utils import logging

    verbosity, had_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield transformers
    finally:
        logging.set_verbosity(verbosity)
        if had_bars:
            logging.enable_progress_bar()
