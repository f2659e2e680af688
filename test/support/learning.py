"""Simulated driving, sealed as evidence, and the one small model that the tests share."""

import shutil
import tempfile
from contextlib import closing
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from benchmarks.bags import Messages, usual_topic
from qualia_arena_recorder.recorder import Recorder
from qualia_arena_recorder.segment import Channel, Message
from qualia_arena_recorder.store import EvidenceStore
from qualia_core.geometry.pose import Pose2, Velocity
from qualia_core.sensors.synchronizer import ScanOdomSynchronizer
from qualia_core.settings import Settings
from qualia_core.settings.robot import Disturbances
from qualia_core.settings.schema import EvidenceSettings, LearningSettings
from qualia_core.state.home import Home
from qualia_jepa_runtime.registry.registry import Registry
from qualia_jepa_runtime.training.pipeline import open_pipeline
from qualia_sim.buildings import generate
from qualia_sim.faults import FaultyWorld

SETTINGS = Settings(learning=LearningSettings(min_driving_s=60, iterations=600))


class Wanderer:
    """A simulated robot that drives a wavy line, and turns in place at an obstacle."""

    def __init__(self, seed, **disturbances):
        self.world = FaultyWorld(generate(seed), seed, Disturbances(**disturbances))
        self._synchronizer = ScanOdomSynchronizer(SETTINGS)
        self._synchronizer.add(self.world.mount)

    def readings(self, duration_s):
        world = self.world
        for _ in range(round(20 * duration_s)):
            is_clear = world.clearance_m(world.truth @ Pose2(0.35)) > 0.05
            weave = 0.6 * np.sin(world.now_ns / 1.3e9)
            world.command(Velocity(0.45, weave) if is_clear else Velocity(0, 1.2))
            yield from world.step()

    def observations(self, duration_s):
        for reading in self.readings(duration_s):
            yield from self._synchronizer.add(reading)


def record(home, duration_s, seed=0):
    """Seal a drive in a home, in segments of 30 s."""
    wanderer, messages, run_id = Wanderer(seed), Messages(), f"run-{seed}"
    with closing(EvidenceStore(home)) as store:
        recorder = Recorder(store, run_id, EvidenceSettings(segment_s=30), lambda *_: None, print)
        for reading in (wanderer.world.mount, *wanderer.readings(duration_s)):
            topic, (type_name, cdr) = usual_topic(reading), messages.serialised(reading)
            channel = Channel(topic=topic, type_name=type_name, latched=topic == "/tf_static")
            recorder.offer(Message(channel, "", max(reading.stamp_ns, 10**9), cdr))
        recorder.close()
    return home


def pipeline_in(home, settings=SETTINGS, warn=print):
    return open_pipeline(home, settings, lambda *_: None, warn)


@cache
def _trained():
    folder = tempfile.TemporaryDirectory()
    home = record(Home(Path(folder.name)), 110)
    with pipeline_in(home) as pipeline:
        sha256 = pipeline.train()
        return folder, pipeline.registry.folder.candidate(sha256)


def candidate(**manifest):
    """The shared model. A changed manifest makes it another file."""
    trained = _trained()[1]
    return replace(trained, manifest=trained.manifest.model_copy(update=manifest))


def reweighted(change):
    """The shared model, with `change(name, weight)` for each weight."""
    weights = {k: change(k, w).astype(np.float32) for k, w in candidate().weights.items()}
    return replace(candidate(), weights=weights)


def home_with_evidence(path):
    """The home that the shared model was trained in, before its evaluation."""
    return Home(shutil.copytree(_trained()[0].name, path / "home"))


def promote(home, data, now_ns=1):
    """Promote a model file without running the gates."""
    with closing(Registry(home)) as registry:
        return registry.conclude(registry.submit(data), registry.pointer().generation, [], now_ns)
