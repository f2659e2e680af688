"""Turns a camera's frame into a JPEG or a PNG that any browser shows."""

import hashlib
import io
import re
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, UnidentifiedImageError

from qualia_core.errors import QualiaError
from qualia_runners.missions.tasks.devices import Frame, Picture

MAX_PIXELS, MAX_BYTES = 40_000_000, 8_000_000
JPEG_QUALITY = 90
_DEPTH_HEADER_BYTES = 12  # of compressed_depth_image_transport, before its PNG
_PNG = b"\x89PNG"
_YUV_422 = {"yuv422": (0, 2, 1), "uyvy": (0, 2, 1), "yuv422_yuy2": (1, 3, 0), "yuyv": (1, 3, 0)}
"""Where U, V and the first Y are, in the four bytes of two pixels."""
_CHANNELS = {"mono": [0], "rgb": [0, 1, 2], "bgr": [2, 1, 0]}


class BadImageError(QualiaError):
    pass


def picture_from(frame: Frame) -> Picture:
    """A JPEG, or a PNG of 8 bits, is kept as it is. Anything else becomes a JPEG."""
    try:
        kind, data = _decoded(frame.data) if frame.encoding is None else _jpeg(_raw(frame))
    except UnidentifiedImageError as error:
        raise BadImageError("it is neither a JPEG nor a PNG") from error
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise BadImageError(f"it is damaged ({error})") from error
    return Picture(frame.stamp_ns, frame.frame_id, kind, data, hashlib.sha256(data).hexdigest())


def _decoded(data: bytes) -> tuple[str, bytes]:
    if data.startswith(_PNG, _DEPTH_HEADER_BYTES):
        data = data[_DEPTH_HEADER_BYTES:]
    with Image.open(io.BytesIO(data), formats=("JPEG", "PNG")) as image:
        _check_size(*image.size)
        if image.mode.startswith("I"):
            return _jpeg(Image.fromarray(_stretched(np.asarray(image))))
        if len(data) > MAX_BYTES:
            return _jpeg(image.convert("RGB"))
        image.draft(None, (1, 1))  # a JPEG is checked at an eighth of its size
        image.load()
        return "png" if image.format == "PNG" else "jpeg", data


def _jpeg(image: Image.Image) -> tuple[str, bytes]:
    image.save(file := io.BytesIO(), "JPEG", quality=JPEG_QUALITY)
    return ("jpeg", file.getvalue()) if file.tell() <= MAX_BYTES else _jpeg(image.reduce(2))


def _check_size(width: int, height: int) -> None:
    if not 0 < width * height <= MAX_PIXELS:
        raise BadImageError(f"it has {width} × {height} pixels, and may have 1 to {MAX_PIXELS:,}")


def _raw(frame: Frame) -> Image.Image:
    _check_size(frame.width, frame.height)
    encoding = (frame.encoding or "").lower()
    if match := re.fullmatch(r"(mono|rgb|bgr)(a?)(8|16)", encoding):
        order = _CHANNELS[match[1]]
        pixels = _pixels(frame, f"u{int(match[3]) // 8}", len(order) + len(match[2]))
        return _image(pixels[..., order])
    if match := re.fullmatch(r"(8|16|32|64)([usf])c([134]?)", encoding):  # OpenCV's, so BGR
        kind, channels = match[2].replace("s", "i"), int(match[3] or 1)
        if (dtype := f"{kind}{int(match[1]) // 8}") != "f1":
            order = _CHANNELS["mono" if channels == 1 else "bgr"]
            return _image(_pixels(frame, dtype, channels)[..., order])
    if match := re.fullmatch(r"bayer_(rggb|bggr|gbrg|grbg)(8|16)", encoding):
        mosaic = _pixels(frame, f"u{int(match[2]) // 8}", 1)
        even = mosaic[: frame.height // 2 * 2, : frame.width // 2 * 2]
        corners = (divmod(match[1].index(colour), 2) for colour in "rgb")
        return _image(np.dstack([even[row::2, column::2] for row, column in corners]))
    if encoding in _YUV_422:
        rows, (u, v, y) = _pixels(frame, "u1", 2).reshape(frame.height, -1), _YUV_422[encoding]
        return _from_yuv(rows[:, y::2], rows[:, u::4], rows[:, v::4])
    if encoding in ("nv12", "nv21"):
        rows = _rows(frame, frame.height * 3 // 2, frame.width)
        u = int(encoding == "nv21")
        luma, chroma = rows[: frame.height], rows[frame.height :]
        return _from_yuv(luma, chroma[:, u::2], chroma[:, 1 - u :: 2])
    raise BadImageError(f"its encoding, {frame.encoding!r:.40}, is not supported")


def _rows(frame: Frame, count: int, row_bytes: int) -> NDArray[np.uint8]:
    """Some drivers leave `step` at 0, give it in pixels, or do not pad the last row."""
    size, step = len(frame.data), frame.step
    if step < row_bytes or size < (count - 1) * step + row_bytes:
        step = row_bytes
    if size < count * row_bytes:
        raise BadImageError(f"it has {size:,} bytes, and needs {count * row_bytes:,}")
    return np.ndarray((count, row_bytes), np.uint8, frame.data, strides=(step, 1))


def _pixels(frame: Frame, kind: str, channels: int) -> NDArray[Any]:
    dtype = np.dtype((">" if frame.is_bigendian else "<") + kind)
    row_bytes = frame.width * channels * dtype.itemsize
    rows = np.ascontiguousarray(_rows(frame, frame.height, row_bytes))
    return rows.view(dtype).reshape(frame.height, frame.width, channels)


def _image(pixels: NDArray[Any]) -> Image.Image:
    pixels = pixels if pixels.dtype == np.uint8 else _stretched(pixels)
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


def _stretched(values: NDArray[Any]) -> NDArray[np.uint8]:
    """Depth, heat and 12-bit sensors use little of their range. 0 and NaN mean no reading."""
    values = values.astype(np.float32)
    if not (known := np.isfinite(values) & (values != 0)).any():
        return np.zeros(values.shape, np.uint8)
    readings = values[known]
    low, high = np.percentile(readings[:: len(readings) // 100_000 + 1], (0.1, 99.9))
    scaled = 1 + 254 * (np.clip(values, low, high) - low) / (high - low) if high > low else 128
    return np.where(known, scaled, 0).astype(np.uint8)


def _from_yuv(*planes: NDArray[np.uint8]) -> Image.Image:
    """Cameras send BT.601's limited range, and JPEG holds the full one."""
    luma, *chroma = (Image.fromarray(np.ascontiguousarray(plane)) for plane in planes)
    colour = (plane.point(lambda c: 128 + (c - 128) * 255 / 224) for plane in chroma)
    bands = luma.point(lambda y: (y - 16) * 255 / 219), *(c.resize(luma.size) for c in colour)
    return Image.merge("YCbCr", bands)
