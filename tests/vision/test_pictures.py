"""A picture gives the same pixels however it was saved or passed."""

import io
import struct
import zlib

import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps

import edgert
from edgert.manifest import Preprocessing
from edgert.pictures.picture import Picture
from vision.cameras import camera_frame

TIMM = Preprocessing(224, 224, crop_fraction=0.875, interpolation="bicubic")


def encoded(image, kind, **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def pixels(image, color="rgb"):
    return Picture(image, color).fit(TIMM).astype(int)


@pytest.mark.parametrize("size", [(451, 300), (300, 451), (640, 480), (257, 256), (97, 131), (1001, 333), (1, 1)])
@pytest.mark.parametrize("fraction", [0.875, 0.95, 1.0])
def test_crop_is_that_of_resizing_the_whole_picture_first(cat, size, fraction):
    image, short = cat.resize(size), int(224 / fraction)
    whole = image.resize([int(short * side / min(size)) for side in size], Image.BICUBIC)
    left, top = (round((side - 224) / 2) for side in whole.size)
    expected = np.asarray(whole.crop((left, top, left + 224, top + 224)), int)
    for given in image, np.asarray(image):
        difference = np.abs(Picture(given).fit(TIMM._replace(crop_fraction=fraction)) - expected)
        assert difference.max() <= 2 and difference.mean() < 0.25  # Pillow rounds between its two passes


def test_every_way_of_passing_a_picture_agrees(cat, tmp_path):
    cat.save(path := tmp_path / "cät.png")
    array = np.asarray(cat)
    strided = np.repeat(array, 2, axis=1)[:, ::2]
    for given in (
        path,
        str(path),
        path.read_bytes(),
        bytearray(path.read_bytes()),
        array,
        strided,
        np.asfortranarray(array),
    ):
        assert np.abs(pixels(given) - pixels(cat)).max() <= 1
    frame = cv2.imread(str(path))
    assert np.array_equal(pixels(frame, "bgr"), pixels(array))
    assert np.array_equal(Picture(frame, "bgr").resize(cat.size), array)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientations(cat, kind, orientation):
    # How a camera stores an upright scene under each tag, from the EXIF standard's table.
    upright = np.asarray(cat)
    swapped = upright.swapaxes(0, 1)
    stored = [upright, upright[:, ::-1], upright[::-1, ::-1], upright[::-1]]
    stored += [swapped, swapped[::-1], swapped[::-1, ::-1], swapped[:, ::-1]]
    exif = Image.Exif()
    exif[0x0112] = orientation
    options = {"tiffinfo": dict(exif)} if kind == "TIFF" else {"exif": exif, "quality": 98}
    file = encoded(Image.fromarray(stored[orientation - 1]), kind, **options)
    # Pillow 9.4's own exif_transpose turns a TIFF twice.
    turned = [] if kind == "TIFF" else [ImageOps.exif_transpose(Image.open(io.BytesIO(file)))]
    for given in file, Image.open(io.BytesIO(file)), *turned:
        assert (Picture(given).width, Picture(given).height) == cat.size
        assert np.abs(pixels(given) - pixels(cat)).mean() < 1.5


@pytest.mark.parametrize(
    ("mode", "kind", "tolerance"),
    [("RGBA", "PNG", 0), ("RGB", "BMP", 0), ("P", "PNG", 3), ("P", "GIF", 3), ("CMYK", "TIFF", 0), ("CMYK", "JPEG", 3)],
)
def test_colour_modes(cat, mode, kind, tolerance):
    file = encoded(cat.quantize() if mode == "P" else cat.convert(mode), kind)
    assert np.abs(pixels(file) - pixels(cat)).mean() <= tolerance


def test_cmyk_is_read_through_its_profile():
    # The smallest ICC printer profile: one table, in which every mix without black prints as Lab (50, 0, 0).
    ramp = bytes(range(256))
    identity = struct.pack(">9i", *(np.eye(3, dtype=int).ravel() << 16))
    table = (
        b"mft1\0\0\0\0" + bytes([4, 3, 2, 0]) + identity + ramp * 4 + bytes([128, 128, 128, 0, 128, 128] * 8) + ramp * 3
    )
    header = struct.pack(">I4xI12s12x4s88x", 144 + len(table), 0x02100000, b"prtrCMYKLab ", b"acsp")
    profile = header + struct.pack(">I4sII", 1, b"A2B0", 144, len(table)) + table
    file = encoded(Image.new("CMYK", (32, 32), (255, 0, 0, 0)), "JPEG", icc_profile=profile)
    assert np.abs(pixels(file) - 119).max() <= 3


def test_grey_and_16_bit(cat):
    grey = cat.convert("L")
    deep = np.asarray(grey).astype(np.uint16) * 257
    files = [cv2.imencode(suffix, deep)[1].tobytes() for suffix in (".png", ".tiff", ".pgm")]
    for given in *files, encoded(grey, "PNG"), encoded(grey.convert("LA"), "PNG"), np.asarray(grey):
        assert np.abs(pixels(given) - pixels(grey.convert("RGB"))).max() <= 1
    colour = cv2.imencode(".png", np.asarray(cat)[..., ::-1].astype(np.uint16) * 257)[1].tobytes()
    assert np.array_equal(pixels(colour), pixels(cat))


def test_what_is_transparent_counts_as_white(cat):
    hidden, shown = np.array(cat.convert("RGBA")), np.array(cat)
    hidden[:, :200, 3], shown[:, :200] = 0, 255
    assert np.abs(pixels(encoded(Image.fromarray(hidden), "PNG")) - pixels(shown)).max() <= 1


def test_48_megapixels(cat):
    small = cat.resize((400, 300))
    file = encoded(small.resize((8000, 6000), Image.NEAREST), "JPEG", quality=90)
    assert (Picture(file).width, Picture(file).height) == (8000, 6000)
    assert np.abs(pixels(file) - pixels(small)).mean() < 2


def test_a_jpeg_is_decoded_again_when_more_detail_is_needed(cat):
    file = encoded(cat.resize((1804, 1200)), "JPEG")
    picture = Picture(file)
    picture.resize((90, 60))
    assert np.array_equal(picture.resize((1804, 1200)), Image.open(io.BytesIO(file)))


def test_the_callers_image_is_left_alone(cat):
    image = Image.open(io.BytesIO(encoded(cat.resize((3000, 2000)), "JPEG")))
    pixels(image)
    assert image.size == (3000, 2000)


@pytest.mark.parametrize("side", [12_500, 60_000])
def test_a_huge_picture_is_refused_from_its_header(side):
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = chunk(b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0))
    with pytest.raises(edgert.Error, match="more than 150 megapixels"):
        Picture(b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT"))


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("absent.jpg", "absent.jpg: No such file"),
        (".", "Is a directory"),
        (b"", "not a picture"),
        (__file__, "not a picture"),
        (None, "not NoneType"),
        (np.zeros((224, 224, 3), np.float32), "not float32"),
        (np.zeros((3, 224, 224), np.uint8), r"shape \(3, 224, 224\)"),
        (np.zeros((0, 5, 3), np.uint8), "empty"),
        (Image.new("F", (8, 8)), "floating-point"),
    ],
)
def test_what_is_no_picture_is_refused(given, message):
    with pytest.raises(edgert.Error, match=message):
        pixels(given)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "GIF", "BMP", "TIFF", "WEBP"])
