"""The fault run's client: it keeps the stack busy, and audits all that was acknowledged."""

import itertools
import json
import shutil
import sqlite3
import tempfile
import threading
from collections import Counter
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import httpx
from mcap.reader import make_reader
from mcap_ros2.decoder import DecoderFactory
from rosbags.highlevel import AnyReader

from qualia_arena_recorder.pictures import find_picture
from qualia_arena_recorder.store import EvidenceStore
from qualia_arena_recorder.verify import verify_evidence
from qualia_core.geometry.pose import NS_PER_S
from qualia_sim.world import TICK_NS

OPEN = ("queued", "running", "paused")
QUERIES = {
    "journal.sqlite": "SELECT body FROM events",
    "missions.sqlite": "SELECT key FROM missions",
    # Their receipts are gone, so a rebuilt catalog does not know them.
    "catalog.sqlite": "SELECT sha256 FROM segments WHERE expiry_signature IS NOT NULL",
}


class Ledger:
    def __init__(self, rig):
        self._rig = rig
        self._events, self._missions = [], []
        self._in_damaged = {name: [] for name in QUERIES}
        self._recorder_kills, self._endings = [], {}
        self._pictures, self._expired_pictures, self._lost_pictures = set(), set(), set()
        self._turn, self._over = threading.Lock(), threading.Event()
        self._threads = [
            threading.Thread(target=work) for work in (self._post_events, self._post_missions)
        ]
        self.summary = ""

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_):
        self._over.set()
        for thread in self._threads:
            thread.join()

    def wait_for_a_mission(self):
        before = self._rig.commands_obeyed()
        self._rig.until(
            lambda: self._rig.commands_obeyed() > before + 10, "the robot to be under way"
        )

    def wait_for_each_kind(self):
        """Until one mission of each kind has been completed, from now on."""
        self._read_missions()
        earlier = set(self._endings)

        def are_completed():
            self._read_missions()
            later = {self._endings[each] for each in self._endings.keys() - earlier}
            return all(f"{order['kind']} completed" in later for order in self._rig.orders)

        self._rig.until(are_completed, "a mission of each kind to be completed", timeout_s=600)

    @contextmanager
    def quiet(self):
        with self._turn:
            yield

    @contextmanager
    def expiring(self):
        """A full disk expires evidence, so its pictures are looked for first."""
        self.audit_pictures()
        yield
        self._read_missions()
        self._expired_pictures |= self._pictures

    def audit_pictures(self):
        self._read_missions()
        kept = self._pictures - self._expired_pictures
        self._lost_pictures |= {sha for sha in kept if not find_picture(self._rig.home, sha)}

    def _read_missions(self):
        with closing(sqlite3.connect(self._rig.home.missions)) as database:
            for (record,) in database.execute("SELECT record FROM waypoint_results"):
                self._pictures |= {task["picture"] for task in json.loads(record)["tasks"]} - {None}
            for (record,) in database.execute("SELECT record FROM missions WHERE NOT is_open"):
                mission = json.loads(record)
                self._endings[mission["id"]] = f"{mission['kind']} {mission['code'] or 'completed'}"

    def note_store_before_damage(self, path):
        """What a destroyed store held cannot be in its successor, and is counted apart."""
        if path.name in QUERIES:
            with tempfile.TemporaryDirectory() as folder:
                for part in filter(Path.exists, (path, Path(f"{path}-wal"))):
                    shutil.copy(part, folder)
                self._in_damaged[path.name] += _rows(Path(folder) / path.name)

    def note_recorder_kill(self):
        """Which segment is open, and the stamp of the newest odometry that has been sent."""
        sent_ns = NS_PER_S + len(self._rig.sim_commands()) * TICK_NS
        for path in self._rig.run.evidence_folder.glob("*.partial"):
            self._recorder_kills.append((path.with_suffix(""), sent_ns))

    def _acknowledged(self, http, route, body, key):
        """Resend until it is acknowledged, as a careful client would."""
        headers = {
            "Idempotency-Key": key,
            "Authorization": f"Bearer {self._rig.home.token('admin')}",
        }
        while not self._over.wait(0.1):
            with self._turn, suppress(httpx.HTTPError):
                return http.post(route, json=body, headers=headers).raise_for_status()
        return None

    def _post_events(self):
        with httpx.Client(base_url=self._rig.url, trust_env=False, timeout=1) as http:
            for tag in map("note-{}".format, itertools.count()):
                if not self._acknowledged(http, "/braid", {"event": tag}, tag):
                    return
                self._events.append(tag)

    def _post_missions(self):
        with httpx.Client(base_url=self._rig.url, trust_env=False, timeout=1) as http:
            while not self._over.wait(0.5):
                if sum(m["status"] in OPEN for m in self._rig.get("/missions") or []) < 2:
                    count, orders = len(self._missions), self._rig.orders
                    key, order = f"m{count}", orders[count % len(orders)]
                    if self._acknowledged(http, "/missions", order, key):
                        self._missions.append(key)

    def settle(self):
        """Stop the stack, and return what is wrong."""
        rig = self._rig
        self.__exit__()

        def agrees():
            braid, missions = rig.get("/braid"), rig.get("/missions")
            return braid and braid["open_missions"] == sum(
                m["status"] in OPEN for m in missions or []
            )

        rig.until(agrees, "the braid to agree with the broker")
        findings = [] if rig.stop() == 0 else ["the stack did not stop cleanly"]
        events = self._audit("journal.sqlite", findings)
        self._audit("missions.sqlite", findings)
        self.audit_pictures()
        findings += [f"picture {sha} is lost" for sha in self._lost_pictures]
        sealed = {json.loads(body).get("sha256") for body in events} - {None}
        sealed -= (expired := set(self._in_damaged["catalog.sqlite"]))
        with closing(EvidenceStore(rig.home)) as store:
            findings += verify_evidence(store)
            entries = store.catalog.entries()
        findings += [
            f"sealed segment {sha} is lost" for sha in sealed - {e.seal.sha256 for e in entries}
        ]
        for folder in rig.home.evidence.iterdir():
            with AnyReader([folder]) as bag:
                for connection, _, cdr in bag.messages():
                    bag.deserialize(cdr, connection.msgtype)
        expired |= {entry.seal.sha256 for entry in entries if entry.expiry_signature}
        losses_s = self._losses_s(entries)
        output = rig.log.read_text()
        findings += [
            line for line in output.splitlines() if "collision at" in line or "Traceback" in line
        ]
        if findings:
            print(output)
        self.summary = (
            f"Acknowledged: {len(self._events)} events and {len(self._missions)} missions; "
            f"{self._apart('journal.sqlite', self._events)} and "
            f"{self._apart('missions.sqlite', self._missions)} were in destroyed stores.\n"
            f"Missions: {dict(sorted(Counter(self._endings.values()).items()))}; "
            f"{len(self._pictures)} pictures.\n"
            f"Sealed: {len(expired | {e.seal.sha256 for e in entries})} segments, "
            f"{sum(e.seal.salvaged for e in entries)} salvaged, "
            f"{len(expired)} expired on the full disk.\n"
            f"Most lost to one of {len(losses_s)} recorder kills: "
            f"{max(losses_s, default=0):.2f} s.\n"
            f"Collisions: {output.count('collision at')}."
        )
        return findings

    def _audit(self, store, findings):
        acknowledged = self._events if store == "journal.sqlite" else self._missions
        live = _rows(self._rig.home.path / store)
        now, before = Counter(map(_name, live)), set(map(_name, self._in_damaged[store]))
        findings += [
            f"{name} is lost" for name in acknowledged if not (now[name] or name in before)
        ]
        findings += [f"{name} is doubled" for name in acknowledged if now[name] > 1]
        return live + self._in_damaged[store]

    def _apart(self, store, acknowledged):
        return len(set(map(_name, self._in_damaged[store])) & set(acknowledged))

    def _losses_s(self, entries):
        """From the last odometry in the killed segment, or the one before it, to the kill."""
        losses_s = []
        for path, sent_ns in self._recorder_kills:
            number = _number(path)
            earlier = [
                e for e in entries if e.path.parent == path.parent and _number(e.path) <= number
            ]
            for entry in reversed(earlier[-2:]):
                if not entry.path.exists():  # expired, perhaps while the one before was pinned
                    break
                if stamps_ns := _odometry_stamps_ns(entry.path):
                    losses_s.append(max(sent_ns - max(stamps_ns), 0) / NS_PER_S)
                    break
        return losses_s


def _rows(path):
    with closing(sqlite3.connect(path)) as database:
        return [row for (row,) in database.execute(QUERIES[path.name]) if row]


def _name(row):
    return json.loads(row)["event"] if row.startswith("{") else row


def _number(path):
    return int(path.stem.rpartition("_")[2])


def _odometry_stamps_ns(path):
    with path.open("rb") as file:
        reader = make_reader(file, decoder_factories=[DecoderFactory()])
        messages = [(c.topic, m) for _, c, _, m in reader.iter_decoded_messages()]
    return [
        m.header.stamp.sec * NS_PER_S + m.header.stamp.nanosec for t, m in messages if t == "/odom"
    ]
