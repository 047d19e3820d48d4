"""The ways to start a run. Each checks all that it can before anything is recorded or spent."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import msgspec

from cortexfs.config.definitions import DEFAULT_AGENT, Hooks, Template
from cortexfs.errors import ConflictError, CortexError, NotFoundError
from cortexfs.record.events import Event
from cortexfs.record.ids import new_root_id
from cortexfs.record.live import LiveTree
from cortexfs.reports.lookup import find, locate, plain
from cortexfs.reports.sessions import latest_session
from cortexfs.runtime.notices import opening_notices
from cortexfs.runtime.parts import Parts
from cortexfs.runtime.recovery import close_runs
from cortexfs.runtime.runs import RunHandle
from cortexfs.sessions.attachments import attach_files
from cortexfs.sessions.events import RunNoticed, RunOptions, SessionCreated
from cortexfs.sessions.imported import require_local
from cortexfs.sessions.run import Run
from cortexfs.sessions.state import Sessions
from cortexfs.threads.engine import Start, new_thread_id
from cortexfs.threads.events import Metadata
from cortexfs.threads.plans import solo
from cortexfs.threads.state import Thread, Threads
from cortexfs.tools.base import Person
from cortexfs.workspaces.refs import WorkspaceRef

Where = Path | str | WorkspaceRef | None

DEFAULTS = RunOptions()
NO_METADATA = Metadata()
_TITLE = 80


class Starting(Parts):
    async def send(
        self,
        message: str,
        *,
        workspace: Where = None,
        agent: str | None = None,
        session: str | None = None,
        latest: bool = False,
        files: Sequence[Path] = (),
        metadata: Metadata = NO_METADATA,
        options: RunOptions = DEFAULTS,
        person: Person | None = None,
    ) -> RunHandle:
        """One request to an agent: in a new session, in `session`, or in the workspace's `latest`."""
        ref = self._reference(workspace)
        if latest and not (session := latest_session(self.home, ref.id) if ref else None):
            raise NotFoundError("There is no session to continue in this workspace. Leave out --continue.")
        with self._root(session) as tree:
            if session:
                if plain(session) != tree.root:
                    raise ConflictError(f"{session} is not a root session. Use `cortexfs session steer`.")
                agent = agent or _agent_of(tree)
            plan = self.engine.chat_plan(agent)
            start = Start(new_thread_id(), plan, message, metadata)
            return await self._start_thread(tree, start, ref, options, person, files)

    async def run_thread(
        self,
        name: str,
        message: str,
        *,
        workspace: Where = None,
        worktree: bool = False,
        metadata: Metadata = NO_METADATA,
        hooks: Sequence[Hooks] = (),
        options: RunOptions = DEFAULTS,
        person: Person | None = None,
    ) -> RunHandle:
        """Run a template, or one agent. The caller's `hooks` fire after the template's, in this run only."""
        plan, ref = self.engine.plan(name), self._reference(workspace)
        planned = await self.engine.plan_worktree(ref, message) if worktree else None
        start = Start(new_thread_id(), plan, message, metadata, planned, tuple(hooks))
        with self._root(None) as tree:
            return await self._start_thread(tree, start, ref, options, person)

    async def resume(
        self,
        thread: str,
        *,
        hooks: Sequence[Hooks] = (),
        options: RunOptions | None = None,
        person: Person | None = None,
    ) -> RunHandle:
        """Go on with a thread. What `options` leaves open is as in its last run."""
        with self._root(thread) as tree:
            found = self.engine.resumable(tree, plain(thread))
            handle = self.runs.prepare(tree, _continued(tree, found, options), person, found.id)
            notices = self._checked(handle.run, self.engine.template_of(tree, found))
            return await self.runs.start(
                handle, lambda run: self.engine.resume(run, found.id, tuple(hooks)), "", notices
            )

    async def add_agent(
        self,
        thread: str,
        agent: str,
        message: str = "",
        *,
        options: RunOptions | None = None,
        person: Person | None = None,
    ) -> RunHandle:
        """One more step, by this agent, on a thread that has ended or is waiting."""
        with self._root(thread) as tree:
            id = plain(thread)
            template = self.engine.addable(tree, id, agent)
            handle = self.runs.prepare(tree, _continued(tree, tree.state(Threads)[id], options), person, id)
            notices = self._checked(handle.run, solo(template.agents[template.entry.agent]))
            return await self.runs.start(
                handle, lambda run: self.engine.add(run, id, agent, message), message, notices
            )

    async def fork_thread(
        self, thread: str, step: int, *, options: RunOptions = DEFAULTS, person: Person | None = None
    ) -> RunHandle:
        """A new thread, in a new worktree, that goes on from where `thread` stood before `step`."""
        from cortexfs.threads.fork import fork_plan, fork_point

        point, id = fork_point(find(self.home, thread), plain(thread), step), new_thread_id()
        template, workspace = fork_plan(self.config.current, point).template, point.source.workspace
        with self._root(None) as tree:
            handle = self.runs.prepare(tree, options, person, id)
            notices = self._checked(handle.run, template)
            title = f"Fork of {thread} from step {step}"
            root = self.new_root(tree, template.entry.agent, title, workspace.origin if workspace else None)
            return await self.runs.start(
                handle, lambda run: self.engine.fork(run, id, point), "", notices, root
            )

    async def attend_to_mail(self, tree: LiveTree, metadata: Metadata, options: RunOptions) -> RunHandle:
        """A request with no message. As a thread, it can wait for a person or a limit across a restart."""
        start = Start(new_thread_id(), self.engine.chat_plan(_agent_of(tree)), "", metadata)
        handle = self.runs.prepare(tree, options, None, start.id)
        notices = self._checked(handle.run, start.plan.template)
        return await self.runs.start(handle, lambda run: self.engine.start(run, start), "", notices)

    def new_root(self, tree: LiveTree, agent: str | None, title: str, workspace: Where) -> list[Event]:
        """The event that creates the tree's root session, unless it exists."""
        if tree.root in tree.state(Sessions).sessions:
            return []
        title = " ".join(tree.secrets.mask(title)[: 4 * _TITLE].split())[:_TITLE]
        return [SessionCreated(tree.root, agent or DEFAULT_AGENT, title, self._reference(workspace))]

    @contextmanager
    def holding(self, id: str | None) -> Iterator[LiveTree]:
        """The tree that holds this session, run, thread or delegation; with None, a new one."""
        tree = self.store.open(self._key(id)) if id else self.store.create(new_root_id())
        try:
            yield tree
        finally:
            self.store.release(tree)

    def adopt(self, tree: LiveTree) -> None:
        """The user acts on work that another owner left unfinished, which makes it this owner's."""
        if left := [
            run for run in tree.state(Sessions).unfinished() if run.started.id not in self.runs.active
        ]:
            close_runs(tree, left)

    @contextmanager
    def _root(self, id: str | None) -> Iterator[LiveTree]:
        self.refresh()
        with self.holding(id) as tree:
            self.runs.require_idle(tree)
            self.adopt(tree)
            yield tree

    async def _start_thread(
        self,
        tree: LiveTree,
        start: Start,
        ref: WorkspaceRef | None,
        options: RunOptions,
        person: Person | None,
        files: Sequence[Path] = (),
    ) -> RunHandle:
        if not start.message.strip():
            raise CortexError("The message is empty. Say what the agents should do.")
        handle = self.runs.prepare(tree, options, person, start.id)
        notices = self._checked(handle.run, start.plan.template)
        start = msgspec.structs.replace(start, files=attach_files(handle.run.log(tree.root), files))
        root = self.new_root(tree, start.plan.template.entry.agent, start.message, ref)
        return await self.runs.start(
            handle, lambda run: self.engine.start(run, start), start.message, notices, root
        )

    def _checked(self, run: Run, template: Template) -> list[RunNoticed]:
        self.engine.check(run, template)
        profiles = [run.profile_for(agent) for agent in template.agents.values()]
        return opening_notices(run, profiles, template)

    def _reference(self, workspace: Where) -> WorkspaceRef | None:
        if workspace is None or isinstance(workspace, WorkspaceRef):
            return workspace
        return self.workspaces.register(Path(workspace))

    def _key(self, id: str) -> str:
        held = (key for key, tree in self.store.trees.items() if id in tree.state(Threads).by_id)
        return next(held, None) or locate(self.home, id)


def _agent_of(tree: LiveTree) -> str | None:
    """The agent that a conversation began with, unless that was left to the `default` template."""
    agent = tree.state(Sessions).sessions[tree.root].agent
    return None if agent == DEFAULT_AGENT else agent


def _continued(tree: LiveTree, thread: Thread, given: RunOptions | None) -> RunOptions:
    require_local(tree, thread.run)
    last = tree.state(Sessions).runs[thread.run].started.options
    if given is None:
        # Nobody is at the terminal that the last run had.
        return msgspec.structs.replace(last, attendance="later") if last.attendance == "terminal" else last
    return msgspec.structs.replace(
        given,
        profile=given.profile or last.profile,
        model=given.model or (None if given.profile else last.model),
        max_cost=last.max_cost if given.max_cost is None else given.max_cost,
        reply_to=given.reply_to or last.reply_to,
        experiment=given.experiment or last.experiment,
    )