def test_a_truncated_file_is_refused(cat, kind):
    file = encoded(cat, kind)
    for length in 20, len(file) // 2:
        with pytest.raises(edgert.Error, match="the encoded picture"):
            pixels(file[:length])


@pytest.mark.parametrize(
    ("color", "conversion"),
    [("yuv420", cv2.COLOR_YUV2RGB_I420), ("nv12", cv2.COLOR_YUV2RGB_NV12), ("yuyv", cv2.COLOR_YUV2RGB_YUY2)],
)
@pytest.mark.parametrize(("width", "height"), [(2, 2), (38, 6), (450, 300)])
def test_a_frame_is_what_opencv_makes_of_it_whatever_its_padding(cat, color, conversion, width, height):
    frame = camera_frame(np.asarray(cat.resize((width, height))), color)
    padded = np.pad(frame, [(1, 1), (3, 7), (0, 0)][: frame.ndim], constant_values=255)[1:-1, 3:-7]
    upright = cv2.cvtColor(frame, conversion).astype(int)
    for given in frame, padded, np.asfortranarray(frame), frame[::-1].copy()[::-1]:
        for turns in range(4):
            picture = Picture(given, color, 90 * turns)
            assert np.abs(picture.resize((picture.width, picture.height)) - np.rot90(upright, -turns)).max() <= 2


def test_a_full_range_frame_is_what_pillow_makes_of_it(cat):
    y, u, v = cat.resize((450, 300)).convert("YCbCr").split()
    u, v = (plane.reduce(2).resize(y.size, Image.Resampling.NEAREST) for plane in (u, v))
    frame = camera_frame(np.asarray(cat.resize((450, 300))), "yuvj420")
    expected = np.asarray(Image.merge("YCbCr", (y, u, v)).convert("RGB"), int)
    assert np.abs(Picture(frame, "yuvj420").resize((450, 300)) - expected).max() <= 2


@pytest.mark.parametrize(
    ("color", "shape"),
    [("yuv420", (100, 64)), ("nv12", (96, 63)), ("yuvj420", (96, 64, 3)), ("yuyv", (48, 64)), ("yuyv", (48, 63, 2))],
)
def test_an_array_that_is_no_such_frame_is_refused(color, shape):
    with pytest.raises(edgert.Error, match=f'with color="{color}", a picture array must be uint8 of shape'):
        pixels(np.zeros(shape, np.uint8), color)


def test_a_side_past_the_limit_is_refused():
    with pytest.raises(edgert.Error, match="70000x1, and each side must be from 1 to 65535"):
        pixels(np.zeros((1, 70_000), np.uint8))
