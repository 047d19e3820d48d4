"""A new thread that begins where another stood just before one of its steps. Nothing earlier is copied."""

import asyncio
from bisect import bisect_left
from dataclasses import dataclass

from msgspec.structs import replace

from cortexfs.config.definitions import Template
from cortexfs.config.library import Library
from cortexfs.errors import CortexError
from cortexfs.home.git import Git
from cortexfs.record.conversation import Conversations, HistoryInherited
from cortexfs.record.events import Event
from cortexfs.record.ids import new_id_in
from cortexfs.record.kept import recall
from cortexfs.record.lines import hash_of
from cortexfs.record.tree import Tree
from cortexfs.sessions import inbox
from cortexfs.sessions.events import MailQueued, SessionCreated
from cortexfs.sessions.provenance import RunSnapshot
from cortexfs.sessions.run import Run
from cortexfs.sessions.state import Sessions
from cortexfs.text import shorten
from cortexfs.threads import events as ev
from cortexfs.threads.artifact import Versions
from cortexfs.threads.creation import Beginning, create
from cortexfs.threads.isolation import enter_worktree
from cortexfs.threads.job import Services
from cortexfs.threads.plans import Plan, current_version
from cortexfs.threads.replay import history
from cortexfs.threads.sources import MessageInherited, user_message
from cortexfs.threads.state import Thread, Threads
from cortexfs.threads.timeline import timeline
from cortexfs.threads.transitions import strands
from cortexfs.workspaces.refs import WorkspaceRef, repository_root
from cortexfs.workspaces.snapshots import Snapshots

LONGEST_MESSAGE = 4000
"""Of a longer one a fork keeps both ends, and reads the whole from its source."""


@dataclass(frozen=True)
class History:
    """The first `count` messages of a session."""

    session: str
    count: int


@dataclass(frozen=True)
class ForkPoint:
    source: ev.ThreadCreated
    message: str
    head: str
    """The line of the source's journal at which the step started."""
    template: Template
    """The version that the step ran under."""
    move: ev.Move
    inherited: ev.Inheritance
    """Without sessions: the fork makes its own from `histories`."""
    histories: dict[str, History]
    """By agent."""
    artifact: str
    mail: tuple[str, ...]
    """The pending messages that the step was given."""
    snapshot: str | None
    """The workspace at that point. None if the thread never wrote to it."""
    base: str | None
    """The commit that the thread began on."""
    changed_since: bool
    """Whether the thread, or undoing it, went on to change the workspace."""


def fork_point(tree: Tree, id: str, number: int) -> ForkPoint:
    whole = tree.state(Threads)[id]
    if not 1 <= number <= whole.step_count:
        raise CortexError(f"{id} has {whole.step_count} steps, so it cannot be forked from step {number}.")
    if (inherited := whole.created.inherited) and number <= whole.inherited_steps:
        raise CortexError(f"{id} inherited step {number} from {inherited.origin.thread}. Fork that thread.")
    if whole.created.kind == "default":
        raise CortexError(f"{id} is a single message, with no steps to go back to. Use `cortexfs send`.")
    thread, started, offset = next(
        (thread, event, stamp.offset)
        for thread, event, stamp in history(tree, id)
        if isinstance(event, ev.StepStarted) and event.step == number
    )
    if thread.addition:
        raise CortexError(f"Step {number} was added by hand. Fork from a step of the template.")
    if thread.round.steps:
        first = min(step.number for step in thread.round.steps.values())
        raise CortexError(f"Step {number} ran beside others. Fork from step {first}, where they began.")
    moments = list(timeline(tree, id))
    earlier = [each for each in moments if each.offset < offset]
    later = moments[len(earlier) :]
    # The snapshot before a step's first write also has the user's edits since the step before.
    nearest = later if whole.step(number).before else earlier[-1:] or later
    snapshot = nearest[0].snapshot if nearest else None
    changed = any(each.changed for each in later) and later[-1].snapshot != snapshot
    writing = any(each.changes.opened for each in tree.state(Threads).sharers(id))
    origin = ev.Origin(id, tree.root, number)
    return ForkPoint(
        thread.created,
        user_message(tree, thread.created),
        hash_of(next(tree.raw_lines(offset))[1]).decode(),
        recall(tree, thread.definition, Template),
        thread.round.move,
        ev.Inheritance(origin, thread.counts, thread.approved, handover=thread.round.handover),
        _histories(tree, thread, offset),
        Versions(tree).text(started.artifact),
        tuple(mail.text for mail, _ in tree.scan(MailQueued) if mail.id in started.mail),
        snapshot,
        _base(tree, thread.created),
        writing or changed,
    )


