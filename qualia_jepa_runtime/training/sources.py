"""The training data's sources: the recorder's sealed segments, and logs given with `--from`."""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass
from enum import Enum
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from qualia_arena_recorder.segment import sha256_of
from qualia_core.errors import QualiaError
from qualia_core.logs import open_log
from qualia_core.logs.formats import list_bag
from qualia_core.sensors.pipeline import SensorPipeline
from qualia_core.sensors.scans import Observation
from qualia_core.settings import Settings
from qualia_core.storage.files import write_atomically
from qualia_jepa_runtime.registry.pins import FOR_TRAINING, sealed_files, set_pins
from qualia_jepa_runtime.registry.registry import Registry
from qualia_jepa_runtime.training.dataset import Dataset, extract
from qualia_runners.calibration.calibrator import Calibrator

CACHE_VERSION = 1
MAX_SOURCES = 40
MAX_CACHE_BYTES = 100_000_000
SPARE_SURVEYS = 1000
READING_SETTINGS: dict[str, Any] = {
    "robot": {"radius_m", "footprint"},
    "lidar": True,
    "ros": {
        "scan_topic",
        "extra_scan_topics",
        "cloud_min_height_m",
        "cloud_max_height_m",
        "odom_topic",
    },
}


class Stage(Enum):
    READING = "Reading evidence"
    TRAINING = "Training"
    EVALUATING = "Evaluating"


Warn = Callable[[str], None]
Progress = Callable[[Stage, float], None]
"""Takes the current stage, and the fraction of it that is done."""


@dataclass(frozen=True)
class LogSource:
    """One log, and its files by the SHA-256 that each had when it was sealed."""

    log: Path
    files: dict[str, Path]


