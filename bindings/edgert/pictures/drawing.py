"""Seeded pictures, on which a model is checked, calibrated and measured without anybody's photos."""

import numpy as np

_SIDE = 112  # a face is drawn in the coordinates of an aligned one, with points as x + yj
_LANDMARKS = np.array([38 + 52j, 74 + 52j, 56 + 72j, 42 + 92j, 70 + 92j])


def picture(height: int, width: int, seed: int = 0) -> np.ndarray:
    """Shaded rectangles of many sizes over each other, with grain.

    Noise alone averages out in the first layers, and leaves the later ones with little to get wrong.
    """
    generator = np.random.RandomState(seed)  # NumPy keeps this one's stream the same in every release
    canvas = np.full((height, width, 3), 128)
    rows, columns = np.mgrid[:height, :width, :1][:2]
    for number in range(96):
        size = np.array([height, width]) * generator.randint(8, 24, 2) // (16 + 2 * number) + 1
        top, left = generator.randint(1 - size, [height, width])
        area = np.s_[max(top, 0) : top + size[0], max(left, 0) : left + size[1]]
        down, across = generator.randint(-64, 65, 2)
        shade = down * (rows[area] - top) // size[0] + across * (columns[area] - left) // size[1]
        canvas[area] = generator.randint(0, 200) + generator.randint(0, 64, 3) + shade
    return (canvas + generator.randint(-10, 11, canvas.shape)).clip(0, 255).astype(np.uint8)


def with_face(square: np.ndarray, dice: np.random.RandomState) -> np.ndarray:
    """The square's levels, with an aligned face painted over them."""
    canvas, between = square.astype(np.float32), dice.uniform
    rows, columns = np.mgrid[: len(square), : len(square)]
    place = ((columns + 1j * rows) * _SIDE / len(square)).astype(np.complex64)

    def oval(
        centre: complex, size: complex, colour: np.ndarray, cover: float = 1, blur: float = 0.5, smile: float = 0
    ) -> None:
        offset = place - complex(centre)
        across = offset.real / size.real
        radius = np.hypot(across, (offset.imag + smile * across**2) / size.imag)
        inside = radius < 1 + blur / 2
        share = cover * np.minimum((1 - radius[inside]) / blur + 0.5, 1)
        canvas[inside] += share[:, None] * (colour - canvas[inside])

    *eyes, nose, left_corner, right_corner = _LANDMARKS + dice.normal(0, 1, (5, 2)) @ [1, 1j]
    skin = between(90, 240) * np.array([1, between(0.7, 0.9), between(0.55, 0.8)])
    hair, white = between(10, 110) * np.array([1, 0.8, 0.6]), np.full(3, skin.mean() + 20)
    oval(56 + 110j, 30 + 40j, 0.7 * skin)
    oval(56 + 35j, complex(between(46, 54), between(45, 60)), hair, blur=0.15)
    oval(complex(56, between(58, 64)), complex(between(38, 46), between(48, 56)), 0.8 * skin, blur=0.12)
    oval(between(48, 64) + 55j, 30 + 42j, skin, blur=1.2)
    opening, brow = complex(between(6, 9), between(2.2, 3.6)), complex(11, between(1.2, 3))
    raised, nostril, glasses = between(8, 13), between(4, 6.5), dice.rand() < 0.3
    for eye, outwards in zip(eyes, (-1, 1), strict=True):
        if glasses:
            oval(eye, 16 + 12j, 0.3 * hair, blur=0.1)
            oval(eye, 14.5 + 10.5j, 0.9 * skin, blur=0.1)
        oval(eye - 1j, 13 + 8j, 0.55 * skin, 0.7, 1.6)
        oval(eye + outwards - raised * 1j, brow, hair, 0.85, 1, smile=-2.5)
        oval(eye - 1j, opening + 1 + 0.5j, 0.5 * hair, 0.9, smile=-1)
        oval(eye + 0.3j, opening - 0.5 - 0.3j, white)
        oval(eye, complex(3.3, opening.imag), hair)
        oval(eye, 1.4 + 1.4j, 0.1 * hair)
        oval(nose + outwards * (nostril + 1) - 8j, 3 + 13j, 0.65 * skin, 0.5, 1.8)
        oval(nose + outwards * (nostril + 3) + 3j, 3 + 4j, 0.55 * skin, 0.6, 1.4)
        oval(nose + outwards * nostril + 5j, 2.8 + 1.5j, 0.2 * skin, 0.9, 1)
        oval(nose + outwards * 16 + 12j, 2 + 11j, 0.6 * skin, 0.4, 1.8)
    oval(nose - 6j, 3.5 + 10j, 1.15 * skin, 0.8, 1.6)
    oval(nose + 7j, 9 + 2.5j, 0.6 * skin, 0.6, 1.6)
    mouth, half, smile = (left_corner + right_corner) / 2, abs(right_corner - left_corner) / 2, between(-1, 4)
    oval(mouth + 8j, 10 + 3j, 0.6 * skin, 0.6, 1.6)
    oval(mouth + 0.5j, complex(half, between(3, 6)), skin * [0.8, 0.55, 0.6], 0.9, smile=smile)
    oval(mouth, complex(half + 1, between(0.8, 1.5)), 0.2 * skin, 0.9, 1, smile=smile)
    return (canvas + dice.normal(0, 3, (*place.shape, 1))).clip(0, 255)
