"""Map folders: a map_server map, a picture of it, and the trajectory that made it."""

import io
import os
import warnings
from collections.abc import Callable, Iterable
from decimal import Decimal
from pathlib import Path, PureWindowsPath
from typing import Literal

import numpy as np
import yaml
from numpy.typing import NDArray
from PIL import Image
from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from qualia_core.errors import QualiaError
from qualia_core.geometry.grid import FREE, MAX_CELLS, OCCUPIED, UNKNOWN, Grid, check_extent
from qualia_core.geometry.pose import NS_PER_S, Pose2, yaw_of
from qualia_core.storage.files import explain, write_atomically
from qualia_core.storage.yaml_files import read_yaml

UNKNOWN_GREY = 205
# Not all that Pillow reads: for some formats it would run another program.
_IMAGE_FORMATS = ("PPM", "PNG", "BMP", "JPEG", "GIF", "TIFF", "WEBP", "TGA")
_BAND_CELLS = 1_000_000

Trajectory = list[tuple[int, Pose2]]
"""The base's pose at each scan's stamp, in the order the scans arrived."""


class _MapYaml(BaseModel):
    """A map_server YAML file."""

    model_config = ConfigDict(allow_inf_nan=False)

    image: str = Field(min_length=1, max_length=4096)
    mode: Literal["trinary", "scale", "raw"] = "trinary"
    resolution: float
    origin: tuple[float, float, float]
    negate: bool = False
    occupied_thresh: float = Field(default=0.65, ge=0, le=1)
    free_thresh: float = Field(default=0.196, ge=0, le=1)  # any higher, Nav2 loads 205 as free

    @field_validator("mode", mode="before")
    @classmethod
    def _in_any_case(cls, mode: object) -> object:
        return mode.lower() if isinstance(mode, str) else mode

    def cell_of_each_grey(self) -> NDArray[np.int8]:
        """As in Nav2, except that the grey which savers write for unknown is never free.

        Some of them write `free_thresh: 0.25` with it.
        """
        grey = np.arange(256)
        if self.mode == "raw":
            occupancy = np.where(grey <= 100, grey / 100, np.nan)
        else:
            occupancy = (grey if self.negate else 255 - grey) / 255
        cells = np.full(256, UNKNOWN, np.int8)
        cells[occupancy <= self.free_thresh] = FREE
        cells[UNKNOWN_GREY] = UNKNOWN
        cells[occupancy >= self.occupied_thresh] = OCCUPIED
        return cells

    def value_of_each_grey(self) -> NDArray[np.int8]:
        """For a mask: 0 to 100 in `scale` and `raw` mode, as Nav2's map server publishes it."""
        grey = np.arange(256)
        if self.mode == "raw":
            return np.where(grey <= 100, grey, UNKNOWN).astype(np.int8)
        if self.mode == "trinary" or self.occupied_thresh <= self.free_thresh:
            return self.cell_of_each_grey()
        occupancy = (grey if self.negate else 255 - grey) / 255
        values = np.interp(occupancy, (self.free_thresh, self.occupied_thresh), (0, 100))
        return values.round().astype(np.int8)


def load_map(
    path: Path, warn: Callable[[str], None] = lambda _: None, *, graded: bool = False
) -> Grid:
    """Read a map_server YAML file, or the `map.yaml` of a map folder. A mask may be `graded`."""
    if path.is_dir():
        path /= "map.yaml"
    try:
        metadata = _MapYaml.model_validate(read_yaml(path))
    except ValidationError as error:
        raise QualiaError(f"{path} is not a map_server map: {explain(error)}") from error
    picture, origin = _find_image(path, metadata.image, warn), Pose2(*metadata.origin)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Pillow's, about size and about metadata
            with Image.open(picture, formats=_IMAGE_FORMATS) as image:
                check_extent((image.height, image.width), metadata.resolution, origin, str(path))
                table = metadata.value_of_each_grey() if graded else metadata.cell_of_each_grey()
                cells = _cells_of(image, table)
    except Image.DecompressionBombError as error:
        raise QualiaError(f"{path} is too large: the limit is {MAX_CELLS:,} cells") from error
    except (OSError, OverflowError, SyntaxError, TypeError, ValueError) as error:
        raise QualiaError(f"cannot read the image of {path}: {error}") from error
    return Grid.placed(cells, metadata.resolution, origin)


