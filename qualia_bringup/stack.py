"""The one description of the stack, behind both `qualia up` and `launch/stack.launch.py`."""

import os
import socket
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from qualia_agent.http.port import listen
from qualia_agent.http.tls import certificate_of
from qualia_braid.belief.arena import ARENA_SIZE
from qualia_braid.endpoint import Endpoint
from qualia_bringup.dds_domain import isolated, private_domain
from qualia_bringup.initial_pose import initial_pose_of
from qualia_bringup.node_table import WATCHDOG_HOSTS, choose_nodes
from qualia_bringup.ros_arguments import LOG_LEVELS, RosArguments, log_level_rules
from qualia_core.errors import CorruptFileError, QualiaError
from qualia_core.geometry.grid import FREE, OCCUPIED, Grid
from qualia_core.logs import open_log
from qualia_core.mapfiles import load_map
from qualia_core.settings import Settings, load_settings
from qualia_core.settings.parameter_file import NODE_NAMES, absolute
from qualia_core.settings.profiles import robot_profiles
from qualia_core.state import flags, given_map
from qualia_core.state.home import SCOPES, Home
from qualia_core.state.run import RobotSource, Run
from qualia_core.state.saved_maps import SavedMaps, remove_abandoned_drafts
from qualia_core.state.site import Site
from qualia_core.state.site_edits import site_of
from qualia_core.storage.files import write_model
from qualia_core.storage.shared_memory import PREFIX, owned_region
from qualia_ros.compile_messages import ros_environment
from qualia_ros.stack_environment import store_environment
from qualia_runners.missions.kinds import check_plugins

STOP_TIMEOUT_S = 30
"""How long the nodes get to save their work before they are killed."""


@dataclass(frozen=True, kw_only=True)
class Request:
    """What the user asked for. The fields are `qualia up`'s flags."""

    sim: bool = False
    plan: Path | None = None
    play: Path | None = None
    saved_map: str | None = None
    extend: bool = False
    initial_pose: str | None = None
    speed: float = 1.0
    seed: int = 0
    until_done: bool = False
    only: str = ""
    without: str = ""
    home: Path | None = None
    port: int | None = None
    listen: str | None = None
    robot: str | None = None
    config: Path | None = None
    namespace: str | None = None
    use_sim_time: bool | None = None
    log_level: str = ""
    ros_arguments: Sequence[str] = ()
    """`--ros-args`, and the words after it."""
    parameters: Mapping[str, object] = field(default_factory=dict)
    """Settings by dotted key, from an enclosing launch file. They override only the profile."""

    def source(self) -> RobotSource:
        if self.sim and self.play:
            raise QualiaError("give --sim or --play, not both")
        if self.plan and not self.sim:
            raise QualiaError(f"a floor plan needs --sim: try --sim {self.plan}")
        if self.extend and self.saved_map is None:
            raise QualiaError("--extend needs a map to extend: give --map too")
        if self.initial_pose is not None and self.saved_map is None:
            raise QualiaError("--initial-pose is a pose in a saved map: give --map too")
        if not 0 < self.speed < float("inf"):
            raise QualiaError(f"--speed must be above 0, not {self.speed}")
        if self.seed < 0:
            raise QualiaError(f"--seed must be 0 or more, not {self.seed}")
        if self.log_level.lower() not in ("", *LOG_LEVELS):
            levels = ", ".join(LOG_LEVELS)
            raise QualiaError(f"the log level must be one of {levels}, not {self.log_level!r}")
        return "sim" if self.sim else "player" if self.play else "robot"

    def settings(self) -> Settings:
        flags = {
            "agent.port": self.port,
            "agent.listen": self.listen,
            "ros.namespace": self.namespace,
            "ros.use_sim_time": self.source() != "robot" or self.use_sim_time,
        }
        arguments = RosArguments.split(self.ros_arguments)
        arguments.check_names(self.only.replace(",", " ").split() or NODE_NAMES)
        load = partial(load_settings, self.config, flags, self.robot, inherited=self.parameters)
        settings = load(arguments=arguments.layers())
        if arguments.misses(namespace := absolute(settings.ros.namespace)):
            return load(arguments=arguments.layers(namespace))
        return settings

    def is_simulated(self) -> bool:
        """Whether it follows `/clock`: with our simulator, another simulator or a replay."""
        return self.settings().ros.use_sim_time


