"""Two computers for a test, as network namespaces."""

import os
import shutil
import subprocess
from contextlib import ExitStack, contextmanager

import pytest

from support.waiting import until


def ip(words):
    return subprocess.check_output(["ip", *words.split()], text=True)


@contextmanager
def two_hosts():
    """Two network namespaces, joined to each other by a cable and to nothing else."""
    robot, desk = (f"qualia-{host}-{os.getpid()}" for host in ("robot", "desk"))
    if not shutil.which("ip") or subprocess.run(["ip", "netns", "add", robot]).returncode:
        pytest.skip("needs iproute2, with permission to make a network namespace")
    with ExitStack() as made:
        made.callback(ip, f"netns delete {robot}")
        ip(f"netns add {desk}")
        made.callback(ip, f"netns delete {desk}")
        ip(f"-n {robot} link add cable type veth peer name cable netns {desk}")
        for number, host in enumerate((robot, desk), 1):
            ip(f"-n {host} address add 192.0.2.{number}/24 dev cable")
            ip(f"-n {host} link set lo up")
            ip(f"-n {host} link set cable up")
        until(  # Fast DDS ignores an interface that is not yet up when it starts
            lambda: all("state UP" in ip(f"-n {host} link show cable") for host in (robot, desk)),
            "the link",
        )
        yield robot, desk
