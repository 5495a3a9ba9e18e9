import cv2
import numpy as np
import onnx
import pytest
from PIL import Image, ImageFilter
from skimage.transform import SimilarityTransform, estimate_transform

import edgert
from edgert.manifest import Preprocessing
from edgert.pictures.picture import Picture
from vision.cameras import camera_frame

TEMPLATE = np.array(
    [(38.2946, 51.6963), (73.5318, 51.5014), (56.0252, 71.7366), (41.5493, 92.3655), (70.7299, 92.2041)]
)


@pytest.fixture(scope="module", params=["yunet", "scrfd", "retinaface"])
def detector(request, bundle):
    with edgert.load(bundle(request.param), threads=1) as model:
        yield model


def opencv_faces(shared_data, frame):
    """Rows of box, landmarks and score."""
    model = onnx.load(shared_data / "models/yunet_n_dynamic.onnx")
    for axis, size in zip(model.graph.input[0].type.tensor_type.shape.dim, (1, 3, *frame.shape[:2])):
        axis.dim_value = size  # OpenCV 4 reads no free sizes
    stored, no_configuration = np.frombuffer(model.SerializeToString(), np.uint8), np.empty(0, np.uint8)
    return cv2.FaceDetectorYN.create("onnx", stored, no_configuration, frame.shape[1::-1], 0.7, 0.3).detect(frame)[1]


def aligned(picture, landmarks):
    return Picture(picture).fit(Preprocessing(112, 112), "embed", landmarks)


def landmark_error(face, expected):
    """In distances between the eyes."""
    return np.linalg.norm(face.landmarks - expected, axis=1).mean() / np.linalg.norm(expected[0] - expected[1])


@pytest.mark.parametrize("photo", ["group/solvay_1927.jpg", "a/1.jpg", "b/2.jpg"])
def test_yunet_matches_opencv(pipeline, photos, shared_data, photo):
    picture = cv2.imread(str(photos / photo))
    picture = cv2.resize(picture, None, fx=640 / max(picture.shape), fy=640 / max(picture.shape))
    frame = np.zeros((640, 640, 3), np.uint8)
    frame[: picture.shape[0], : picture.shape[1]] = picture
    actual = [[*face.box, *face.landmarks.ravel(), face.score] for face in pipeline.detector.detect(picture, "bgr")]
    np.testing.assert_allclose(actual, opencv_faces(shared_data, frame), atol=0.01)


def test_the_group_has_29_faces(detector, photos):
    group = Image.open(photos / "group/solvay_1927.jpg")
    faces = detector.detect(group)
    if detector.description.task == "retinaface":  # at 640x640 these faces are 18 pixels wide, too few for this model
        halves = [detector.detect(group.crop((left, 0, left + 900, 900))) for left in (0, 766)]
        assert sum(face.box[0] < 800 for face in halves[0]) + sum(face.box[0] >= 34 for face in halves[1]) == 29
    else:
        assert len(faces) == 29
    assert [face.score for face in faces] == sorted((face.score for face in faces), reverse=True)


@pytest.mark.parametrize("scale", [0.5, 1, 6])
def test_faces_are_placed_in_the_pictures_own_pixels(detector, astronaut, shared_data, tmp_path, scale):
    expected = opencv_faces(shared_data, astronaut[..., ::-1].copy())[0] * scale
    exif = Image.Exif()
    exif[0x0112] = 6
    image = Image.fromarray(astronaut[:400]).resize((int(512 * scale), int(400 * scale)))
    image.transpose(Image.ROTATE_90).save(tmp_path / "sideways.jpg", exif=exif, quality=95)
    (face,) = detector.detect(tmp_path / "sideways.jpg")
    assert landmark_error(face, expected[4:14].reshape(5, 2)) < 0.2
    np.testing.assert_allclose(face.box, expected[:4], atol=0.15 * expected[3])


