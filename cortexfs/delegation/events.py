"""What the journal records about delegations."""

from decimal import Decimal
from typing import Any, Literal

from cortexfs.errors import Exit
from cortexfs.home.model import Model
from cortexfs.record.accounting import Totals
from cortexfs.record.events import Event
from cortexfs.sessions.assignment import Role

Ending = Literal["completed", "error", "cancelled", "interrupted"]
Status = Literal["queued", "running"] | Ending


class OutputContract(Model, frozen=True):
    mode: Literal["summary", "final_response", "structured"] = "summary"
    schema: dict[str, Any] | None = None
    max_repair_turns: int = 1


class WorktreeRequest(Model, frozen=True):
    create: bool = True
    name: str | None = None
    base_ref: str = "HEAD"


class PluginOwner(Model, frozen=True):
    plugin: str
    generation: str
    scope: str
    correlation_id: str | None = None


class Terms(Model, frozen=True):
    """The durable controls of a delegation. Reusing a child gives it new ones."""

    role: Role = "delegated_subagent"
    output: OutputContract = OutputContract()
    notify: bool = True
    """Whether the parent gets a notice. Without one the handoff is silent: the launcher awaits the result."""
    visible: bool = True
    """Whether the parent's `task_list` shows it."""
    category: str | None = None
    dag_node: str | None = None
    worktree: WorktreeRequest | None = None
    max_output_tokens: int | None = None
    max_cost: Decimal | None = None
    timeout: float | None = None
    """Seconds of active time."""
    plugin: PluginOwner | None = None


STEP = Terms(role="primary", output=OutputContract("final_response"), notify=False, visible=False)
"""The terms of a thread's step."""


class DelegationCreated(Event, frozen=True, tag="delegation.created"):
    """Its prompt is in the same line: as the child's message if it starts at once, else as its mail."""

    id: str
    session: str
    parent: str
    run: str
    description: str
    agent: str
    """The kept `Agent`."""
    profile: str
    """The profile's name."""
    model: str | None
    terms: str
    """The kept `Terms`."""
    parent_call: str | None = None
    """The parent's tool call that launched it."""
    spent_before: Totals | None = None
    """What a reused child had spent on earlier delegations."""


class DelegationStarted(Event, frozen=True, tag="delegation.started"):
    id: str


class DelegationRevived(Event, frozen=True, tag="delegation.revived"):
    """A later run takes up a delegation that did not complete."""

    id: str
    run: str


class ResultSubmitted(Event, frozen=True, tag="delegation.result_submitted"):
    """A structured result: the value if it is valid, else what is wrong with it."""

    id: str
    value: Any = None
    faults: str | None = None


class RepairRequested(Event, frozen=True, tag="delegation.repair_requested"):
    id: str


class DelegationEnded(Event, frozen=True, tag="delegation.ended"):
    id: str
    status: Ending
    output: Any = None
    """Text, or the validated value under a structured contract."""
    error: str | None = None
    reason: str | None = None
    exit_code: Exit = Exit.COMPLETED
    cost_usd: Decimal = Decimal(0)
    """What this delegation and its descendants are known to have cost."""
    cost_unknown: bool = False
    """There were also calls of unknown cost."""
    quiet: bool = False
    """The parent asked for this ending, or ended too, so it gets no notice."""


class WorktreeSettled(Event, frozen=True, tag="delegation.worktree_settled"):
    id: str
    branch: str
    kept: str | None = None
    """Why the worktree was kept. None if it was removed."""


class ResultAcknowledged(Event, frozen=True, tag="delegation.acknowledged"):
    """The parent has the full result, so no notice is due any more."""

    id: str


class HandedOff(Event, frozen=True, tag="delegation.handed_off"):
    """The workflow that awaited a silent delegation has acted on its result."""

    id: str