def _find_image(path: Path, named: str, warn: Callable[[str], None]) -> Path:
    """A map that was copied from another machine often still names a folder there."""
    is_file = os.path.isfile  # `Path.is_file` raises for a folder that we may not enter
    if is_file(image := path.parent / named):
        return image
    if is_file(beside := path.parent / PureWindowsPath(named).name):  # either slash
        warn(f"{path} names the image {named}, which is not there: using {beside}")
        return beside
    raise QualiaError(f"cannot read the image of {path}: there is no file {image}")


def _cells_of(image: Image.Image, cell_of_grey: NDArray[np.int8]) -> NDArray[np.int8]:
    """Colour counts by its luma, and what is not opaque is unknown. In bands, to save memory."""
    cells, rows = np.empty((image.height, image.width), np.int8), 1 + _BAND_CELLS // image.width
    for top in range(0, image.height, rows):
        band = image.crop((0, top, image.width, min(top + rows, image.height)))
        if band.mode.startswith("I"):  # 16 bits deep, which `convert` would clip
            band = Image.fromarray((np.asarray(band) >> 8).astype(np.uint8))
        grey, alpha = map(np.asarray, band.convert("RGBA").convert("LA").split())
        cells[::-1][top : top + rows] = np.where(alpha < 255, UNKNOWN, cell_of_grey[grey])
    return cells


def save_map(folder: Path, grid: Grid) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, contents in map_files(grid).items():
        write_atomically(folder / name, contents)


def encode_picture(grid: Grid, kind: Literal["PPM", "PNG"]) -> bytes:
    pgm = _pgm_of(grid)
    return pgm if kind == "PPM" else _png_of(pgm, grid)


def map_files(grid: Grid) -> dict[str, bytes]:
    """The YAML file comes last, since it names the picture."""
    pgm = _pgm_of(grid)
    return {"map.pgm": pgm, "map.png": _png_of(pgm, grid), "map.yaml": _yaml_of(grid, "map.pgm")}


def _pgm_of(grid: Grid) -> bytes:
    """In bands, since Pillow would hold three copies of a map that may be 64 MB."""
    height, width = grid.cells.shape
    greys, rows = np.full(256, UNKNOWN_GREY, np.uint8), 1 + _BAND_CELLS // width
    greys[[FREE, OCCUPIED]] = 254, 0
    pgm = io.BytesIO()
    pgm.write(b"P5\n%d %d\n255\n" % (width, height))
    for top in range(0, height, rows):
        pgm.write(greys[grid.cells[::-1][top : top + rows]].tobytes())
    return pgm.getvalue()


def _png_of(pgm: bytes, grid: Grid) -> bytes:
    pixels = np.frombuffer(pgm, np.uint8, offset=len(pgm) - grid.cells.size)
    Image.fromarray(pixels.reshape(grid.cells.shape)).save(png := io.BytesIO(), "PNG")
    return png.getvalue()


def export_map(stem: Path, grid: Grid, image_format: str) -> Path:
    """Write `STEM.yaml` and its picture, as Nav2's map saver does. Returns the first."""
    if (suffix := image_format.lower()) not in ("pgm", "png"):
        raise QualiaError(f"a map's picture is pgm or png, not {image_format}")
    picture, path = Path(f"{stem}.{suffix}"), Path(f"{stem}.yaml")
    write_atomically(picture, encode_picture(grid, "PPM" if suffix == "pgm" else "PNG"))
    write_atomically(path, _yaml_of(grid, picture.name))
    return path


def _yaml_of(grid: Grid, image: str) -> bytes:
    x, y = (round(float(value), 6) for value in grid.origin)
    metadata = _MapYaml(image=image, resolution=grid.resolution_m, origin=(x, y, 0))
    fields = metadata.model_dump(mode="json") | {"negate": 0}  # map_server wants an integer
    return yaml.safe_dump(fields, sort_keys=False, default_flow_style=None).encode()


def save_trajectory(path: Path, trajectory: Iterable[tuple[int, Pose2]]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, b"".join(tum_line(*stamped) for stamped in trajectory))


def tum_line(stamp_ns: int, pose: Pose2) -> bytes:
    """`stamp x y z qx qy qz qw`."""
    *_, qz, qw = pose.quaternion()
    stamp = divmod(stamp_ns, NS_PER_S)
    return b"%d.%09d %.6f %.6f 0 0 0 %.9f %.9f\n" % (*stamp, pose.x, pose.y, qz, qw)


def load_trajectory(path: Path) -> Trajectory:
    """Read what `save_trajectory` wrote."""
    trajectory = []
    for line in path.read_text().splitlines():
        stamp, x, y, _, *rotation = line.split()
        pose = Pose2(float(x), float(y), yaw_of(*map(float, rotation)))
        trajectory.append((int(Decimal(stamp) * NS_PER_S), pose))
    return trajectory
