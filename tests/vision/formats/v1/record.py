"""Wrote the files beside it. Run from tests/, with edgert installed from 213cce7: `python -m vision.formats.v1.record`.

The face is Eileen Collins's, from NASA's public-domain photo in scikit-image.
"""

import tempfile
from pathlib import Path

import numpy as np
from PIL import Image
from skimage import data

import edgert
from vision import tiny_networks

FOLDER = Path(__file__).parent


def tiny_picture(task):
    """A detector's has its own size, because near ties in its random scores would not survive another resizing."""
    size = (300, 200) if task in ("classify", "embed") else (tiny_networks.WIDTH, tiny_networks.HEIGHT)
    return np.array(Image.fromarray(data.astronaut()).resize(size, Image.Resampling.NEAREST))


def portraits():
    """Faces of about 50, 100, 200 and 400 pixels, the last two tilted."""
    photo = Image.fromarray(data.astronaut())
    for side, angle in (300, 0), (512, 0), (1100, 15), (2200, -10):
        yield np.array(photo.resize((side, side), Image.Resampling.BICUBIC).rotate(angle, Image.Resampling.BICUBIC))


def record(work):
    from edgert_compiler.compile import compile_model

    recorded = {}
    for task, options in tiny_networks.OPTIONS.items():
        source, bundle = tiny_networks.network(task).save(work / f"{task}.onnx"), FOLDER / f"{task}.bundle"
        compile_model(source, bundle, targets=("x86-64-v3", "rpi4"), task=task, **options)
        recorded[task] = tiny_networks.answers(edgert.load(bundle), task, tiny_picture(task))
    for name in "yunet", "mobilefacenet":
        compile_model(name, work / name, weights=FOLDER.parents[4] / "shared/data/models")
    pipeline = edgert.FacePipeline(work / "yunet", work / "mobilefacenet")
    faces = [pipeline(portrait)[0] for portrait in portraits()]
    recorded |= {"landmarks": [face.landmarks for face in faces], "embeddings": [face.embedding for face in faces]}
    with edgert.Gallery(FOLDER / "astronaut.gallery", pipeline) as gallery:
        gallery.add("Eileen", faces[1])
    np.savez(FOLDER / "answers.npz", **recorded)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        record(Path(folder))
