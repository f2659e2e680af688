"""Isolates a simulation or a replay from every real robot on the network, by its ROS domain."""

import os
import socket
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from qualia_core.errors import QualiaError

# Above the ids that people pick by hand, and below those whose ports are Linux's ephemeral ports.
PRIVATE_DOMAINS = range(60, 101)
_FAST_DDS = "rmw_fastrtps_cpp"
_NETWORK_VARIABLES = (
    "CYCLONEDDS_URI",
    "FASTDDS_BUILTIN_TRANSPORTS",
    "FASTDDS_DEFAULT_PROFILES_FILE",
    "FASTDDS_ENVIRONMENT_FILE",
    "FASTRTPS_DEFAULT_PROFILES_FILE",
    "RMW_FASTRTPS_USE_QOS_FROM_XML",
    "ROS_DISCOVERY_SERVER",
    "ROS_LOCALHOST_ONLY",
    "ROS_STATIC_PEERS",
    "ROS_SUPER_CLIENT",
)


@contextmanager
def private_domain(key: str) -> Iterator[int]:
    """Reserve a ROS domain that no other stack holds: the same one for the same key, if free."""
    start = zlib.crc32(os.fsencode(key))
    for offset in range(len(PRIVATE_DOMAINS)):
        domain = PRIVATE_DOMAINS[(start + offset) % len(PRIVATE_DOMAINS)]
        if str(domain) == os.environ.get("ROS_DOMAIN_ID"):
            continue
        with socket.socket(socket.AF_UNIX) as reservation:
            try:
                reservation.bind(f"\0qualia-domain-{domain}")  # an abstract socket: freed at exit
            except OSError:
                continue
            yield domain
            return
    raise QualiaError(f"all {len(PRIVATE_DOMAINS)} private ROS domains are held by running stacks")


def isolated(environment: Mapping[str, str], domain: int) -> dict[str, str]:
    """An environment whose nodes discover only each other, on this host."""
    kept = {name: value for name, value in environment.items() if name not in _NETWORK_VARIABLES}
    if environment.get("ROS_DISTRO") == "humble":
        kept["ROS_LOCALHOST_ONLY"] = "1"
    # Cyclone on Humble allows too few processes on loopback, and Zenoh needs a router.
    if _has_fast_dds(environment):
        kept["RMW_IMPLEMENTATION"] = _FAST_DDS
    return kept | {
        "ROS_DOMAIN_ID": str(domain),
        "ROS_AUTOMATIC_DISCOVERY_RANGE": "LOCALHOST",
        "SKIP_DEFAULT_XML_FILE": "1",
    }


def _has_fast_dds(environment: Mapping[str, str]) -> bool:
    prefixes = environment.get("AMENT_PREFIX_PATH", "").split(os.pathsep)
    return any(Path(prefix, "lib", f"lib{_FAST_DDS}.so").exists() for prefix in prefixes)
