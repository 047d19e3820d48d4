"""The events of a delegation's end: its record, the fence and the parent's notice are one transaction."""

from collections.abc import Container

import msgspec

from cortexfs.delegation.events import DelegationEnded, Ending, ResultAcknowledged
from cortexfs.delegation.isolation import abandoned
from cortexfs.delegation.state import Delegation, Delegations
from cortexfs.errors import CortexError, Exit
from cortexfs.record.accounting import Totals
from cortexfs.record.events import Event
from cortexfs.record.messages import Origin
from cortexfs.record.tree import Tree
from cortexfs.sessions import inbox
from cortexfs.sessions.events import MailRemoved
from cortexfs.sessions.state import Sessions, Spend

_NOTHING = Totals()


class End(msgspec.Struct, frozen=True):
    status: Ending
    output: object = None
    error: str | None = None
    reason: str | None = None
    exit_code: Exit = Exit.COMPLETED
    fence: bool = False
    """Discard the child's pending mail, so that it cannot restart the child."""
    quiet: bool = False

    @classmethod
    def of_error(cls, error: CortexError) -> "End":
        return cls("error", error=str(error), reason=error.reason, exit_code=error.exit_code)


INTERRUPTED = End(
    "interrupted",
    error="The process that ran it stopped before it finished.",
    reason="interrupted",
    exit_code=Exit.FAILED,
)


def cancelled(why: str, *, quiet: bool = False) -> End:
    return End("cancelled", error=why, reason="cancelled", exit_code=Exit.CANCELLED, fence=True, quiet=quiet)


def timed_out(seconds: float) -> End:
    error = f"It reached its runtime limit of {seconds:g} seconds."
    return End("error", error=error, reason="runtime_limit", exit_code=Exit.TIMEOUT, fence=True)


def spent_since(tree: Tree, record: Delegation) -> tuple[Totals, Totals]:
    """The spend of the child and its descendants: now, and before this delegation."""
    return tree.state(Spend).subtree(record.created.session), record.created.spent_before or _NOTHING


def ended(tree: Tree, record: Delegation, end: End) -> DelegationEnded:
    now, before = spent_since(tree, record)
    return DelegationEnded(
        record.id,
        end.status,
        end.output,
        end.error,
        end.reason,
        end.exit_code,
        now.known - before.known,
        now.unknown_calls > before.unknown_calls,
        end.quiet,
    )


def notice(tree: Tree, record: Delegation, status: str, error: str | None) -> list[Event]:
    """Phase one: tell the parent that there is a result, but not what it is."""
    created, cause = record.created, f" {error}" if error else ""
    text = (
        f'The task {created.id} ("{created.description}") has ended: {status}.{cause}\n'
        f'Read its result once, with task_output(task_id="{created.id}", mode="full").'
    )
    origin = Origin("task", created.session, created.id, created.description)
    anchor = tree.state(Sessions).runs[created.run].started.options.reply_to
    return inbox.deliver(tree, created.parent, "steer", text, _delivery_key(record), origin, anchor)


def acknowledgement(record: Delegation) -> tuple[Event, ...]:
    """Phase two: the parent has read the result, so its notice is withdrawn, and never sent again."""
    if record.settled:
        return ()
    return ResultAcknowledged(record.id), MailRemoved(record.created.parent, key=_delivery_key(record))


def recover(tree: Tree, runs: Container[str]) -> list[Event]:
    """Interrupt what these runs left active, and restore each notice that is due but missing."""
    events: list[Event] = []
    for record in tree.state(Delegations).all.values():
        if record.run not in runs:
            continue
        if record.active:
            events += [*abandoned(tree, record), ended(tree, record, INTERRUPTED)]
        if not record.settled and record.terms(tree).notify:
            status, error = (
                ("interrupted", INTERRUPTED.error) if record.active else (record.status, record.error)
            )
            events += notice(tree, record, status, error)
    return events


def _delivery_key(record: Delegation) -> str:
    return f"task:{record.id}"