@dataclass(frozen=True)
class Stack:
    """An open run, and the environment and ROS arguments for its nodes."""

    run: Run
    environment: dict[str, str]
    request: Request = field(default_factory=Request)

    def command(self, node: str) -> list[str]:
        rules = RosArguments.split(self.request.ros_arguments).rules
        return node_command(self.run, node, [*self.log_level_rules(node), *rules])

    def log_level_rules(self, node: str) -> list[str]:
        level = self.request.log_level.lower()
        return log_level_rules(level, node, self.run.settings.ros.namespace)

    def restore_run_file(self) -> None:
        """Rewrite `run.json` if it is missing or corrupt. Call it before each start of a node."""
        with suppress(QualiaError, OSError):  # the node will report the error, and be restarted
            try:
                Run.load(self.run.folder)
            except (CorruptFileError, FileNotFoundError):
                self.run.save()

    def needs_watchdog(self, started: Iterable[str]) -> bool:
        """Whether `drive` has joined by itself, so that the launcher must start `watchdog` too."""
        pid_of = self.run.pid_of
        with suppress(OSError):
            if WATCHDOG_HOSTS.isdisjoint(started):
                return bool(pid_of("drive")) and not pid_of("watchdog")
        return False


def node_command(run: Run, node: str, rules: Sequence[str] = ()) -> list[str]:
    command = [sys.executable, "-m", "qualia_bringup.node_main", node, str(run.folder)]
    return [*command, "--ros-args", *rules] if rules else command


def node_environment(run: Run, log_info: Callable[[str], None]) -> dict[str, str]:
    defaults = {
        "OPENBLAS_NUM_THREADS": "1",  # our matrices are tiny, and idle BLAS threads spin
        "MALLOC_ARENA_MAX": "1",  # or each of the middleware's threads keeps its own free memory
        "RCUTILS_CONSOLE_OUTPUT_FORMAT": "{message}",
        "ROS_LOG_DIR": str(run.folder / "logs"),
    }
    environment = defaults | ros_environment(log_info, run.home)
    if run.source == "robot":
        return environment | {"ROS_DOMAIN_ID": str(run.ros_domain)}
    return isolated(environment, run.ros_domain)


@contextmanager
def open_run(request: Request, log_info: Callable[[str], None]) -> Iterator[Stack]:
    """Check the request, and hold the home, the shared memory and the ROS domain for one run."""

    def warn(text: str) -> None:
        log_info(f"warning: {text}")

    run = _plan_run(request, warn)
    given = _read_given_map(run.home, run.map_path, warn) if run.map_path else None
    if given and request.initial_pose is not None:
        run = run.model_copy(update={"initial_pose": initial_pose_of(request.initial_pose, *given)})
    with ExitStack() as held:
        held.enter_context(run.home.locked(run.id))
        run.home.await_orphans(STOP_TIMEOUT_S)
        if "agent" in run.nodes:
            check_ports(run)
        if run.source != "robot":
            domain = held.enter_context(private_domain(str(run.home.path)))
            run = run.model_copy(update={"ros_domain": domain})
        environment = node_environment(run, log_info)
        held.enter_context(owned_region(run.shm_name, ARENA_SIZE))
        run.folder.mkdir(parents=True)
        store_environment(run, environment)
        run.save()
        if given:
            given_map.store(run, given[0])
            run.map_folder.mkdir(parents=True)
            write_model(run.site_path, given[1])
        del given  # it may be 64 MB
        for scope in SCOPES:
            run.home.token(scope)
        run.home.prune_old_runs(run.id, run.settings.evidence.runs_kept)
        remove_abandoned_drafts(run.home.saved_maps)
        log_info(f"run {run.id} in {run.home.path}, ROS domain {run.ros_domain}")
        if run.map_path:
            log_info(f"the map is {run.map_path}")
        if "agent" in run.nodes:
            announce_page(run, log_info)
        if run.source == "robot" and "drive" in run.nodes:
            if not (robot := run.settings.robot).size_given:
                log_info(
                    f"warning: no size was given, so the robot is treated as a disc of "
                    f"{robot.radius_m:g} m radius that may drive at {robot.max_speed_mps:g} m/s. "
                    f"Set robot.radius_m or robot.footprint, or name the robot with --robot "
                    f"(robot:= under ros2 launch): {', '.join(robot_profiles())}"
                )
            log_info(_how_to_arm(run))
        if "drive" in run.nodes and (stop := flags.stop_of(run.home)):
            log_info(f"the robot is stopped, until `qualia arm` ({stop})")
        yield Stack(run, environment, request)


