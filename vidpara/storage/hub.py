"""Model names: a folder, or an id on the Hugging Face hub with an optional ``@revision``.

transformers and huggingface_hub do the downloading. This module decides which commit a name stands for.
A process uses one commit for each name: the one that a saved model recorded, or else the one in the cache,
or else the newest. So a backbone does not change until the user updates it.
"""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from vidpara.errors import ModelError, reason, warn
from vidpara.paths import PathLike
from vidpara.storage.atomic import write_text
from vidpara.storage.caching import digest, file_stamp
from vidpara.storage.saved_format import CONFIG, read_config

Token = str | bool | None

TIMEOUT_SECONDS = 3.0  # How long to wait for the hub before using only the cache.
_SAVED_FILES = ["*.json", "*.txt", "*.model", "*.jinja", "*.safetensors"]  # Never a pickle.

# Backbones load on first use, long after `from_pretrained` has returned. So what it was told is kept here,
# by name, and not on the model, where a checkpoint or a pickle would pick up the token.
_current_access: ContextVar[dict[str, Any] | None] = ContextVar("hub access", default=None)
_access_by_repo: dict[str, dict[str, Any]] = {}
_recorded_commits: dict[str, str] = {}
_resolved_commits: dict[str, str] = {}
_responds: bool | None = None  # Whether the hub can be reached. None until a request has shown it.


def portable_name(name: str) -> str:
    """Make a folder's path absolute, so that a saved model finds it from anywhere. A hub id is unchanged."""
    folder = Path(name).expanduser()
    return str(folder.resolve()) if folder.is_dir() else name


def fingerprint(name: str) -> list[str]:
    """Identify a model for a cache key: a folder by the state of its files, and a hub model by its commit."""
    if Path(name).is_dir():
        return [name, *(file_stamp(file) for file in sorted(Path(name).iterdir()) if file.is_file())]
    return [name, *filter(None, [commit(name)])]


@contextmanager
def access(token: Token = None, cache_dir: PathLike | None = None) -> Iterator[None]:
    """Use a token and a cache folder for every hub model that is loaded, or passed to `register`, in the block."""
    given = {"token": token, "cache_dir": cache_dir and str(Path(cache_dir).expanduser().resolve())}
    merged = (_current_access.get() or {}) | {key: value for key, value in given.items() if value is not None}
    previous = _current_access.set(merged)
    try:
        yield
    finally:
        _current_access.reset(previous)


def register(name: str, recorded_commit: str | None = None) -> None:
    """Note that a backbone is to be loaded later with the current `access`, and at a saved model's commit."""
    if not _is_hub_id(name):
        return
    if current := _current_access.get():
        repo = name.partition("@")[0]
        _access_by_repo[repo] = _access_by_repo.get(repo, {}) | current
    if recorded_commit and "@" not in name:
        in_use = _resolved_commits.get(name) or _recorded_commits.setdefault(name, recorded_commit)
        if in_use != recorded_commit:
            warn(
                f"{name}: a model was saved with commit {recorded_commit[:8]} of it, but this process already uses "
                f"{in_use[:8]}. Results may differ. Load that model first, or in a process of its own."
            )


def names_in(settings: Mapping[str, Any]) -> Iterator[str]:
    """Yield the strings among some settings that could be hub ids, including those in nested dicts."""
    for key, value in settings.items():
        if isinstance(value, str) and _is_hub_id(value):
            yield value
        elif isinstance(value, Mapping) and key != "vocabulary":
            yield from names_in(value)


def known_commit(name: str) -> str | None:
    """Return the commit that a hub id stands for, if that is known without asking the hub."""
    return _resolved_commits.get(name) or _recorded_commits.get(name) or _cached_commit(name)


