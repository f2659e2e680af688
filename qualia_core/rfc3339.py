"""The times in a mission's record and in its results, as RFC 3339 text. It imports no numpy."""

from datetime import datetime, timezone


def rfc3339(unix_ns: int) -> str:
    date = datetime.fromtimestamp(unix_ns / 1e9, timezone.utc)
    return date.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def datetime_of(text: str) -> datetime:
    return datetime.fromisoformat(text.replace("Z", "+00:00"))  # Python 3.10 knows no Z


def unix_ns_of(text: str | None) -> int:
    """0 if the record has no such time."""
    return round(datetime_of(text).timestamp() * 1000) * 1_000_000 if text else 0
