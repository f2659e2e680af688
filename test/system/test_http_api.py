"""The HTTP API of a running simulated stack, on both of its listeners."""

import base64
import io
import json
import math
import random
import re
import socket
import sqlite3
import stat
import subprocess
import zipfile
from contextlib import ExitStack, closing

import httpx
import numpy as np
import pytest
from PIL import Image

from qualia_agent.http.routes.live import MAX_STREAMS
from qualia_agent.http.server import MAX_CONNECTIONS
from qualia_braid.endpoint import Endpoint
from qualia_braid.events import MissionOpened
from qualia_braid.strand import Strand
from qualia_core.mapfiles import load_map
from qualia_core.state import flags
from qualia_core.state.home import SCOPES
from support.live_stack import QUALIA, LiveStack
from support.manual import quoted, table
from support.scenarios import evidence_of
from support.waiting import free_port, until

PEER_ROUTES = {("post", "/braid")}
FILLERS = {"action": "pause", "kind": "places", "generation": "1"}


@pytest.fixture(scope="module")
def stack(tmp_path_factory, ros):
    options = {"sim": True, "without": "explore,registry,jepa_runtime"}
    options["listen"] = f"127.0.0.1:{free_port()}"
    settings = {"sim_dock": {"shape": "v", "backwards": True}, "sim_battery": {"capacity_wh": 999}}
    with LiveStack(tmp_path_factory.mktemp("api"), ros, options, settings) as stack:
        stack.up().until_ok()
        stack.link = stack.command("link").split()[1]
        remote = Endpoint.parse(stack.link)
        anonymous = Endpoint(remote.address, fingerprint=remote.fingerprint)
        stack.tls = stack.enter_context(httpx.Client(**anonymous.options(), timeout=30))
        stack.description = stack.get("/openapi.json")
        yield stack


def bearer(stack, scope):
    return {"Authorization": f"Bearer {stack.home.token(scope)}"}


def operations(stack):
    for path, methods in stack.description["paths"].items():
        for method, operation in methods.items():
            yield method, path, operation


def filled(path):
    return re.sub(r"\{(\w+)\}", lambda name: FILLERS.get(name[1], "nothing"), path)


def status_of(client, method, path, **request):
    """Without reading a stream, which never ends."""
    with client.stream(method, path, **request) as response:
        if response.is_error:
            assert list(json.loads(response.read())) == ["error"], (method, path)
        return response.status_code


def events(response):
    fields = {}
    for line in response.iter_lines():
        if line:
            fields |= [line.partition(": ")[::2]]
        else:
            if "data" in fields:
                yield fields | {"data": json.loads(fields["data"])}
            fields = {}


def test_every_route_asks_for_its_scope_on_both_listeners(stack):
    holders = {None: {}, "wrong": {"Authorization": "Bearer wrong"}}
    holders |= {scope: bearer(stack, scope) for scope in SCOPES}
    assert len(list(operations(stack))) > 25
    for method, path, operation in operations(stack):
        needed = "read" if method == "get" or path == "/stop" else "admin"
        needed = "peer" if (method, path) in PEER_ROUTES else needed
        assert operation["security"] == [{"token": [needed]}]
        for client in (stack.http, stack.tls):
            for held, headers in holders.items():
                status = status_of(client, method, filled(path), headers=headers)
                skipped = client is stack.http and needed != "admin"
                if skipped or held in SCOPES[SCOPES.index(needed) :]:
                    assert status not in (401, 403), (method, path, held)
                    assert status < 500, (method, path, held)
                else:
                    assert status == (403 if held in SCOPES else 401), (method, path, held)


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "robot.example"},
        {"Host": "localhost.example"},
        {"Origin": "http://site.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"X-Forwarded-For": "127.0.0.1"},
        {"Forwarded": "for=192.0.2.1"},
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "image"},
    ],
)
def test_loopback_skips_nothing_for_a_proxy_or_another_site(stack, headers):
    assert stack.http.get("/braid", headers=headers).status_code == 401
    assert stack.http.post("/stop", headers=headers).status_code == 401
    assert stack.http.get("/access", headers=headers | bearer(stack, "read")).json() == {
        "scope": "read"
    }