def _how_to_arm(run: Run) -> str:
    if run.arms_itself:
        return "disarmed until the robot is localized: waking.arm then lets it move"
    if not run.map_path:
        return "disarmed: `qualia arm`, then `qualia mission resume`, starts exploring"
    return "disarmed: `qualia arm` lets it move"


def check_ports(run: Run) -> None:
    agent = run.settings.agent
    with listen(agent.port):
        if network := agent.network_address:
            listen(network[1], network[0]).close()
            certificate_of(run.home, agent)


def endpoints_of(run: Run, token: str = "") -> list[Endpoint]:
    """Loopback, and then the TLS listener if there is one."""
    agent = run.settings.agent
    endpoints = [Endpoint(agent.local_address, token)]
    if agent.network_address:
        host, port = agent.network_address
        host = socket.gethostname() if host in ("0.0.0.0", "::") else host
        address = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
        endpoints.append(Endpoint(address, token, certificate_of(run.home, agent).fingerprint))
    return endpoints


def announce_page(run: Run, log_info: Callable[[str], None]) -> None:
    """A token goes only to a terminal, and never to `log_info`, which may be writing a log file."""
    for endpoint in endpoints_of(run):
        certificate = endpoint.fingerprint and f" (certificate SHA-256 {endpoint.fingerprint})"
        log_info(f"the operator page is at {endpoint.address}/{certificate}")
    if sys.stderr.isatty():
        for endpoint in endpoints_of(run, run.home.token("admin")):
            print(f"qualia: to command the robot too, open {endpoint.link}", file=sys.stderr)
    else:
        log_info("`qualia link` prints a link that can also command the robot")


def _read_given_map(home: Home, path: Path, warn: Callable[[str], None]) -> tuple[Grid, Site]:
    grid = load_map(path, warn)
    if not all(any(kind in row for row in grid.cells) for kind in (FREE, OCCUPIED)):
        raise QualiaError(f"{path} needs both floor and walls to localize a robot in it")
    return grid, site_of(home, path)


def _find_map(request: Request, home: Home) -> Path | None:
    """A name that this home lacks may have been saved in the other default home."""
    if (name := request.saved_map) is None:
        return None
    stores = map(SavedMaps, (home, *Home.candidates(request.home)))
    return next((maps for maps in stores if name in maps.names()), SavedMaps(home)).find(name)


def _plan_run(request: Request, warn: Callable[[str], None]) -> Run:
    source, settings = request.source(), request.settings()
    if source != "robot":  # they would drive the real base
        docking = settings.docking.model_copy(update={"dock_command": "", "undock_command": ""})
        settings = settings.model_copy(update={"docking": docking})
    if not (domain := os.environ.get("ROS_DOMAIN_ID", "").strip() or "0").isdecimal():
        raise QualiaError(f"ROS_DOMAIN_ID must be a number, not {domain!r}")
    has_sources = bool(settings.obstacles.topics) and source != "player"
    nodes = choose_nodes(source, request.only, request.without, has_sources=has_sources)
    if {"agent", "mission_broker", "explore"}.intersection(nodes):
        check_plugins(settings)
    required = {"player"} if request.play else {"explore", "mission_broker"}
    if request.until_done and (missing := required - set(nodes)):
        raise QualiaError(f"--until-done would never end without {' and '.join(sorted(missing))}")
    if request.until_done and request.saved_map and not request.play:
        raise QualiaError("--until-done would never end: nothing explores a saved map by itself")
    if request.plan and not (load_map(request.plan, warn).cells == FREE).any():
        raise QualiaError(f"{request.plan} has no floor: floor is white, and grey 205 is unknown")
    home = Home.for_run(request.home, simulated=request.is_simulated())
    source_path = request.plan or request.play
    shm_name = os.environ.get("QUALIA_SHM_NAME", "").removeprefix("/")
    if "/" in shm_name or shm_name in (".", "..") or len(os.fsencode(shm_name)) > 250:
        raise QualiaError(f"QUALIA_SHM_NAME must be a short name with no slash, not {shm_name!r}")
    run_id = Run.new_id()
    return Run(
        id=run_id,
        home=home,
        settings=settings,
        nodes=nodes,
        source=source,
        source_path=source_path.absolute() if source_path else None,
        map_path=_find_map(request, home),
        extend=request.extend,
        has_odometry=not request.play or open_log(request.play, ros=settings.ros).has_odometry,
        speed=request.speed,
        seed=request.seed,
        shm_name=shm_name or PREFIX + run_id,
        launcher_pid=os.getpid(),
        ros_domain=int(domain),
    )
