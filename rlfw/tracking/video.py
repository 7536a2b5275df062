"""Writes frames to an MP4 or a GIF as they come, so that a long game takes no memory."""

from __future__ import annotations

import contextlib
import importlib.util
import math
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path

import numpy as np
from PIL import Image

from rlfw.core.errors import UsageError
from rlfw.core.extensions import Camera
from rlfw.core.types import Array
from rlfw.machine.installation import needs_extra
from rlfw.storage.files import atomic_write, writing

with contextlib.suppress(ModuleNotFoundError):  # `check_video_file` says how to add it.
    import av

# Viewers slow down a GIF that is any faster.
_FASTEST_GIF = 50
_SMALL_PICTURE = 320


def check_video_file(file: Path) -> None:
    if file.suffix.lower() not in (".mp4", ".gif"):
        raise UsageError(f"--video {file} must end in .mp4 or .gif.")
    if file.exists():
        raise UsageError(f"--video {file} already exists. Name a new file.")
    if not importlib.util.find_spec("av"):
        raise needs_extra("A video", "video")


@contextlib.contextmanager
def recording(file: Path) -> Iterator[Camera]:
    """Yields a function that adds a frame to a video. `file` appears only once it is complete."""
    kind = file.suffix.lower().removeprefix(".")
    with writing(file):
        file.parent.mkdir(parents=True, exist_ok=True)
        with atomic_write(file) as stream, av.open(stream, "w", format=kind) as container:
            encoder = _Encoder(container, gif=kind == "gif")
            yield encoder.add
            encoder.finish()


class _Encoder:
    def __init__(self, container: av.container.OutputContainer, *, gif: bool) -> None:
        self._container, self._gif = container, gif
        self._stream: av.VideoStream | None = None
        self._pictures = 0

    def add(self, picture: Array, per_second: float) -> None:
        # Odd, because Atari games draw some objects on every other frame.
        stride = math.ceil(per_second / _FASTEST_GIF) | 1 if self._gif else 1
        number, skipped = divmod(self._pictures, stride)
        self._pictures += 1
        if skipped:
            return
        frame = _gif_frame(picture) if self._gif else _mp4_frame(picture)
        if self._stream is None:
            rate = Fraction(per_second / stride).limit_denominator(1000)
            stream = self._container.add_stream("gif" if self._gif else "libx264", rate)
            assert isinstance(stream, av.VideoStream)
            stream.width, stream.height = frame.width, frame.height
            stream.pix_fmt = "pal8" if self._gif else "yuv420p"
            self._stream = stream
        frame.pts = number
        self._container.mux(self._stream.encode(frame))

    def finish(self) -> None:
        if self._stream is not None:
            self._container.mux(self._stream.encode(None))


def _gif_frame(picture: Array) -> av.VideoFrame:
    """Converts a picture to a frame with its own palette, which keeps up to 256 colours exact."""
    image = Image.fromarray(picture).quantize(256)
    colours = np.array(image.getpalette(), np.uint8).reshape(-1, 3)
    palette = np.full((256, 4), 255, np.uint8)  # Alpha comes first.
    palette[: len(colours), 1:] = colours
    return av.VideoFrame.from_ndarray((np.asarray(image), palette), format="pal8")  # type: ignore[arg-type]


def _mp4_frame(picture: Array) -> av.VideoFrame:
    """Pads a picture to even sides and enlarges a small one: H.264 colours 2x2 pixels alike."""
    if max(picture.shape) <= _SMALL_PICTURE:
        picture = picture.repeat(2, axis=0).repeat(2, axis=1)
    height, width, _ = picture.shape
    picture = np.pad(picture, [(0, height % 2), (0, width % 2), (0, 0)], mode="edge")
    return av.VideoFrame.from_ndarray(picture, format="rgb24")
