"""What counts as a credential, in the environment and in the Home's files alike."""

import os
import re
from collections.abc import Container, Mapping

MIN_LENGTH = 12
"""A shorter value is too likely to occur in ordinary text."""
MIN_PHRASE_LENGTH = 20
"""So are plain words that are shorter than this."""

_NAME = r"(?i)(key|key_base|token|secret|pass(word|wd|phrase)|authorization|credential|(^|_)pat)s?$"
_LABEL_NAME = (
    r"(?i)(^|[-_])(cache|restore|sort|order|group|partition|shard|routing|primary|foreign|index|lookup"
    r"|object|project|issue|idempotency|hot|prefix|leader)[-_]?keys?$"
)
"""Keys that name something and unlock nothing. Under any other name, words may be a passphrase."""
_KEY_LINE = r"(?m)^[\w+/=]{32,}(?=\r?$)"
_WORD = r"([a-z]{2,15}|[A-Z]{2,15}|[a-z]{0,15}([A-Z][a-z]{2,15})+)\d{0,4}"
_UNSPEAKABLE = r"(?i)[b-df-hj-np-tv-xz]{5}|[jqxz].*[jqxz]"


def is_secret_name(name: str) -> bool:
    """Of a variable or a header."""
    return bool(re.search(_NAME, name))


def is_secret(name: str, value: str) -> bool:
    """Some such names hold a path, like SSH_KEY, or a mere label, like CACHE_KEY."""
    if len(value) < MIN_LENGTH or not is_secret_name(name):
        return False
    # A key too can begin with a slash.
    if value.startswith("~/") or (value.startswith("/") and os.path.exists(value)):
        return False
    is_label = re.search(_LABEL_NAME, name) and could_be_prose(value)
    return not (is_label or ("/" in value and is_words(value)))


def could_be_prose(value: str) -> bool:
    """Whether a text may well hold this value by chance, as when a test password is the project's name."""
    return len(value) < MIN_PHRASE_LENGTH and is_words(value)


def secrets_in(environment: Mapping[str, str], named: Container[str]) -> dict[str, str]:
    """The named variables, and those that hold a credential to judge by their name and value."""
    found = {
        name: value.strip() for name, value in environment.items() if name in named or is_secret(name, value)
    }
    return {name: value for name, value in found.items() if len(value) >= MIN_LENGTH}


def parts_of(value: str) -> list[str]:
    """A key of several lines, such as a PEM block, is shown line by line. Its armour is no secret."""
    if value.isprintable():
        return [value] if len(value) >= MIN_LENGTH else []
    return re.findall(_KEY_LINE, value)


def is_words(value: str) -> bool:
    """Like `billing-service-v2` or `keys/deploy.pem`, and unlike anything generated."""
    pieces = re.split(r"[-_./:]", value)
    long = [piece for piece in pieces if len(piece) > 4 or (len(piece) == 4 and piece.isalpha())]
    return (
        bool(long)
        and all(piece.isalnum() for piece in pieces if piece)
        and all(re.fullmatch(_WORD, piece) and not re.search(_UNSPEAKABLE, piece) for piece in long)
    )
