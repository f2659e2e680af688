"""Bounds the rows of something that keeps changing, and loses neither its start nor its end."""

from dataclasses import dataclass, replace

from qualia_agent.river.entries import Entry

BURST, REFILL_S = 20, 120.0


@dataclass
class _Bucket:
    tokens: float
    filled_s: float
    held: Entry | None = None
    dropped: int = 0


class FlapLimiter:
    """A token bucket for each topic. Without a token, only the newest entry waits for the next."""

    def __init__(self) -> None:
        self._buckets: dict[str, _Bucket] = {}

    def offer(self, topic: str, entry: Entry, now_s: float) -> list[Entry]:
        """The entries to store now. `now_s` is on the steady clock."""
        bucket = self._buckets.setdefault(topic, _Bucket(BURST, now_s))
        bucket.dropped += bucket.held is not None
        bucket.held = entry
        return _release(bucket, now_s)

    def due(self, now_s: float, *, everything: bool = False) -> list[Entry]:
        buckets = self._buckets.values()
        return [entry for each in buckets for entry in _release(each, now_s, force=everything)]


def _release(bucket: _Bucket, now_s: float, *, force: bool = False) -> list[Entry]:
    bucket.tokens = min(bucket.tokens + (now_s - bucket.filled_s) / REFILL_S, BURST)
    bucket.filled_s, entry = now_s, bucket.held
    if entry is None or (bucket.tokens < 1 and not force):
        return []
    if bucket.dropped:
        note = f"{bucket.dropped:,} more like this left out"
        entry = replace(entry, detail=f"{entry.detail} · {note}" if entry.detail else note)
    bucket.tokens, bucket.held, bucket.dropped = bucket.tokens - 1, None, 0
    return [entry]
