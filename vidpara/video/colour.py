"""Converting decoded frames to 8-bit RGB, with tone mapping for HDR.

Image encoders were trained on standard-range pictures. Converted like those, an HDR frame is dim and washed out.
FFmpeg's own mapping is not used: it spends seconds on a lookup table for each video, and shifts saturated colours.
"""

from functools import cache

import av
import numpy as np
from av.video.reformatter import Colorspace
from numpy.typing import NDArray

from vidpara.records import Image

PQ, HLG = 16, 18  # Transfer characteristics, as ITU-T H.273 numbers them.
REFERENCE_WHITE = 203.0  # cd/m². The HDR level that matches standard-range white (ITU-R BT.2408).
HLG_PEAK = 1000.0  # cd/m². The reference display, for which HLG's system gamma is 1.2.
KNEE = 0.75  # Light above this fraction of white is compressed, so that highlights keep some detail.

_UNSPECIFIED_MATRIX = 2
_BT709_PRIMARIES = 1
_BT2020_TO_BT709 = np.array(  # ITU-R BT.2407.
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]], np.float32
)


def to_rgb(frame: av.VideoFrame, width: int, height: int) -> Image:
    """Scale a frame to this size, and return it as ``(height, width, 3)`` standard-range RGB."""
    is_hdr = frame.color_trc in (PQ, HLG)
    image = frame.to_ndarray(
        width=width,
        height=height,
        format="rgb48le" if is_hdr else "rgb24",
        src_colorspace=_assumed_matrix(frame),
        interpolation="BICUBIC",
    )
    if not is_hdr:
        return image.astype(np.uint8, copy=False)
    light = _linear_light(frame.color_trc)[image.astype(np.uint16, copy=False)]
    if frame.color_primaries != _BT709_PRIMARIES:
        light = np.maximum(light @ _BT2020_TO_BT709.T, 0)
    return np.rint(255 * _compress_highlights(light) ** (1 / 2.4)).astype(np.uint8)


def _assumed_matrix(frame: av.VideoFrame) -> Colorspace | None:
    """Do as players do with an untagged picture: BT.709 if it is HD. FFmpeg alone takes BT.601 at any size."""
    is_hd = max(frame.width, frame.height) >= 1280 or min(frame.width, frame.height) > 576
    return Colorspace.ITU709 if frame.colorspace == _UNSPECIFIED_MATRIX and is_hd else None


@cache
def _linear_light(transfer: int) -> NDArray[np.float32]:
    """Tabulate ITU-R BT.2100's curves for every 16-bit code, in units of reference white."""
    signal = np.linspace(0, 1, 2**16)
    if transfer == HLG:
        scene = np.where(signal <= 0.5, signal**2 / 3, (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12)
        nits = HLG_PEAK * scene**1.2  # The system gamma, applied to each channel and not to luminance, as zimg does.
    else:
        root = signal ** (1 / 78.84375)
        nits = 10_000 * (np.maximum(root - 0.8359375, 0) / (18.8515625 - 18.6875 * root)) ** (1 / 0.1593017578125)
    return (nits / REFERENCE_WHITE).astype(np.float32)


def _compress_highlights(light: NDArray[np.float32]) -> NDArray[np.float32]:
    """Bring any brightness below 1 with Reinhard's curve. All three channels are scaled alike, which keeps the hue."""
    brightest = np.maximum(light.max(-1, keepdims=True), KNEE)
    excess = (brightest - KNEE) / (1 - KNEE)
    return light * ((KNEE + (1 - KNEE) * excess / (1 + excess)) / brightest)
