"""Plots, with matplotlib."""

import textwrap
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vidpara.errors import DataError, known_options, require_positive
from vidpara.records import Image, Paragraph

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from vidpara.data import ParagraphDataModule
    from vidpara.video.source import Video

_WIDTH = 10.0  # Inches.
_LINE_HEIGHT = 0.19  # Inches.
_LINE_LENGTH = 120  # Characters.


@known_options
def plot_attention(paragraph: Paragraph, axes: "Axes | None" = None, *, frames: int = 8) -> "Axes":
    """Draw where in the video the model attended for each word, as in Figure 3 of Song et al.

    Clips that keyframe selection dropped are hatched. Learned keyframe scores, and frames if the paragraph
    is of a video file, are drawn above, on the same time axis.

    Args:
        paragraph: A paragraph that `MemoryParagraphCaptioner` wrote.
        axes: Where to draw. By default, in a new figure.
        frames: The number of evenly spaced frames. At 0 the video is not opened.

    Returns:
        The axes, with words down the side and seconds along the bottom.
    """
    import numpy as np  # --help does not need it.
    from mpl_toolkits.axes_grid1 import make_axes_locatable  # type: ignore[import-untyped]

    from vidpara.spans import edges_between

    require_positive(frames=frames or None)
    if paragraph.attention is None or not paragraph.attention.words:
        raise DataError("This paragraph has no attention to plot. Use one that MemoryParagraphCaptioner wrote.")
    words, times, weights, kept, scores = paragraph.attention
    if axes is None:
        from matplotlib import pyplot

        _, axes = pyplot.subplots(figsize=(7.5, 2.5 + 0.18 * len(words)), layout="tight")
    edges = edges_between(times, paragraph.duration or float(times[-1]))
    edges[0] = max(2 * times[0] - edges[1], 0.0)  # Only a part of the video may have been described.
    dropped = np.broadcast_to(False if kept is None else ~kept, weights.shape)
    mesh = axes.pcolormesh(edges, range(len(words) + 1), np.ma.array(weights, mask=dropped), cmap="Blues", vmin=0)
    axes.patch.set(hatch="////", edgecolor="silver")  # It shows through at the dropped clips.
    axes.set_yticks([row + 0.5 for row in range(len(words))], words, fontsize="small", parse_math=False)
    axes.set(xlabel="seconds", ylim=(len(words), 0))
    for caption in paragraph.captions[1:]:
        axes.axvline(caption.start or 0.0, color="grey", linestyle=":")

    panels = make_axes_locatable(axes)  # They take their room, in inches, from the main axes.
    axes.figure.colorbar(mesh, panels.append_axes("right", 0.15, pad=0.1), label="attention")
    if scores is not None:
        panel = panels.append_axes("top", 0.5, pad=0.08, xlim=axes.get_xlim(), ylim=(0, 1), xticks=[], yticks=[0, 1])
        colours = np.where(dropped[0], "silver", "steelblue")
        panel.bar(edges[:-1], scores, np.diff(edges), align="edge", color=colours)
        panel.set_ylabel("keyframe\nscore", fontsize="small")
    if frames and paragraph.source and Path(paragraph.source).is_file():
        from vidpara.video.source import Video

        strip = _strip(Video(None, paragraph.video_id, Path(paragraph.source)), edges[0], edges[-1], frames)
        width = axes.get_window_extent().width / axes.figure.dpi
        panel = panels.append_axes("top", width * strip.shape[0] / strip.shape[1], pad=0.08)
        panel.imshow(strip, aspect="auto")
        panel.set_axis_off()
    return axes


@known_options
def plot_predictions(
    model: Any, data: "ParagraphDataModule", count: int = 4, *, split: str = "val", frames: int = 6
) -> "Figure":
    """Show a few videos: a strip of frames from each, the model's paragraph, and the references.

    Args:
        model: A `Pipeline`, or a module that has ``generate``.
        data: The data module. If it has features and no video files, only the text is shown.
        count: How many videos to show, from the start of the split.
        split: ``"train"``, ``"val"`` or ``"test"``.
        frames: The number of evenly spaced frames in each strip.

    Returns:
        The figure. A notebook displays it, and ``savefig`` writes it to a file.
    """
    from matplotlib import pyplot

    require_positive(count=count, frames=frames)
    describe = getattr(model, "generate", model)
    panels: list[tuple[float, Image | str, str]] = []  # Each is a height in inches, a strip or text, and a colour.
    for example in data.examples(split)[:count]:
        video = data.video(example)
        panels.append(_text_panel(example.id, "dimgrey"))
        if video.path:
            strip = _strip(video, 0, video.duration, frames)
            panels.append((min(_WIDTH * strip.shape[0] / strip.shape[1], 2.0), strip, ""))
        panels.append(_text_panel(f"Prediction: {describe(video).text}", "navy"))
        panels += [_text_panel(f"Reference: {text}", "black") for text in example.references]
        panels.append((_LINE_HEIGHT, "", "black"))

    heights = [height for height, _, _ in panels]
    layout = {"height_ratios": heights, "hspace": 0, "left": 0.01, "right": 0.99, "top": 1, "bottom": 0}
    figure, column = pyplot.subplots(len(panels), figsize=(_WIDTH, sum(heights)), gridspec_kw=layout)
    for axes, (_, content, colour) in zip(column, panels, strict=True):
        axes.set_anchor("W")
        axes.set_axis_off()
        if isinstance(content, str):
            axes.text(0, 0.5, content, color=colour, va="center", parse_math=False)
        else:
            axes.imshow(content)
    return figure


def _strip(video: "Video", start: float, end: float, frames: int) -> Image:
    """Join evenly spaced frames side by side."""
    import numpy as np

    return np.hstack(video.frames(start + (np.arange(frames) + 0.5) * (end - start) / frames, max_side=320))


def _text_panel(text: str, colour: str) -> tuple[float, str, str]:
    lines = textwrap.wrap(text, _LINE_LENGTH)
    return _LINE_HEIGHT * (len(lines) + 0.3), "\n".join(lines), colour
