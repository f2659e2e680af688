"""The parts of the API that need no running stack."""

import asyncio
from contextlib import closing

import numpy as np
import pytest

from qualia_agent import journal as journal_module
from qualia_agent.http.tls import certificate_of
from qualia_agent.journal import Journal
from qualia_agent.scene import frontiers_of
from qualia_agent.teleop import TIMEOUT_MS, DriveCommand, Teleop, clock_ms
from qualia_braid.endpoint import Endpoint
from qualia_braid.events import MalformedEventError, MissionClosed, MissionOpened, parse_event
from qualia_core.errors import QualiaError, RefusedError
from qualia_core.geometry.grid import FREE, OCCUPIED, UNKNOWN, Grid
from qualia_core.geometry.pose import Velocity
from qualia_core.settings import load_settings
from qualia_core.settings.schema import Agent


def test_ids_and_the_open_set_are_bounded(tmp_path, monkeypatch):
    with pytest.raises(MalformedEventError, match="at most 256"):
        parse_event(f'{{"event": "mission_opened", "mission_id": "{"x" * 257}"}}')
    monkeypatch.setattr(journal_module, "MAX_OPEN_MISSIONS", 2)
    with closing(Journal(tmp_path / "j", "run")) as journal:
        for name in "abab":
            journal.dispatch(MissionOpened(mission_id=name), 0, posted=True)
        with pytest.raises(RefusedError, match="2 missions are open"):
            journal.dispatch(MissionOpened(mission_id="c"), 0, "key", posted=True)
        journal.dispatch(MissionClosed(mission_id="a", outcome="done"), 0, posted=True)
        state = journal.dispatch(MissionOpened(mission_id="c"), 0, "key", posted=True)
    assert state.open_mission_ids == {"b", "c"}


def test_teleop_drops_an_out_of_order_command_and_ends_with_a_zero():
    async def drive():
        sent, stopped, sent_ms = [], asyncio.Event(), clock_ms()

        def send(velocity):
            sent.append((clock_ms(), velocity))
            if velocity == Velocity():
                stopped.set()

        teleop = Teleop(send, repeat_s=0.05)
        teleop.on_command(DriveCommand(linear_mps=0.2, angular_radps=0, sent_ms=sent_ms))
        with pytest.raises(RefusedError):
            teleop.on_command(DriveCommand(linear_mps=0.5, angular_radps=0, sent_ms=sent_ms - 1))
        await stopped.wait()
        return sent_ms, sent

    sent_ms, sent = asyncio.run(drive())
    assert {velocity for _, velocity in sent[:-1]} == {Velocity(0.2, 0)}
    assert sent[-1][0] >= sent_ms + TIMEOUT_MS


def test_a_certificate_is_made_once_and_a_users_own_is_checked(run, tmp_path):
    made = certificate_of(run.home, Agent())
    fingerprint = made.fingerprint
    assert certificate_of(run.home, Agent()).fingerprint == fingerprint

    bundle = tmp_path / "both.pem"
    bundle.write_bytes(
        (made.key_path.read_bytes() + made.path.read_bytes()).replace(b"\n", b"\r\n")
    )
    assert certificate_of(run.home, Agent(certificate=bundle)).fingerprint == fingerprint
    for wrong in (made.path, tmp_path / "absent.pem"):
        with pytest.raises(QualiaError, match="matching pair"):
            certificate_of(run.home, Agent(certificate=wrong))


@pytest.mark.parametrize(
    ("listen", "address"),
    [
        ("0.0.0.0", ("0.0.0.0", 8443)),
        (":9000", ("0.0.0.0", 9000)),
        ("robot.local:1", ("robot.local", 1)),
        ("[::]:9000", ("::", 9000)),
    ],
)
def test_listen_takes_a_host_and_a_port(listen, address):
    assert Agent(listen=listen).network_address == address


@pytest.mark.parametrize("listen", ["8443", "robot:0", "robot:70000", "https://robot", "::"])
def test_listen_refuses_anything_else(listen):
    with pytest.raises(QualiaError, match="HOST:PORT"):
        load_settings(flags={"agent.listen": listen})


def test_a_link_holds_all_that_a_client_needs(monkeypatch):
    endpoint = Endpoint("https://robot:8443", "a+b/c", "ab" * 32)
    assert Endpoint.parse(f" {endpoint.link}\n") == endpoint
    monkeypatch.setenv("QUALIA_TOKEN", "a+b/c\n")
    monkeypatch.setenv("QUALIA_FINGERPRINT", ":".join(["AB"] * 32))
    assert Endpoint.parse("https://robot:8443/") == endpoint


@pytest.mark.parametrize(
    ("link", "named"),
    [
        ("robot:8443#token=secret", "no address"),
        ("https://robot:port#token=secret", "no address"),
        ("http://robot:8080#token=secret", "in the clear"),
        ("https://robot#token=secret&sha256=abc", "64 hexadecimal"),
    ],
)
def test_a_bad_link_is_refused_without_repeating_its_token(link, named):
    with pytest.raises(QualiaError, match=named) as refusal:
        Endpoint.parse(link)
    assert "secret" not in str(refusal.value)


def test_a_token_cannot_get_into_the_recorded_settings():
    with pytest.raises(QualiaError, match="QUALIA_TOKEN") as refusal:
        load_settings(flags={"agent.url": "https://robot/#token=secret"})
    assert "secret" not in str(refusal.value)


def test_frontiers_are_shown_in_a_doorway_and_not_along_walls_or_beams():
    cells = np.full((40, 60), UNKNOWN, np.int8)
    cells[:, :30] = OCCUPIED
    cells[1:-1, 1:29] = cells[10:25, 29] = cells[15, 30:] = FREE
    points = frontiers_of(Grid(cells, 0.05, (0.0, 0.0)))
    assert len(points) >= 3
    assert (np.abs(points - (1.5, 0.875)) < (0.1, 0.4)).all()
