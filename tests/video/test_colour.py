"""HDR videos are made here from the forward curves of ITU-R BT.2100, which the reader must undo."""

import av
import numpy as np
import pytest

from vidpara import VidparaError
from vidpara.video.colour import HLG, PQ
from vidpara.video.reader import VideoReader

BT709_TO_BT2020 = np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]])
COLOURS = np.array([[190, 30, 30], [40, 160, 60], [50, 70, 200], [102, 102, 102], [200, 160, 130]])


def encode(nits, transfer):
    if transfer == PQ:
        power = (nits / 10_000) ** (2610 / 16384)
        return ((3424 / 4096 + 2413 / 128 * power) / (1 + 2392 / 128 * power)) ** (2523 / 32)
    scene = (nits / 1000) ** (1 / 1.2)
    logarithmic = 0.17883277 * np.log(np.maximum(12 * scene - 0.28466892, 1e-9)) + 0.55991073
    return np.where(scene <= 1 / 12, np.sqrt(3 * scene), logarithmic)


def write_bars(path, signal, transfer, matrix=9):
    """Write one 10-bit frame with a bar 16 pixels wide for each BT.2020 R'G'B' signal."""
    luma = signal @ [0.2627, 0.6780, 0.0593]
    planes = [64 + 876 * luma, 512 + 896 * (signal[:, 2] - luma) / 1.8814, 512 + 896 * (signal[:, 0] - luma) / 1.4746]
    frame = av.VideoFrame(16 * len(signal), 16, "yuv444p10le")
    for plane, values in zip(frame.planes, planes, strict=True):
        row = np.resize(np.rint(values).repeat(16), plane.line_size // 2)
        plane.update(np.tile(row, 16).astype("<u2").tobytes())
    with av.open(path, "w") as out:
        stream = out.add_stream("libx264", rate=1, width=frame.width, height=16, options={"qp": "0"})
        stream.pix_fmt, tags = "yuv444p10le", stream.codec_context
        tags.color_trc, tags.color_primaries, tags.colorspace, tags.color_range = transfer, 9, matrix, 1
        out.mux([*stream.encode(frame), *stream.encode(None)])
    return path


def read_bars(path):
    return VideoReader(path).frames_at([0])[0][8, 8::16].astype(int)


@pytest.mark.parametrize("transfer", [HLG, PQ])
def test_hdr_gives_the_colours_of_standard_range(transfer, tmp_path):
    nits = 203 * (COLOURS / 255) ** 2.4 @ BT709_TO_BT2020.T
    np.testing.assert_allclose(
        read_bars(write_bars(tmp_path / "a.mov", encode(nits, transfer), transfer)), COLOURS, atol=5
    )


@pytest.mark.parametrize("transfer", [HLG, PQ])
def test_highlights_stay_apart(transfer, tmp_path):
    nits = np.array([[203.0], [300], [1000]]).repeat(3, 1)
    white, brighter, brightest = read_bars(write_bars(tmp_path / "a.mov", encode(nits, transfer), transfer))[:, 1]
    assert 235 < white < brighter < brightest


def test_a_colour_matrix_that_cannot_be_converted_is_that_videos_error(tmp_path):
    with pytest.raises(VidparaError, match=r"a\.mp4: its YCgCo colours cannot be converted"):
        read_bars(write_bars(tmp_path / "a.mp4", COLOURS / 255, transfer=1, matrix=8))


@pytest.mark.parametrize(
    ("size", "red", "blue"), [((1280, 720), 0.2126, 0.0722), ((720, 1280), 0.2126, 0.0722), ((720, 576), 0.299, 0.114)]
)
def test_untagged_video_is_read_as_players_read_it(size, red, blue, tmp_path):
    colour = np.array([204, 51, 26]) / 255
    luma = colour @ [red, 1 - red - blue, blue]
    planes = [16 + 219 * luma, 128 + 112 * (colour[2] - luma) / (1 - blue), 128 + 112 * (colour[0] - luma) / (1 - red)]
    frame = av.VideoFrame(*size, "yuv420p")
    for plane, value in zip(frame.planes, planes, strict=True):
        plane.update(bytes([round(value)]) * plane.buffer_size)
    with av.open(tmp_path / "a.mp4", "w") as out:
        stream = out.add_stream("libx264", rate=1, width=size[0], height=size[1])
        out.mux([*stream.encode(frame), *stream.encode(None)])
    (image,) = VideoReader(tmp_path / "a.mp4", 64).frames_at([0])
    assert image[8, 8].tolist() == pytest.approx([204, 51, 26], abs=3)
