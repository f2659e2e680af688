"""Builds and saves a run's current map from its files: running, stopped or killed."""

import sqlite3
import sys
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

from qualia_core.errors import QualiaError
from qualia_core.geometry.grid import Grid
from qualia_core.mapfiles import Trajectory, save_map, save_trajectory
from qualia_core.state import given_map
from qualia_core.state.run import Run
from qualia_core.state.saved_maps import SavedMaps, scratch_folder
from qualia_core.state.site import SITE_FILE, Site
from qualia_core.state.site_edits import saving_as
from qualia_core.storage.files import write_model
from qualia_runners.localization import last_pose
from qualia_runners.localization.local_frame import LocalFrame
from qualia_runners.localization.pose_log import PoseLog
from qualia_runners.localization.virtual_scans import without_virtual_keyframes
from qualia_runners.mapping.run_map import mapper_of
from qualia_runners.slam.slam import Slam


@dataclass(frozen=True)
class Snapshot:
    grid: Grid
    trajectory: Trajectory
    site: Site

    def save(self, folder: Path) -> None:
        save_map(folder, self.grid)
        save_trajectory(folder / "trajectory.tum", self.trajectory)
        write_model(folder / SITE_FILE, self.site.unanchored())


def snapshot_of(run: Run) -> Snapshot:
    site = Site.load(run.site_path)  # first, so that the graph has every keyframe that it names
    if run.map_path and not run.extend:
        log = PoseLog(run.folder, every_scan=run.source == "player")
        return Snapshot(given_map.load(run), log.trajectory(), site)
    with scratch_folder(run.folder) as scratch:
        copy = scratch / "graph.sqlite"
        if run.graph_path.exists():
            _back_up(run.graph_path, copy)
        with closing(Slam(copy)) as slam:
            trajectory, graph = slam.finish(), slam.whole_graph()
    if run.map_path:
        frame = LocalFrame.of(given_map.load(run), graph.poses)
        trajectory, graph = frame.map_trajectory(trajectory), frame.map_update(graph)
    mapper = mapper_of(run)
    mapper.apply(without_virtual_keyframes(graph))
    if (grid := mapper.grid()) is None:
        raise QualiaError(f"run {run.id} has mapped nothing, so there is nothing to save")
    return Snapshot(grid, trajectory, site.follow(graph.poses))


def keep_snapshot(run: Run, name: str, *, force: bool) -> tuple[Grid, Path | None]:
    """Save a run's map under a name. Returns the grid, and the new path of any map it replaced."""
    maps = SavedMaps(run.home)
    with saving_as(run, name), maps.drafting() as draft:
        snapshot = snapshot_of(run)
        snapshot.save(draft)
        backup = maps.keep(draft, name, force=force)
    if run.source != "player":
        with suppress(OSError):  # it is only a guess
            last_pose.follow_run(run, maps.find(name))
    return snapshot.grid, backup


def _back_up(path: Path, copy: Path) -> None:
    try:
        with closing(sqlite3.connect(path)) as source, closing(sqlite3.connect(copy)) as target:
            source.backup(target)
    except sqlite3.Error as error:
        raise QualiaError(f"cannot read the pose graph in {path}: {error}") from error


if __name__ == "__main__":  # the map node's subprocess: RUN_FOLDER NAME [force]
    try:
        run = Run.load(Path(sys.argv[1]))
        print(keep_snapshot(run, sys.argv[2], force=bool(sys.argv[3:]))[1] or "")
    except (QualiaError, OSError) as failure:
        sys.exit(str(failure))
