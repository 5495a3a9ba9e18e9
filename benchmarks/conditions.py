"""What a door's camera does to a portrait, and what people wear in front of it.

A condition is a function of an RGB picture, the five landmarks of its face, and a generator of random numbers.
"""

import io
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

Condition = Callable[[Image.Image, np.ndarray, np.random.RandomState], Image.Image]
Colour = tuple[int, int, int]

SIDE = 160
_OVERSAMPLING = 4  # Pillow draws hard edges, and a camera does not


def portrait(path: Path) -> Image.Image:
    """A tightly cropped photo in the middle of a frame, its edges drawn out to fill it."""
    with Image.open(path) as photo:
        pixels = np.asarray(photo.convert("RGB"))
    margins = [(spare // 2, spare - spare // 2) for spare in (SIDE - side for side in pixels.shape[:2])]
    return Image.fromarray(np.pad(pixels, [*margins, (0, 0)], "edge"))


def _filtered(change: Callable[[Image.Image], Image.Image]) -> Condition:
    return lambda picture, landmarks, dice: change(picture)


def _exposed(gain: float = 1, glare: float = 0, noise: float = 0, gamma: float = 1) -> Condition:
    def expose(picture: Image.Image, landmarks: np.ndarray, dice: np.random.RandomState) -> Image.Image:
        levels = 255 * (np.asarray(picture) / 255) ** gamma * gain + glare
        return _picture(levels + dice.normal(0, noise, levels.shape))

    return expose


def _backlit(picture: Image.Image, landmarks: np.ndarray, dice: np.random.RandomState) -> Image.Image:
    """A dim head, veiled by the glare of a white sky around it."""
    head = _cover(picture, landmarks, [_oval(0.2j, 1.3 + 1.9j)], softness=4)
    levels = head * (0.3 * np.asarray(picture) + 25) + (1 - head) * 250
    return _picture(levels + dice.normal(0, 2, levels.shape))


def _side_lit(picture: Image.Image, landmarks: np.ndarray, dice: np.random.RandomState) -> Image.Image:
    across = np.arange(picture.width)[:, None] - landmarks[2, 0]
    levels = np.asarray(picture) * (0.75 + 0.6 * np.tanh(across / 8))
    return _picture(levels + dice.normal(0, 3, levels.shape))


def _night_vision(picture: Image.Image, landmarks: np.ndarray, dice: np.random.RandomState) -> Image.Image:
    """Infrared light from beside the lens: pale, flat skin, soft focus and grain without colour."""
    levels = 255 * (np.asarray(picture.convert("L").filter(ImageFilter.GaussianBlur(0.8))) / 255) ** 0.5
    return _picture(levels + dice.normal(0, 6, levels.shape)).convert("RGB")


def _shaken(picture: Image.Image) -> Image.Image:
    return _picture(np.mean([np.roll(picture, shift, axis=1) for shift in range(-4, 5)], axis=0))


def _jpeg(picture: Image.Image) -> Image.Image:
    file = io.BytesIO()
    picture.save(file, "JPEG", quality=10)
    return Image.open(file).convert("RGB")


def _coarse(picture: Image.Image) -> Image.Image:
    return picture.reduce(3).resize(picture.size, Image.Resampling.BICUBIC)


def _worn(colour: Colour, *outlines: np.ndarray, opacity: float = 1, pleats: float = 0) -> Condition:
    def wear(picture: Image.Image, landmarks: np.ndarray, dice: np.random.RandomState) -> Image.Image:
        cover = opacity * _cover(picture, landmarks, list(outlines))
        below_nose = np.arange(picture.height)[:, None, None] - landmarks[2, 1]
        cloth = np.array(colour) * (1 + pleats * np.sin(below_nose * 0.8))
        return _picture(cover * cloth + (1 - cover) * np.asarray(picture))

    return wear


def _both(first: Condition, second: Condition) -> Condition:
    return lambda picture, landmarks, dice: second(first(picture, landmarks, dice), landmarks, dice)


def _cover(picture: Image.Image, landmarks: np.ndarray, outlines: list[np.ndarray], softness: float = 0) -> np.ndarray:
    """The share of each pixel inside the outlines, whose points are x + yj, with the eyes at -0.5 and 0.5."""
    left, right, _, *corners = landmarks @ [1, 1j]
    eyes = (left + right) / 2
    across, down = right - left, (sum(corners) / 2 - eyes) / 1.15
    canvas = Image.new("L", (picture.width * _OVERSAMPLING, picture.height * _OVERSAMPLING))
    for outline in outlines:
        points = (eyes + outline.real * across + outline.imag * down) * _OVERSAMPLING
        ImageDraw.Draw(canvas).polygon([(point.real, point.imag) for point in points], 255)
    return np.asarray(canvas.reduce(_OVERSAMPLING).filter(ImageFilter.GaussianBlur(softness)))[..., None] / 255


def _oval(centre: complex, radii: complex) -> np.ndarray:
    angles = np.linspace(0, 2 * np.pi, 32)
    return centre + radii.real * np.cos(angles) + 1j * radii.imag * np.sin(angles)


def _symmetric(*right_half: complex) -> np.ndarray:
    return np.concatenate([right_half, -np.conj(right_half)[::-1]])


def _glasses(radii: complex) -> list[np.ndarray]:
    return [_oval(-0.52 + 0.03j, radii), _oval(0.52 + 0.03j, radii), _symmetric(1.1 - 0.12j, 1.1 - 0.03j)]


def _picture(levels: np.ndarray) -> Image.Image:
    return Image.fromarray(np.rint(levels).clip(0, 255).astype(np.uint8))


_MASK = _symmetric(0.1 + 0.25j, 1.05 + 0.5j, 0.95 + 1.3j, 0.4 + 1.85j)
_SMALL_MASK = _symmetric(0.75 + 0.5j, 0.8 + 1.2j, 0.4 + 1.6j)
_HOOD_SIDE = np.array([0.85 - 1j, 1.6 - 1j, 1.6 + 2j, 0.6 + 2j])

CONDITIONS: dict[str, Condition] = {
    "clean": _filtered(Image.Image.copy),
    "dark": _exposed(gain=0.15, noise=2),
    "very dark": _exposed(gain=0.08, noise=3),
    "noisy": _exposed(noise=20),
    "backlit": _backlit,
    "heavy JPEG": _filtered(_jpeg),
    "low resolution": _filtered(_coarse),
    "overexposed": _exposed(gain=1.8),
    "lit from one side": _side_lit,
    "night vision": _night_vision,
    "motion blur": _filtered(_shaken),
    "upside down": _filtered(lambda picture: picture.rotate(180)),
    "sideways": _filtered(lambda picture: picture.rotate(90)),
    "mask": _worn((170, 200, 230), _MASK, pleats=0.06),
    "black mask": _worn((25, 25, 28), _MASK),
    "small white mask": _worn((240, 240, 240), _SMALL_MASK),
    "sunglasses": _worn((12, 12, 12), *_glasses(0.47 + 0.36j)),
    "large sunglasses": _worn((5, 5, 5), *_glasses(0.55 + 0.5j)),
    "tinted glasses": _worn((50, 30, 15), *_glasses(0.42 + 0.28j), opacity=0.8),
    "visor": _worn((20, 30, 70), _symmetric(1.1 - 0.35j, 1.05 + 0.3j, 0.25 + 0.35j, 0.1 + 0.2j)),
    "mask and sunglasses": _both(_worn((235, 235, 235), _MASK), _worn((12, 12, 12), *_glasses(0.45 + 0.3j))),
    "scarf": _worn((150, 40, 45), _symmetric(0.2 + 0.8j, 1.3 + 0.65j, 1.5 + 2.4j), pleats=0.25),
    "cap": _worn((30, 40, 80), _symmetric(0.7 - 1.7j, 1.25 - 1j, 1.3 - 0.1j, 0.6 - 0.18j)),
    "hood": _worn((20, 20, 20), _symmetric(1.6 - 2j, 1.6 - 0.4j), _HOOD_SIDE, -np.conj(_HOOD_SIDE)),
    "hand": _worn((200, 160, 135), _oval(0.6 + 1j, 0.6 + 0.8j), *(_oval(x, 0.13 + 0.9j) for x in (0.2, 0.47, 0.74, 1))),
}