def _base(tree: Tree, created: ev.ThreadCreated) -> str | None:
    if created.workspace and created.workspace.worktree:
        return created.workspace.worktree.base
    kept = tree.state(Sessions).runs[created.run].started.snapshot
    checkout = recall(tree, kept, RunSnapshot).provenance.workspace if kept else None
    return checkout.commit if checkout else None


def fork_plan(library: Library, point: ForkPoint) -> Plan:
    """Today's version of the source's template, which must be able to go on from the fork's position."""
    kind = point.source.kind
    today = current_version(library, kind, point.template)
    if fault := strands(today, point.template, point.move.at):
        raise CortexError(
            f"Today's {today.name} cannot go on from step {point.inherited.origin.step}: {fault}."
        )
    return Plan(kind, today)


async def begin_fork(services: Services, run: Run, id: str, point: ForkPoint) -> Thread:
    plan, origin = fork_plan(run.config.current, point), point.inherited.origin
    services.check(run, plan.template)
    workspace, snapshot, gaps = await _restore_workspace(services, run, point)
    events: list[Event] = [ev.FilesInherited(id, snapshot)] if snapshot else []
    sessions = {}
    for name, past in point.histories.items():
        if name in plan.template.agents and plan.template.agents[name].persist_session:
            sessions[name] = session = new_id_in(run.root, "ses")
            events.append(SessionCreated(session, name, f"{name} in {id}", workspace, run.root))
            events.append(HistoryInherited(session, origin.tree, point.head, past.session, past.count))
    events += [event for text in point.mail for event in inbox.deliver(run.tree, run.root, "context", text)]
    if len(point.message) > LONGEST_MESSAGE:
        events.append(MessageInherited(id, origin.tree, point.head, origin.thread))
    beginning = Beginning(
        id,
        plan,
        shorten(point.message, LONGEST_MESSAGE),
        run.root,
        workspace,
        ev.Metadata(trigger="fork"),
        move=point.move,
        inherited=replace(point.inherited, sessions=sessions),
        artifact=point.artifact,
    )
    thread = create(run, beginning, *events)
    if gaps:
        run.tree.commit(*(ev.ThreadWarned(id, gap) for gap in gaps))
    return thread


async def _restore_workspace(
    services: Services, run: Run, point: ForkPoint
) -> tuple[WorkspaceRef | None, str | None, list[str]]:
    """The fork's workspace, the snapshot put into it, and a sentence for all that is not as it was."""
    source = point.source.workspace
    if source is None:
        return None, None, []
    if repository_root(path := services.workspaces.path(source.origin)) is None:
        if point.changed_since:
            raise CortexError(
                f"A fork restores the files in a new worktree, and {path} is not in a Git repository. "
                "Run `git init` there and make a first commit."
            )
        return source, None, []
    snapshots, snapshot = Snapshots(services.home, services.workspaces, run.tree.secrets), point.snapshot
    if snapshot is None and services.workspaces.find(source):
        snapshot = (await snapshots.take(source)).snapshot
    # On a later commit, the restored files would read as changes that take the user's work since then back.
    base, gaps = point.base if point.snapshot or source.worktree else None, []
    if base and not await asyncio.to_thread(Git(path).commit_of, base):
        gaps.append(
            f"{point.source.thread} began on the commit {base[:12]}, which {path} lacks, so the fork is "
            "based on HEAD. Landing it would take back whatever HEAD has that the restored files do not."
        )
        base = None
    name = f"fork of {point.source.thread}"
    made = await enter_worktree(services, run, source.origin, name, base or "HEAD")
    return made, snapshot, gaps + ((await snapshots.restore(snapshot, made)).gaps if snapshot else [])


def _histories(tree: Tree, thread: Thread, offset: int) -> dict[str, History]:
    conversations = tree.state(Conversations)
    histories = {}
    for agent, session in thread.sessions.items():
        own = conversations.offsets.get(session, [])
        later = len(own) - bisect_left(own, offset)
        histories[agent] = History(session, conversations.count(session) - later)
    return histories
