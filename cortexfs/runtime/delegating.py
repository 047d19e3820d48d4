"""Delegations that a person or a program starts, rather than a model."""

from collections.abc import Sequence

from cortexfs.delegation.admission import Concurrency
from cortexfs.delegation.events import HandedOff, OutputContract, Terms, WorktreeRequest
from cortexfs.delegation.outputs.results import output_text
from cortexfs.delegation.planning import plan
from cortexfs.delegation.request import Launch, Surroundings
from cortexfs.delegation.targets import target_for_user
from cortexfs.errors import ConflictError, Exit
from cortexfs.record.events import Event
from cortexfs.reports.lookup import not_found, plain
from cortexfs.runtime.arguments import recordable
from cortexfs.runtime.notices import opening_notices
from cortexfs.runtime.runs import RunHandle
from cortexfs.runtime.starting import DEFAULTS, Starting, Where
from cortexfs.sessions.events import Outcome, RunOptions, RunStatus
from cortexfs.sessions.run import Run
from cortexfs.sessions.state import Sessions
from cortexfs.tools.base import Site
from cortexfs.workspaces.refs import WorkspaceRef

SUMMARY = OutputContract()
_STATUS: dict[str, RunStatus] = {"completed": "completed", "cancelled": "cancelled"}


class Delegating(Starting):
    async def delegate(
        self,
        agent: str,
        prompt: str,
        *,
        description: str = "",
        parent: str | None = None,
        reuse: str | None = None,
        workspace: Where = None,
        output: OutputContract = SUMMARY,
        category: str | None = None,
        worktree: WorktreeRequest | None = None,
        max_output_tokens: int | None = None,
        options: RunOptions = DEFAULTS,
    ) -> RunHandle:
        """Give a task to a child of `parent`, or of a new root. `options.max_cost` is its `maxCost`.

        The handle's `delegation_id` names it at once; `wait()` gives its output as the outcome's text.
        """
        self.refresh()
        with self.holding(parent or reuse) as tree:
            sessions = tree.state(Sessions).sessions
            if missing := next((id for id in (parent, reuse) if id and plain(id) not in sessions), None):
                raise not_found(missing, "ses")
            above = plain(parent) if parent else (reuse and sessions[plain(reuse)].parent) or tree.root
            ref = sessions[above].workspace if above in sessions else self._reference(workspace)
            handle = self.runs.prepare(tree, options, None)
            run, description = handle.run, description or " ".join(prompt.split()[:8])
            target = target_for_user(run.config.current, self.workspaces.find(ref) if ref else None, agent)
            terms = Terms(
                output=output,
                notify=False,
                category=category,
                worktree=worktree,
                max_output_tokens=max_output_tokens,
                max_cost=options.max_cost,
                timeout=run.settings.cortex.task_timeout_seconds,
            )
            driven = self.launcher.driver.assignment(above)
            launch = plan(
                run,
                target,
                prompt,
                description,
                recordable(terms, Terms, "arguments"),
                driven.profile if driven else None,
                reuse=reuse and plain(reuse),
            )
            return await self.start_delegation(
                handle, above, launch, ref, self.new_root(tree, None, description, ref)
            )

    def concurrency(self) -> Concurrency:
        return self.launcher.admission.report()

    async def start_delegation(
        self,
        handle: RunHandle,
        parent: str,
        launch: Launch,
        workspace: WorkspaceRef | None,
        before: Sequence[Event] = (),
    ) -> RunHandle:
        """A run that is this one delegation. `workspace` is the parent's."""
        self.launcher.check(launch.agent, launch.profile, capped=handle.run.options.max_cost is not None)
        self.launcher.check_launch(handle.run, parent, launch)
        if launch.session and self.runs.is_claimed(handle.tree, launch.session):
            raise ConflictError(f"{launch.session} has just been given other work. Wait for that.")
        handle.reused, around = launch.session, self._surroundings(workspace)

        async def await_result(run: Run) -> Outcome:
            execution = self.launcher.launch(run, parent, launch, around)
            handle.delegation_id = execution.id
            end = await execution.result()
            run.tree.commit(HandedOff(end.id))
            status = _STATUS.get(end.status, "completed" if end.exit_code is Exit.LIMIT else "failed")
            text = output_text(end, as_json=launch.terms.output.mode == "structured")
            return Outcome(status, end.reason or "completed", end.exit_code, text, end.error)

        return await self.runs.start(
            handle, await_result, launch.prompt, opening_notices(handle.run, [launch.profile]), before
        )

    def _surroundings(self, ref: WorkspaceRef | None) -> Surroundings:
        """Those of a session outside any thread. A folder that is gone is refused, at no cost."""
        project = self.workspaces.path(ref.origin) if ref and ref.worktree else None
        folder = self.workspaces.path(ref) if ref else None
        return Surroundings(
            Site(self.home, folder, env={"CORTEX_HOME": str(self.home.root)}, project=project)
        )
