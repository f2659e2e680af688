import tempfile
from contextlib import closing
from pathlib import Path

import pytest

from qualia_arena_recorder.store import EvidenceStore
from qualia_core.state.home import Home


@pytest.fixture
def store():
    with (
        tempfile.TemporaryDirectory(dir="/dev/shm") as folder,  # where an fsync costs nothing
        closing(EvidenceStore(Home(Path(folder, "home")))) as store,
    ):
        yield store
