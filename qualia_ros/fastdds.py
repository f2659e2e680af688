"""Fast DDS settings for our own nodes: UDP only, unless the user has chosen a transport.

Over Fast DDS's shared memory, a killed node can block its peers and receive nothing once restarted,
and a logout removes the segments. Sockets are released when their process exits.
"""

import socket
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

PROFILE_VARIABLE = "FASTRTPS_DEFAULT_PROFILES_FILE"
_IMPLICIT_PROFILE = "DEFAULT_FASTRTPS_PROFILES.xml"  # Fast DDS looks in the working directory
_TRANSPORT_TAGS = ("userTransports", "useBuiltinTransports", "builtinTransports")
_ENDPOINT_TAGS = ("data_writer", "publisher", "data_reader", "subscriber")
_QOS_VARIABLE = "RMW_FASTRTPS_USE_QOS_FROM_XML"
_PEER_PORTS = 32  # how many processes on a host are looked for, as in rmw_fastrtps
_WITHOUT_MULTICAST = """
<builtin>
  <metatrafficUnicastLocatorList><locator><udpv4/></locator></metatrafficUnicastLocatorList>
  <initialPeersList/>
  <discovery_config>
    <leaseAnnouncement><sec>0</sec><nanosec>500000000</nanosec></leaseAnnouncement>
  </discovery_config>
</builtin>
"""


@dataclass(frozen=True)
class Overrides:
    variables: dict[str, str] = field(default_factory=dict)
    profile: bytes | None = None
    """XML to load instead of the user's profile. It includes all of the user's settings."""


def overrides_for(environment: Mapping[str, str]) -> Overrides:
    """What one of our nodes changes in its own environment before it joins the graph."""
    # A discovery server sends a plain client only the topics that it already uses, and we must find
    # the base's `cmd_vel` first. A TurtleBot 4 sets this to False outside terminals.
    variables = {"ROS_SUPER_CLIENT": "TRUE"}
    try:
        root = _users_profile(environment)
    except (OSError, ElementTree.ParseError):  # Fast DDS will report the error
        return Overrides(variables)
    for protocol in root.iter("discoveryProtocol"):
        if (protocol.text or "").strip() == "CLIENT":
            protocol.text = "SUPER_CLIENT"
    profiles = next(root.iter("profiles"), None)
    if profiles is None:
        root.append(profiles := Element("profiles"))
    if not _sets_transport(environment, profiles):
        ours = ElementTree.parse(Path(__file__).with_suffix(".xml")).getroot()
        variables |= _restrict_to_localhost(environment, ours)
        if _sets_endpoints(environment, profiles):
            ours.remove(ours[-1])
        else:  # ROS would overwrite the reader's memory policy
            variables[_QOS_VARIABLE] = "1"
        _add_defaults(profiles, ours)
    if not environment.get(PROFILE_VARIABLE):
        variables["SKIP_DEFAULT_XML_FILE"] = "1"  # it is merged into our profile
    return Overrides(variables, ElementTree.tostring(root))


def _users_profile(environment: Mapping[str, str]) -> Element:
    root = Element("profiles")
    if path := environment.get(PROFILE_VARIABLE):
        root = ElementTree.parse(path).getroot()
    elif environment.get("SKIP_DEFAULT_XML_FILE") != "1":
        with suppress(FileNotFoundError):
            root = ElementTree.parse(_IMPLICIT_PROFILE).getroot()
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2]  # Fast DDS accepts no namespace prefixes
    return root


def _default(profiles: Element, *tags: str) -> Element | None:
    defaults = (p for p in profiles if p.tag in tags and p.get("is_default_profile") == "true")
    return next(defaults, None)


def _sets_transport(environment: Mapping[str, str], profiles: Element) -> bool:
    participant = _default(profiles, "participant")
    return bool(environment.get("FASTDDS_BUILTIN_TRANSPORTS")) or (
        participant is not None and any(e.tag in _TRANSPORT_TAGS for e in participant.iter())
    )


def _sets_endpoints(environment: Mapping[str, str], profiles: Element) -> bool:
    is_set = _QOS_VARIABLE in environment or "RMW_FASTRTPS_PUBLICATION_MODE" in environment
    return is_set or any(profile.tag in _ENDPOINT_TAGS for profile in profiles)


def _restrict_to_localhost(environment: Mapping[str, str], ours: Element) -> dict[str, str]:
    """ROS's localhost variables enable shared memory, so set their effect in the profile."""
    loopback_only = environment.get("ROS_LOCALHOST_ONLY") == "1"
    has_ranges = environment.get("ROS_DISTRO") != "humble"
    local_range = has_ranges and environment.get("ROS_AUTOMATIC_DISCOVERY_RANGE") == "LOCALHOST"
    if not (loopback_only or local_range):
        return {}
    static = "" if loopback_only else environment.get("ROS_STATIC_PEERS", "")
    try:
        peers = ["127.0.0.1", *map(socket.gethostbyname, filter(None, static.split(";")))]
    except (OSError, UnicodeError):  # Fast DDS would drop the whole profile, and use multicast
        return {}
    [transport, _], [builtin] = ours.iter("transport_descriptor"), ours.iter("builtin")
    if not static:  # with no other host to fill the first socket, the second is of no use
        [in_use] = ours.iter("userTransports")
        del in_use[1]
    _merge_missing(builtin, ElementTree.fromstring(_WITHOUT_MULTICAST))
    _add(transport, "maxInitialPeersRange", str(_PEER_PORTS))
    if loopback_only:
        _add(transport, "interfaceWhiteList/address", "127.0.0.1")
    [listed] = builtin.iter("initialPeersList")
    for peer in peers:
        _add(listed, "locator/udpv4/address", peer)
    return {"ROS_LOCALHOST_ONLY": "", "ROS_AUTOMATIC_DISCOVERY_RANGE": "SYSTEM_DEFAULT"}


def _add_defaults(profiles: Element, ours: Element) -> None:
    transports, participant, writer, *reader = ours
    profiles.extend(reader)
    profiles.insert(0, transports)  # before the participant that names it
    if _default(profiles, "data_writer", "publisher") is None:
        profiles.append(writer)
    if (theirs := _default(profiles, "participant")) is None:
        profiles.append(participant)
    else:
        _merge_missing(theirs, participant)


def _merge_missing(theirs: Element, ours: Element) -> None:
    """Add the settings that `theirs` lacks."""
    for setting in ours:
        if (given := theirs.find(setting.tag)) is None:
            theirs.append(setting)
        elif setting.tag in ("rtps", "builtin", "discovery_config"):
            _merge_missing(given, setting)
        elif setting.tag == "initialPeersList":
            given.extend(setting)


def _add(parent: Element, path: str, text: str) -> None:
    for tag in path.split("/"):
        parent = ElementTree.SubElement(parent, tag)
    parent.text = text
