"""Which nodes there are, the order they stop in, and how soon a dead one is started again."""

from dataclasses import dataclass

from qualia_core.errors import QualiaError
from qualia_core.state.run import RobotSource

_COMMON = (  # but not rclpy, whose tracing library starts threads as it loads
    *("qualia_bringup.node_main", "qualia_core.state.flags", "qualia_core.sensors.pipeline"),
    *("qualia_core.missions", "qualia_braid.belief.arena", "qualia_braid.strand", "asyncio"),
    *("qualia_ros.cdr", "qualia_ros.convert", "qualia_ros.fastdds", "qualia_ros.topic_monitor"),
    *("qualia_ros.topics", "qualia.msg", "rcl_interfaces.msg", "rcl_interfaces.srv"),
)
_NUMBA = (*_COMMON, "qualia_core.jit", "qualia_core.mapfiles")
_SCIPY = (*_NUMBA, "scipy.ndimage", "scipy.spatial")


@dataclass(frozen=True)
class NodeSpec:
    entry: str
    outlives: tuple[str, ...] = ()
    """When the stack stops, this node keeps running until those have exited."""
    unused_imports: tuple[str, ...] = ("httpx._main",)
    """Optional modules that its libraries would load, each at several MB. They are blocked."""
    imports: tuple[str, ...] = _COMMON
    """What it imports and other nodes do too. The fork server loads these once."""
    fixed_map_entry: str = ""
    """In place of `entry`, in a run that only localizes."""


_SOURCE_NODES = ("sim", "player")
NODES = {
    "agent": NodeSpec(
        "qualia_agent.node:AgentNode", ("mission_broker", "recorder", "jepa_runtime")
    ),
    "recorder": NodeSpec(
        "qualia_arena_recorder.node:RecorderNode",
        ("mission_broker", "belief", "pose", "map", "explore", "drive", "watchdog", *_SOURCE_NODES),
    ),
    "mission_broker": NodeSpec("qualia_runners.nodes.mission_broker:BrokerNode", ("explore",)),
    "registry": NodeSpec("qualia_jepa_runtime.nodes.registry:RegistryNode"),
    "jepa_runtime": NodeSpec("qualia_jepa_runtime.nodes.runtime:RuntimeNode"),
    "belief": NodeSpec("qualia_runners.nodes.belief:BeliefNode", ("drive", *_SOURCE_NODES)),
    "pose": NodeSpec("qualia_runners.nodes.pose:PoseNode", _SOURCE_NODES, ("cffi",), _SCIPY),
    "map": NodeSpec(
        "qualia_runners.nodes.map:MapNode",
        ("pose",),
        ("cffi", "scipy.linalg.cython_blas"),
        _NUMBA,
        fixed_map_entry="qualia_runners.nodes.fixed_map:FixedMapNode",
    ),
    "explore": NodeSpec("qualia_runners.nodes.explore:ExploreNode", imports=_SCIPY),
    "obstacles": NodeSpec("qualia_runners.nodes.obstacles:ObstaclesNode", ("drive",)),
    "drive": NodeSpec("qualia_runners.nodes.drive:DriveNode"),
    "watchdog": NodeSpec("qualia_runners.nodes.watchdog:WatchdogNode", ("drive",)),
    "sim": NodeSpec("qualia_sim.node:SimNode", ("drive",), imports=_SCIPY),
    "player": NodeSpec("qualia_sim.player:PlayerNode"),
}
ALWAYS_AWAKE = {"drive", "obstacles", *_SOURCE_NODES}
"""These take every reading while the robot is parked, so that the guard is always ready."""
WATCHDOG_HOSTS = {"belief", "watchdog"}
"""Each of these runs the `cmd_vel` watchdog, and `drive` never runs without one."""


def choose_nodes(
    source: RobotSource, only: str, without: str, *, has_sources: bool = False
) -> tuple[str, ...]:
    """Apply `--only` and `--without`, which are lists with commas.

    `obstacles` runs only if the robot `has_sources` for it, and then goes wherever `drive` goes.
    """
    available = [name for name in NODES if name == source or name not in _SOURCE_NODES]
    if not has_sources:
        available.remove("obstacles")
    kept, dropped = (names.replace(",", " ").split() for names in (only, without))
    for name in (*kept, *dropped):
        if name not in available:
            raise QualiaError(f"this stack has no node {name!r}; it has {', '.join(available)}")
    chosen = (set(kept) or set(available) - {"watchdog"}) - set(dropped)
    if "drive" in chosen and not chosen & WATCHDOG_HOSTS:
        if "watchdog" in dropped:
            raise QualiaError("drive needs belief or watchdog, to stop the base if drive dies")
        chosen.add("watchdog")
    if "drive" in dropped and "obstacles" not in kept:
        chosen.discard("obstacles")
    elif has_sources and "drive" in chosen and "obstacles" not in dropped:
        chosen.add("obstacles")
    if not chosen:
        raise QualiaError("--only and --without leave no node to start")
    return tuple(name for name in available if name in chosen)


class Backoff:
    """Exponential backoff for restarts. It resets once a node has run for `HEALTHY_S`."""

    FIRST_S, MAX_S, HEALTHY_S, MAX_EXITS = 0.25, 4.0, 15.0, 5

    def __init__(self) -> None:
        self._exits = 0

    def after_exit(self, uptime_s: float) -> float:
        self._exits = 1 if uptime_s > self.HEALTHY_S else self._exits + 1
        return min(self.FIRST_S * 2.0 ** min(self._exits - 1, 16), self.MAX_S)

    @property
    def exhausted(self) -> bool:
        """Whether `--until-done` should give up, and not wait for ever."""
        return self._exits >= self.MAX_EXITS
