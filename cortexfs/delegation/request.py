"""What a launcher asks for."""

from collections.abc import Callable, Sequence
from typing import Any

import msgspec

from cortexfs.config.definitions import Agent
from cortexfs.config.profiles import Profile
from cortexfs.delegation.events import Terms
from cortexfs.record.events import Event
from cortexfs.record.messages import Attachment
from cortexfs.tools.base import Site, Tool
from cortexfs.workspaces.refs import WorkspaceRef

Alongside = Callable[[str, str], Sequence[Event]]
"""Given the new delegation's id and its session: events to record in the same transaction."""


class Launch(msgspec.Struct, frozen=True):
    agent: Agent
    profile: Profile
    prompt: str
    """Empty only to wake a child for the mail in its inbox."""
    description: str
    terms: Terms
    session: str | None = None
    """An idle child to reuse."""
    workspace: WorkspaceRef | None = None
    """Where a new child works, if not in its parent's workspace."""
    attachments: tuple[Attachment, ...] = ()
    parent_call: str | None = None


class Surroundings(msgspec.Struct, frozen=True):
    """The part of a launch that cannot be recorded, and that whoever revives it supplies again."""

    site: Site
    tools: Sequence[Tool[Any]] = ()
    budgets: Sequence[Callable[[], None]] = ()
    """Each raises `CostLimitError` once its cap is reached. They bind the child's descendants too."""
    is_over: Callable[[], bool] = bool
