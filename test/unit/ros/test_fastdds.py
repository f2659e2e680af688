import socket
from xml.etree import ElementTree

import pytest

from qualia_bringup.dds_domain import isolated
from qualia_ros.fastdds import PROFILE_VARIABLE, overrides_for

PROFILE = """<dds xmlns="http://www.eprosima.com/XMLSchemas/fastRTPS_Profiles"><profiles>
<participant profile_name="theirs" is_default_profile="true"><rtps>{}</rtps></participant>
</profiles></dds>"""
LOCALHOST = {"ROS_AUTOMATIC_DISCOVERY_RANGE": "LOCALHOST"}


@pytest.fixture
def users(tmp_path):
    def with_profile(rtps):
        (tmp_path / "theirs.xml").write_text(PROFILE.format(rtps))
        return {PROFILE_VARIABLE: str(tmp_path / "theirs.xml")}

    return with_profile


def settings(environment, path):
    return [
        e.text for e in ElementTree.fromstring(overrides_for(environment).profile).findall(path)
    ]


def is_udp_only(environment):
    return settings(environment, ".//participant/rtps/useBuiltinTransports") == ["false"] and (
        set(settings(environment, ".//transport_descriptor/type")) == {"UDPv4"}
    )


def test_without_a_users_transport_ours_is_udp_under_the_rest_of_their_profile(users):
    assert is_udp_only({})
    theirs = users(
        "<name>mine</name><builtin><discovery_config><initialAnnouncements><count>3</count>"
        "</initialAnnouncements></discovery_config></builtin>"
    )
    assert is_udp_only(theirs)
    assert settings(theirs, ".//rtps/name") == ["mine"]
    assert settings(theirs, ".//initialAnnouncements/*") == ["3"]


@pytest.mark.parametrize(
    "rtps",
    [
        "<useBuiltinTransports>true</useBuiltinTransports>",
        "<builtinTransports>LARGE_DATA</builtinTransports>",
        "<userTransports><transport_id>shm</transport_id></userTransports>",
        None,
    ],
)
def test_a_users_transport_wins(users, rtps):
    theirs = LOCALHOST | (users(rtps) if rtps else {"FASTDDS_BUILTIN_TRANSPORTS": "DEFAULT"})
    assert b"qualia" not in overrides_for(theirs).profile
    assert "ROS_AUTOMATIC_DISCOVERY_RANGE" not in overrides_for(theirs).variables


def test_a_profile_in_the_working_directory_counts_and_a_broken_one_is_left(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = tmp_path / "DEFAULT_FASTRTPS_PROFILES.xml"
    path.write_text(PROFILE.format("<builtinTransports>SHM</builtinTransports>"))
    assert settings({}, ".//rtps/*") == ["SHM"]
    assert is_udp_only(isolated({}, 60))
    path.write_text("<dds>")
    assert overrides_for({}).profile is None


def test_discovery_on_localhost_stays_there():
    peers, in_use = ".//initialPeersList//address", ".//userTransports/*"
    allowed = ".//*[transport_id='qualia_udp']/interfaceWhiteList/address"
    static = LOCALHOST | {"ROS_STATIC_PEERS": "127.0.0.2;127.0.0.3"}
    assert settings(static, peers) == ["127.0.0.1", "127.0.0.2", "127.0.0.3"]
    assert settings(static, ".//metatrafficUnicastLocatorList/locator")  # which ends multicast
    only = static | {"ROS_LOCALHOST_ONLY": "1"}
    assert settings(only, peers) == settings(only, allowed) == ["127.0.0.1"]
    assert settings(only, in_use) == settings(LOCALHOST, in_use) == ["qualia_udp"]
    assert settings(static, in_use) == ["qualia_udp", "qualia_loopback"]
    assert not settings(LOCALHOST | {"ROS_DISTRO": "humble"}, peers)  # which has no such variable


def test_a_static_peer_that_has_no_address_is_left_for_ros_to_report(monkeypatch):
    def unknown(name):
        raise socket.gaierror(name)

    monkeypatch.setattr(socket, "gethostbyname", unknown)
    theirs = LOCALHOST | {"ROS_STATIC_PEERS": "robot.invalid"}
    assert "ROS_AUTOMATIC_DISCOVERY_RANGE" not in overrides_for(theirs).variables
    assert not settings(theirs, ".//initialPeersList")


def test_our_nodes_are_super_clients_however_the_server_was_set(users):
    assert overrides_for({"ROS_SUPER_CLIENT": "False"}).variables["ROS_SUPER_CLIENT"] == "TRUE"
    client = "<discoveryProtocol>CLIENT</discoveryProtocol>"
    theirs = users(f"<builtin><discovery_config>{client}</discovery_config></builtin>")
    assert settings(theirs, ".//discoveryProtocol") == ["SUPER_CLIENT"]


def test_a_private_run_uses_fast_dds_where_it_is_installed(tmp_path):
    theirs = {"RMW_IMPLEMENTATION": "rmw_zenoh_cpp", "AMENT_PREFIX_PATH": f"/none:{tmp_path}"}
    assert isolated(theirs, 60)["RMW_IMPLEMENTATION"] == "rmw_zenoh_cpp"
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/librmw_fastrtps_cpp.so").touch()
    assert isolated(theirs, 60)["RMW_IMPLEMENTATION"] == "rmw_fastrtps_cpp"


def test_readers_free_their_buffers_unless_that_would_change_a_users_settings(users, tmp_path):
    policy, from_xml = ".//data_reader/historyMemoryPolicy", "RMW_FASTRTPS_USE_QOS_FROM_XML"
    assert settings(users(""), policy) == ["DYNAMIC"]
    assert overrides_for({}).variables[from_xml] == "1"
    assert settings({}, ".//data_sharing/kind") == ["OFF", "OFF"]
    (path := tmp_path / "reader.xml").write_text(
        '<profiles><subscriber profile_name="a"/></profiles>'
    )
    for theirs in (
        {PROFILE_VARIABLE: str(path)},
        {from_xml: "0"},
        {"RMW_FASTRTPS_PUBLICATION_MODE": "ASYNCHRONOUS"},
    ):
        assert from_xml not in overrides_for(theirs).variables
        assert settings(theirs, policy) == []
