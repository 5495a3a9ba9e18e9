"""The process that reads a camera, stream or file with OpenCV and writes its frames to standard output.

A capture can hang for good, and only a process can be killed and so made to release its device. The settings come on
standard input, where other users cannot read a URL's password as they could on a command line.
"""

import json
import os
import struct
import sys
import time
from typing import BinaryIO

HEADER = struct.Struct("<III")  # width, height and channels; the bytes follow, BGR for three and YUYV for two


def capture(output: BinaryIO, source: str, kind: str, width: int, height: int, fps: float) -> str | None:
    """Copies frames until the source ends. Returns what went wrong, if that was not a file's end."""
    import cv2
    import numpy as np

    cv2.setNumThreads(1)
    if kind == "device":
        video = cv2.VideoCapture(f"/dev/video{source}" if source.isdigit() else source, cv2.CAP_V4L2)
        video.set(cv2.CAP_PROP_FRAME_WIDTH, width)
        video.set(cv2.CAP_PROP_FRAME_HEIGHT, height)
        video.set(cv2.CAP_PROP_FPS, fps)
    else:
        video = cv2.VideoCapture(source, cv2.CAP_FFMPEG)
    if not video.isOpened():
        return "OpenCV cannot open it"
    is_yuyv = kind == "device" and video.get(cv2.CAP_PROP_FOURCC) == int.from_bytes(b"YUYV", "little")
    unconverted = is_yuyv and video.set(cv2.CAP_PROP_CONVERT_RGB, 0)
    width, height = int(video.get(cv2.CAP_PROP_FRAME_WIDTH)), int(video.get(cv2.CAP_PROP_FRAME_HEIGHT))
    file_fps = video.get(cv2.CAP_PROP_FPS)
    file_period = 1 / (file_fps if file_fps > 0 else fps) if kind == "file" else 0
    start = due = time.monotonic()
    count = 0
    # Every frame is grabbed, so that none waits in the driver; only those that are due are converted and sent.
    while video.grab():
        time.sleep(max(start + count * file_period - time.monotonic(), 0))
        count += 1
        now = time.monotonic()
        if now >= due - 0.25 / fps:  # a camera that runs at just this rate must not lose frames to jitter
            due = max(due + 1 / fps, now)
            retrieved, frame = video.retrieve()
            if retrieved and unconverted:  # the driver's buffer, whose rows may be padded and whose end may be lost
                retrieved = frame.size >= height * width * 2 and frame.size % (height * 2) == 0
                frame = frame.reshape(height, -1, 2)[:, :width] if retrieved else frame
            if retrieved:
                output.write(HEADER.pack(frame.shape[1], frame.shape[0], frame.shape[2]))
                output.write(np.ascontiguousarray(frame).data)
                output.flush()
    return None if kind == "file" and count else "it gives no more frames"


if __name__ == "__main__":
    with os.fdopen(os.dup(1), "wb") as frames:
        os.dup2(2, 1)  # OpenCV logs some lines to standard output
        sys.exit(capture(frames, **json.load(sys.stdin)))
