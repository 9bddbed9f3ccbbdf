"""Passing a user's wishes (a prompt, a language, a level of detail, another VLM) to the stages that can meet them."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from vidpara.errors import SettingError, require_choice
from vidpara.records import DETAILS
from vidpara.stages import ChatWriter, VLMCaptioner
from vidpara.storage.pretrained import is_saved_by_vidpara
from vidpara.text.languages import is_english
from vidpara.zoo import list_pretrained

BRIEF_SENTENCES = 2


def steer(
    stages: Mapping[str, Any],
    *,
    vlm: str | None = None,
    server: str | None = None,
    prompt: str | None = None,
    language: str | None = None,
    detail: str | None = None,
    max_frames: int | None = None,
) -> dict[str, Any]:
    """Return the stages with these settings, which are `Pipeline`'s. The given stages are left unchanged."""
    stages = dict(stages)
    if (vlm or prompt or max_frames) and not isinstance(stages.get("captioner"), VLMCaptioner):
        raise SettingError("This pipeline has no VLMCaptioner to steer. Leave out --vlm, --prompt and --max-frames.")
    if vlm:
        stages["captioner"] = stages["captioner"].with_model(vlm, server)
    if prompt:
        stages["captioner"] = stages["captioner"].with_prompt(prompt)
    if max_frames:
        _change(stages, _with_setting(stages, "max_frames"), max_frames=max_frames)
    if server:
        if not (remote := [role for role in _with_setting(stages, "server") if stages[role].server is not None]):
            raise SettingError("A server is given, but no model on it. Name one with --vlm or --writer.")
        _change(stages, remote, server=server)
    if language:
        _change(stages, _roles_for_language(stages, language), language=language)
    if detail:
        require_choice("detail", detail, DETAILS)
        if detail == "full" and not _with_setting(stages, "detail"):
            raise SettingError("This pipeline's trained models write at one level of detail. Leave out --detail full.")
        _change(stages, _with_setting(stages, "detail"), detail=detail)
    return stages


def load_writer(name: str, server: str | None) -> ChatWriter | str:
    """Return a writer for a chat model's name. The name of a writer that vidpara saved is left for the pipeline."""
    on_server = server is not None and name not in list_pretrained() and not Path(name).exists()
    return name if not on_server and is_saved_by_vidpara(name) else ChatWriter(name, server)


def _roles_for_language(stages: Mapping[str, Any], language: str) -> list[str]:
    """Choose the last stage that writes. If that is a writer, the captioner goes on in its own language."""
    able = _with_setting(stages, "language")
    preferred: list[str] = ["writer", "captioner"]
    roles = [role for role in preferred if role in able][:1]
    if not roles and not is_english(language):
        raise SettingError(
            f"This pipeline's models write only the language that they were trained on, and cannot be asked for "
            f"{language}. Add a chat model that knows it, with --writer NAME."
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
