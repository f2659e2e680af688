import io
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from qualia_runners.missions.tasks import pictures
from qualia_runners.missions.tasks.devices import Frame
from qualia_runners.missions.tasks.pictures import BadImageError, picture_from

WIDTH, HEIGHT = 64, 32
RED, BLUE = (255, 0, 0), (0, 0, 255)
RGB = np.zeros((HEIGHT, WIDTH, 3), np.uint8)
RGB[:, :32], RGB[:, 32:] = RED, BLUE
OPAQUE = np.full((HEIGHT, WIDTH, 1), 255, np.uint8)


def halves(left, right, rows=HEIGHT):
    return np.array([left * (32 // len(left)) + right * (32 // len(right))] * rows, np.uint8)


def packed(order):
    """BT.601's red and blue, as 4:2:2."""
    red, blue = {"y": 81, "u": 90, "v": 240}, {"y": 41, "u": 240, "v": 110}
    return np.array([[red[c] for c in order] * 16 + [blue[c] for c in order] * 16] * HEIGHT, "u1")


def mosaic(pattern):
    channels = np.tile(np.reshape(["rgb".index(c) for c in pattern], (2, 2)), (16, 32))
    return np.take_along_axis(RGB, channels[..., None], 2)


def frame(encoding, rows, padding=0, **fields):
    rows = np.ascontiguousarray(rows).view(np.uint8).reshape(len(rows), -1)
    rows = np.pad(rows, ((0, 0), (0, padding)))
    fields = {"width": WIDTH, "height": HEIGHT, "step": rows.shape[1]} | fields
    return Frame(1, "camera", rows.tobytes(), encoding, **fields)


def compressed(pixels, kind):
    Image.fromarray(pixels).save(file := io.BytesIO(), kind)
    return file.getvalue()


def sides(picture, mode="RGB"):
    image = Image.open(io.BytesIO(picture.data), formats=[picture.format]).convert(mode)
    return np.array([image.getpixel((x, 4)) for x in (4, image.width - 4)])


@pytest.mark.parametrize("padding", [0, 5])
@pytest.mark.parametrize(
    ("encoding", "rows"),
    [
        ("rgb8", RGB),
        ("bgr8", RGB[..., ::-1]),
        ("8UC3", RGB[..., ::-1]),
        ("rgba8", np.dstack((RGB, OPAQUE))),
        ("bgra8", np.dstack((RGB[..., ::-1], OPAQUE))),
        ("yuv422", packed("uyvy")),
        ("yuv422_yuy2", packed("yuyv")),
        ("nv12", np.vstack((halves([81], [41]), halves([90, 240], [240, 110], 16)))),
        ("nv21", np.vstack((halves([81], [41]), halves([240, 90], [110, 240], 16)))),
        *((f"bayer_{pattern}8", mosaic(pattern)) for pattern in ("rggb", "bggr", "gbrg", "grbg")),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_colours_come_out_right(encoding, rows, padding):
    assert abs(sides(picture_from(frame(encoding, rows, padding))) - (RED, BLUE)).max() < 8


@pytest.mark.parametrize(
    ("encoding", "dtype"), [("mono16", "<u2"), ("16UC1", ">u2"), ("32FC1", "<f4"), ("png", "u2")]
)
def test_depth_is_stretched_over_the_greys(encoding, dtype):
    depth = np.where(RGB[..., 0], 1023, 1024).astype(dtype)
    depth[-1, 0] = np.nan if dtype == "<f4" else 0
    given = frame(encoding, depth, is_bigendian=dtype[0] == ">")
    if encoding == "png":  # as compressedDepth has it
        given = Frame(1, "camera", bytes(12) + compressed(depth, "PNG"))
    assert abs(sides(picture_from(given), "L") - (1, 255)).max() < 4


@pytest.mark.parametrize("kind", ["jpeg", "png"])
def test_a_compressed_image_is_kept_as_it_is(kind):
    picture = picture_from(Frame(1, "camera", data := compressed(RGB, kind)))
    assert (picture.format, picture.data) == (kind, data)


def test_a_picture_that_is_too_large_for_the_evidence_is_made_smaller(monkeypatch):
    monkeypatch.setattr(pictures, "MAX_BYTES", 2000)
    noise = np.random.default_rng(0).integers(0, 256, RGB.shape, np.uint8)
    assert len(picture_from(Frame(1, "camera", compressed(noise, "PNG"))).data) <= 2000


@pytest.mark.parametrize(
    ("bad", "why"),
    [
        (Frame(1, "", b"<svg onload=alert(1)>"), "neither a JPEG nor a PNG"),
        (Frame(1, "", compressed(RGB, "JPEG")[:-30]), "damaged"),
        (frame("rgb8", RGB[:20]), "needs 6,144"),
        (frame("h264", RGB), "'h264', is not supported"),
        (frame("rgb8", RGB, width=0), "0 × 32 pixels"),
        (frame("rgb8", RGB, width=2**31), "pixels"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_frame_says_what_is_wrong(bad, why):
    with pytest.raises(BadImageError, match=why):
        picture_from(bad)


def test_the_last_row_may_lack_its_padding():
    padded = frame("rgb8", RGB, padding=5)
    cropped = replace(padded, data=padded.data[:-5])
    assert picture_from(cropped).data == picture_from(padded).data
