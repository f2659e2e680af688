from contextlib import closing

from qualia_core.errors import CorruptFileError
from qualia_core.state.corruption import move_corrupt_file
from qualia_core.storage.database import open_database
from qualia_core.storage.kept_open import KeptOpen


def test_a_store_stays_open_until_it_is_replaced_and_its_successor_is_unharmed(tmp_path):
    path, opened = tmp_path / "store", []

    def open_store():
        opened.append(open_database(path, ["CREATE TABLE t (x)"]))
        return opened[-1]

    def read():
        with kept.use() as database:
            return database.execute("SELECT x FROM t").fetchall()

    with closing(KeptOpen(path, open_store)) as kept:
        for value in (1, 2):
            with closing(open_store()) as writer:
                with writer:
                    writer.execute("INSERT INTO t VALUES (?)", (value,))
                assert read() == read() == [(value,)]
                move_corrupt_file(CorruptFileError(path, "as if"))
    assert len(opened) == 4
