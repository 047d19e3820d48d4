"""Starts, resumes and answers threads. The runtime makes the run; the engine does the work in it."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from cortexfs.config.definitions import Endpoint, Hooks, Template
from cortexfs.config.library import Config
from cortexfs.delegation.launch import Launcher
from cortexfs.errors import ConflictError, CortexError, CostLimitError, Exit
from cortexfs.home.paths import Home
from cortexfs.record.kept import keep, recall
from cortexfs.record.live import LiveTree
from cortexfs.record.messages import Attachment
from cortexfs.record.tree import Tree
from cortexfs.sessions import inbox
from cortexfs.sessions.events import Outcome, SessionMoved
from cortexfs.sessions.run import Run
from cortexfs.sessions.state import Sessions
from cortexfs.threads import events as ev
from cortexfs.threads import isolation, plans
from cortexfs.threads.artifact import artifact_path
from cortexfs.threads.backlog import Backlog
from cortexfs.threads.children import cancel_resting
from cortexfs.threads.creation import Beginning, create, new_thread_id
from cortexfs.threads.job import Job, Services
from cortexfs.threads.notices import UNDONE, read_decision
from cortexfs.threads.plans import Plan
from cortexfs.threads.runner import Runner
from cortexfs.threads.state import Thread, Threads
from cortexfs.threads.waking import can_work, live_children, wait_is_over
from cortexfs.tools.processes import Processes
from cortexfs.workspaces.refs import WorkspaceRef, Workspaces

if TYPE_CHECKING:
    from cortexfs.threads.fork import ForkPoint

__all__ = ["Engine", "Plan", "Start", "new_thread_id"]

NO_METADATA = ev.Metadata()


class Start(Struct, frozen=True):
    id: str
    plan: Plan
    message: str
    metadata: ev.Metadata = NO_METADATA
    worktree: WorkspaceRef | None = None
    """From `plan_worktree`. It is made once the thread is recorded."""
    hooks: Sequence[Hooks] = ()
    """The caller's own. They follow the template's, and hold for this run only."""
    files: tuple[Attachment, ...] = ()
    """Given to the first step."""


class Engine:
    def __init__(
        self, home: Home, config: Config, launcher: Launcher, processes: Processes, workspaces: Workspaces
    ) -> None:
        self._config = config
        self._services = Services(home, launcher, processes, workspaces, self._backlog_of)
        self._active: dict[str, Runner] = {}
        self.backlog_source: Callable[[], Backlog] | None = None
        """The backlog is built on the engine, and loaded only once a thread with a task needs it."""

    def plan(self, name: str) -> Plan:
        return plans.plan_for(self._config.current, name)

    def chat_plan(self, agent: str | None) -> Plan:
        return plans.chat_plan(self._config.current, agent)

    def check(self, run: Run, template: Template) -> None:
        self._services.check(run, template)

    def template_of(self, tree: Tree, thread: Thread) -> Template:
        """The version that the thread would go by if it ran now."""
        earlier = recall(tree, thread.definition, Template)
        return plans.usable_version(self._config.current, thread, earlier)[0]

    async def plan_worktree(self, workspace: WorkspaceRef | None, message: str) -> WorkspaceRef:
        return await isolation.plan_worktree(self._services, workspace, message)

    async def start(self, run: Run, start: Start) -> Outcome:
        workspace = run.tree.state(Sessions).sessions[run.root].workspace
        worktree = start.worktree
        plan = (
            Plan(start.plan.kind, plans.for_task(start.plan.template)) if start.metadata.task else start.plan
        )
        beginning = Beginning(start.id, plan, start.message, run.root, worktree or workspace, start.metadata)
        if worktree:
            thread = create(run, beginning, SessionMoved(run.root, worktree))
            await isolation.make_worktree(self._services, run, thread, worktree)
        else:
            thread = create(run, beginning)
        return await self._run(run, thread, start.hooks, start.files)

    async def fork(self, run: Run, id: str, point: "ForkPoint") -> Outcome:
        from cortexfs.threads.fork import begin_fork

        return await self._run(run, await begin_fork(self._services, run, id, point))

    def resumable(self, tree: Tree, id: str) -> Thread:
        """The thread that a run must take up so that this one goes on: itself, or an unfinished ancestor."""
        threads = tree.state(Threads)
        thread = threads[id]
        if thread.is_done and thread.ending and not thread.cut_short:
            raise ConflictError(
                f"{id} is {thread.status} ({thread.ending.reason}), so there is nothing to resume. "
                "`thread add` gives it another step, and `thread fork` goes back to an earlier one."
            )
        if thread.created.kind == "default" and list(threads)[-1] is not thread:
            raise ConflictError(
                f"The session of {id} has gone on since. Use `cortexfs send --session {tree.root}`."
            )
        self._check_idle(tree, thread)
        for ancestor in threads.lineage(id)[1:]:
            if ancestor.is_done:
                break
            if thread.id not in live_children(tree, ancestor):
                raise ConflictError(
                    f"{ancestor.id} has been given the result of {thread.id}. Fork that instead."
                )
            thread = ancestor
        if thread.undone:
            raise ConflictError(
                f"The changes of {thread.id} were undone, so its next step would build on work that is gone. "
                "`thread fork` goes on from the files as they were before a step."
            )
        return thread

    async def resume(self, run: Run, id: str, hooks: Sequence[Hooks] = ()) -> Outcome:
        thread = run.tree.state(Threads)[id]
        warnings = await self.require_workspace(run.tree, thread)
        job = self._job(run, thread)
        run.tree.commit(ev.ThreadResumed(id, run.id), *warnings)
        job.refresh()
        return await Runner(job, self._active, hooks).run()

    async def require_workspace(self, tree: LiveTree, thread: Thread) -> list[ev.ThreadWarned]:
        return await isolation.require_workspace(self._services, self._config.current, tree, thread)

    def addable(self, tree: Tree, id: str, agent: str) -> Template:
        """The thread's template, entered at the agent to add."""
        thread = tree.state(Threads)[id]
        if thread.status not in ("completed", "waiting") or thread.parked:
            advice = "Let it end first." if thread.ending is None else "Resume or fork it."
            advice = "Fork it." if thread.undone else advice
            raise ConflictError(
                f"{id} is {thread.status}, and only a completed or waiting thread takes an agent. {advice}"
            )
        self._check_idle(tree, thread)
        for each in tree.state(Threads).lineage(id):
            if each.status == "waiting" and can_work(tree, each):
                # An approval that has been given must not pass what the added step changes.
                raise ConflictError(f"{each.id} can go on. Use `cortexfs thread resume {each.id}` first.")
        template = recall(tree, thread.definition, Template)
        name, _, stage = agent.partition(":")
        added = plans.member(self._config.current, thread.created.kind, template, name)
        if stage and stage not in added.stages:
            raise CortexError(f'The agent "{name}" has no stage "{stage}".')
        entry = Endpoint(added.name, stage or added.entry_stage)
        return replace(template, agents={**template.agents, added.name: added}, entry=entry)

    async def add(self, run: Run, id: str, agent: str, message: str = "") -> Outcome:
        template, thread = self.addable(run.tree, id, agent), run.tree.state(Threads)[id]
        warnings = await self.require_workspace(run.tree, thread)
        job = self._job(run, thread)
        job.refresh()
        self._services.check(run, plans.solo(template.agents[template.entry.agent]), capped=job.capped)
        try:
            for check in job.budgets:
                check()
        except CostLimitError as error:
            # The thread is not reopened, so its own ending stays as it is.
            for warning in warnings:
                job.warn(warning.text)
            return Outcome("completed", error.reason, Exit.LIMIT, "", f"No step was added: {error}")
        if thread.undone:
            warnings.append(ev.ThreadWarned(id, UNDONE))
            message = f"{UNDONE}\n\n{message}".rstrip()
        path = thread.artifact_path or artifact_path(self._services.home, id)
        added = ev.AgentAdded(id, run.id, template.entry.agent, keep(run.tree, template), message, path)
        run.tree.commit(added, *warnings)
        return await Runner(job, self._active).run()

    async def reply(self, tree: LiveTree, id: str, text: str, *, decides: bool = True) -> bool:
        """Decide an approval, or leave a message for the next step. True if it must now be resumed."""
        thread = tree.state(Threads)[id]
        _refuse_landed(tree, thread)
        if thread.is_done:
            raise ConflictError(
                f"{id} is {thread.status}, so no step would read this. Use `thread add {id} AGENT`."
            )
        if not text.strip():
            raise CortexError("The reply is empty.")
        # An added step may change the work, so its gate is closed until the thread asks anew.
        wait = None if thread.addition else thread.round.wait
        if decides and wait and wait.question is not None and thread.round.decision is None:
            tree.commit(ev.PersonDecided(id, read_decision(text)))
        else:
            tree.commit(*inbox.deliver(tree, thread.session, "steer", text))
            self._services.launcher.driver.request(thread.session)
        await tree.sync()
        return await self.deliver(tree, id)

    async def deliver(self, tree: LiveTree, id: str) -> bool:
        """Bring a waiting thread its news. True if its wait is over and it must now be resumed."""
        thread = tree.state(Threads)[id]
        if thread.status != "waiting":
            return False
        over = id not in self._active and await wait_is_over(tree, thread, self._backlog_of(thread))
        runners = self._runners(tree, thread)
        for runner in runners:
            runner.poke()
        return over and not runners

    async def cancel(self, tree: LiveTree, id: str) -> bool:
        """Cancel a waiting thread or a child. False for the thread of a run, which ends with that run."""
        thread = tree.state(Threads)[id]
        if thread.ending:
            raise ConflictError(f"{id} is {thread.status} already.")
        parent = self._active.get(thread.created.parent or "")
        if parent:
            await parent.children.cancel(id)
            parent.poke()
        elif id in self._active:
            return False
        else:
            cancel_resting(tree, thread)
        await tree.sync()
        return True

    async def _run(
        self, run: Run, thread: Thread, hooks: Sequence[Hooks] = (), files: tuple[Attachment, ...] = ()
    ) -> Outcome:
        return await Runner(self._job(run, thread, files), self._active, hooks).run()

    def _job(self, run: Run, thread: Thread, files: tuple[Attachment, ...] = ()) -> Job:
        """A child that goes on alone is still bound by its ancestors' caps, as they are today."""
        parent = None
        if thread.created.parent:
            parent = self._job(run, run.tree.state(Threads)[thread.created.parent])
            parent.template = self.template_of(run.tree, parent.thread)
        return Job(self._services, run, thread, parent, files)

    def _backlog_of(self, thread: Thread) -> Backlog | None:
        return self.backlog_source() if thread.task and self.backlog_source else None

    def _runners(self, tree: Tree, thread: Thread) -> list[Runner]:
        return [
            self._active[each.id]
            for each in tree.state(Threads).lineage(thread.id)
            if each.id in self._active
        ]

    def _check_idle(self, tree: Tree, thread: Thread) -> None:
        if runners := self._runners(tree, thread):
            raise ConflictError(
                f"{runners[0].job.thread.id} is at work now. Follow it with `cortexfs thread watch`."
            )
        _refuse_landed(tree, thread)
        ref = thread.created.workspace
        if (
            thread.task
            and thread.is_done
            and ref
            and ref.worktree
            and not self._services.workspaces.find(ref)
        ):
            # One made anew would hold the files from before the task, and nothing would merge it.
            raise ConflictError(
                f"The worktree of task {thread.task.id} is gone, so {thread.id} cannot go on. Reopen "
                "the task with `cortexfs task uncomplete --note` or `unblock --note`, or add another."
            )


def _refuse_landed(tree: Tree, thread: Thread) -> None:
    if landed := tree.state(Threads).landing(thread.id):
        raise ConflictError(f"{landed.id} has been landed, and its worktree is gone. Start a new thread.")
