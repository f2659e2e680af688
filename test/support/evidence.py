"""Makes and reads small evidence. Others' libraries do the reading."""

from mcap.reader import make_reader
from mcap_ros2.decoder import DecoderFactory
from rosbags.highlevel import AnyReader
from rosbags.typesys import Stores, get_typestore
from typer.testing import CliRunner

from qualia_arena_recorder.segment import Channel, Message
from qualia_cli.main import app
from qualia_core.settings.evidence import EvidenceSettings

S = 1_000_000_000
EPOCH_S = 1_800_000_000
STRING = "std_msgs/msg/String"
TYPES = get_typestore(Stores.ROS2_JAZZY)
LIMITS = EvidenceSettings(segment_s=10, min_free_mb=0)


def message(text, at_s, topic="/chat", latched=False):
    cdr = bytes(TYPES.serialize_cdr(TYPES.types[STRING](str(text)), STRING))
    channel = Channel(topic=topic, type_name=STRING, latched=latched)
    return Message(channel, "string data", EPOCH_S * S + round(at_s * S), cdr)


def texts(path):
    """By the indexed reader of mcap-ros2-support."""
    with path.open("rb") as file:
        reader = make_reader(file, validate_crcs=True, decoder_factories=[DecoderFactory()])
        return [read.decoded_message.data for read in reader.iter_decoded_messages()]


def texts_of_bag(folder):
    with AnyReader([folder]) as bag:
        found = [bag.deserialize(cdr, c.msgtype).data for c, _, cdr in bag.messages()]
        assert len(found) == bag.message_count
    return found


def qualia(store, *words):
    arguments = ["evidence", *map(str, words), "--home", str(store.home.path)]
    return CliRunner().invoke(app, arguments, catch_exceptions=False)