def commit(
    name: str, *, revision: str | None = None, token: Token = None, cache_dir: PathLike | None = None
) -> str | None:
    """Return the commit hash that a model's name stands for, or None if the name is a folder.

    Args:
        name: A folder or a hub id, which may end in ``@revision``.
        revision: A branch, tag or commit. A branch or tag is looked up on the hub, if the hub responds.
        token: A Hugging Face access token. By default, the one from ``hf auth login``.
        cache_dir: Where downloads are kept. By default, huggingface_hub's cache.

    Raises:
        ModelError: If the model is neither cached nor available from the hub.
    """
    if _is_folder(name):
        return None
    name = _with_revision(name, revision)
    if name not in _resolved_commits:
        with access(token, cache_dir):
            _resolved_commits[name] = _resolve(name)
    return _resolved_commits[name]


def load_arguments(name: str, revision: str | None = None) -> tuple[str, dict[str, Any]]:
    """Return the source and the keywords with which a Hugging Face library loads exactly this model."""
    if _is_folder(name):
        return str(Path(name).expanduser()), {}
    repo, resolved = name.partition("@")[0], commit(name, revision=revision)
    if (config := _cached_config(f"{repo}@{resolved}")) and not _hub_responds(repo):
        return str(config.parent), {"local_files_only": True}  # Given a hub id, transformers would still send requests.
    return repo, {"revision": resolved, **_access(repo)}


def download(name: str, revision: str | None = None) -> Path:
    """Return the folder of a model that vidpara saved, downloading it first if `name` is a hub id."""
    from huggingface_hub import snapshot_download

    if _is_folder(name):
        return Path(name).expanduser()
    name = _with_revision(name, revision or (None if "@" in name else "main"))
    _resolved_commits.pop(name, None)  # Unlike a backbone, it follows its branch: its owner may just have pushed.
    repo, config = name.partition("@")[0], config_file(name)
    try:
        read_config(config.parent)  # Refuse another library's model before downloading its weights.
    except ModelError as error:
        raise ModelError(f"{repo}: {str(error).removeprefix(f'{config.parent}/')}") from None
    try:
        options = {"revision": commit(name), "local_files_only": not _hub_responds(repo), **_access(repo)}
        return Path(snapshot_download(repo, allow_patterns=_SAVED_FILES, **options))
    except Exception as error:  # The client's errors share no base class with those of its transport.
        raise download_error(name, error) or _unavailable(name, error) from None


def config_file(name: str) -> Path:
    """Return the path of a model's ``config.json``, downloading only that file if `name` is a hub id."""
    if _is_folder(name):
        return Path(name).expanduser() / CONFIG
    return _cached_config(_with_revision(name, commit(name))) or Path(name, CONFIG)


def download_error(name: str, error: BaseException) -> ModelError | None:
    """Explain an error if the hub or the connection caused it. Return None for any other error."""
    from huggingface_hub import errors

    global _responds
    _responds = None  # The connection may be back by the next attempt.
    repo, _, revision = name.partition("@")
    cause: BaseException | None = error
    while cause is not None:
        if isinstance(cause, errors.GatedRepoError):
            return ModelError(
                f"{repo}: this model is gated. Accept its terms at https://huggingface.co/{repo}, "
                "then log in with `hf auth login`, or set HF_TOKEN."
            )
        if isinstance(cause, errors.RevisionNotFoundError):
            return ModelError(f"{repo}: the Hugging Face hub has no revision {revision!r} of it. Check the revision.")
        if isinstance(cause, errors.RepositoryNotFoundError):
            return ModelError(
                f"{repo}: no such folder, and the Hugging Face hub has no such model. "
                "Check the name. If the model is private, log in with `hf auth login`."
            )
        if isinstance(cause, errors.LocalEntryNotFoundError | errors.HfHubHTTPError):
            return _unavailable(name, cause)
        cause = cause.__cause__
    return None


