"""Pictures in cameras' formats."""

import cv2
import numpy as np
from PIL import Image


def camera_frame(rgb, color):
    """The array that OpenCV or picamera2 would give. The picture's sides are even."""
    height, width = rgb.shape[:2]
    if color in ("rgb", "bgr"):
        return np.ascontiguousarray(rgb[..., :: 1 if color == "rgb" else -1])
    if color == "yuvj420":
        y, u, v = Image.fromarray(rgb).convert("YCbCr").split()
        return np.frombuffer(y.tobytes() + u.reduce(2).tobytes() + v.reduce(2).tobytes(), np.uint8).reshape(-1, width)
    planar = cv2.cvtColor(rgb, cv2.COLOR_RGB2YUV_I420)
    pairs = planar[height:].reshape(2, -1).T.reshape(height // 2, width)
    if color == "yuyv":
        return np.dstack([planar[:height], pairs.repeat(2, axis=0)])
    return planar if color == "yuv420" else np.vstack([planar[:height], pairs])
