"""Plots, with matplotlib."""

import textwrap
from typing import TYPE_CHECKING, Any

from vidpara.errors import DataError, require_positive
from vidpara.records import Image, Paragraph

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from vidpara.data import ParagraphDataModule

_WIDTH = 10.0  # Inches.
_LINE_HEIGHT = 0.19  # Inches.
_LINE_LENGTH = 120  # Characters.


def plot_attention(paragraph: Paragraph, axes: "Axes | None" = None) -> "Axes":
    """Draw where in the video the model attended for each word, as in Figure 3 of Song et al.

    Args:
        paragraph: A paragraph that `MemoryParagraphCaptioner` wrote.
        axes: Where to draw. By default, in a new figure.

    Returns:
        The axes, with words down the side and seconds along the bottom.
    """
    from vidpara.spans import edges_between  # It imports NumPy, which --help does not need.

    if paragraph.attention is None:
        raise DataError("This paragraph has no attention to plot. Use one that MemoryParagraphCaptioner wrote.")
    words, times, weights = paragraph.attention
    if axes is None:
        from matplotlib import pyplot

        _, axes = pyplot.subplots(figsize=(6.5, 1.2 + 0.18 * len(words)), layout="constrained")
    edges = edges_between(times, paragraph.duration or float(times[-1]))
    axes.pcolormesh(edges, range(len(words) + 1), weights, cmap="Blues", vmin=0)
    axes.set_yticks([row + 0.5 for row in range(len(words))], words, fontsize="small", parse_math=False)
    axes.set(xlabel="seconds", ylim=(len(words), 0))
    for caption in paragraph.captions[1:]:
        axes.axvline(caption.start or 0.0, color="grey", linestyle=":")
    return axes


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
    import numpy as np
    from matplotlib import pyplot

    require_positive(count=count, frames=frames)
    describe = getattr(model, "generate", model)
    panels: list[tuple[float, Image | str, str]] = []  # Each is a height in inches, a strip or text, and a colour.
    for example in data.examples(split)[:count]:
        video = data.video(example)
        panels.append(_text_panel(example.id, "dimgrey"))
        if video.path:
            strip = np.hstack(video.frames((np.arange(frames) + 0.5) * video.duration / frames, max_side=320))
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


def _text_panel(text: str, colour: str) -> tuple[float, str, str]:
    lines = textwrap.wrap(text, _LINE_LENGTH)
    return _LINE_HEIGHT * (len(lines) + 0.3), "\n".join(lines), colour
