"""Real sealed evidence of a robot that drives straight on. A minute of it takes under 0.1 s."""

import json
from types import SimpleNamespace

import numpy as np

from benchmarks.audit import tape
from qualia_arena_recorder.audit.cause import diagnose
from qualia_arena_recorder.audit.claims import Cause, Diagnosis, Stage
from qualia_arena_recorder.audit.review import review
from qualia_arena_recorder.audit.selection import Selection
from qualia_arena_recorder.audit.signals import SignalReader
from qualia_arena_recorder.sealed import RunEvidence
from qualia_arena_recorder.segment_index import END_OF_TIME_NS, Gap
from qualia_core.geometry.pose import NS_PER_S, Pose2, Velocity
from qualia_core.sensors.readings import Odometry, RawScan, Transform
from qualia_core.settings import Settings
from qualia_core.state.site import MapPose
from qualia_ros import topics

DAY_NS, STEP_NS, SPEED_MPS = 86_400 * NS_PER_S, NS_PER_S // 2, 0.4
BEAMS = 360


def read(home, run_id):
    """The arguments of `review`, for a whole run."""
    evidence, reader = RunEvidence(home, run_id), SignalReader()
    gaps = []
    for record in evidence.read():
        if isinstance(record, Gap):
            gaps.append(record)
            reader.add_gap(record)
        else:
            reader.add(record)
    listed = evidence.index.between(0, END_OF_TIME_NS)
    segments = [each for each in listed if not isinstance(each, Gap) and not evidence.check(each)]
    signals = reader.finish()
    return home, Selection(evidence, 0, END_OF_TIME_NS, segments, gaps), signals, diagnose(signals)


class WearingRobot:
    def __init__(self, home):
        self.home, self.runs = home, 0
        self.now_ns = 1_800_000_000 * NS_PER_S
        self._random = np.random.default_rng(0)

    def run(self, *segments, days=1, **about):
        """Each segment is a dict for `_drive`, or a duration. Returns the run's id."""
        self.runs, self.now_ns = self.runs + 1, self.now_ns + round(days * DAY_NS)
        run_id, settings = f"run-{self.runs}", Settings()
        run = SimpleNamespace(id=run_id, home=self.home, settings=settings, started_unix_ns=0)
        self._tape, self._wheels_m, self._ground_m = tape.Tape(run, self), 0, 0
        about = {"source": "robot", "map_path": "/maps/office/map.yaml"} | about
        about["settings"] = settings.model_dump(mode="json")
        self._tape.publish(topics.RUN_INFO, data=json.dumps({"run": about}))
        mount = Transform.planar(0, "base_link", "laser", Pose2(), static=True)
        self._tape.publish_reading(topics.TF_STATIC, mount)
        for each in segments:
            self._drive(**each if isinstance(each, dict) else {"duration_s": each})
            self._tape.seal()
        self._tape.close()
        return run_id

    def segment(self, run_id, number=0):
        return self.home.evidence / run_id / f"{run_id}_{number}.mcap"

    def audit(self, run_id, cause=None, today=None):
        """`cause` gives fields of one to report, in place of the diagnosis."""
        home, selection, signals, diagnosis = read(self.home, run_id)
        if cause is not None:
            step = 4 * cause.get("at_s", 12)
            at_ns, x = int(signals.times_ns[step]), cause.get("x", 5.0)
            found = Cause(
                **{"stage": Stage.SENSORS, "symptom": "scan_late", "text": "Late"} | cause,
                start_ns=at_ns,
                end_ns=at_ns + NS_PER_S,
                pose=MapPose(x=x, y=0.0),
                probability=1,
                is_sure=True,
                odds={},
                citations=[signals.cite("scan", step)],
            )
            diagnosis = Diagnosis(cause=found, story=[found])
        return review(home, selection, signals, diagnosis, today=today)

    def _drive(self, duration_s=30, dirt=0, slip=0, late_s=0.01, speed_mps=SPEED_MPS, after_days=0):
        """Several of `late_s` make as many scans at a time, each with its own pose."""
        self.now_ns += round(after_days * DAY_NS)
        for _ in range(2 * duration_s):
            stamp_ns = self.now_ns = self.now_ns + STEP_NS
            self._wheels_m += speed_mps / 2
            self._ground_m += speed_mps / 2 * (1 - slip)
            wheels = Pose2(self._wheels_m), Velocity(speed_mps, 0)
            self._tape.publish_reading(
                topics.ODOM, Odometry(stamp_ns, "odom", "base_link", *wheels)
            )
            ranges = self._random.normal(2, 0.01, BEAMS).astype(np.float32)
            ranges[self._random.random(BEAMS) < dirt] = np.inf
            for each_s in np.atleast_1d(late_s).tolist():
                scan = RawScan(self.now_ns, "laser", 0, 2 * np.pi / BEAMS, 0, 0.1, 8, ranges)
                self._tape.publish_reading(topics.SCAN, scan)
                self.now_ns += round(each_s * NS_PER_S)
                placed = {"pose": tape.pose(self._ground_m, 0)}
                self._tape.publish(topics.POSE, header=tape.header(scan.stamp_ns), pose=placed)
            self.now_ns = stamp_ns
