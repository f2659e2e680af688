"""A run's occupancy grid: the mapper that builds it, and the folder that it is saved in."""

from qualia_core.geometry.grid import Grid
from qualia_core.mapfiles import save_map
from qualia_core.state import given_map
from qualia_core.state.run import Run
from qualia_runners.mapping.occupancy_mapper import OccupancyMapper
from qualia_runners.mapping.prior_map import PriorMapMapper


def mapper_of(run: Run) -> OccupancyMapper:
    if run.map_path:
        return PriorMapMapper(given_map.load(run))
    return OccupancyMapper(run.settings.map.resolution_m)


def save_as_latest(run: Run, grid: Grid) -> None:
    """Save the run's map, and point the `latest` symlink at it atomically."""
    save_map(run.map_folder, grid)
    link = run.map_folder.with_name(f".{run.id}.link")
    link.unlink(missing_ok=True)
    link.symlink_to(run.id)
    link.replace(link.with_name("latest"))
