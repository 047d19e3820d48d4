"""What counts as a credential, in the environment and in the Home's files alike."""

import os
import re
from collections.abc import Container, Mapping

MIN_LENGTH = 12
"""A shorter value is too likely to occur in ordinary text."""

_NAME = r"(?i)(key|key_base|token|secret|pass(word|wd|phrase)|authorization|credential|(^|_)pat)s?$"


def is_secret_name(name: str) -> bool:
    """Of a variable or a header."""
    return bool(re.search(_NAME, name))


def is_secret(name: str, value: str) -> bool:
    """Some such names, like SSH_KEY, hold a path. But a key too can begin with a slash."""
    if len(value) < MIN_LENGTH or not is_secret_name(name):
        return False
    return not (value.startswith("~/") or (value.startswith("/") and os.path.exists(value)))


def secrets_in(environment: Mapping[str, str], named: Container[str]) -> set[str]:
    """The values of the named variables, and of those whose name says that they hold a credential."""
    found = (value.strip() for name, value in environment.items() if name in named or is_secret(name, value))
    return {value for value in found if len(value) >= MIN_LENGTH}
