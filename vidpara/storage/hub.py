"""The names of models, and where each is found.

A name is an id on the Hugging Face hub, with an optional ``@revision``, or ``FOLDER#DIGEST`` for a folder on this
machine. The latter holds the folder's own name and a digest of its files, and no path: it is safe to publish, and
stays right when the folder moves.
"""

import glob
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import Any

from vidpara.errors import ModelError, StorageError, VidparaError, reason
from vidpara.paths import PathLike, project_folders
from vidpara.storage.atomic import atomic_file, write_text
from vidpara.storage.caching import cache_folder, digest, folder_fingerprint
from vidpara.storage.migrations import moved_model
from vidpara.storage.saved_format import CONFIG, read_config

Token = str | bool | None

BACKBONE_SETTINGS = ("model", "vlm", "encoder", "extractor", "summarizer")  # The arguments that name another model.
_SAVED_FILES = ["*.json", "*.txt", "*.model", "*.jinja", "*.safetensors"]  # Never a pickle.
LOCAL_NAME = re.compile(r"([^/]+)#([0-9a-f]{16})")

# Backbones load on first use, long after `from_pretrained` has returned. So its token and cache folder are kept
# here, by repo, and not on the model, where a checkpoint or a pickle would pick up the token.
_access: dict[str, dict[str, Any]] = {}
_places: dict[str, Path] = {}  # Where this process has seen each folder, by digest.


def portable_name(name: PathLike) -> str:
    """Name a model's folder by its contents, and note where it is. Any other name is returned as it is."""
    folder = os.path.expanduser(name)  # noqa: PTH111 (pathlib raises on odd names)
    if not os.path.isfile(Path(folder, CONFIG)):  # noqa: PTH113
        return str(name)
    path = Path(folder).resolve()
    contents = folder_fingerprint(path)
    _note_place(contents, path)
    return f"{path.name}#{contents}"


def local_folder(name: str) -> Path | None:
    """Return the folder that a name stands for, or None if it is a hub id."""
    from huggingface_hub.utils import HFValidationError, validate_repo_id

    if os.path.isdir(os.path.expanduser(name)):  # noqa: PTH111, PTH112
        return Path(name).expanduser()
    if local := LOCAL_NAME.fullmatch(name):
        if folder := _find(local[1], local[2]):
            return folder
        raise ModelError(
            f"{name}: this model's folder, {local[1]}, has moved or changed. Put it, as it was, in the working folder "
            "or beside the model that uses it, or give its path in place of this name."
        )
    try:
        validate_repo_id(name.partition("@")[0])
    except HFValidationError:
        raise ModelError(
            f"{name}: not a folder. Give a model's folder or its id on the Hugging Face hub. "
            "If an earlier recipe writes this folder, run that first."
        ) from None
    return None


def fingerprint(name: str) -> list[str]:
    """Identify a model for a cache key: a folder by its contents, and a hub model by its commit."""
    if local := LOCAL_NAME.fullmatch(portable_name(name)):
        return [local[2]]
    return [name.partition("@")[0], *filter(None, [commit(name)])]


def commit(name: str, *, revision: str | None = None) -> str | None:
    """Return the commit that a name stands for, or None for a folder.

    With no revision it is the one in the cache, or else the newest. So a backbone changes only when it is updated.
    """
    if local_folder(name):
        return None
    repo, _, named = name.partition("@")
    revision = revision or named
    return (not revision and _cached_commit(repo)) or _download_config(repo, revision).parent.name


def load_arguments(name: str, revision: str | None = None) -> tuple[str, dict[str, Any]]:
    """Return the source and the keywords with which a Hugging Face library loads exactly this model."""
    if folder := local_folder(name):
        return str(folder), {}
    repo = name.partition("@")[0]
    return repo, {"revision": commit(name, revision=revision), **_access.get(repo, {})}


