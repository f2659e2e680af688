"""Map folders: a map_server map, a picture of it, and the trajectory that made it."""

import io
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

import numpy as np
import yaml
from PIL import Image
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from qualia_core.errors import QualiaError
from qualia_core.geometry.grid import FREE, MAX_CELLS, OCCUPIED, UNKNOWN, Grid
from qualia_core.geometry.pose import NS_PER_S, Pose2, yaw_of
from qualia_core.storage.files import explain, read_yaml, write_atomically

UNKNOWN_GREY = 205

Trajectory = list[tuple[int, Pose2]]
"""The base's pose at each scan's stamp, in the order the scans arrived."""


class _MapYaml(BaseModel):
    """A map_server YAML file."""

    model_config = ConfigDict(allow_inf_nan=False)

    image: str
    mode: Literal["trinary", "scale", "raw"] = "trinary"
    resolution: float = Field(gt=0)
    origin: tuple[float, float, float]
    negate: bool = False
    occupied_thresh: float = Field(default=0.65, ge=0, le=1)
    free_thresh: float = Field(default=0.196, ge=0, le=1)  # any higher loads unknown (205) as free


def load_map(path: Path, *, keep_unknown: bool = False) -> Grid:
    """Read a map_server YAML file, or the `map.yaml` of a map folder.

    With `keep_unknown`, the grey that savers write for unknown stays unknown, even under the
    `free_thresh: 0.25` that some of them write with it.
    """
    if path.is_dir():
        path /= "map.yaml"
    try:
        metadata = _MapYaml.model_validate(read_yaml(path))
    except ValidationError as error:
        raise QualiaError(f"{path} is not a map_server map: {explain(error)}") from error
    try:
        with Image.open(path.parent / metadata.image) as image:
            if image.width * image.height > MAX_CELLS:
                raise ValueError(f"{image.width} × {image.height} is over {MAX_CELLS:,} cells")
            source: Image.Image = image
            if image.mode.startswith("I"):  # 16 bits deep, which `convert` would clip
                source = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
            pixels = np.asarray(source.convert("RGBA"))
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        raise QualiaError(f"cannot read the image of {path}: {error}") from error

    grey = pixels[::-1, :, :3].mean(axis=2, dtype=np.float32)
    if metadata.mode == "raw":
        occupancy = np.where(grey <= 100, grey / 100, np.nan)
    else:
        occupancy = grey / 255 if metadata.negate else 1 - grey / 255
    cells = np.full(grey.shape, UNKNOWN, np.int8)
    cells[occupancy < metadata.free_thresh] = FREE
    cells[(occupancy > metadata.occupied_thresh) | (occupancy == 1)] = OCCUPIED
    if keep_unknown and metadata.mode == "trinary" and not metadata.negate:
        cells[grey == UNKNOWN_GREY] = UNKNOWN
    cells[pixels[::-1, :, 3] < 255] = UNKNOWN
    return Grid.placed(cells, metadata.resolution, Pose2(*metadata.origin))


def save_map(folder: Path, grid: Grid) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, contents in map_files(grid).items():
        write_atomically(folder / name, contents)


def encode_picture(grid: Grid, kind: Literal["PPM", "PNG"]) -> bytes:
    pixels = np.full(grid.cells.shape, UNKNOWN_GREY, np.uint8)
    pixels[grid.cells == FREE] = 254
    pixels[grid.cells == OCCUPIED] = 0
    Image.fromarray(pixels[::-1]).save(encoded := io.BytesIO(), kind)
    return encoded.getvalue()


def map_files(grid: Grid) -> dict[str, bytes]:
    """The YAML file comes last, since it names the picture."""
    return {
        "map.pgm": encode_picture(grid, "PPM"),
        "map.png": encode_picture(grid, "PNG"),
        "map.yaml": _yaml_of(grid, "map.pgm"),
    }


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
        trajectory.append((int(stamp.replace(".", "")), pose))
    return trajectory
