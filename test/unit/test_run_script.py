"""`./run` in a copy of the tree, with a fake Python whose pip only logs its arguments."""

import os
import shutil
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from support.waiting import until

ROOT = Path(__file__).parents[2]
FAKE_PYTHON = r"""#!/usr/bin/env bash
if [[ $0 == */qualia ]]; then
  echo "qualia $*" >>calls
  echo "${QUALIA_TORCH_REQUEST:-}" >request
  exec cat # it runs until its input is closed
fi
case $* in
  "-m venv"*)
    echo venv >>calls
    rm -rf .venv && mkdir -p .venv/{bin,lib/python/site-packages}
    cp "$0" .venv/bin/python && cp "$0" .venv/bin/qualia ;;
  *" download "*) exit 1 ;;
  *" install "*)
    part=$(grep -Eo -- '-e |-ros\.txt|-dev\.txt|--target' <<<"$*")
    case $part in -e*) part=base ;; --target) part=torch ;; *) part=${part:1:3} ;; esac
    [[ ! -e offline ]] || { echo "ERROR: no network" && exit 1; }
    echo "Installing collected packages"
    [[ $part != torch ]] || mkdir -p .venv/torch.partial/torch/torch
    echo "$part" >>calls
    while [[ -e slow ]]; do sleep 0.05; done
    echo "Successfully installed" ;;
esac
"""


class Checkout:
    def __init__(self, path):
        self.path, self.started = path, []
        for file in (ROOT / "run", ROOT / "setup.py", *ROOT.glob("[cr]*ts*.txt")):
            shutil.copy(file, path)
        for name, text in (("python", FAKE_PYTHON), ("uname", "#!/bin/sh\necho x86_64")):
            (path / name).write_text(text)
            (path / name).chmod(0o755)
        (path / "calls").touch()

    def start(self, *arguments):
        env = {"PATH": f"{self.path}:{os.defpath}", "PYTHON": "python", "TMPDIR": str(self.path)}
        # `env` undoes a SIGINT that is ignored, as it is in a shell's background job.
        pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        command = ["env", "--default-signal=INT", self.path / "run", *arguments]
        self.started.append(
            subprocess.Popen(command, cwd=self.path, env=env, start_new_session=True, **pipes)
        )
        return self.started[-1]

    def run(self, *arguments, status=0):
        process = self.start(*arguments)
        _, errors = process.communicate(timeout=60)
        assert process.returncode == status, errors
        return errors

    def calls(self):
        return (self.path / "calls").read_text().splitlines()

    def wait_for(self, call):
        until(lambda: call in self.calls(), call)

    def change_pins(self):
        (self.path / "constraints.txt").write_text("# changed")

    def start_demo(self):
        demo, named = self.start("demo"), self.path / "request"
        return demo, Path(until(lambda: named.exists() and named.read_text().strip(), "the demo"))


@pytest.fixture
def checkout(tmp_path):
    (path := tmp_path / "a checkout").mkdir()
    yield (made := Checkout(path))
    for process in made.started:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
        with suppress(ValueError):  # its pipes are closed already
            process.communicate(timeout=60)


@pytest.mark.parametrize(
    ("command", "parts"),
    [
        ("slam a.bag", []),
        ("improve --help", []),
        ("up", ["ros"]),
        ("demo", ["ros"]),
        ("improve", ["torch"]),
        ("test --full", ["ros", "torch", "dev"]),
        ("install torch", ["torch"]),
    ],
)
def test_a_command_installs_only_what_it_needs_and_only_once(checkout, command, parts):
    for _ in range(2):
        checkout.run(*command.split())
    assert [call for call in checkout.calls() if " " not in call] == ["venv", "base", *parts]


def test_torch_comes_on_request_and_whole_and_holds_up_no_other_command(checkout):
    _, request = checkout.start_demo()
    assert checkout.calls() == ["venv", "base", "ros", "qualia demo"]
    (slow := checkout.path / "slow").touch()
    os.truncate(request, 1)
    checkout.wait_for("torch")
    checkout.run("stop")
    assert (request.exists(), list(checkout.path.glob(".venv/torch/*"))) == (True, [])
    slow.unlink()
    until(lambda: not request.exists(), "the install to end")
    assert (checkout.path / ".venv/torch/torch").is_dir()


def test_the_background_install_ends_with_the_run(checkout):
    def is_left(process):
        return process.info["cwd"] == str(checkout.path)

    demo, request = checkout.start_demo()
    (checkout.path / "slow").touch()
    os.truncate(request, 1)
    checkout.wait_for("torch")
    demo.kill()
    demo.wait()
    until(lambda: not any(map(is_left, psutil.process_iter(["cwd"]))), "pip to end")
    assert not request.exists()


def test_a_failed_background_install_is_reported_and_leaves_the_run_alone(checkout):
    demo, request = checkout.start_demo()
    (checkout.path / "offline").touch()
    os.truncate(request, 1)
    until(lambda: not request.exists(), "the install to fail")
    assert demo.poll() is None
    assert "no network" in demo.communicate()[1]


def test_a_real_robot_gets_no_background_install(checkout):
    checkout.run("up", "--robot", "pinkie")
    assert not (checkout.path / "request").read_text().strip()
    checkout.run("up", "--sim")
    assert (checkout.path / "request").read_text().strip()


def test_two_first_runs_install_once(checkout):
    (slow := checkout.path / "slow").touch()
    first = checkout.start("up")
    checkout.wait_for("base")
    second = checkout.start("doctor")
    assert "waiting" in second.stderr.readline()
    slow.unlink()
    for process in (first, second):
        process.communicate(timeout=60)
    assert sorted(checkout.calls()) == ["base", "qualia doctor", "qualia up", "ros", "venv"]


def test_an_interrupted_install_is_made_again_from_scratch(checkout):
    checkout.run("slam")
    (slow := checkout.path / "slow").touch()
    up, log = checkout.start("up"), checkout.path / ".venv/install.log"
    checkout.wait_for("ros")
    until(lambda: log.read_text().endswith("packages\n"), "pip's log")
    os.killpg(up.pid, signal.SIGINT)
    assert "failed" not in up.communicate(timeout=60)[1]
    slow.unlink()
    checkout.run("up")
    assert checkout.calls()[3:] == ["ros", "venv", "base", "ros", "qualia up"]


def test_being_offline_destroys_nothing(checkout):
    checkout.run("slam")
    (checkout.path / "offline").touch()
    assert "no network" in checkout.run("up", status=1)
    checkout.run("slam")
    checkout.change_pins()
    assert "no network" in checkout.run("slam", status=1)
    assert checkout.calls().count("venv") == 1


def test_changed_pins_wait_until_no_command_is_running(checkout):
    up = checkout.start("up")
    checkout.wait_for("qualia up")
    checkout.change_pins()
    assert "old packages" in checkout.run("stop")
    assert "must be updated" in checkout.run("improve", status=1)
    up.communicate(timeout=60)
    checkout.run("up")
    assert checkout.calls()[4:] == ["qualia stop", "base", "ros", "qualia up"]
