"""Identifiers. Those of sessions, runs and delegations begin like their root's, so they locate their tree."""

import os
import re

_IN_A_TREE = re.compile(r"(?:ses|run|ctx|ask)_([0-9a-f]{12})(?:[0-9a-f]{10})?")


def new_id(prefix: str, digits: int = 16) -> str:
    return f"{prefix}_{os.urandom(digits // 2).hex()}"


def new_root_id() -> str:
    return new_id("ses", 12)


def new_id_in(root: str, prefix: str) -> str:
    """A new `ses`, `run`, `ctx` or `ask` id in the tree of this root session."""
    return f"{prefix}_{root[4:16]}{os.urandom(5).hex()}"


def root_of(id: str) -> str | None:
    """The root session of a session, run, delegation or question; None for any other text."""
    match = _IN_A_TREE.fullmatch(id)
    return f"ses_{match[1]}" if match else None