def test_a_header_cannot_make_the_network_listener_local(stack):
    headers = {"Host": "localhost", "X-Forwarded-Proto": "http"}
    assert stack.tls.get("/braid", headers=headers).status_code == 401


def test_the_page_needs_no_token_and_serves_nothing_else(stack):
    assert "default-src 'self'" in stack.tls.get("/").headers["content-security-policy"]
    for path in ("/page/..%2fapi.py", "/page/%00", "/page/nothing.js", "/nothing"):
        assert status_of(stack.tls, "get", path) == 404


def junk(rng, words, depth=0):
    plain = [None, True, -1, 0, 1.5, 2**64, 1e308, math.nan, "", "\0", "\ud800", "é" * 300, "../x"]
    if depth > 2 or rng.random() < 0.3 * depth + 0.1:
        return rng.choice(plain if rng.random() < 0.7 else words)
    if rng.random() < 0.3:
        return [junk(rng, words, depth + 1) for _ in range(rng.randrange(4))]
    return {rng.choice(words): junk(rng, words, depth + 1) for _ in range(rng.randrange(4))}


def with_referenced_schemas(stack, schema):
    text, schemas = json.dumps(schema), stack.description["components"]["schemas"]
    names = re.findall(r'"#/components/schemas/([^"]+)"', text)
    return text + "".join(with_referenced_schemas(stack, schemas[name]) for name in names)


def test_random_bodies_and_paths_bring_no_5xx(stack):
    rng, admin = random.Random(0), bearer(stack, "admin")
    parts = ["0", "-1", "9" * 30, "%00", "%ff", "%2e%2e", "é", "x" * 300, "%25", "%C2%B2", "zones"]
    for method, path, operation in operations(stack):
        body = with_referenced_schemas(stack, operation.get("requestBody", ""))
        words = re.findall(r'"([a-z_]+)": \{', body) + re.findall(r'"([a-z_]+)"[],]', body) + ["x"]
        for number in range(40 if "requestBody" in operation or "{" in path else 2):
            content = json.dumps(junk(rng, words)) if number % 8 else rng.randbytes(99)
            route = re.sub(r"\{\w+\}(?=$|/[ar])", lambda _: rng.choice(parts), path)
            route = filled(route if number % 2 else path)
            status = status_of(stack.http, method, route, content=content, headers=admin)
            assert status < 500, (method, route, content)
    assert "Traceback" not in stack.output()


def test_a_large_body_gets_413_however_it_is_sent(stack):
    admin, body = bearer(stack, "admin"), b" " * (64 * 1024 + 1)
    for method, path, operation in operations(stack):
        for content in (body, iter([body]))[: 1 + ("requestBody" in operation)]:
            status = status_of(stack.http, method, filled(path), content=content, headers=admin)
            assert (status == 413) == ((method, path) != ("post", "/models")), (method, path)


def test_the_description_refers_only_to_what_it_holds(stack):
    text = json.dumps(stack.description)
    named = set(re.findall(r'"\$ref": "#/components/schemas/([^"]+)"', text))
    assert (
        {"ErrorResponse", "Waypoint", "Pulse"}
        <= named
        <= set(stack.description["components"]["schemas"])
    )
    assert "$defs" not in text
    assert "HTTPValidationError" not in text


def test_the_manual_lists_every_route_with_its_scope(stack):
    listed = {name: row[1] for row in table("http-api.md", "Routes") for name in quoted(row[0])}
    assert listed == {
        f"{method.upper()} {path}": operation["security"][0]["token"][0]
        for method, path, operation in operations(stack)
    }


def test_the_stream_resumes_where_it_was_cut(stack):
    def post(tag):
        stack.http.post("/braid", json={"event": tag}).raise_for_status()

    with stack.http.stream("GET", "/events") as response:
        post("before")
        last = next(e for e in events(response) if e["data"]["event"]["event"] == "before")
    tags = [f"missed {number}" for number in range(120)]
    for tag in tags:
        post(tag)
    with stack.http.stream("GET", "/events", headers={"Last-Event-ID": last["id"]}) as response:
        received = (e["data"]["event"]["event"] for e in events(response))
        ours = (tag for tag in received if tag != "evidence_sealed")
        assert [next(ours) for _ in tags] == tags


