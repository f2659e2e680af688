"""The current messages of latched topics, repeated so that each new file is self-contained."""

from collections.abc import Iterator

from qualia_arena_recorder.segment import Channel, Message

MAX_STATIC_TRANSFORMS = 100


class LatchedTopics:
    def __init__(self) -> None:
        self._messages: dict[Channel, list[Message]] = {}

    def update(self, message: Message) -> None:
        if not (channel := message.channel).latched:
            return
        # Each publisher of static transforms latches its own; other topics need only the newest.
        others = self._messages.get(channel, []) if channel.topic.endswith("/tf_static") else []
        distinct = [other for other in others if other.cdr != message.cdr]
        self._messages[channel] = [*distinct, message][-MAX_STATIC_TRANSFORMS:]

    def __iter__(self) -> Iterator[Message]:
        for messages in self._messages.values():
            yield from messages
