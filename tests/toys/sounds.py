"""Small video files with a soundtrack or subtitle tracks."""

from fractions import Fraction

import av
import numpy as np

from tests.toys import films
from vidpara.backbones.whisper import RATE, TICK, Utterance, Whisper, audible_ticks


def tone(seconds, rate=16_000):
    return (0.3 * np.sin(2 * np.pi * 440 * np.arange(round(seconds * rate)) / rate)).astype(np.float32)


class ToneReader(Whisper):
    """Hears each burst of tone as one word: its length in seconds."""

    def __init__(self, name=""):
        self.name, self.windows = name, 0

    def _language_tokens(self, language):
        return []

    def _recognize(self, window, language_tokens):
        self.windows += 1
        edges = np.flatnonzero(np.diff(audible_ticks(window), prepend=False, append=False)).tolist()
        spans = zip(edges[::2], edges[1::2], strict=True)
        return [Utterance(start, end, f"{(end - start) * TICK / RATE:g}", -0.1, 4) for start, end in spans]


def write(
    path, sounds=(), *, seconds=6, clock=0, codec="pcm_s16le", rate=16_000, tracks=(), languages=("und",), right=1
):
    """Write a film whose first picture is at `clock` on the container's clock.

    `sounds` pairs times on that clock with samples. `tracks` pairs SRT text with a disposition. There is an audio
    track for each of the `languages`, of which only the last is not silent. `right` scales its right channel.
    """
    with av.open(path, "w") as out:
        pictures = out.add_stream("libx264", rate=2, width=films.WIDTH, height=films.HEIGHT)
        audios = [out.add_stream(codec, rate=rate, layout="stereo") for _ in languages if sounds]
        for audio, language in zip(audios, languages, strict=False):
            audio.metadata["language"] = language
        packets = []
        for number, (text, disposition) in enumerate(tracks):
            (file := path.with_name(f"track-{number}.txt")).write_text(text, encoding="utf-8")
            with av.open(file, format="srt") as source:
                track = out.add_stream_from_template(source.streams[0])
                track.disposition = disposition
                for packet in filter(lambda packet: packet.size, source.demux()):
                    packet.stream = track
                    packets.append(packet)
        for tick in range(2 * seconds):
            frame = av.VideoFrame.from_ndarray(films.picture("red", tick), "rgb24")
            frame.pts, frame.time_base = tick + 2 * clock, Fraction(1, 2)
            packets += pictures.encode(frame)
        packets += pictures.encode(None)
        for audio in audios:
            for time, samples in sounds:
                stereo = np.stack([samples, right * samples]) * (audio is audios[-1])
                frame = av.AudioFrame.from_ndarray(stereo, "fltp", "stereo")
                frame.sample_rate, frame.pts, frame.time_base = rate, round(time * rate), Fraction(1, rate)
                packets += audio.encode(frame)
            packets += audio.encode(None)
        out.mux(packets)
    return path
