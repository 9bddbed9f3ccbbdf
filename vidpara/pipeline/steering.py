"""Passing a user's wishes (a prompt, a language, a level of detail, another VLM) to the stages that can meet them."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypedDict

from vidpara.errors import SettingError, require_choice
from vidpara.records import DETAILS, Detail
from vidpara.stages import ChatWriter
from vidpara.storage.pretrained import is_saved_by_vidpara
from vidpara.text.english import is_english
from vidpara.zoo import list_pretrained

BRIEF_SENTENCES = 2


class Steering(TypedDict, total=False):
    """The options of a `Pipeline` that change its stages' settings. None leaves a setting as it is.

    Attributes:
        vlm: Another image-text-to-text model: a hub id, a folder, or its name on the `server`.
        server: The address of an OpenAI-compatible server, on which the `vlm` runs.
        prompt: What the VLM is asked about each segment.
        language: The language to write in, such as ``"French"``. The VLM or the writer must know it.
        detail: ``"brief"``, ``"normal"`` or ``"full"``.
        check: Whether sentences are checked against the frames.
        max_frames: The most frames of one video that the VLM sees.
        max_tokens: The longest answer of the VLM or the chat writer.
        timeout: Seconds to wait for each of a server's replies.
        retries: How often a request to a server is repeated.
    """

    vlm: str | None
    server: str | None
    prompt: str | None
    language: str | None
    detail: Detail | None
    check: bool | None
    max_frames: int | None
    max_tokens: int | None
    timeout: float | None
    retries: int | None


def steer(stages: Mapping[str, Any], wishes: Steering) -> dict[str, Any]:
    """Return the stages with these settings. The given stages are left unchanged."""
    stages, server = dict(stages), wishes.get("server")
    if vlm := wishes.get("vlm"):
        role = _role_of_vlm(stages, "vlm")
        stages[role] = stages[role].with_model(vlm, server)
    if prompt := wishes.get("prompt"):
        role = _role_of_vlm(stages, "prompt")
        stages[role] = stages[role].with_prompt(prompt)
    for name in ("max_frames", "max_tokens", "timeout", "retries"):
        if (value := wishes.get(name)) is not None:
            if not (roles := _with_setting(stages, name)):
                raise SettingError(f"No stage of this pipeline has a {name} to set. Leave it out.")
            _change(stages, roles, **{name: value})
    if (check := wishes.get("check")) is not None:
        _change(stages, _with_setting(stages, "check"), check=check)
    if server:
        if not (remote := [role for role in _with_setting(stages, "server") if stages[role].server is not None]):
            raise SettingError("A server is given, but no model on it. Name one as the vlm or the writer.")
        _change(stages, remote, server=server)
    if language := wishes.get("language"):
        _change(stages, _roles_for_language(stages, language), language=language)
    if detail := wishes.get("detail"):
        require_choice("detail", detail, DETAILS)
        if detail == "full" and not _with_setting(stages, "detail"):
            raise SettingError("This pipeline's trained models write at one level of detail. Leave out the detail.")
        _change(stages, _with_setting(stages, "detail"), detail=detail)
    return stages


def load_writer(name: str, server: str | None) -> ChatWriter | str:
    """Return a writer for a chat model's name. The name of a writer that vidpara saved is left for the pipeline."""
    on_server = server is not None and name not in list_pretrained() and not Path(name).exists()
    return name if not on_server and is_saved_by_vidpara(name) else ChatWriter(name, server)


def _role_of_vlm(stages: Mapping[str, Any], wish: str) -> str:
    for role in ("captioner", "describer"):
        if hasattr(stages.get(role), "with_model"):
            return role
    raise SettingError(f"This pipeline has no VLM to steer. Leave out the {wish}.")


def _roles_for_language(stages: Mapping[str, Any], language: str) -> list[str]:
    """Choose the last stage that writes. If that is a writer, the captioner goes on in its own language."""
    able = _with_setting(stages, "language")
    preferred: list[str] = ["writer", "captioner", "describer"]
    roles = [role for role in preferred if role in able][:1]
    if not roles and not is_english(language):
        raise SettingError(
            f"This pipeline's models write only the language that they were trained on, and cannot be asked for "
            f"{language}. Give a chat model that knows it as the writer."
        )
    return roles


def _with_setting(stages: Mapping[str, Any], name: str) -> list[str]:
    return [
        role
        for role, stage in stages.items()
        if dataclasses.is_dataclass(stage) and name in {field.name for field in dataclasses.fields(stage)}
    ]


def _change(stages: dict[str, Any], roles: list[str], **settings: Any) -> None:
    stages.update({role: dataclasses.replace(stages[role], **settings) for role in roles})
