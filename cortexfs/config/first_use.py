"""A new Home's first files and first commit. Most commands find a Home, so the rest is imported late."""

from collections.abc import Callable
from functools import cache

from cortexfs.home.create import ensure_home
from cortexfs.home.paths import Home


def prepare_home(home: Home) -> None:
    """Create the Home if this is its first use. Files that are in its folder already become part of it."""
    check = cache(_secret_check)
    ensure_home(home, _populate, lambda data: check(home)(data))


def _populate(home: Home) -> None:
    from cortexfs.config.defaults import copy_defaults

    copy_defaults(home)


def _secret_check(home: Home) -> Callable[[bytes], str | None]:
    from cortexfs.config.library import Config

    return Config(home).current.secret_in
