"""Dividing a long video into titled sections, where its frames' embeddings change."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np

from vidpara.errors import require_positive
from vidpara.records import Caption, Section
from vidpara.runtime import Runtime
from vidpara.stages.check import FrameCheck, Rows, knowledge, unit
from vidpara.stages.key_frames import FRAME_SIDE
from vidpara.stages.scenes import split_into_parts
from vidpara.storage.pretrained import Pretrained
from vidpara.text.content import content_stems
from vidpara.text.english import title_of
from vidpara.video.source import Video
from vidpara.video.thumbnails import is_blank

FEWEST = 3  # Sections. Two would give a video no shape, and YouTube takes no fewer chapters.
SHORTEST = 1 / 30  # Of the video, and no less than the 10 s that YouTube asks of a chapter.
ALIKE = 0.55  # The cosine, about the mean of all frames, from which neighbours are of one subject.
PROBES = 6  # Frames that are looked at in order to place a boundary.


@dataclass
class FeatureSectioner(Pretrained):
    """Groups a long video's scenes into sections by their SigLIP features. Each has a typical caption as its title.

    Neighbours are joined while they are alike, so a video on one subject has three sections, however long it is.

    Attributes:
        min_duration: A video of fewer seconds has no sections.
        density: A video of `n` minutes has at most ``density * sqrt(n)`` sections.
    """

    min_duration: float = 240.0
    density: float = 3.0

    def __post_init__(self) -> None:
        require_positive(min_duration=self.min_duration, density=self.density)
        self._check = FrameCheck()

    def place(self, runtime: Runtime) -> None:
        """Run SigLIP on the device and in the precision of `runtime`."""
        self._check.place(runtime)

    def sections(self, video: Video, candidates: Sequence[Caption]) -> list[Section]:
        """Return the sections of `video`, given its timed `candidates`, or none if it is short or of one piece."""
        spans = sorted({caption.span for caption in candidates if caption.span})
        if video.duration < self.min_duration or video.path is None or len(spans) < FEWEST:
            return []
        seen = sorted({time: row for look in self._check.look(video, spans) for time, row in look.items()}.items())
        if len(seen) < FEWEST:
            return []
        times, rows = np.array([time for time, _ in seen]), _centred([row for _, row in seen])
        starts = [0.0]
        for before, after in pairwise(self.parts(times, rows, video.duration)):
            direction = rows[after].mean(0) - rows[before].mean(0)
            level = direction @ (rows[after].mean(0) + rows[before].mean(0)) / 2
            first, last = self._narrowed(video, times[after.start - 1], times[after.start], direction, float(level))
            cuts = [span.start for span in spans if first <= span.start <= last]
            starts.append(cuts[0] if cuts else round((first + last) / 2, 1))
        sections = _titled([*starts, video.duration], candidates)
        return sections if len(sections) >= FEWEST else []

    def parts(self, times: np.ndarray, rows: Rows, duration: float) -> list[slice]:
        """Cut centred ``(frames, width)`` `rows`, which were seen at `times`, into runs of one subject each."""
        parts = split_into_parts(rows, max(round(self.density * math.sqrt(duration / 60)), FEWEST))
        edges = np.array([0, *(times[1:] + times[:-1]) / 2, duration])
        shortest = max(SHORTEST * duration, 10)
        while len(parts) > 1:
            means = unit(np.stack([rows[part].mean(0) for part in parts]))
            likeness = (means[1:] * means[:-1]).sum(1)
            is_short = np.array([edges[part.stop] - edges[part.start] < shortest for part in parts])
            with_short = is_short[1:] | is_short[:-1]
            left = int((likeness + 2 * with_short).argmax())
            if not with_short.any() and (likeness[left] < ALIKE or len(parts) <= FEWEST):
                break
            parts[left : left + 2] = [slice(parts[left].start, parts[left + 1].stop)]
        return parts if len(parts) >= FEWEST else []

    def _narrowed(self, video: Video, first: float, last: float, direction: Rows, level: float) -> tuple[float, float]:
        """Find, between two times, the two probes between which the frames pass `level` along `direction`."""
        probes = np.linspace(first, last, PROBES + 2)[1:-1].tolist()
        frames = zip(probes, video.frames(probes, FRAME_SIDE), strict=True)
        if not (shown := {time: frame for time, frame in frames if not is_blank(frame)}):
            return first, last
        leads = _centred(self._check.embed_frames(list(shown.values()))) @ direction - level
        count, times = int(np.append(0, leads.cumsum()).argmin()), [first, *shown, last]
        return times[count], times[count + 1]


def _titled(edges: Sequence[float], candidates: Sequence[Caption]) -> list[Section]:
    """Title the stretch between each two `edges`. One with no sentence, or the last one's title, joins that."""
    sections: list[Section] = []
    for start, end in pairwise(edges):
        inside = [one for one in candidates if one.sentence and one.span and start <= one.span.start < end]
        middles = [one for one in inside if one.span and one.span.start + one.span.end < 2 * end]
        best = max(middles or inside, key=partial(_standing_for, inside), default=None)
        title = best and title_of(best.sentence)
        if title and not (sections and title == sections[-1].title):
            sections.append(Section(title, start if sections else 0.0, end))
        elif sections:
            sections[-1] = sections[-1]._replace(end=end)
    return sections


def _standing_for(captions: Sequence[Caption], title: Caption) -> float:
    """Count the seconds of the `captions` that say what `title` does. A title card then yields to the activity."""
    stems = set(content_stems(title.text))
    seconds = [
        (one.span.end - one.span.start, stems.intersection(content_stems(one.text))) for one in captions if one.span
    ]
    return (title.confidence or 1.0) * sum(length * len(shared) for length, shared in seconds) / max(len(stems), 1)


def _centred(rows: Sequence[Rows]) -> Rows:
    return unit(np.stack(rows) - knowledge().mean_frame)