@contextmanager
def fetching(name: str, revision: str | None, part: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield the `load_arguments` for a `part` of a model, such as its processor. Once loaded, it stays off the network.

    Otherwise transformers asks for the optional files that a repo lacks, and with no connection retries for minutes.
    """
    from huggingface_hub import is_offline_mode

    source, arguments = load_arguments(name, revision)
    if not arguments or is_offline_mode():
        yield source, arguments
        return
    snapshot = config_file(name, arguments["revision"]).parent
    note = cache_folder("downloads", digest(snapshot, part))  # It lists the files with which the part last loaded.
    is_whole = note.is_file() and all((snapshot / file).exists() for file in note.read_text("utf-8").split("\n"))
    yield source, arguments | {"local_files_only": is_whole}
    if not is_whole:
        with suppress(StorageError):
            write_text(note, "\n".join(file.name for file in snapshot.iterdir()))


def config_file(name: str, revision: str | None = None) -> Path:
    """Return the path of a model's ``config.json``, downloading only that file if `name` is a hub id."""
    repo, _, named = name.partition("@")
    return folder / CONFIG if (folder := local_folder(name)) else _download_config(repo, revision or named)


def download(name: str, revision: str | None = None) -> Path:
    """Return the folder of a model that vidpara saved. One on the hub follows its branch, and is downloaded."""
    from huggingface_hub import snapshot_download

    if folder := local_folder(name):
        return folder
    repo, snapshot = name.partition("@")[0], config_file(name, revision).parent
    try:
        read_config(snapshot)  # Refuse another library's model before downloading its weights.
    except VidparaError as error:
        raise ModelError(f"{repo}: {str(error).removeprefix(f'{snapshot}/')}") from None
    with _downloading(repo):
        options = {"revision": snapshot.name, "allow_patterns": _SAVED_FILES, **_access.get(repo, {})}
        return Path(snapshot_download(repo, **options))


def use_access(name: str, token: Token, cache_dir: PathLike | None) -> None:
    """Load a hub model with this token and cache folder from now on. None leaves either as it is."""
    given = {"token": token, "cache_dir": cache_dir and str(Path(cache_dir).expanduser().resolve())}
    _access.setdefault(name.partition("@")[0], {}).update({k: v for k, v in given.items() if v is not None})


def backbones(settings: Mapping[str, Any]) -> list[str]:
    """List the models that some constructor arguments name, but for those that run on a server."""
    nested = backbones(features) if isinstance(features := settings.get("features"), Mapping) else []
    named = [] if settings.get("server") else [settings.get(key) for key in BACKBONE_SETTINGS]
    return [name for name in named if isinstance(name, str) and name] + nested


def commits_of(settings: Mapping[str, Any]) -> dict[str, str]:
    """Return the commit of each of the `backbones` that has been downloaded, to be saved with the `settings`."""
    return {name: cached for name in backbones(settings) if (cached := _cached_commit(name))}


def located(settings: Mapping[str, Any], commits: Mapping[str, str], saved: Path) -> dict[str, Any]:
    """Return settings that were read from the path `saved`, so that they name the backbones that they did then."""
    found = dict(settings)
    if isinstance(features := settings.get("features"), Mapping):
        found["features"] = located(features, commits, saved)
    for key in BACKBONE_SETTINGS:
        if (name := settings.get(key)) not in backbones(settings):
            continue
        if local := LOCAL_NAME.fullmatch(name):
            _find(local[1], local[2], saved)
        elif commits.get(name) and "@" not in name and commits[name] != _cached_commit(name):
            found[key] = name if os.path.isdir(name) else f"{name}@{commits[name]}"  # noqa: PTH112
        elif folder := moved_model(name, saved):
            found[key] = portable_name(folder)
    return found


def download_error(name: str, error: BaseException) -> ModelError | None:
    """Explain an error if the hub or the connection caused it. Return None for any other error."""
    from huggingface_hub import errors

    repo, _, revision = name.partition("@")
    cause: BaseException | None = error
    while cause is not None:
        if isinstance(cause, errors.GatedRepoError):
            return ModelError(
                f"{repo}: this model is gated. Accept its terms at https://huggingface.co/{repo}, "
                "then log in with `hf auth login`, or set HF_TOKEN."
            )
        if isinstance(cause, errors.RevisionNotFoundError):
            return ModelError(
                f"{repo}: the Hugging Face hub has no revision {revision!r} of it. Check the revision or, if a saved "
                "model asks for it, take the newest by deleting it from that model's config.json."
            )
        if isinstance(cause, errors.RepositoryNotFoundError):
            return ModelError(
                f"{repo}: no such folder, and the Hugging Face hub has no such model. "
                "Check the name. If the model is private, log in with `hf auth login`."
            )
        if isinstance(cause, errors.LocalEntryNotFoundError | errors.HfHubHTTPError):
            return _unavailable(repo, cause)
        cause = cause.__cause__
    return None


def _cached_commit(name: str) -> str | None:
    """Find the file that every model has. The cache keeps it in a folder named after the commit."""
    from huggingface_hub import try_to_load_from_cache

    repo, _, revision = name.partition("@")
    with suppress(ValueError):  # Not a hub id.
        found = try_to_load_from_cache(repo, CONFIG, _access.get(repo, {}).get("cache_dir"), revision or None)
        return Path(found).parent.name if isinstance(found, str) else None
    return None


def _download_config(repo: str, revision: str) -> Path:
    from huggingface_hub import hf_hub_download

    with _downloading(f"{repo}@{revision}"):
        return Path(hf_hub_download(repo, CONFIG, revision=revision or None, **_access.get(repo, {})))


@contextmanager
def _downloading(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The client's errors share no base class with those of its transport.
        raise download_error(name, error) or _unavailable(name.partition("@")[0], error) from None


def _unavailable(repo: str, error: BaseException) -> ModelError:
    return ModelError(
        f"{repo}: no such folder, and the Hugging Face hub did not provide it ({reason(error)}). "
        f"Check the name and the connection, or run `hf download {repo} --local-dir {repo}` on a "
        "connected machine and copy that folder into the working directory."
    )


def _place_note(contents: str) -> Path:
    """Return the file that says where a folder was last seen. It is not in the cache, which may be cleared."""
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state", "vidpara/folders", contents)


def _note_place(contents: str, folder: Path) -> None:
    _places[contents] = folder
    with suppress(OSError, StorageError):  # With a read-only home, another process has to look for the folder.
        if not (note := _place_note(contents)).exists() or note.read_bytes() != bytes(folder):
            with atomic_file(note) as file:
                file.write(bytes(folder))


def _find(name: str, contents: str, saved: Path | None = None) -> Path | None:
    """Look for a folder with these contents: where it was last seen, and then around the file that names it."""
    last_seen = [_places[contents]] if contents in _places else []
    with suppress(OSError):
        last_seen.append(Path(os.fsdecode(_place_note(contents).read_bytes())))
    nearby = (
        Path(root, found)
        for depth in range(3)
        for root in project_folders(saved)
        for found in glob.iglob("*/" * depth + glob.escape(name), root_dir=root)  # noqa: PTH207 (it skips hidden ones)
    )
    for folder in chain(last_seen, nearby):
        if (folder / CONFIG).is_file() and folder_fingerprint(folder) == contents:
            _note_place(contents, folder)
            return folder
    return None
