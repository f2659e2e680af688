"""Makes text that came from outside safe to show in a terminal."""


def printable(text: str) -> str:
    """Escape control characters, so that a name cannot inject terminal escape sequences."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
