"""The `map` node: occupancy mapping.

Subscribes to `keyframes`. Publishes `map` through the pace gate, and saves the run's map folder.
With `--extend` it starts from the given map. Serves `save_map`.
"""

import time
from typing import Any

import numpy as np
from std_msgs.msg import Empty

from qualia_core.geometry.grid import FREE, MAX_CELLS, Grid
from qualia_core.settings import Settings
from qualia_core.state.run import Run
from qualia_ros import convert, topics
from qualia_ros.paced_node import PacedNode
from qualia_runners.mapping.latest_map import save_as_latest
from qualia_runners.mapping.occupancy_mapper import warm_up
from qualia_runners.mapping.run_map import mapper_of
from qualia_runners.nodes import convert_keyframes
from qualia_runners.nodes.save_map_server import SaveMapServer

DRAW_S = 0.5  # of simulated time
SAVE_S = 10.0


class MapNode(PacedNode[Grid]):
    sections = ("map", "belief")

    @staticmethod
    def warm_up(settings: Settings) -> None:
        warm_up()

    def __init__(self, name: str, run: Run) -> None:
        super().__init__(name, run)
        self._mapper = mapper_of(run)
        self._maps = self.publisher(topics.MAP)
        self._keyframe_requests = self.publisher(topics.KEYFRAMES_WANTED)
        self._stamp_ns = 0
        self._missing = False
        self._undrawn = self._unsaved = False
        self.subscribe(topics.KEYFRAMES, self._on_keyframes)
        self.every(DRAW_S / run.speed if run.source == "sim" else DRAW_S, self._draw)
        self.every(1.0, self._request_missing)
        self.every(SAVE_S, self._save)
        SaveMapServer(self)

    def problem(self) -> str:
        if self._missing:
            return "waiting for earlier keyframes from pose"
        if self._mapper.clipped:
            return f"the map has reached its limit of {MAX_CELLS:,} cells"
        return self.gate.problem

    def publish(self, result: Grid) -> None:
        frame = self.settings.ros.map_frame
        self._maps.publish(convert.occupancy_grid(self._stamp_ns, frame, result))

    def finish(self) -> None:
        self._draw()
        self._save()
        if self._stamp_ns:
            self.log_info(f"map saved in {self.run.map_folder}")

    def _on_keyframes(self, message: Any) -> None:
        self.health_tracker.on_input(time.monotonic_ns())
        update = convert_keyframes.graph_update_from(message)
        self._missing = not self._mapper.apply(update)
        if not self._missing:
            self._undrawn = self._unsaved = True
            if update.scans:  # a saved map's keyframes are stamped before zero, which ROS forbids
                self._stamp_ns = max(update.scans[-1].stamp_ns, 0)

    def _request_missing(self) -> None:
        if self._missing:
            self._keyframe_requests.publish(Empty())

    def _draw(self) -> None:
        if self._undrawn and (grid := self._mapper.grid()):
            self._undrawn = False
            self.offer(grid)

    def _save(self) -> None:
        if self._unsaved and (grid := self._mapper.grid()):
            save_as_latest(self.run, grid)
            self._unsaved = False
            free_m2 = np.count_nonzero(grid.cells == FREE) * grid.resolution_m**2
            self.log_info(f"{free_m2:.0f} m² mapped")
