from datetime import date

import pytest

from qualia_arena_recorder.audit.deferrals import read_deferrals
from qualia_arena_recorder.audit.findings import Deferral

ENTRY = "- id: 3fa9c1d2e4\n  reason: Tyres on order\n  revisit: 2027-03-01\n"
DEFERRED = {"3fa9c1d2e4": Deferral(reason="Tyres on order", revisit=date(2027, 3, 1))}


def read(folder, text, encoding="utf-8"):
    (path := folder / "deferred.yaml").write_bytes(text.encode(encoding))
    return read_deferrals(path)


@pytest.mark.parametrize("name", ["0123456701", "1234567890", "12345e6789", "0b10101010"])
def test_an_id_that_looks_like_a_number_is_read_as_typed(tmp_path, name):
    assert list(read(tmp_path, ENTRY.replace("3fa9c1d2e4", name)).by_id) == [name]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "change",
    [
        ("\n", "\r\n"),
        ("\n", "\t# note\n"),
        ("- id", "---\n- ID"),
        ("3fa9c1d2e4", "'3FA9C1D2E4'"),
        ("2027-03-01", "2027/3/1"),
        ("2027-03-01", "March 1, 2027"),
        ("2027-03-01", "2027-03-01 09:00:00"),
        ("Tyres on", ">\n    Tyres\n    on"),
    ],
)
def test_it_reads_as_people_save_it(tmp_path, encoding, change):
    assert read(tmp_path, ENTRY.replace(*change), encoding) == (DEFERRED, [])


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        (("2027-03-01", "01/03/2027"), "YYYY-MM-DD"),
        (("2027-03-01", "2027-02-30"), "a date that exists"),
        (("Tyres on order", ""), "no reason"),
        (("revisit", "until"), "'until' is an unknown key"),
        (("Tyres on order", "[soon]"), "quotes"),
        (("3fa9c1d2e4", "3fa9"), "not a finding's id"),
        (("03-01", "04-01"), "deferred already"),
    ],
)
def test_a_bad_entry_is_named_and_the_rest_hold(tmp_path, change, problem):
    found, (said,) = read(tmp_path, ENTRY + ENTRY.replace(*change))
    assert found == DEFERRED
    assert "line 4" in said
    assert problem in said


def test_an_empty_file_is_fine_and_a_broken_or_misnamed_one_is_named(tmp_path):
    (tmp_path / "deferred.yml").write_text(ENTRY)
    assert "name it deferred.yaml" in read_deferrals(tmp_path / "deferred.yaml").problems[0]
    assert read(tmp_path, "# none yet\n") == read(tmp_path, "---\n") == ({}, [])
    assert "not valid YAML" in read(tmp_path, ENTRY.replace("on", "on:")).problems[0]