def test_the_scene_lies_on_the_map_and_the_pulse_has_every_node(stack, tmp_path):
    with stack.http.stream("GET", "/events?also=scene&also=pulse") as response:
        frames = events(response)
        scenes = (e["data"] for e in frames if e["event"] == "scene")
        scene = next(scene for scene in scenes if scene["scan"] and scene["map_revision"])
        pulses = (e["data"] for e in frames if e["event"] == "pulse")
        pulse = next(pulse for pulse in pulses if pulse["nodes"]["pose"]["cpu_cores"] is not None)
    assert set(pulse["nodes"]) == set(stack.run.nodes)
    assert pulse["nodes"]["pose"]["rate_hz"] > 0
    assert [layer["age_s"] is None for layer in pulse["layers"][::7]] == [False, True]

    view = stack.get("/map")
    pixels = np.array(Image.open(io.BytesIO(base64.b64decode(view["png"]))))[::-1]
    walls = (np.argwhere(pixels == 0)[:, ::-1] + 0.5) * view["resolution_m"] + view["origin"]
    assert np.median([np.hypot(*(walls - hit).T).min() for hit in scene["scan"]]) < 0.1
    assert view["frontiers"]

    zipfile.ZipFile(io.BytesIO(stack.http.get("/map.zip").content)).extractall(tmp_path)
    assert load_map(tmp_path).cells.shape == pixels.shape


def test_the_dock_that_the_robot_charges_on_is_learned_and_removed(stack):
    """Before any test drives the robot off it."""
    admin, battery = bearer(stack, "admin"), until(lambda: stack.get("/pulse")["battery"], "it")
    assert (round(battery["charge"], 1), battery["charging"], battery["low"]) == (0.9, True, False)
    assert stack.http.put("/site/docks/bay", json={"x": 1}, headers=admin).status_code == 422
    dock = stack.http.put("/site/docks/bay", json={}, headers=admin).json()["docks"]["bay"]
    assert dock["backwards"]
    assert max(x for x, _ in dock["shape"]) < 0
    removals = [stack.http.delete("/site/docks/bay", headers=admin).status_code for _ in range(2)]
    assert removals == [200, 404]


def test_a_slow_zone_holds_an_operator_to_its_limit(stack):
    def drive():
        command = {
            "linear_mps": 0.5,
            "angular_radps": 0,
            "sent_ms": stack.get("/drive")["clock_ms"],
        }
        stack.post("/drive", json=command)
        return (now := stack.get("/pulse")["drive"])["code"] == "slow_zone" and now

    admin, zone = bearer(stack, "admin"), {"polygon": [[-9, -9], [9, -9], [0, 9]]}
    assert stack.http.put("/site/slow_zones/all", json=zone, headers=admin).status_code == 422
    stack.http.put("/site/slow_zones/all", json=zone | {"max_speed_mps": 0.1}, headers=admin)
    stack.post("/arm")
    assert until(drive, "the guard to slow it")["linear_mps"] == pytest.approx(0.1)
    stack.http.delete("/site/slow_zones/all", headers=admin).raise_for_status()


def test_a_map_is_saved_once_unless_forced(stack):
    def save(**body):
        return stack.http.post("/maps", json=body, headers=bearer(stack, "admin")).status_code

    assert [save(name="lab"), save(name="lab"), save(name="../lab")] == [201, 409, 422]
    assert "lab" in stack.get("/maps")


def test_a_repeated_command_drives_and_an_expired_or_late_one_does_not(stack):
    admin = bearer(stack, "admin")

    def drive(early_ms=0.0):
        sent_ms = stack.get("/drive")["clock_ms"] + early_ms
        command = {"linear_mps": 0, "angular_radps": 1, "sent_ms": sent_ms}
        return stack.http.post("/drive", json=command, headers=admin)

    def turning():
        return stack.get("/pulse")["drive"]["angular_radps"] > 0

    assert stack.http.post("/arm", headers=admin).json() == {"armed": True, "stopped": False}
    assert "dropped" in drive(-301).json()["error"]
    assert "future" in drive(60_000).json()["error"]
    until(lambda: drive() and turning(), "the robot to turn")
    until(lambda: not turning(), "the last command to expire")
    for switch, code in (("/disarm", "disarmed"), ("/stop", "stopped")):
        stack.http.post(switch, headers=admin)
        until(lambda c=code: drive() and stack.get("/pulse")["drive"]["code"] == c, code)
        assert not turning()


