"""The shim from frames to pixels, against OpenCV's conversions and Pillow's resampling, on each architecture."""

import functools
import math
import struct
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import pytest
from PIL import Image

from runtime.native_builds import FOLDERS, build, sanitized
from support import emulated_runner

FORMATS = ("rgb", "bgr", "grey", "yuv420", "nv12", "yuyv")
KINDS = ("bilinear", "bicubic", "warp")
FILTERS = {"bilinear": Image.BILINEAR, "bicubic": Image.BICUBIC}


class Frame(NamedTuple):
    format: str
    full_range: bool
    turns: int
    planes: list
    stored: np.ndarray  # as OpenCV converts it

    @property
    def upright(self):
        return Image.fromarray(np.rot90(self.stored, -self.turns))


class Case(NamedTuple):
    frame: Frame
    kind: str
    size: tuple
    geometry: tuple  # a box, or an origin and a step
    expected: np.ndarray


def texture(random, shape):
    """Noise, black and white specks, black and white patches or one level: filters overshoot most on the hard ones."""
    style = random.integers(7)
    if style == 0:
        return np.full(shape, random.integers(256), np.uint8)
    if style <= 2:
        return random.integers(0, 256, shape, np.uint8)
    rows, columns = (np.arange(side) // (1 if style == 3 else random.integers(1, side // 8 + 2)) for side in shape[:2])
    return 255 * random.integers(0, 2, shape, np.uint8)[rows][:, columns]


def random_frame(random, width, height, format=None, turns=None):
    """Its upright size is the given one."""
    format = format or random.choice(FORMATS)
    turns, full_range = random.integers(4) if turns is None else turns, bool(random.integers(2))
    if turns % 2:
        width, height = height, width
    if format in ("rgb", "bgr", "grey"):
        plane = texture(random, (height, width, 1 if format == "grey" else 3))
        stored = plane[..., {"rgb": [0, 1, 2], "bgr": [2, 1, 0], "grey": [0, 0, 0]}[format]]
        return Frame(format, full_range, turns, [plane], stored)
    # OpenCV takes only even sizes.
    y = texture(random, (height + height % 2, width + width % 2))
    uv = texture(random, (len(y) // (1 if format == "yuyv" else 2), y.shape[1] // 2, 2))
    if format == "yuyv":
        whole, code = np.dstack([y, uv.reshape(y.shape)]), cv2.COLOR_YUV2RGB_YUY2
        planes = [whole[:height]]
    else:
        chroma = [uv] if format == "nv12" else [uv[..., 0], uv[..., 1]]
        whole = np.concatenate([plane.ravel() for plane in (y, *chroma)]).reshape(-1, y.shape[1])
        planes, code = (
            [y[:height, :width], *chroma],
            cv2.COLOR_YUV2RGB_NV12 if format == "nv12" else cv2.COLOR_YUV2RGB_I420,
        )
    if full_range:
        vu = uv[..., ::-1].repeat(len(y) // len(uv), axis=0).repeat(2, axis=1)
        whole, code = np.dstack([y, vu]), cv2.COLOR_YCrCb2RGB
    return Frame(format, full_range, turns, planes, cv2.cvtColor(whole, code)[:height, :width])


def resize_case(frame, kind, size, box=None):
    picture = frame.upright
    box = box or (0, 0, *picture.size)
    return Case(frame, kind, size, box, np.asarray(picture.resize(size, FILTERS[kind], box)))


def warp_case(frame, size, origin, step):
    """Pillow averages blocks, laid from the corner of the pixels in reach, and then samples them."""
    picture, start = frame.upright, origin + (0.5 + 0.5j) * (1 - step)
    corners = np.array([start + step * complex(column, row) for column in (0, size[0]) for row in (0, size[1])])
    left, top = (
        int(np.clip(math.floor(values.min() - abs(step) - 2), 0, side - 1))
        for values, side in zip((corners.real, corners.imag), picture.size)
    )
    block = max(int(abs(step)), 1)
    matrix = np.array([step.real, -step.imag, start.real - left, step.imag, step.real, start.imag - top]) / block
    cells = picture.crop((left, top, *picture.size)).reduce(block)
    expected = np.asarray(cells.transform(size, Image.AFFINE, tuple(matrix), Image.BILINEAR))
    # Rounding decides whether a sample right on the picture's edge is black.
    points = matrix.reshape(2, 3) @ np.stack([*(np.indices(size[::-1])[::-1] + 0.5), np.ones(size[::-1])], axis=1)
    extents = np.reshape(cells.size, (2, 1))
    on_edge = (np.minimum(abs(points), abs(points - extents)) < 0.002).any(axis=1)
    expected = np.ma.array(expected, mask=np.dstack([on_edge] * 3))
    return Case(frame, "warp", size, (origin.real, origin.imag, step.real, step.imag), expected)


def random_sides(random, largest):
    """Small ones are common, since the ends of rows take other paths than whole vectors."""
    return tuple(1 + int(largest * share**2) for share in random.random(2))


def conversions(random):
    for format in FORMATS:
        for number in range(16):
            width, height = random_sides(random, 300)
            left, top = (int(random.integers(side)) * (number % 2) for side in (width, height))
            frame = random_frame(random, width, height, format, turns=max(number // 2 - 4, 0))
            yield resize_case(frame, KINDS[number // 2 % 2], (width - left, height - top), (left, top, width, height))


def resizes(random):
    for number in range(240):
        width, height = random_sides(random, 400)
        (left, right), (top, bottom) = (sorted(random.uniform(0, side, 2)) for side in (width, height))
        box = (left, top, right, bottom) if number % 3 else None
        yield resize_case(random_frame(random, width, height), random.choice(KINDS[:2]), random_sides(random, 130), box)
    for step in (2, 2.01, 3.7, 7.99, 8, 8.01):  # where NEON reduces the height first
        for turns in (0, 2):
            yield resize_case(
                random_frame(random, 301, 300, turns=turns), "bilinear", (70, 35), (1.5, 9, 301, 9 + 35 * step)
            )
    yield resize_case(random_frame(random, 640, 480, "yuv420", 0), "bicubic", (224, 224), (110, 30, 530, 450))
    yield resize_case(random_frame(random, 960, 540, "bgr", 0), "bilinear", (320, 180))


def large_reductions(random):
    """Around the ratio where sums get more bits, and on up to the longest side."""
    for length, size in ((715, 30), (770, 32), (2500, 40), (9000, 9), (65535, 35), (65535, 1)):
        for kind in KINDS[:2]:
            yield resize_case(random_frame(random, length, 3), kind, (size, 2))
            yield resize_case(random_frame(random, 3, length), kind, (2, size))
    yield resize_case(random_frame(random, 2, 20000, "grey"), "bilinear", (130, 2))  # too many rows to keep at once


def warps(random):
    for _ in range(120):
        (width, height), size = random_sides(random, 400), random_sides(random, 120)
        step = np.exp(random.uniform(-2, 3) + 2j * np.pi * random.random())
        middle = complex(*random.uniform(-0.1, 1.1, 2) * (width, height))
        yield warp_case(random_frame(random, width, height), size, middle - step * complex(*size) / 2, step)
    for step in (1, 1j, -2, 3 + 4j, 1.41 + 1.41j, 0):
        yield warp_case(random_frame(random, 200, 200), (112, 112), 100.25 + 100.25j - step * (56 + 56j), complex(step))


def extreme_warps(random):
    """A step that spans the frame leaves its average in one pixel, and an origin far from it leaves nothing."""
    for far in (7e4, 1e10, 1e200, sys.float_info.max):
        for sign in (1, -1):
            frame, black = random_frame(random, 70, 50), np.zeros((30, 30, 3), np.uint8)
            for geometry in ((sign * far, 0, 1, 0), (5, sign * far, 1e-300, -3), (-far, -far, -far, 0)):
                yield Case(frame, "warp", (30, 30), geometry, black)
            average = black.copy()
            average[0, 0] = frame.stored.mean(axis=(0, 1)).round()
            yield Case(frame, "warp", (30, 30), (far / 2, far / 2, sign * far, far), average)


@functools.cache
def cases_of(family):
    """The cases, and the driver's input for them."""
    random = np.random.default_rng(12)
    cases, requests = list(family(random)), []
    for seed, (frame, kind, (width, height), geometry, _) in enumerate(cases):
        strides, planes = [0, 0, 0], [b"", b"", b""]
        for number, plane in enumerate(frame.planes):
            rows, padding = plane.reshape(len(plane), -1), random.choice([0, 1, 37])
            padded = np.pad(rows, ((0, 0), (0, padding)), constant_values=77)
            strides[number], planes[number] = padded.shape[1], padded.tobytes()[: padded.size - padding]
        source = (FORMATS.index(frame.format), frame.full_range, *frame.stored.shape[1::-1], frame.turns, *strides)
        canvas = (width, height, 3 * width + random.choice([0, 5]))
        requests += [
            struct.pack("<4d16I", *geometry, KINDS.index(kind), *source, *map(len, planes), *canvas, seed),
            *planes,
        ]
    return cases, b"".join(requests)


@pytest.fixture(scope="module", params=["sanitized", "rpi4", "rpi3-32"])
def driver(request, tmp_path_factory):
    if request.param != "sanitized":
        return emulated_runner(request.param, main=Path(__file__).with_name("frame_cases.c"))
    program = tmp_path_factory.mktemp("frames") / "frame_cases"
    sources = (file.name for folder in FOLDERS for file in folder.glob("*.c"))
    others = [name for name in sources if not name.startswith(("frame_pixels", "resize", "warp"))]
    return sanitized(build("frame_cases.c", program, "address,undefined,float-cast-overflow", without=others))


@pytest.mark.parametrize(
    ("family", "tolerance"), [(conversions, 1), (resizes, 2), (large_reductions, 2), (warps, 2), (extreme_warps, 1)]
)
def test_pixels_are_those_of_opencv_and_pillow(driver, family, tolerance):
    cases, requests = cases_of(family)
    finished = subprocess.run(driver, input=requests, capture_output=True, timeout=300)
    assert finished.returncode == 0, finished.stderr.decode()[-4000:]
    ends = np.cumsum([case.expected.size for case in cases])
    assert len(finished.stdout) == ends[-1]
    for case, pixels in zip(cases, np.split(np.frombuffer(finished.stdout, np.uint8), ends)):
        difference = np.abs(pixels.astype(int) - case.expected.ravel()).max()
        converted_too = case.frame.format in FORMATS[3:] and family in (resizes, warps)  # which adds its own level
        assert difference <= tolerance + converted_too, (*case.frame[:3], case.frame.stored.shape, *case[1:4])