def cache_subfolder(root: PathLike, key: str, name: str, step: float) -> Path:
    """Return ``root/key``, the folder for an encoder's cached features, or the one that vidpara 0.1 filled.

    Version 0.1 left the commit out of the key. Its folder is adopted if only one commit of the encoder was ever
    downloaded, so that its features are not extracted again and the runs that read them still resume.
    """
    old = Path(root, digest([name], step))
    if old.is_dir() and (current := commit(name)):
        marker, config = old / ".commit", _cached_config(f"{name}@{current}")
        if not marker.exists() and config and len(list(config.parent.parent.iterdir())) == 1:
            write_text(marker, current)
        if marker.exists() and marker.read_text(encoding="utf-8") == current:
            return old
    return Path(root, key)


def _is_folder(name: str) -> bool:
    """Tell a folder from a hub id, and refuse a name that is neither."""
    if os.path.isdir(os.path.expanduser(name)):  # noqa: PTH111, PTH112 (pathlib raises on odd names)
        return True
    if not _is_hub_id(name):
        raise ModelError(
            f"{name}: not a folder. Give a model's folder or its id on the Hugging Face hub. "
            "If an earlier recipe writes this folder, run that first."
        )
    return False


def _is_hub_id(name: str) -> bool:
    from huggingface_hub.utils import HFValidationError, validate_repo_id

    try:
        validate_repo_id(name.partition("@")[0])
    except HFValidationError:
        return False
    return not os.path.exists(name)  # noqa: PTH110


def _with_revision(name: str, revision: str | None) -> str:
    return f"{name.partition('@')[0]}@{revision}" if revision else name


def _access(repo: str) -> dict[str, Any]:
    return {"token": None, "cache_dir": None} | _access_by_repo.get(repo, {}) | (_current_access.get() or {})


def _cached_config(name: str) -> Path | None:
    """Find the file that every model has. The cache keeps it in a folder named after the commit."""
    from huggingface_hub import try_to_load_from_cache

    repo, _, revision = name.partition("@")
    found = try_to_load_from_cache(repo, CONFIG, _access(repo)["cache_dir"], revision or None)
    return Path(found) if isinstance(found, str) else None


def _cached_commit(name: str) -> str | None:
    config = _cached_config(name)
    return config.parent.name if config else None


def _resolve(name: str) -> str:
    from huggingface_hub import hf_hub_download

    global _responds
    repo, _, revision = name.partition("@")
    cached = _cached_commit(name)
    if recorded := _recorded_commits.get(name):
        pinned = f"{repo}@{recorded}"
        if _cached_commit(pinned) or not cached or _hub_responds(repo):
            with suppress(ModelError):
                return _resolve(pinned)
    if not cached or (revision not in ("", cached) and _hub_responds(repo)):
        try:
            cached = Path(hf_hub_download(repo, CONFIG, revision=revision or None, **_access(repo))).parent.name
        except Exception as error:  # The client's errors share no base class with those of its transport.
            raise download_error(name, error) or _unavailable(name, error) from None
        _responds = True
    if recorded and recorded != cached:
        warn(
            f"{name}: a model was saved with commit {recorded[:8]} of it, which is not available. Using {cached[:8]}, "
            f"so results may differ. To get the former, run `hf download {name} --revision {recorded}`."
        )
    return cached


def _hub_responds(repo: str) -> bool:
    """Ask the hub once, with a timeout. Several of the libraries' own requests have none, and would hang."""
    from huggingface_hub import model_info
    from huggingface_hub.errors import HfHubHTTPError

    global _responds
    if _responds is None:
        try:
            model_info(repo, timeout=TIMEOUT_SECONDS, token=_access(repo)["token"])
            _responds = True
        except HfHubHTTPError as error:  # A refusal is a response, but the libraries retry an overloaded server.
            _responds = error.response.status_code < 429
        except Exception:  # Offline mode, a timeout, or no route.
            _responds = False
    return _responds


def _unavailable(name: str, error: BaseException) -> ModelError:
    repo = name.partition("@")[0]
    return ModelError(
        f"{repo}: no such folder, and the Hugging Face hub did not provide it ({reason(error)}). "
        f"Check the name and the connection, or run `hf download {repo} --local-dir {repo}` on a "
        "connected machine and copy that folder into the working directory."
    )
