"""The folder that a run's occupancy grid is saved in."""

from qualia_core.geometry.grid import Grid
from qualia_core.mapfiles import save_map
from qualia_core.state.run import Run


def save_as_latest(run: Run, grid: Grid) -> None:
    """Save the run's map, and point the `latest` symlink at it atomically."""
    save_map(run.map_folder, grid)
    link = run.map_folder.with_name(f".{run.id}.link")
    link.unlink(missing_ok=True)
    link.symlink_to(run.id)
    link.replace(link.with_name("latest"))
