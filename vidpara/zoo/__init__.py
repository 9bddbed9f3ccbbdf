"""The registry: pretrained models with their cards, and the classes that a saved folder may name."""

from pathlib import Path

_MODELS = Path(__file__).parent / "models"
CHECK = Path(__file__).parent / "check"  # What the check of sentences against frames has learned.

DEFAULTS = {
    "Pipeline": "vpcsum-zeroshot",
    "CaptionSummarizer": "summarizer-activitynet",
    "ParagraphWriter": "writer-youcook2",
    "MemoryParagraphCaptioner": "memory-msrvtt",
}
TRANSCRIPT_SUMMARIZER = "summarizer-transcripts"  # The default for speech and prose.
DEFAULT_EXTRACTOR = "google/siglip-base-patch16-224"
CLASS_PACKAGES = ["vidpara.stages", "vidpara.pipeline", "vidpara.models"]  # A saved folder may name what these export.


def list_pretrained() -> list[str]:
    """List the names that ``from_pretrained`` knows."""
    return sorted(config.parent.name for config in _MODELS.glob("*/config.json"))


def folder(name: str) -> Path:
    """Return the folder in which a model is saved."""
    return _MODELS / name


def card(name: str) -> str:
    """Return a model's card, in Markdown: its data, input, scores and limits."""
    return (folder(name) / "README.md").read_text(encoding="utf-8")


def recipes() -> dict[str, Path]:
    """Map the names that ``--config`` knows, such as ``activitynet/memory``, to their files."""
    root = Path(__file__).parent / "recipes"
    return {path.relative_to(root).with_suffix("").as_posix(): path for path in sorted(root.glob("*/*.yaml"))}
