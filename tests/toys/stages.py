"""Stages of a user's own, which follow the protocols and nothing else."""

from tests.toys import films
from vidpara import Caption, Pipeline, Segment


class Thirds:
    def propose(self, video):
        return [Segment(video.duration * i / 3, video.duration * (i + 1) / 3, 1 - i / 10) for i in range(3)]


class ColourNamer:
    def caption(self, video, segments):
        frames = video.frames([(segment.start + segment.end) / 2 for segment in segments])
        return [Caption(f"It is {films.colour_of(frame)}") for frame in frames]


def colour_pipeline(encoder, **options):
    return Pipeline(**{"proposer": Thirds(), "captioner": ColourNamer(), "extractor": encoder} | options)
