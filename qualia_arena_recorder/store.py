"""A home's evidence: sealing it, repairing it after a crash, and letting the oldest go."""

import shutil
from contextlib import closing, suppress
from pathlib import Path

from qualia_arena_recorder.catalog import KEPT, Catalog, CatalogEntry
from qualia_arena_recorder.metadata import write_metadata
from qualia_arena_recorder.receipts import Keys, Receipt, Seal, receipt_path
from qualia_arena_recorder.segment import PARTIAL, Segment, has_writer, messages_in, sha256_of
from qualia_core.errors import CorruptFileError
from qualia_core.state.home import Home
from qualia_core.storage.files import read_model, rename_durably, write_model
from qualia_core.storage.locks import taking_turns

QUARANTINED_KEPT = 8  # originals, once they have been salvaged


def expiry_of(entry: CatalogEntry) -> str:
    """What is signed when retention removes a segment, so that `verify` can tell it from theft."""
    return f"expired {entry.receipt.digest}"


class EvidenceStore:
    """Any process may open one. A lock on the evidence folder puts their changes in order."""

    def __init__(self, home: Home) -> None:
        home.evidence.mkdir(parents=True, exist_ok=True)
        self.home = home
        self.catalog = Catalog(home, check=True)
        self.keys = Keys(home.path / "keys")

    def close(self) -> None:
        self.catalog.close()

    def begin(self, run_id: str) -> Segment:
        folder = self.home.evidence / run_id
        with taking_turns(self.home.evidence):
            folder.mkdir(exist_ok=True)
            names = [*self.catalog.names(run_id), *(path.name for path in folder.iterdir())]
            numbers = (name.split(".")[0].rpartition("_")[2] for name in names)
            number = max((int(n) for n in numbers if n.isdecimal()), default=-1) + 1
            return Segment(folder / f"{run_id}_{number}.mcap{PARTIAL}")

    def seal(self, segment: Segment) -> None:
        with closing(segment), taking_turns(self.home.evidence):
            self.adopt_receipts()
            self._seal(segment, segment.path.with_suffix(""), salvaged=False)

    def recover(self) -> list[str]:
        """Finish whatever a crash interrupted, and say what was done."""
        with taking_turns(self.home.evidence):
            notes = [f"entered {name} in the catalog" for name in self.adopt_receipts()]
            for path in sorted(self.home.evidence.glob(f"*/*.mcap{PARTIAL}")):
                if not path.is_symlink() and not has_writer(path):
                    self.home.quarantine.mkdir(exist_ok=True)
                    shutil.move(path, self.home.quarantine / path.name)  # perhaps to another disk
            for path in sorted(self.home.quarantine.glob(f"*.mcap{PARTIAL}")):
                self.catalog.quarantine(path.name, "its recorder did not finish it")
            notes += map(self._salvage, self.catalog.quarantined(salvaged=False))
            for name in self.catalog.quarantined(salvaged=True)[:-QUARANTINED_KEPT]:
                (self.home.quarantine / name).unlink(missing_ok=True)
            self._tidy()
        return notes

    def expire(self, entry: CatalogEntry) -> None:
        """Delete a segment. The caller holds the lock, and calls `update_metadata` afterwards."""
        self.catalog.expire(entry, self.keys.sign(expiry_of(entry)))
        _remove(entry)

    def _seal(self, segment: Segment, path: Path, *, salvaged: bool) -> None:
        """The signed receipt goes to disk first. From then on, recovery can do the rest."""
        last = self.catalog.newest()
        body = Seal(
            **dict(segment.finish()),
            sequence=last.seal.sequence + 1 if last else 1,
            previous=last.receipt.digest if last else "",
            run_id=path.parent.name,
            name=path.name,
            salvaged=salvaged,
        ).model_dump_json()
        receipt = Receipt(body=body, signature=self.keys.sign(body))
        write_model(receipt_path(path), receipt)
        rename_durably(segment.path, path)
        self.catalog.enter(receipt)
        self.update_metadata(path.parent)

    def adopt_receipts(self) -> list[str]:
        """Receipts on disk that the catalog lacks: after a crash, or when it had to be set aside.

        A segment with no receipt of ours is never adopted.
        """
        known = {path.stem for path in self.catalog.kept_files().values()}
        found = []
        for path in self.home.evidence.glob("*/*.receipt.json"):
            if path.name.removesuffix(".receipt.json") not in known:
                with suppress(CorruptFileError):
                    receipt = read_model(path, Receipt)
                    if self.keys.verify_signature(receipt.body, receipt.signature):
                        found.append(receipt)
        entered = []
        for receipt in sorted(found, key=lambda receipt: receipt.seal.sequence):
            seal = receipt.seal
            path = self.home.evidence / seal.run_id / seal.name
            for unnamed in (path.with_name(path.name + PARTIAL), _salvage_path(path)):
                if unnamed.exists() and sha256_of(unnamed) == seal.sha256:
                    rename_durably(unnamed, path)
            if not self.catalog.entries("name = ? OR sequence = ?", seal.name, seal.sequence):
                self.catalog.enter(receipt)
                entered.append(seal.name)
        return entered

    def _salvage(self, name: str) -> str:
        path = self.home.evidence / name.rpartition("_")[0] / name.removesuffix(PARTIAL)
        original, count = self.home.quarantine / name, 0
        if original.exists() and not self.catalog.entries("name = ?", path.name):
            path.parent.mkdir(exist_ok=True)
            _salvage_path(path).unlink(missing_ok=True)
            with closing(Segment(_salvage_path(path))) as segment:
                for message in messages_in(original):
                    segment.write(message)
                    count += 1
                if count:
                    self._seal(segment, path, salvaged=True)
            _salvage_path(path).unlink(missing_ok=True)
        self.catalog.mark_salvaged(name)
        return f"quarantined {name}, and salvaged {count} messages"

    def _tidy(self) -> None:
        """Finish removals, and bring each folder's metadata into line with the catalog."""
        for folder in filter(Path.is_dir, self.home.evidence.iterdir()):
            for entry in self.catalog.entries(f"name GLOB ? AND NOT {KEPT}", f"{folder.name}_*"):
                if self.keys.verify_signature(expiry_of(entry), entry.expiry_signature or ""):
                    _remove(entry)
            self.update_metadata(folder)

    def update_metadata(self, folder: Path) -> None:
        if spans := self.catalog.spans(folder.name):
            write_metadata(folder, spans, self.catalog.topic_counts(folder.name))
        elif self.catalog.names(folder.name):
            (folder / "metadata.yaml").unlink(missing_ok=True)
            with suppress(OSError):  # its recorder may still be at work there
                folder.rmdir()


def _remove(entry: CatalogEntry) -> None:
    entry.path.unlink(missing_ok=True)
    receipt_path(entry.path).unlink(missing_ok=True)


def _salvage_path(path: Path) -> Path:
    return path.with_name(f".{path.name}.salvage")
