import pytest

from qualia_core.errors import QualiaError
from qualia_core.settings import Settings, load_settings
from qualia_core.settings.profiles import robot_profiles
from support import ROOT


@pytest.fixture
def load(tmp_path):
    def load(*lines, encoding="utf-8", flags=None):
        text = "\r\n".join(["/**:", "  ros__parameters:", *(f"    {line}" for line in lines)])
        (tmp_path / "robot.yaml").write_bytes(text.encode(encoding))
        return load_settings(tmp_path / "robot.yaml", flags)

    return load


def test_flags_beat_variables_which_beat_the_file(load, monkeypatch):
    lines = "agent: {port: 1}", "belief.pace_ms: 100"
    assert load(*lines).agent.port == 1
    monkeypatch.setenv("QUALIA_WEB_PORT", "2")
    assert load(*lines, flags={"agent.port": None}).agent.address == "http://127.0.0.1:2"
    settings = load(*lines, flags={"agent.port": 3})
    assert (settings.agent.port, settings.belief.pace_ms) == (3, 100)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_reads_as_people_save_it(load, tmp_path, encoding):
    lines = "# größer", "lidar:", "use_sim_time: true", "fly: {mode: off, prior_path: p.json}"
    settings = load(*lines, encoding=encoding)
    assert settings.ros.use_sim_time
    assert (settings.fly.mode, settings.fly.prior_path) == ("off", tmp_path / "p.json")
    assert load() == Settings()


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("robot: {radius: 1}", "robot.radius: unknown key"),
        ("robto: {radius_m: 1}", "robto: unknown key"),
        ("robot: {radius_m: -1}", "robot.radius_m"),
        ("robot: {radius_m: '0,2'}", "robot.radius_m.*0,2"),
        ("robot: {radius_m: .nan}", "robot.radius_m"),
        ("ros: {scan_topic: 'a b'}", "ros.scan_topic"),
        ("robot: {radius_m: 1", "not valid YAML"),
        ("robot: {radius_m: 1, radius_m: 2}", "radius_m.* twice"),
    ],
)
def test_a_bad_setting_is_refused_by_name(load, line, named):
    with pytest.raises(QualiaError, match=named):
        load(line)


def test_the_coupling_scale_is_clamped_and_nan_is_refused(monkeypatch):
    for given, kept in (("0", 0.25), ("2", 2), ("inf", 4)):
        monkeypatch.setenv("QUALIA_FLY_COUPLING_SCALE", given)
        assert load_settings().fly.coupling_scale == kept
    monkeypatch.setenv("QUALIA_FLY_COUPLING_SCALE", "nan")
    with pytest.raises(QualiaError, match="QUALIA_FLY_COUPLING_SCALE"):
        load_settings()


def test_the_shipped_file_names_every_setting_at_its_default():
    path = ROOT / "config/qualia.yaml"
    assert load_settings(path) == Settings()
    keys = [key for section in Settings().model_dump().values() for key in section]
    assert not [key for key in keys if f" {key}: " not in path.read_text()]


def test_a_file_goes_on_top_of_a_profile_and_its_radius_replaces_the_profiles_polygon(tmp_path):
    file = tmp_path / "robot.yaml"
    file.write_text("/**: {ros__parameters: {robot: {max_speed_mps: 0.4}}}")
    settings = load_settings(file, robot="jackal")
    assert (settings.robot.max_speed_mps, len(settings.robot.footprint)) == (0.4, 8)
    assert settings.ros.odom_topic == "platform/odom/filtered"
    file.write_text("/**: {ros__parameters: {robot: {radius_m: 0.4}}}")
    robot = load_settings(file, robot="jackal").robot
    assert (robot.radius_m, robot.footprint) == (0.4, ())


@pytest.mark.parametrize("name", ["burger", "", "../qualia"])
def test_an_unknown_robot_is_refused_with_the_known_names(name):
    names = "jackal, pinkie, turtlebot3_burger, turtlebot3_waffle, turtlebot4"
    with pytest.raises(QualiaError, match=names):
        load_settings(robot=name)


def test_every_profile_gives_a_size_and_the_defaults_do_not(load):
    assert all(load_settings(robot=name).robot.size_given for name in robot_profiles())
    assert load("robot: {radius_m: 0.2}").robot.size_given
    assert not load("robot: {max_speed_mps: 0.2, footprint: []}").robot.size_given
