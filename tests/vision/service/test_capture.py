"""A USB camera's frames, from a stand-in for OpenCV's V4L2 capture to the picture that the models get."""

import io

import cv2
import numpy as np
import pytest

from edgert_service import config
from edgert_service.capture import capture
from edgert_service.sources import OpenCvSource
from vision.cameras import camera_frame


@pytest.mark.parametrize("padding", [0, 16])
def test_a_yuyv_camera_is_not_converted_on_the_way(cat, monkeypatch, padding):
    yuyv = camera_frame(np.asarray(cat.resize((64, 48))), "yuyv")
    buffer = np.pad(yuyv, [(0, 0), (0, padding), (0, 0)]).reshape(1, -1)  # as cap_v4l.cpp hands it over
    settings = {cv2.CAP_PROP_FOURCC: cv2.VideoWriter_fourcc(*"YUYV")}

    class Camera:
        def __init__(self, *_):
            self.frames, self.get = [buffer, buffer[:, :-100]], settings.get

        def set(self, name, value):
            settings[name] = value
            return True

        def isOpened(self):
            return True

        def grab(self):
            return bool(self.frames)

        def retrieve(self):
            assert settings[cv2.CAP_PROP_CONVERT_RGB] == 0
            return True, self.frames.pop()

    monkeypatch.setattr(cv2, "VideoCapture", Camera)
    capture(pipe := io.BytesIO(), "0", "device", 64, 48, 1e9)
    pipe.seek(0)
    frame = OpenCvSource(config.Camera(source="0")).read_frame(lambda size: np.frombuffer(pipe.read(size), np.uint8))
    assert pipe.read() == b"" and np.array_equal(frame.brightness, yuyv[..., 0])
    assert np.abs(frame.picture.resize((64, 48)) - cv2.cvtColor(yuyv, cv2.COLOR_YUV2RGB_YUY2).astype(int)).max() <= 2
