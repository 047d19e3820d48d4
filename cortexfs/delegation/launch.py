"""The only way to start a child session."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any

from cortexfs.config.definitions import Agent
from cortexfs.config.profiles import Profile
from cortexfs.delegation import endings, opening
from cortexfs.delegation.admission import Admission
from cortexfs.delegation.endings import End
from cortexfs.delegation.events import STEP, DelegationRevived, DelegationStarted, Terms
from cortexfs.delegation.execution import Execution
from cortexfs.delegation.isolation import Isolation, has_worktree
from cortexfs.delegation.outputs import contracts, structured
from cortexfs.delegation.request import Alongside, Launch, Surroundings
from cortexfs.delegation.roster import Roster
from cortexfs.delegation.state import Delegation, Delegations
from cortexfs.errors import CortexError, RecordingError
from cortexfs.record.events import Event
from cortexfs.record.live import LiveTree
from cortexfs.record.log import SessionLog
from cortexfs.record.messages import Attachment
from cortexfs.sessions import inbox
from cortexfs.sessions.assignment import Assignment
from cortexfs.sessions.clock import Clock
from cortexfs.sessions.drive import Driver
from cortexfs.sessions.run import Run
from cortexfs.sessions.slots import Seat
from cortexfs.sessions.state import Inboxes
from cortexfs.tools.base import Tool, ToolContext, ToolError

__all__ = ["Launch", "Launcher", "Surroundings"]

Equip = Callable[[Assignment], Sequence[Tool[Any]]]


class Launcher:
    def __init__(self, driver: Driver, admission: Admission, isolation: Isolation) -> None:
        self.driver = driver
        self.admission = admission
        self._isolation = isolation
        self.equipment: list[Equip] = []
        """Each gives the tools that its feature offers a session about to be driven."""
        self.observers: list[Callable[[Execution], Awaitable[None]]] = []
        """Each hears of every ending, while the parent still counts the delegation as at work."""
        self._roster = Roster(driver)
        self.alive = self._roster.alive

    def check(self, agent: Agent, profile: Profile, *, capped: bool = False) -> None:
        """Refuse, before any money is spent, what could never run or never be held to its cap."""
        self.driver.check(agent, profile, capped=capped)

    def launch(
        self, run: Run, parent: str, launch: Launch, around: Surroundings, alongside: Alongside | None = None
    ) -> Execution:
        """Record the delegation and return at once, whether it runs now or is queued."""
        self.check_launch(run, parent, launch)
        created, events = opening.created(run, parent, launch)
        log, seat = run.log(created.session, created.id), self.admission.seat(run, launch.agent.name)
        draining = self._draining(created.session, parent) if launch.session else []
        at_once = not draining and launch.terms.worktree is None and seat.try_take()
        try:
            own = alongside(created.id, created.session) if alongside else ()
            run.tree.commit(*events, *own, *opening.prompted(log, launch, at_once=at_once))
        except BaseException:
            seat.leave()
            raise
        assignment = self._assignment(run, log, launch.agent, launch.profile, launch.terms, around, seat)
        return self._start(run.tree.state(Delegations).get(created.id), launch.terms, assignment, draining)

    def launch_below(
        self, parent: Assignment, launch: Launch, alongside: Alongside | None = None
    ) -> Execution:
        """Launch from a session at work. The child works where it does, under the same cost caps."""
        self.check(launch.agent, launch.profile, capped=parent.capped or launch.terms.max_cost is not None)
        return self.launch(
            parent.run, parent.session, launch, Surroundings(parent.site, budgets=parent.budgets), alongside
        )

    def revive(self, run: Run, delegation: str, profile: Profile, around: Surroundings) -> Execution:
        """Go on with a delegation from its record. One that completed only gives its result again."""
        tree = run.tree
        record = tree.state(Delegations).get(delegation)
        agent, terms, session = record.agent(tree), record.terms(tree), record.created.session
        log, seat = run.log(session, delegation), self.admission.seat(run, agent.name)
        assignment = self._assignment(run, log, agent, profile, terms, around, seat)
        if record.status == "completed" and (result := record.result(tree)):
            execution = Execution(record, terms, assignment)
            execution.conclude(result)
            return execution
        fenced_out = record.started_at is None and not tree.state(Inboxes).runnable(session)
        prompt = inbox.deliver(tree, session, "task", record.prompt(tree)) if fenced_out else []
        tree.commit(DelegationRevived(delegation, run.id), *prompt)
        return self._start(record, terms, assignment, self._draining(session, record.created.parent))

    async def drive_root(
        self,
        run: Run,
        agent: Agent,
        profile: Profile,
        around: Surroundings,
        prompt: str | None,
        alongside: Sequence[Event] = (),
        attachments: tuple[Attachment, ...] = (),
    ) -> str:
        """Take the root session's turns until it settles. With no prompt, go on from its record."""
        log, seat = run.log(run.root), self.admission.root_seat(run, agent.name)
        if events := [*alongside, *(opening.said(log, prompt, attachments) if prompt else ())]:
            run.tree.commit(*events)
        assignment = self._assignment(run, log, agent, profile, STEP, around, seat)
        try:
            await seat.take()
            self._equip(assignment)
            return await self._drive(assignment)
        finally:
            seat.leave()
            await self._drain(run, run.root)

    async def cancel(self, tree: LiveTree, *delegations: str, by_parent: bool = False) -> bool:
        """Cancel these and their descendants. True once that is durable; False if all had ended already."""
        executions = [each for id in delegations if (each := self.alive.get(id)) and not each.outcome]
        if not executions:
            return False
        self._roster.stop(executions, endings.cancelled("It was cancelled.", quiet=by_parent))
        await tree.sync()
        return True

    async def tidied(self, tree: LiveTree, record: Delegation) -> None:
        """A child that is stopped ends at once. Wait until its work is on its branch, too."""
        execution = self.alive.get(record.id)
        if execution and record.worktree is None and has_worktree(tree, record):
            await asyncio.wait([execution.task])

    async def stop_run(self, run: Run) -> None:
        """End whatever the run still has alive, and wait until it is gone."""
        await self._roster.stop_and_drain(
            run, [each for each in self.alive.values() if each.assignment.run is run]
        )

    def caller(self, context: ToolContext) -> Assignment:
        """The assignment of the session that is calling a tool."""
        if (assignment := self.driver.assignment(context.log.session)) is None:
            raise ToolError("This session's turn is over.")
        return assignment

    def check_launch(self, run: Run, parent: str, launch: Launch) -> None:
        opening.check_depth(run.tree, parent)
        if launch.session:
            opening.check_reuse(run.tree, parent, launch)
        structured.check_contract(launch.terms.output)
        if launch.terms.output.schema is not None and launch.profile.backend != "api":
            raise CortexError(
                f"{launch.agent.name} runs on the program {launch.profile.backend}, which cannot give "
                "structured output. Use the mode `final_response`."
            )

    def _assignment(
        self,
        run: Run,
        log: SessionLog,
        agent: Agent,
        profile: Profile,
        terms: Terms,
        around: Surroundings,
        seat: Seat,
    ) -> Assignment:
        removed = () if terms.role == "primary" else run.settings.cortex.primary_only_tools
        return Assignment(
            run,
            log,
            agent,
            profile,
            around.site,
            seat,
            terms.role,
            around.tools,
            removed,
            around.budgets,
            around.is_over,
            terms.max_output_tokens,
        )

    def _equip(self, assignment: Assignment) -> None:
        assignment.tools = [
            *assignment.tools,
            *(tool for equip in self.equipment for tool in equip(assignment)),
        ]

    def _start(
        self, record: Delegation, terms: Terms, assignment: Assignment, after: list[Execution]
    ) -> Execution:
        execution = Execution(record, terms, assignment)
        if terms.max_cost is not None:
            assignment.budgets = [*assignment.budgets, partial(contracts.check_cost, execution)]
        if terms.output.schema is not None:
            assignment.tools = [*assignment.tools, structured.result_tool(record.id, terms.output.schema)]
            assignment.is_over = lambda: record.submitted is not None
        execution.task = asyncio.create_task(self._live(execution, after))
        self._roster.add(execution)
        return execution

    async def _live(self, execution: Execution, after: list[Execution]) -> None:
        run = execution.assignment.run
        end = endings.INTERRUPTED
        try:
            execution.working = True
            if not execution.outcome:
                end = End("completed", await self._work(execution, after))
        except CortexError as error:
            end = End.of_error(error)
        except asyncio.CancelledError:
            execution.task.uncancel()  # The roster has recorded the ending; what is left is to drain.
        except Exception as error:
            logging.getLogger(__name__).exception("Delegation %s failed", execution.id)
            end = End.of_error(CortexError(f"An internal error: {error!r}"))
        execution.assignment.seat.leave()
        execution.working = False
        await self._drain(run, execution.session)
        try:
            tidied = await self._isolation.leave(run.tree, execution.record)
            if not execution.outcome:
                self._roster.finish({execution: end}, tidied)
            elif tidied:
                run.tree.commit(*tidied)
            for observe in self.observers:
                await observe(execution)
        except RecordingError as error:
            execution.conclude(error)

    async def _work(self, execution: Execution, after: list[Execution]) -> object:
        assignment, record, limit = execution.assignment, execution.record, execution.terms.timeout
        if after:
            await asyncio.wait([earlier.task for earlier in after])
        await assignment.seat.take()
        if record.status == "queued":
            assignment.run.tree.commit(DelegationStarted(record.id))
        clock = Clock(limit, lambda: self._expire(execution, limit)) if limit else None
        try:
            if clock:
                assignment.seat.time_with(clock)
            worktree = execution.terms.worktree
            assignment.site = await self._isolation.enter(assignment.run, record, worktree, assignment.site)
            self._equip(assignment)
            return await contracts.fulfil(execution, partial(self._drive, assignment))
        finally:
            if clock:
                clock.stop()

    async def _drive(self, assignment: Assignment) -> str:
        return await self.driver.drive(assignment, partial(self._roster.has_children, assignment.session))

    async def _drain(self, run: Run, session: str) -> None:
        """A session that is no longer driven leaves no child and no process behind."""
        if children := self._roster.children(session):
            await self._roster.stop_and_drain(run, children)
        await self.driver.end_processes(session)

    def _expire(self, execution: Execution, limit: float) -> None:
        try:
            self._roster.stop([execution], endings.timed_out(limit))
        except RecordingError as error:
            logging.getLogger(__name__).error("%s", error)

    def _draining(self, session: str, parent: str) -> list[Execution]:
        return [each for each in self._roster.children(parent) if each.session == session]
