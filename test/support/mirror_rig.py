"""A robot's evidence behind its real routes, and the commands of a workstation that mirrors it."""

import json
import random
import sqlite3
from contextlib import closing

from typer.testing import CliRunner

from qualia_arena_recorder.receipts import receipt_path
from qualia_arena_recorder.store import EvidenceStore
from qualia_cli.main import app
from qualia_core.state.home import Home
from support.evidence import message

EVIDENCE = next(g.typer_instance for g in app.registered_groups if g.name == "evidence")
"""Building every other command too would be most of a test's time."""


class Rig:
    def __init__(self, store, url):
        self.store, self.url = store, url
        self.mirror = Home(store.home.path.with_name("mirror"))
        self._random, self._at_s = random.Random(0), 0

    def seal(self, count=1, run_id="run", size=100):
        for _ in range(count):
            segment = self.store.begin(run_id)
            segment.write(message(self._random.randbytes(size).hex(), self._at_s))
            self.store.seal(segment)
            self._at_s += 10

    def path(self, number, home=None):
        return (home or self.store.home).evidence / "run" / f"run_{number}.mcap"

    def expire(self, first, last, *, forget=False):
        """By sequence number. The catalog forgets all but the last 1,000 that have expired."""
        self.store.expire(self.store.catalog.entries("sequence BETWEEN ? AND ?", first, last))
        if forget:
            self.sql("DELETE FROM segments WHERE sequence BETWEEN ? AND ?", first, last)

    def remove(self, first, last):
        """With their receipts and rows. The recorder then starts again."""
        for entry in self.store.catalog.entries("sequence BETWEEN ? AND ?", first, last):
            entry.path.unlink()
            receipt_path(entry.path).unlink()
        self.sql("DELETE FROM segments WHERE sequence BETWEEN ? AND ?", first, last)
        self.restart()

    def restart(self):
        self.store.close()
        self.store = EvidenceStore(self.store.home)

    def sql(self, statement, *values):
        with closing(sqlite3.connect(self.store.home.catalog)) as database, database:
            database.execute(statement, values)

    def qualia(self, *words, home=None):
        words = *map(str, words), "--home", str((home or self.mirror).path)
        return CliRunner().invoke(EVIDENCE, words, catch_exceptions=False)

    def pull(self, *words, url=None):
        return self.qualia("pull", "--url", url or self.url, *words)

    def pulled(self, *words, url=None):
        """The result for the newest chain."""
        return json.loads(self.pull("--json", *words, url=url).stdout)[-1]

    def losses(self):
        first = json.loads(self.pull("--json").stdout)[0]
        return [
            (each["name"] or (each["first"], each["last"]), each["loss"])
            for each in first["losses"]
        ]


def segments_in(home):
    return {path.name: path.read_bytes() for path in home.evidence.glob("*/*.mcap")}
