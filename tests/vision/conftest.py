"""Loaded models, and pictures for them."""

import numpy as np
import pytest
from PIL import Image
from skimage import data

import edgert


@pytest.fixture(scope="session")
def resnet18(bundle):
    with edgert.load(bundle("resnet18"), threads=1) as model:
        yield model


@pytest.fixture(scope="session")
def pipeline(bundle):
    with edgert.FacePipeline(bundle("yunet"), bundle("mobilefacenet"), threads=1) as faces:
        yield faces


@pytest.fixture(scope="session")
def photos(shared_data):
    return shared_data / "faces" / "photos"


@pytest.fixture(scope="session")
def orl(shared_data):
    return shared_data / "faces" / "orl"


@pytest.fixture(scope="session")
def cat():
    """scikit-image's cat: Stefan van der Walt, CC0."""
    return Image.fromarray(data.chelsea())


@pytest.fixture(scope="session")
def astronaut():
    """Eileen Collins: NASA, public domain."""
    picture = np.array(data.astronaut())
    picture.flags.writeable = False
    return picture
