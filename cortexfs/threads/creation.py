"""The first lines of a thread: a new one, a child, or a fork."""

from msgspec import Struct

from cortexfs.record.events import Event
from cortexfs.record.ids import new_id
from cortexfs.record.kept import keep
from cortexfs.sessions.run import Run
from cortexfs.threads import events as ev
from cortexfs.threads.artifact import Versions, artifact_path, read_artifact, write_artifact
from cortexfs.threads.plans import Plan
from cortexfs.threads.state import Thread, Threads
from cortexfs.threads.transitions import enter
from cortexfs.workspaces.refs import WorkspaceRef


def new_thread_id() -> str:
    return new_id("thr", 8)


class Beginning(Struct, frozen=True):
    id: str
    plan: Plan
    message: str
    session: str
    workspace: WorkspaceRef | None
    metadata: ev.Metadata
    parent: str | None = None
    move: ev.Move | None = None
    inherited: ev.Inheritance | None = None
    artifact: str = ""


def create(run: Run, beginning: Beginning, *before: Event) -> Thread:
    """Record the thread. A manager's artifact keeps whatever an earlier thread of its task left there."""
    tree, home, plan = run.tree, run.config.home, beginning.plan
    task = beginning.metadata.task
    path = version = None
    if plan.needs_folder or task or beginning.artifact:
        path = artifact_path(home, beginning.id, task)
        if beginning.artifact:
            write_artifact(home.root / path, beginning.artifact)
        version = Versions(tree).record(tree, read_artifact(home.root / path), None)
    created = ev.ThreadCreated(
        beginning.id,
        plan.kind,
        plan.name,
        keep(tree, plan.template),
        beginning.message,
        beginning.session,
        run.id,
        beginning.move or ev.Move((enter(plan.template, plan.template.entry),)),
        beginning.workspace,
        path,
        version,
        beginning.metadata,
        beginning.parent,
        beginning.inherited,
    )
    tree.commit(*before, created)
    return tree.state(Threads)[beginning.id]
