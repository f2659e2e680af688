"""`qualia mission`, as a timer runs it, against a small HTTP server in the agent's place."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import unquote

import pytest
from typer.testing import CliRunner

from qualia_cli import mission_submit
from qualia_cli.main import app
from qualia_core.missions import MissionRequest
from support.queue_rig import KINDS

RECORD = {"id": "m", "status": "failed", "reason": "", "stopping": False, "results": []}


@pytest.fixture
def agent(monkeypatch):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.answer(200, [] if self.path == "/missions" else RECORD)

        def do_POST(self):
            order = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            server.posts.append((unquote(self.headers["Idempotency-Key"]), order))
            status = server.statuses.pop(0) if server.statuses else 202
            self.answer(status, RECORD if status == 202 else {"error": "not now"})

        def answer(self, status, body):
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

    monkeypatch.setattr(mission_submit, "RETRY_S", 0)
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        url = f"http://127.0.0.1:{server.server_port}"
        server.posts, server.statuses = [], []
        server.run = lambda line, **how: CliRunner().invoke(
            app, ["mission", *line.split(), "--url", url], **how
        )
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize(
    ("line", "fields"),
    [
        ("dock hall", {"dock": "hall"}),
        ("undock --timeout 9", {"timeout_s": 9}),
        ("cover --width 0.35", {"width_m": 0.35}),
        ("goto -1 2 --task picture", {"x": -1, "tasks": [{"kind": "picture"}]}),
    ],
)
def test_each_command_sends_a_valid_mission_and_exits_with_its_outcome(agent, line, fields):
    assert agent.run(f"{line} --wait").exit_code == 3
    [(_, order)] = agent.posts
    assert KINDS.validate(MissionRequest(**order)).kind == line.split()[0]
    assert {name: order[name] for name in fields} == fields


def test_a_files_mission_is_keyed_by_the_day(agent):
    before = time.strftime("%F")
    agent.run("submit laps=3 --file - --key round --once-per day", input="kind: patrol\nlaps: 1")
    [(key, order)] = agent.posts
    assert key in (f"round/{before}", time.strftime("round/%F"))
    assert order == {"kind": "patrol", "laps": 3}


@pytest.mark.parametrize(("status", "posts", "exit_code"), [(503, 3, 0), (422, 1, 1)])
def test_only_a_stack_that_is_not_ready_is_asked_again(agent, status, posts, exit_code):
    agent.statuses = [status] * 2
    assert agent.run("submit undock --connect-timeout 60").exit_code == exit_code
    assert (len(agent.posts), len({key for key, _ in agent.posts})) == (posts, 1)
