"""One thread within one run: what its steps, hooks and gates all work with."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from decimal import Decimal
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from cortexfs.config.definitions import Agent, Template
from cortexfs.config.library import Library
from cortexfs.delegation.events import STEP, DelegationEnded
from cortexfs.delegation.execution import Execution
from cortexfs.delegation.launch import Launch, Launcher, Surroundings
from cortexfs.delegation.request import Alongside
from cortexfs.errors import CortexError, CostLimitError
from cortexfs.home.paths import Home
from cortexfs.record.accounting import Ledger, Totals
from cortexfs.record.kept import keep, recall
from cortexfs.record.messages import Attachment
from cortexfs.sessions.events import MailQueued
from cortexfs.sessions.run import Run
from cortexfs.sessions.state import Inboxes, Sessions, Spend
from cortexfs.threads import events as ev
from cortexfs.threads.artifact import Versions, read_artifact, sync_artifact, write_artifact
from cortexfs.threads.backlog import Backlog
from cortexfs.threads.plans import cast, usable_version
from cortexfs.threads.state import Thread
from cortexfs.threads.transitions import past_cap
from cortexfs.tools.base import Site, Tool
from cortexfs.tools.processes import Processes
from cortexfs.workspaces.listing import SnapshotError
from cortexfs.workspaces.refs import Workspaces
from cortexfs.workspaces.snapshots import Snapshots, Taken

SET_ASIDE = "artifact-before-"


class Services(msgspec.Struct, frozen=True):
    home: Home
    launcher: Launcher
    processes: Processes
    workspaces: Workspaces
    backlog_of: Callable[[Thread], Backlog | None]

    def check(self, run: Run, template: Template, *, capped: bool = False) -> None:
        """Raise if any of the template's agents could not run, before one of them has cost anything."""
        capped = capped or template.max_total_cost_usd is not None or run.options.max_cost is not None
        for agent, profile in cast(template, run.settings, run.profile_for):
            self.launcher.check(agent, profile, capped=capped)


class StepError(CortexError):
    """A delegation that did not complete, with its own reason and exit code."""

    def __init__(self, ended: DelegationEnded) -> None:
        super().__init__(ended.error or f"The step was {ended.status}.")
        self.reason = ended.reason or ended.status
        self.exit_code = ended.exit_code or self.exit_code


