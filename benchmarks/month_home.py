"""Builds the home of a robot that has driven day and night for a month.

The evidence is as a Qualia that never pruned its catalog and never released a pin would have left
it. Its receipts are signed and chained. Its segments are sparse files of the usual size and the
right hash, which hold no messages. The other stores are filled through their own classes.
"""

import hashlib
import os
import shutil
import tempfile
import time
from contextlib import closing
from pathlib import Path

from qualia_agent.journal import Journal
from qualia_arena_recorder.catalog_schema import MIGRATIONS
from qualia_arena_recorder.metadata import BagMetadata, Span
from qualia_arena_recorder.receipts import Keys, Receipt, Seal, receipt_path
from qualia_arena_recorder.segment import Channel
from qualia_braid.events import EvidenceSealed
from qualia_core.geometry.pose import NS_PER_S
from qualia_core.missions import MissionRequest
from qualia_core.rfc3339 import rfc3339
from qualia_core.settings.evidence import EvidenceSettings
from qualia_core.state.home import Home
from qualia_core.storage.database import open_database
from qualia_core.waypoint_results import WaypointResult
from qualia_jepa_runtime.registry.records import Gate
from qualia_jepa_runtime.registry.registry import Registry
from qualia_ros import topics
from qualia_runners.missions.store import MissionStore, StoredMission

SEGMENT_BYTES, SEGMENT_NS = 2_000_000, 60 * NS_PER_S
DAYS_A_RUN, INCIDENT_EVERY = 10, 30
EVENTS, MISSIONS, WAYPOINTS, ROUNDS = 3600, 400, 2, 40  # a day
MODEL_BYTES = 200_000
COUNTS = [
    (Channel(topic=f"/{t.name.lstrip('/')}", type_name=t.type_name, latched=False), 600)
    for t in topics.TOPICS
    if t.recorded
]


def build(home, days):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:  # where an fsync costs nothing
        for fill in (_journal, _missions, _models):
            fill(Home(Path(folder)), days)
            shutil.copytree(folder, home.path, dirs_exist_ok=True)
            for path in Path(folder).iterdir():
                shutil.rmtree(path) if path.is_dir() else path.unlink()
    for path in home.path.glob("catalog.sqlite*"):  # the registry's, and empty
        path.unlink()
    _evidence(home, days)


def _evidence(home, days):
    keys, count, previous = Keys(home.path / "keys"), days * 1440, ""
    first_ns, spans = time.time_ns() - count * SEGMENT_NS, {}
    unpinned = EvidenceSettings().quota_mb * 1e6 / SEGMENT_BYTES - count / INCIDENT_EVERY
    zeros = hashlib.sha256(bytes(SEGMENT_BYTES - 8))
    with closing(open_database(home.catalog, MIGRATIONS[:1])) as catalog, catalog:
        for index in range(count):
            run, number = divmod(index, DAYS_A_RUN * 1440)
            run_id, start_ns, tail = f"month-{run}", first_ns + index * SEGMENT_NS, b"%8d" % index
            (digest := zeros.copy()).update(tail)
            seal = Seal(
                sha256=digest.hexdigest(),
                size_bytes=SEGMENT_BYTES,
                start_ns=start_ns,
                end_ns=start_ns + SEGMENT_NS - 1,
                counts=COUNTS,
                sequence=index + 1,
                previous=previous,
                run_id=run_id,
                name=f"{run_id}_{number}.mcap",
                salvaged=False,
            )
            body = seal.model_dump_json(exclude={"thinned", "pictures"})
            receipt = Receipt(body=body, signature=keys.sign(body))
            previous, is_pinned = receipt.digest, index % INCIDENT_EVERY == 0
            is_kept = is_pinned or index >= count - max(unpinned, 1)
            catalog.execute(
                "INSERT INTO segments VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, 1)",
                (
                    *(seal.sequence, run_id, seal.name, seal.sha256, SEGMENT_BYTES, start_ns),
                    *(seal.end_ns, body, receipt.signature),
                    None if is_kept else keys.sign(f"expired {previous}"),
                ),
            )
            if is_pinned:
                catalog.execute("INSERT INTO pins VALUES (?, 'hazard')", (seal.sha256,))
            if is_kept:
                _write_segment(home.evidence / run_id / seal.name, tail, receipt)
                span = Span(seal.name, start_ns, seal.end_ns, 600 * len(COUNTS))
                spans.setdefault(run_id, []).append(span)
        catalog.execute("DROP TRIGGER pin_on_incident")  # it would read every row for each
        catalog.execute("INSERT INTO incidents SELECT '', 0, 0, reason FROM pins")
        catalog.execute(MIGRATIONS[0][MIGRATIONS[0].index("CREATE TRIGGER pin_on_incident") :])
    for run_id, kept in spans.items():
        BagMetadata(home.evidence / run_id, kept, [(c, n * len(kept)) for c, n in COUNTS])


def _write_segment(path, tail, receipt):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        os.pwrite(file.fileno(), tail, SEGMENT_BYTES - len(tail))
    receipt_path(path).write_text(receipt.model_dump_json(indent=2))


def _journal(home, days):
    with closing(Journal(home.journal, "month")) as journal:
        for number in range(days * EVENTS):
            event = EvidenceSealed(sha256=f"{number:064}")
            journal.dispatch(event, time.time_ns(), f"evidence/month_{number}.mcap")


def _missions(home, days):
    places = [{"x": float(number), "y": 1.0} for number in range(8)]
    order = MissionRequest(kind="patrol", waypoints=places)
    with closing(MissionStore(home.missions, "month")) as store:
        for day in range(days):
            ids = [f"patrol-{day}-{number}" for number in range(MISSIONS)]
            fields = {"kind": "patrol", "status": "completed", "order": order, "run_id": "month"}
            store.write(StoredMission(id=each, key=each, **fields) for each in ids)
            store.report(lambda *_: None)
            fields = {"lap": 0, "waypoint": "door", "status": "completed", "pose": None}
            store.results.write(
                WaypointResult(mission=each, leg=leg, index=leg, time=rfc3339(0), **fields)
                for each in ids
                for leg in range(WAYPOINTS)
            )
            store.prune()


def _models(home, days):
    gates = [Gate(name=f"gate {n}", passed=False, figure=0.5, wanted="over 1") for n in range(15)]
    with closing(Registry(home)) as registry:
        for _ in range(days * ROUNDS):
            registry.conclude(registry.submit(os.urandom(MODEL_BYTES)), 0, gates, time.time_ns())
