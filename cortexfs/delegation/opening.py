"""The transaction that creates a delegation. From this line on, the whole launch is durable."""

import copy

from cortexfs.delegation.events import DelegationCreated, DelegationStarted
from cortexfs.delegation.outputs import structured
from cortexfs.delegation.request import Launch
from cortexfs.delegation.state import Delegations
from cortexfs.errors import ConflictError, NotFoundError
from cortexfs.record.conversation import MessageAdded
from cortexfs.record.events import Event
from cortexfs.record.ids import new_id_in
from cortexfs.record.kept import keep
from cortexfs.record.log import SessionLog
from cortexfs.record.messages import Attachment, UserMessage
from cortexfs.record.open_calls import closing_results
from cortexfs.record.tree import Tree
from cortexfs.sessions import inbox
from cortexfs.sessions.events import MailRemoved, SessionCreated
from cortexfs.sessions.run import Run
from cortexfs.sessions.state import Inboxes, Sessions, Spend

MAX_DEPTH = 32


def check_depth(tree: Tree, parent: str) -> None:
    sessions, depth = tree.state(Sessions).sessions, 1
    while parent in sessions and (above := sessions[parent].parent):
        parent, depth = above, depth + 1
    if depth > MAX_DEPTH:
        raise ConflictError(f"Sessions nest at most {MAX_DEPTH} deep.")


def check_reuse(tree: Tree, parent: str, launch: Launch) -> None:
    child = tree.state(Sessions).sessions.get(launch.session or "")
    if child is None or child.parent != parent:
        raise NotFoundError(f"{launch.session} is not a child of this session.")
    if child.agent != launch.agent.name:
        raise ConflictError(f"{child.id} is a session of {child.agent}, not of {launch.agent.name}.")
    latest = tree.state(Delegations).latest.get(child.id)
    if latest and latest.active:
        raise ConflictError(f"{child.id} is busy with {latest.id}. Wait for that, or cancel it.")


def created(run: Run, parent: str, launch: Launch) -> tuple[DelegationCreated, list[Event]]:
    """The delegation's event, and all that must be recorded up to it."""
    tree, reused = run.tree, launch.session
    event = DelegationCreated(
        id=new_id_in(run.root, "ctx"),
        session=reused or new_id_in(run.root, "ses"),
        parent=parent,
        run=run.id,
        description=launch.description,
        agent=keep(tree, launch.agent),
        profile=launch.profile.name,
        model=launch.profile.model,
        terms=keep(tree, launch.terms),
        parent_call=launch.parent_call,
        spent_before=copy.copy(tree.state(Spend).subtree(reused)) if reused else None,
    )
    if reused:
        return event, [event]
    workspace = launch.workspace or tree.state(Sessions).sessions[parent].workspace
    return event, [
        SessionCreated(event.session, launch.agent.name, launch.description, workspace, parent),
        event,
    ]


def prompted(log: SessionLog, launch: Launch, *, at_once: bool) -> list[Event]:
    """A prompt that must wait does so in the inbox, where a cancellation's fence reaches it."""
    prompt = launch.prompt
    if prompt and launch.terms.output.mode == "structured":
        prompt = f"{prompt}\n\n{structured.INSTRUCTION}"
    events: list[Event] = [DelegationStarted(log.delegation)] if at_once and log.delegation else []
    if not prompt:
        return events
    pending = log.tree.state(Inboxes).pending(log.session) if launch.session else ()
    if unread := [mail for mail in pending if mail.kind == "task"]:
        # An earlier delegation ended before its first turn. Left there, its prompt would come last.
        events.append(MailRemoved(log.session, tuple(mail.id for mail in unread)))
        prompt = "\n\n".join([*(mail.text for mail in unread), prompt])
    if at_once or launch.attachments:
        return [*events, *said(log, prompt, launch.attachments, has_mail=bool(pending))]
    return [*events, *inbox.deliver(log.tree, log.session, "task", prompt)]


def said(
    log: SessionLog, prompt: str, attachments: tuple[Attachment, ...], *, has_mail: bool = True
) -> list[Event]:
    """The prompt, after the mail that arrived before it."""
    earlier = inbox.take(log, starting=False) if has_mail else ()
    message = MessageAdded(log.session, log.run, UserMessage(prompt, attachments))
    return [*closing_results(log), *earlier, message]