class Job:
    def __init__(
        self,
        services: Services,
        run: Run,
        thread: Thread,
        parent: "Job | None" = None,
        files: tuple[Attachment, ...] = (),
    ) -> None:
        self.services = services
        self.run = run
        self.tree = run.tree
        self.thread = thread
        self.backlog = services.backlog_of(thread)
        self.snapshots = Snapshots(services.home, services.workspaces, run.tree.secrets)
        self.versions = Versions(run.tree)
        self.template = recall(run.tree, thread.definition, Template)
        self.budgets: tuple[Callable[[], None], ...] = (self._check_cap, *(parent.budgets if parent else ()))
        self.files = files
        """What the user attached to the thread's message."""
        self.cancelled_alone = False
        """A child thread that the user cancelled, while its parent goes on."""
        self._parent = parent
        self._library: Library | None = None
        """The last version of the configuration that was looked at."""

    @cached_property
    def artifact(self) -> Path | None:
        """Looked up on first use, as is `site`: a thread may get its artifact with an added agent."""
        path = self.thread.artifact_path
        return self.services.home.root / path if path else None

    @property
    def capped(self) -> bool:
        return self.template.max_total_cost_usd is not None or (
            self._parent is not None and self._parent.capped
        )

    @property
    def mail(self) -> list[MailQueued]:
        """The thread's pending messages. The default thread's session reads its own."""
        is_chat = self.thread.created.kind == "default"
        return [] if is_chat else self.tree.state(Inboxes).pending(self.thread.session)

    def spend(self) -> Totals:
        if self.thread.created.kind != "default":
            return self.tree.state(Spend).subtree(self.thread.session)
        # A conversation's threads share one session, so each is charged by its runs.
        runs, ledger = self.tree.state(Sessions).runs, self.tree.state(Ledger).runs
        return Totals.sum(
            totals for id, totals in ledger.items() if runs[id].started.thread == self.thread.id
        )

    def warn(self, text: str) -> None:
        if text not in self.thread.warnings:
            self.tree.commit(ev.ThreadWarned(self.thread.id, text))

    def session_of(self, agent: str) -> str | None:
        """The child session of the agent's latest step. The default thread's step has none."""
        session = self.thread.sessions.get(agent)
        return None if session == self.thread.session else session

    def refresh(self) -> None:
        """Take up today's version of the template, unless the thread could not go on under it."""
        library = self.run.config.current
        if library is self._library:
            return
        self._library = library
        today, fault = usable_version(library, self.thread, self.template)
        if today != self.template:
            try:
                self.services.check(self.run, today, capped=self.capped)
            except CortexError as error:
                fault = str(error)
        if fault:
            self.warn(f"The thread stays on the version of {self.template.name} that it had: {fault}")
            return
        if today != self.template:
            self.tree.commit(ev.ThreadRedefined(self.thread.id, keep(self.tree, today)))
        self.template = today

    def restore_artifact(self) -> None:
        """Bring the file back from the record: after a cleanup, or when another copy has had its place."""
        for folder in self.site.write:
            folder.mkdir(parents=True, exist_ok=True)
        path, recorded = self.artifact, self.versions.text(self.thread.artifact)
        if path is None:
            return
        if path.exists() and self._may_be_anothers(path) and not read_artifact(path).startswith(recorded):
            aside = path.rename(path.with_name(f"{SET_ASIDE}{self.run.id}.md"))
            self.warn(f"The artifact belonged to another copy of this thread. It is kept as {aside.name}.")
        if not path.exists():
            write_artifact(path, recorded)

    def _may_be_anothers(self, path: Path) -> bool:
        """Copies of a thread that went on in different Homes share one folder once those are merged."""
        branched = self.tree.key != self.tree.root or any(path.parent.glob(f"{SET_ASIDE}*"))
        return branched and not self.thread.is_manager

    def record_artifact(self, path: Path | None, latest: str | None) -> str | None:
        version = self.versions.record(self.tree, read_artifact(path), latest) if path else None
        if path and version not in (None, latest):
            sync_artifact(self.services.home, path)
        return version

    async def snapshot(self) -> str | None:
        taken = await self._take(survey=False)
        return taken.snapshot if taken else None

    async def _take(self, *, survey: bool) -> Taken | None:
        workspace = self.thread.created.workspace
        if workspace is None:
            return None
        try:
            taken = await self.snapshots.take(workspace, survey=survey)
        except SnapshotError as error:
            self.warn(f"{error} {ev.NO_SNAPSHOT}")
            return None
        if taken.commit:
            self.tree.commit(ev.SnapshotAnchored(self.thread.id, taken.snapshot, taken.commit))
        return taken

    def surroundings(
        self,
        step: int | None,
        tools: Sequence[Tool[Any]] = (),
        is_over: Callable[[], bool] = bool,
        artifact: Path | None = None,
    ) -> Surroundings:
        """For a step or, without a number, for a hook's agent. `artifact` is the file that it adds to."""
        site = replace(self.site, before_write=self._first_write(step))
        if artifact and artifact != self.artifact:
            # A branch may only read the shared folders, where the other branches' copies are.
            shared = self._shared_folders()
            others = (folder for folder in site.write if folder not in shared)
            site = replace(site, read=(*site.read, *shared), write=(artifact.parent, *others))
        # A session with a budget counts as capped, and may then use only models with a price.
        return Surroundings(site, tools, self.budgets if self.capped else (), is_over)

    async def launch(
        self,
        agent: Agent,
        prompt: str,
        session: str | None,
        surroundings: Surroundings,
        alongside: Alongside,
        files: tuple[Attachment, ...] = (),
    ) -> DelegationEnded:
        title = f"{agent.name} in {self.thread.id}"
        launch = Launch(agent, self.run.profile_for(agent), prompt, title, STEP, session, attachments=files)
        launcher = self.services.launcher
        return await self._result(
            launcher.launch(self.run, self.thread.session, launch, surroundings, alongside)
        )

    async def revive(self, delegation: str, agent: Agent, surroundings: Surroundings) -> DelegationEnded:
        launcher = self.services.launcher
        return await self._result(
            launcher.revive(self.run, delegation, self.run.profile_for(agent), surroundings)
        )

    async def _result(self, execution: Execution) -> DelegationEnded:
        launcher = self.services.launcher
        try:
            ended = await execution.result()
        except asyncio.CancelledError:
            # Its processes must be gone before the workspace is looked at.
            if self.run.stop:
                await launcher.stop_run(self.run)
            elif await launcher.cancel(self.tree, execution.id):
                await asyncio.wait([execution.task])
            raise
        if ended.status != "completed":
            raise StepError(ended)
        return ended

    def _check_cap(self) -> None:
        if self.template.max_total_cost_usd is not None and (
            note := past_cap(self.template, self.spend().capped)
        ):
            raise CostLimitError(note)

    def _first_write(self, step: int | None) -> Callable[[], Awaitable[None]]:
        """A snapshot is taken only once a tool could write, and tools that run beside it wait for it."""
        turn = asyncio.Lock()
        taken = False

        async def before_write() -> None:
            nonlocal taken
            async with turn:
                if not taken and (first := await self._take(survey=True)):
                    self.tree.commit(ev.StepWriting(self.thread.id, step, first.snapshot, first.survey))
                taken = True

        return before_write

    def _shared_folders(self) -> list[Path]:
        own = self.services.home.thread_folders / self.thread.id
        return list(dict.fromkeys([own, self.artifact.parent])) if self.artifact else []

    @cached_property
    def site(self) -> Site:
        home, workspaces, thread = self.services.home, self.services.workspaces, self.thread
        ref = thread.created.workspace
        env = {"CORTEX_HOME": str(home.root), "CORTEX_THREAD_ID": thread.id}
        write = self._shared_folders()
        read = []
        if task := thread.task:
            env |= {"CORTEX_TASK_ID": task.id, "CORTEX_TASK_PROJECT": task.project}
            read.append(home.projects / task.project)
            write.append(home.projects / task.project / "notes")
        project = workspaces.path(ref.origin) if ref and ref.worktree else None
        return Site(
            home, workspaces.path(ref) if ref else None, tuple(read), tuple(write), env, project=project
        )


def cost_of(*ended: DelegationEnded) -> Decimal | None:
    return (
        None
        if any(each.cost_unknown for each in ended)
        else sum((each.cost_usd for each in ended), Decimal(0))
    )