class TrainingSources:
    def __init__(self, registry: Registry, settings: Settings, warn: Warn) -> None:
        self._registry, self._settings, self._warn = registry, settings, warn
        self._database, self._home = registry.database, registry.folder.home
        self._cache = registry.folder.path / "datasets"

    def seal_log(self, path: Path) -> None:
        """Record a log's hashes. The log is not copied."""
        log = (path.parent if path.name == "metadata.yaml" else path).resolve()
        if not open_log(path, ros=self._settings.ros).has_odometry:
            raise QualiaError(f"{path} has no odometry, so there are no actions to learn from")
        files = list_bag(log)[0] if log.is_dir() else [log]
        rows = [(sha256_of(file), str(file), str(log)) for file in files]
        with self._registry.transaction():
            self._database.execute("DELETE FROM logs WHERE log = ?", (str(log),))
            self._database.executemany("REPLACE INTO logs VALUES (?, ?, ?)", rows)

    def sources(self) -> list[LogSource]:
        """Oldest first, with the `--from` logs last. A copy of our own evidence counts once."""
        sealed = sealed_files(self._home)
        logs: dict[str, dict[str, Path]] = {}
        for sha256, file, log in self._database.execute("SELECT * FROM logs ORDER BY rowid"):
            logs.setdefault(log, {})[sha256] = Path(file)
        named = [LogSource(Path(log), files) for log, files in logs.items()]
        named = [source for source in named if not source.files.keys() <= sealed.keys()]
        copied = {sha256 for source in named for sha256 in source.files}
        own = sealed_files(self._home, with_thinned=False)  # the others hold no driving
        return [LogSource(p, {sha: p}) for sha, p in own.items() if sha not in copied] + named

    def verify(self, cited: Iterable[str]) -> Iterator[str]:
        """Yields a problem for each hash that does not match an unchanged sealed file."""
        files = sealed_files(self._home)  # a workstation cites a run's thinned segments too
        files |= {sha: file for source in self.sources() for sha, file in source.files.items()}
        for sha256 in cited:
            if sha256 not in files:
                yield f"{sha256[:12]} was never sealed here"
            elif problem := _verify(sha256, files[sha256]):
                yield problem

    def index_new(self, progress: Progress) -> None:
        """Read each new source, and record how much driving it holds."""
        known, sources = self._indexed(), {self._key(source): source for source in self.sources()}
        # A key that is not in use has expired, or belongs to other settings, which may come back.
        if stale := [(key,) for key in known if key not in sources][
            : -len(sources) - SPARE_SURVEYS
        ]:
            with self._registry.transaction():
                self._database.executemany("DELETE FROM surveys WHERE source = ?", stale)
        new = [s for key, s in sources.items() if key not in known and s.log.exists()]
        for done, source in enumerate(new):
            if dataset := self._read(source, partial(_reading, progress, done, len(new))):
                row = self._key(source), dataset.driving_s
                with self._registry.transaction():
                    self._database.execute("REPLACE INTO surveys VALUES (?, ?, 0)", row)

    def load_dataset(self, progress: Progress) -> tuple[Dataset, list[str]]:
        """The newest sources and an even sample of the older ones, with their files' hashes."""
        known = self._indexed()
        sources = [s for s in self.sources() if known.get(self._key(s)) and s.log.exists()]
        if len(sources) > MAX_SOURCES:
            half = MAX_SOURCES // 2
            older = np.linspace(0, len(sources) - half - 1, half).astype(int)
            sources = [sources[i] for i in older] + sources[-half:]
        set_pins(self._home, FOR_TRAINING, [sha for s in sources for sha in s.files])
        parts, cited = [], []
        for done, source in enumerate(sources):
            if dataset := self._read(source, partial(_reading, progress, done, len(sources))):
                parts.append(dataset)
                cited += list(source.files)
        for path in set(self._cache.glob("*")) - set(map(self._cached, sources)):
            path.unlink()
        return Dataset.joined(parts), cited

    def mark_learned(self) -> None:
        with self._registry.transaction():
            self._database.execute("UPDATE surveys SET learned = 1 WHERE NOT learned")

    def _indexed(self) -> dict[str, float]:
        return dict(self._database.execute("SELECT source, driving_s FROM surveys ORDER BY rowid"))

    def _key(self, source: LogSource) -> str:
        """Includes the settings, since they change what is extracted from the same files."""
        settings = self._settings.model_dump_json(include=READING_SETTINGS)
        text = f"{CACHE_VERSION} {sorted(source.files)} {settings}"
        return hashlib.sha256(text.encode()).hexdigest()

    def _cached(self, source: LogSource) -> Path:
        return self._cache / f"{self._key(source)}.safetensors"

    def _read(self, source: LogSource, progress: Callable[[float], None]) -> Dataset | None:
        for sha256, file in source.files.items():
            if problem := _verify(sha256, file):
                self._warn(f"skipping evidence: {problem}")
                return None
        with suppress(OSError, safetensors.SafetensorError):  # it is only a cache
            return Dataset(**safetensors.numpy.load(self._cached(source).read_bytes()))
        # A model's actions are the wheels' own, as it gets them live.
        ros = self._settings.ros.model_copy(update={"imu_topic": "none"})
        settings = self._settings.model_copy(update={"ros": ros})
        # Naming the lidar keeps the obstacle sensors' scans from being merged with its own.
        scan_topic = ros.scan_topic if settings.obstacles.scan_topics else None
        try:
            log = open_log(source.log, scan_topic=scan_topic, ros=ros)
        except QualiaError:  # a segment from before the lidar started holds no scans
            return None

        def observations() -> Iterator[Observation]:
            pipeline = SensorPipeline(settings, on_sweep=Calibrator(settings.lidar).add)
            for observation in pipeline.observe(log.readings()):
                progress(log.progress)
                yield observation

        dataset = extract(observations() if log.has_odometry else ())
        for warning in log.warnings:
            self._warn(warning)
        if dataset.driving_s:
            self._cache.mkdir(exist_ok=True)
            write_atomically(self._cached(source), safetensors.numpy.save(asdict(dataset)))
            self._trim_cache()
        return dataset

    def _trim_cache(self) -> None:
        room_bytes = MAX_CACHE_BYTES
        for path in sorted(self._cache.iterdir(), key=lambda path: -path.stat().st_mtime_ns):
            if (room_bytes := room_bytes - path.stat().st_size) < 0:
                path.unlink()


def _reading(progress: Progress, done: int, total: int, fraction: float) -> None:
    progress(Stage.READING, (done + fraction) / total)


def _verify(sha256: str, file: Path) -> str:
    try:
        return "" if sha256_of(file) == sha256 else f"{file} has changed since it was sealed"
    except OSError as error:
        return f"{file} is missing ({error.strerror})"
