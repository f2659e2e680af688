"""Makes text that came from outside safe to show in a terminal."""

import unicodedata

JOINERS = "\u200c\u200d"  # Persian and emoji need them


def printable(text: str) -> str:
    """Escape control characters, so that a name cannot inject terminal escape sequences."""
    return "".join(c if _is_plain(c) else repr(c)[1:-1] for c in text)


def _is_plain(character: str) -> bool:
    return (
        character.isprintable() or character in JOINERS or unicodedata.category(character) == "Zs"
    )