def test_an_arm_that_was_sent_before_a_stop_does_not_release_it(stack):
    def arm(sent_ms):
        return stack.http.post("/arm", params={"sent_ms": sent_ms}, headers=bearer(stack, "admin"))

    before_ms = stack.get("/drive")["clock_ms"]
    stack.http.post("/stop")
    assert arm(before_ms).status_code == 409
    assert flags.stop_of(stack.home)
    assert arm(stack.get("/drive")["clock_ms"]).json()["stopped"] is False
    stack.http.post("/stop")


def test_streams_and_idle_connections_are_bounded_and_stop_still_gets_through(stack):
    address = ("127.0.0.1", stack.options["port"])
    with ExitStack() as held:
        statuses = []
        for _ in range(MAX_STREAMS + 1):
            link = held.enter_context(socket.create_connection(address))
            link.sendall(b"GET /events HTTP/1.1\r\nHost: localhost\r\n\r\n")
            statuses.append(link.recv(12)[9:])
        assert (statuses[0], statuses[-1]) == (b"200", b"429")
        for _ in range(MAX_CONNECTIONS):
            held.enter_context(socket.create_connection(address))
        assert httpx.post(stack.http.base_url.join("stop"), trust_env=False).json()["stopped"]
    with httpx.Client(base_url=stack.http.base_url, trust_env=False) as http:
        until(lambda: status_of(http, "get", "/events") == 200, "the streams to close")


def test_a_remote_command_pins_the_certificate(stack):
    def qualia(*arguments):
        elsewhere = stack.environment | {"QUALIA_HOME": "/nowhere"}
        return subprocess.run([*QUALIA, *arguments], env=elsewhere, capture_output=True, text=True)

    remote = Endpoint.parse(stack.link)
    stack.wait_for_log(f"certificate SHA-256 {remote.fingerprint}")
    assert "(0.50, 0.00)" in qualia("place", "add", "a", "0.5", "0", "--url", stack.link).stdout
    for fingerprint in ("0" * 64, ""):
        done = qualia("stop", "--url", Endpoint(remote.address, remote.token, fingerprint).link)
        assert re.search("NOTHING WAS STOPPED: .* is not trusted", done.stderr)


def test_a_strand_on_another_machine_reports_with_the_peer_link(stack, tmp_path):
    strand = Strand(tmp_path, stack.command("link", "--scope", "peer").split()[1])
    strand.report(MissionOpened(mission_id="afar"))
    strand.close(timeout_s=60)
    with closing(sqlite3.connect(stack.home.journal)) as journal:
        assert journal.execute("SELECT 1 FROM events WHERE body LIKE '%afar%'").fetchall()


def test_a_rotated_token_stops_working_immediately_and_ends_its_stream(stack):
    old = bearer(stack, "read")
    with stack.tls.stream("GET", "/events", headers=old) as response:
        stack.command("token", "rotate", "read")
        response.read()
    assert stack.tls.get("/braid", headers=old).status_code == 401
    assert stack.tls.get("/braid", headers=bearer(stack, "read")).status_code == 200


def test_secrets_are_private_and_reach_no_log_or_evidence(stack):
    """It ends the stack, so it comes last."""
    assert stack.interrupt() == 0
    secrets = [*stack.home.path.glob("tokens/*"), stack.home.path / "tls/key.pem"]
    assert [stat.S_IMODE(path.stat().st_mode) for path in secrets] == [0o600] * 4
    others = [path for path in stack.log.parent.rglob("*") if path.is_file()]
    written = b"".join(path.read_bytes() for path in others if path not in secrets)
    written += repr(evidence_of(stack.run)).encode()
    assert not [scope for scope in SCOPES if stack.home.token(scope).encode() in written]
