"""The roles that a stage can have in a `Pipeline`, and the protocol of each.

Any object with the role's method will serve. A stage may also have:

- ``feature_spec``: the `FeatureSpec` that it needs;
- ``save_pretrained(folder)``: to be saved with the pipeline;
- ``place(runtime)``: to be told the device and precision. A ``torch.nn.Module`` is moved to the device anyway;
- ``prefetch(video)``: to decode what it needs of the next video, in a thread, while this one is described.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol, runtime_checkable

from vidpara.errors import SettingError
from vidpara.records import Caption, Paragraph, Section, Segment
from vidpara.video.source import Video


@runtime_checkable
class Proposer(Protocol):
    """The first stage of VPCSum."""

    def propose(self, video: Video, /) -> Sequence[Segment]:
        """Return the segments of `video` that may hold an event."""


@runtime_checkable
class Captioner(Protocol):
    """The second stage of VPCSum.

    If it has ``caption_videos(videos, segments_of_each)``, an accelerator is given several videos at once.
    """

    def caption(self, video: Video, segments: Sequence[Segment], /) -> Sequence[Caption]:
        """Return one caption for each of the `segments` of `video`. An empty caption is never selected."""


@runtime_checkable
class Summarizer(Protocol):
    """The text score of VPCSum's Eq. 4.

    If it has a ``selection`` (a `Selection`) and ``embed(captions)`` (a unit vector for each caption, or None),
    a pipeline that is given no selection uses them.
    """

    def score(self, captions: Sequence[Caption], /) -> Sequence[float]:
        """Return, from the text alone, how much each of the `captions` belongs in the paragraph."""


@runtime_checkable
class VisualScorer(Protocol):
    """The visual score of VPCSum's Eq. 4."""

    def score(self, captions: Sequence[Caption], video: Video, /) -> Sequence[float]:
        """Return, from the `video`, how much each of the `captions` belongs in the paragraph."""


@runtime_checkable
class Describer(Protocol):
    """A one-stage model, which takes the place of VPCSum's four stages.

    If its ``takes_speech`` is true, `generate` is also given the transcript, as ``speech``.
    """

    def generate(self, video: Video, /) -> Paragraph:
        """Return the whole paragraph for `video`."""


@runtime_checkable
class Sectioner(Protocol):
    """An optional stage that gives a long video its shape. Each section gets a paragraph of its own."""

    def sections(self, video: Video, candidates: Sequence[Caption], /) -> Sequence[Section]:
        """Return the titled parts of `video`, given its `candidates`, or none if it is all of one piece."""


@runtime_checkable
class Transcriber(Protocol):
    """An optional stage that listens."""

    def transcribe(self, video: Video, /) -> Sequence[Caption]:
        """Return the speech in `video`, as timed sentences."""


@runtime_checkable
class Writer(Protocol):
    """An optional last stage that rewrites the selected captions.

    If its ``takes_key_speech`` is true, the captions already include the spoken sentences that belong among them.
    """

    def write(self, captions: Sequence[Caption], speech: Sequence[Caption], /) -> Sequence[Caption]:
        """Return new sentences, with times, from the timed `captions` and any `speech`."""


class Role(NamedTuple):
    """What a `Pipeline` knows about one role.

    Attributes:
        method: The method that a stage must have.
        in_vpcsum: Whether it is one of the four stages that a describer replaces.
        required: Whether a pipeline without a describer must have it.
    """

    method: str
    in_vpcsum: bool = False
    required: bool = False


ROLES = {  # In the order in which they are trained.
    "proposer": Role("propose", in_vpcsum=True, required=True),
    "captioner": Role("caption", in_vpcsum=True, required=True),
    "visual_scorer": Role("score", in_vpcsum=True),
    "summarizer": Role("score", in_vpcsum=True),
    "describer": Role("generate"),
    "sectioner": Role("sections"),
    "transcriber": Role("transcribe"),
    "writer": Role("write"),
}


def check_roles(stages: Mapping[str, Any], event_sequence: bool) -> None:
    """Refuse stages, or recipes for them, that do not make a pipeline."""
    if "describer" in stages:
        complete = not any(ROLES[name].in_vpcsum for name in stages)
    else:
        complete = all(name in stages for name, role in ROLES.items() if role.required)
    if not complete:
        raise SettingError(
            "A Pipeline needs a proposer and a captioner, or else a describer alone. "
            "For one that is ready to use, call Pipeline.from_pretrained()."
        )
    kinds = {name: getattr(stage, "class_path", stage) for name, stage in stages.items()}
    if event_sequence and not hasattr(kinds.get("visual_scorer"), "select"):
        raise SettingError("event_sequence needs a visual_scorer with a select() method. Give an ESGNScorer.")
    for name, kind in kinds.items():
        if not callable(getattr(kind, ROLES[name].method, None)):
            class_name = kind.__name__ if isinstance(kind, type) else type(kind).__name__
            raise SettingError(
                f"A {class_name} cannot be the {name}: it has no {ROLES[name].method}() method. "
                "Give a pipeline, or a model that fits that role."
            )