@pytest.mark.parametrize("size", [(640, 480), (900, 900), (1500, 2000)])
def test_a_face_that_fills_the_frame(detector, pipeline, photos, size):
    portrait = Image.open(photos / "b/2.jpg")
    (reference,) = pipeline(portrait)
    x, y, width, height = reference.box
    half = np.multiply(size, 0.95 * height / size[1] / 2)
    centre = np.array([x + width / 2, y + height / 2])
    close_up = portrait.resize(size, box=(*(centre - half), *(centre + half)))
    (face,) = edgert.FacePipeline(detector, pipeline.embedder)(close_up)
    assert face.flaw is None and face.embedding @ reference.embedding > 0.8


@pytest.mark.parametrize("shape", [(1, 1), (3, 5000), (5000, 3), (480, 640)])
def test_nothing_is_found_in_an_empty_picture(detector, shape):
    assert detector.detect(np.full((*shape, 3), 128, np.uint8)) == []


def test_swapped_bundles_are_refused(pipeline):
    with pytest.raises(edgert.Error, match="cannot detect faces: it was compiled with --task embed"):
        edgert.FacePipeline(pipeline.embedder, pipeline.detector)


@pytest.mark.parametrize("seed", range(3))
def test_alignment_is_the_least_squares_similarity(astronaut, seed):
    random = np.random.default_rng(seed)
    place = SimilarityTransform(scale=1.3, rotation=random.uniform(-0.6, 0.6), translation=(170, 120))
    landmarks = place(TEMPLATE) + random.normal(0, 3, (5, 2))
    expected = cv2.warpAffine(astronaut, estimate_transform("similarity", landmarks, TEMPLATE).params[:2], (112, 112))
    assert np.abs(aligned(astronaut, landmarks) - expected.astype(int)).mean() < 0.6


def test_embeddings_are_the_callers_own_unit_vectors(pipeline, photos, astronaut):
    (face,) = pipeline(astronaut)
    kept = face.embedding.copy()
    (other,) = pipeline(photos / "a/1.jpg")
    assert np.array_equal(face.embedding, kept) and np.linalg.norm(kept) == pytest.approx(1)
    assert other.embedding @ kept < 0.3
    assert np.array_equal(pipeline.embedder.embed(aligned(astronaut, face.landmarks)), kept)


def test_flaws(pipeline, astronaut):
    image = Image.fromarray(astronaut)
    assert pipeline(image)[0].flaw is None
    assert pipeline(image.resize((150, 150)))[0].flaw == "too small"
    assert pipeline(image.filter(ImageFilter.GaussianBlur(3)))[0].flaw == "blurred"
    assert pipeline(cv2.blur(astronaut, (13, 1)))[0].flaw == "blurred"
    assert pipeline(astronaut[:135])[0].flaw == "cut off by the picture's edge"


@pytest.mark.parametrize("tilt", [0, 1, -2.5])
@pytest.mark.parametrize(("nose", "turned"), [(1.1, False), (-1.1, False), (1.3, True), (-1.3, True)])
def test_a_face_is_turned_when_its_nose_is_far_from_the_midline(pipeline, astronaut, tilt, nose, turned):
    face = np.array([(-1, 0), (1, 0), (nose, 1), (-1, 2), (1, 2)], float)
    landmarks = SimilarityTransform(scale=30, rotation=tilt, translation=(250, 250))(face)
    assert (pipeline.embedder.embed_face(Picture(astronaut), landmarks)[1] == "turned away") == turned


@pytest.mark.parametrize("value", [0, np.nan, np.inf])
def test_landmarks_that_are_no_face_match_nobody(pipeline, astronaut, value):
    vector, flaw, _ = pipeline.embedder.embed_face(Picture(astronaut), np.full((5, 2), value))
    assert flaw == "without a valid embedding" and np.isnan(vector).all()


@pytest.mark.parametrize("color", ["yuv420", "yuvj420", "nv12", "yuyv"])
def test_a_cameras_own_format_gives_the_same_face(pipeline, astronaut, color):
    (expected,), (face,) = pipeline(astronaut), pipeline(camera_frame(astronaut, color), color)
    assert landmark_error(face, expected.landmarks) < 0.02 and face.embedding @ expected.embedding > 0.98
