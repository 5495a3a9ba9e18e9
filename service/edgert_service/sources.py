"""The programs that deliver frames, and the layout of what they write."""

import importlib.util
import json
import re
import shutil
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path

import numpy as np

from edgert.errors import Error
from edgert.pictures.picture import Picture

from . import config
from .capture import HEADER

Read = Callable[[int], np.ndarray]  # exactly that many bytes of the program's output

_RPICAM_ROW_ALIGNMENT = 128
# OpenCV and FFmpeg quote URLs, whole or in pieces, so of a stream's errors only these phrases are repeated.
_STREAM_ERRORS = re.compile(
    "Unauthorized|Forbidden|Not Found|Connection refused|Connection timed out|No route to host"
    "|Failed to resolve hostname|OpenCV cannot open it|it gives no more frames"
)


class Frame:
    """A frame as it arrived, in the camera's own format. Only the pixels that a model needs are ever converted."""

    def __init__(self, brightness: np.ndarray, picture: Picture) -> None:
        self.arrival = time.monotonic()
        self.brightness = brightness
        self.picture = picture


class Source(ABC):
    name: str  # safe to log
    command: list[str]
    settings = b""  # the command's standard input
    is_file = False
    finite = False  # whether a clean exit is the end

    @abstractmethod
    def read_frame(self, read: Read) -> Frame: ...

    def explain(self, errors: str) -> str:
        """The gist of what the program wrote to standard error."""
        return "; ".join(errors.strip().splitlines()[-2:])


class OpenCvSource(Source):
    def __init__(self, camera: config.Camera) -> None:
        if importlib.util.find_spec("cv2") is None:
            raise Error("this camera needs OpenCV: `sudo apt install python3-opencv`, or install the `camera` extra")
        self._kind = config.source_kind(camera.source)
        self._rotation = camera.rotate
        if self._kind == "file" and not Path(camera.source).is_file():
            # What is no file may be a URL that lacks its scheme.
            shown = "" if re.search("[@=]", camera.source) else f" ({camera.source})"
            raise Error(
                f'the camera\'s source{shown} is no file; a URL starts like rtsp://, and a Pi camera is "rpicam"'
            )
        self.name = {
            "stream": f"the {camera.source.partition(':')[0]} stream",
            "device": f"camera {camera.source}",
        }.get(self._kind, camera.source)
        self.command = [sys.executable, "-m", "edgert_service.capture"]
        settings = {key: getattr(camera, key) for key in ("source", "width", "height", "fps")}
        self.settings = json.dumps({**settings, "kind": self._kind}).encode()
        self.is_file = self._kind == "file"
        self.finite = self.is_file and not camera.loop

    def read_frame(self, read: Read) -> Frame:
        width, height, channels = HEADER.unpack(read(HEADER.size).data)
        pixels = read(width * height * channels).reshape(height, width, channels)
        color, luma = ("yuyv", 0) if channels == 2 else ("bgr", 1)
        return Frame(pixels[..., luma], Picture(pixels, color, self._rotation))

    def explain(self, errors: str) -> str:
        if self._kind == "stream":
            return "; ".join(dict.fromkeys(_STREAM_ERRORS.findall(errors)))
        hint = ' (for a camera on the Pi\'s ribbon cable, set source = "rpicam")' if self._kind == "device" else ""
        return super().explain(errors) + hint


class RpicamSource(Source):
    """The Pi's CSI camera, which OpenCV opens but gets no frames from."""

    def __init__(self, camera: config.Camera) -> None:
        program = shutil.which("rpicam-vid") or shutil.which("libcamera-vid")
        if program is None:
            raise Error("the Pi's camera needs rpicam-vid: `sudo apt install rpicam-apps`")
        if camera.width % _RPICAM_ROW_ALIGNMENT or camera.height % 2:
            raise Error(
                f"rpicam-vid pads the rows of {camera.width}x{camera.height} frames; set camera.width to a multiple of "
                f"{_RPICAM_ROW_ALIGNMENT}, such as 640 or 1280, and camera.height to an even number"
            )
        self._camera = camera
        self.name = Path(program).name
        self.command = [
            program,
            *("-t", "0", "-n", "--codec", "yuv420", "--flush", "-o", "-"),
            *("--width", str(camera.width), "--height", str(camera.height), "--framerate", str(camera.fps)),
            *("--camera", camera.source.partition(":")[2] or "0"),
        ]

    def read_frame(self, read: Read) -> Frame:
        width, height = self._camera.width, self._camera.height
        planes = read(width * height * 3 // 2).reshape(-1, width)
        return Frame(planes[:height], Picture(planes, "yuvj420", self._camera.rotate))


def open_source(camera: config.Camera) -> Source:
    return RpicamSource(camera) if config.source_kind(camera.source) == "rpicam" else OpenCvSource(camera)
