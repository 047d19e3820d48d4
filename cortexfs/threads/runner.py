"""The loop that takes a thread from its recorded state to an ending or a wait."""

import asyncio
from collections.abc import Sequence

from cortexfs.config.definitions import Hooks
from cortexfs.delegation.state import Delegations
from cortexfs.errors import CortexError, CostLimitError, Exit, RecordingError
from cortexfs.record.events import Event
from cortexfs.sessions.events import CANCELLED, Outcome
from cortexfs.sessions.state import Inboxes
from cortexfs.threads import events as ev
from cortexfs.threads import gates, hooks, transitions
from cortexfs.threads.children import ChildThreads
from cortexfs.threads.evidence import contribution_of, evidence_of, progress_of
from cortexfs.threads.job import Job
from cortexfs.threads.notices import queued, rehydration, reported
from cortexfs.threads.recovery import cut_off
from cortexfs.threads.state import Addition, Step, Thread
from cortexfs.threads.steps import Steps
from cortexfs.threads.unreviewed import finish_children, warn_of_own_edits
from cortexfs.threads.waking import can_work, collect_news, wait_is_over


class Runner:
    def __init__(self, job: Job, active: dict[str, "Runner"], extra_hooks: Sequence[Hooks] = ()) -> None:
        """`active` holds the runners that are at work, by thread."""
        self.job = job
        self.children = ChildThreads(job, lambda child: Runner(child, active).run(), self.poke)
        self._thread = job.thread
        self._active = active
        self._extra_hooks = extra_hooks
        self._steps = Steps(job, self.children)
        self._poked = asyncio.Event()

    def poke(self) -> None:
        """Something that the thread or one of its children waits for may have happened."""
        self.children.take_up()
        self._poked.set()

    async def run(self) -> Outcome:
        job, thread = self.job, self._thread
        self._active[thread.id] = self
        try:
            job.restore_artifact()
            self.children.take_up()
            await self._work()
        except asyncio.CancelledError:
            await self._cut_off(job.run.stop or CANCELLED, report=job.cancelled_alone)
            raise
        except RecordingError:
            raise
        except CortexError as error:
            cancelled = error.exit_code is Exit.CANCELLED
            await self._cut_off(
                job.run.stop or (CANCELLED if cancelled else Outcome.of_error(error)), report=not job.run.stop
            )
        except Exception as error:
            await self._cut_off(Outcome.of_error(CortexError(f"An internal error: {error!r}")), report=False)
            raise
        finally:
            del self._active[thread.id]
            await self.children.stop()
        return outcome_of(thread)

    async def _work(self) -> None:
        job, thread = self.job, self._thread
        if job.backlog and not thread.steps:
            await job.tree.sync()
            await job.backlog.begin(thread)
        if thread.addition:
            await self._add(thread.addition)
        elif not thread.steps or thread.unfinished:
            await self._reorient()
        while thread.ending is None:
            if thread.round.conclusion:
                await self._end(thread.round.conclusion)
                continue
            match await self._advance():
                case ev.Move() as move:
                    await self._move(move)
                case ev.Ending() as ending:
                    await self._conclude(ending)
                case None:
                    return

    async def _advance(self) -> ev.Move | ev.Ending | None:
        """Finish the round and find what follows it. None when the thread has to wait."""
        job, thread, round_ = self.job, self._thread, self._thread.round
        try:
            if round_.hook_phase and not round_.steps:
                await hooks.fire(job, round_.hook_phase, self._extra_hooks)
            if not round_.steps:
                job.refresh()
                for check in (job.run.check_budget, *job.budgets):
                    check()
            await self._steps.run_round()
        except CortexError as error:
            if error.reason != CostLimitError.reason:
                raise
            if not isinstance(round_.control, ev.Abort):
                return transitions.at_limit(error.reason, str(error), thread.approved)
        control = round_.control
        wait = await self._wait_asked(control)
        if job.backlog and thread.is_manager and round_.wait is None:
            await job.backlog.checkpoint(thread, wait)
        if isinstance(control, ev.Abort):
            return _aborted(thread, control)
        if isinstance(control, ev.Split) and wait is None:
            return ev.Ending("completed", "split", f"split into {', '.join(control.tasks)}")
        if wait and await self._must_wait(wait):
            return await self._suspend(wait)
        return await self._decide()

    async def _wait_asked(self, control: ev.Control | None) -> ev.Wait | None:
        if isinstance(control, ev.Split) and self._thread.is_manager:
            return await self._steps.controls.awaitable()
        return control if isinstance(control, ev.Wait) else None

    async def _must_wait(self, wait: ev.Wait) -> bool:
        """A wait for nothing still brings the results of children that ended just before it."""
        job, begun = self.job, self._thread.round.wait
        if begun or wait.tasks or wait.threads:
            return begun is None or begun.question is None
        await collect_news(job.tree, self._thread, job.backlog, ())
        return bool(job.mail)

    async def _suspend(self, wait: ev.Wait) -> ev.Move | ev.Ending | None:
        job, thread = self.job, self._thread
        if thread.round.wait is None:
            if limit := self._limit():
                return limit
            job.tree.commit(ev.ThreadWaiting(thread.id, wait))
        while True:
            self._poked.clear()
            if await wait_is_over(job.tree, thread, job.backlog):
                return self._limit() or ev.Move(thread.at, wake=True)
            if not self._poked.is_set() and not await self._doze():
                return None

    async def _doze(self, prompt: "asyncio.Task[None] | None" = None) -> bool:
        """Stay in the run until something happens. False when nothing in this run can make that so."""
        if not (prompt or self.children.running):
            return False
        self.job.run.clock.count(waiting=1)
        try:
            await self._poked.wait()
        finally:
            self.job.run.clock.count(waiting=-1)
        self.children.raise_failure()
        return True

    async def _decide(self) -> ev.Move | ev.Ending | None:
        job, thread = self.job, self._thread
        job.refresh()
        while True:
            found = transitions.decide(job.template, evidence_of(thread, job.versions), self._progress())
            if isinstance(found, transitions.RunCommand):
                await gates.run_check(job, found)
            elif isinstance(found, transitions.AskPerson):
                if not await self._approval(found.prompt):
                    return None
            elif isinstance(found, ev.Ending) and thread.created.kind != "template":
                return transitions.finish("completed", thread.approved)
            else:
                if isinstance(found, ev.Ending) and found.reason == "converged":
                    warn_of_own_edits(job)
                return found

    async def _approval(self, question: str) -> bool:
        """Whether a decision came while the run could stay open for it."""
        job, round_ = self.job, self._thread.round
        if round_.wait is None:
            job.tree.commit(ev.ThreadWaiting(self._thread.id, ev.Wait(question=question)))
        await job.tree.sync()
        prompt = (
            asyncio.create_task(gates.ask_approval(job, job.run.person, question)) if job.run.person else None
        )
        if prompt:
            prompt.add_done_callback(lambda _: self._poked.set())
        try:
            while round_.decision is None:
                self._poked.clear()
                if prompt and prompt.done():
                    prompt.result()
                if not await self._doze(prompt):
                    return False
            return True
        finally:
            if prompt:
                prompt.cancel()

    async def _move(self, move: ev.Move, *alongside: Event) -> None:
        job, thread = self.job, self._thread
        steps = (
            job.run.config.current.settings.manager_rotate_steps if move.wake and thread.is_manager else None
        )
        if steps and thread.step_count - thread.rotation_base >= steps:
            alongside = (*alongside, ev.ThreadRotated(thread.id), *await self._rehydration(thread.session))
        job.tree.commit(*alongside, ev.ThreadMoved(thread.id, move))

    async def _conclude(self, ending: ev.Ending) -> None:
        """Work that would count as done first meets the backlog's objections and the user's last messages."""
        job, thread = self.job, self._thread
        if ending.exit_code is Exit.COMPLETED:
            await finish_children(job, self.children, ending)
            if thread.task and thread.created.workspace:
                # Its task would be done without the work. Failing here has a lost worktree restored first.
                job.services.workspaces.path(thread.created.workspace)
        else:
            await self.children.cancel_all()
        if ending.exit_code is Exit.COMPLETED and ending.reason != "split" and not self._limit():
            objection = await job.backlog.objection(thread) if job.backlog else None
            if objection and (mail := queued(job.tree, thread.session, objection)):
                at = (
                    thread.at if thread.is_manager else (transitions.enter(job.template, job.template.entry),)
                )
                await self._move(ev.Move(at, approved=ending.approved, wake=at == thread.at), *mail)
                return
            if job.mail and job.tree.state(Inboxes).runnable(thread.session):
                await self._move(ev.Move(thread.at, approved=ending.approved, wake=True))
                return
        job.tree.commit(ev.ThreadConcluded(thread.id, ending))

    async def _end(self, ending: ev.Ending) -> None:
        job = self.job
        if job.backlog:
            await job.tree.sync()
            if (settled := await job.backlog.settle(self._thread, ending)) != ending:
                job.tree.commit(ev.ThreadConcluded(self._thread.id, ending := settled))
        await hooks.fire(job, "end", self._extra_hooks)
        await self._close(ending)

    async def _close(self, ending: ev.Ending) -> None:
        job, thread = self.job, self._thread
        snapshot = await job.snapshot() if thread.changes.opened else None
        job.tree.commit(ev.ThreadEnded(thread.id, ending, snapshot), *reported(job.tree, thread, ending))

    async def _cut_off(self, outcome: Outcome, *, report: bool) -> None:
        """With `report`, the parent thread is told, and does not take this one up again by itself."""
        job, thread = self.job, self._thread
        await (self.children.cancel_all() if outcome.status == "cancelled" else self.children.stop())
        if thread.ending or not (outcome.status == "cancelled" or can_work(job.tree, thread)):
            return
        event = cut_off(thread, outcome, await job.snapshot() if thread.changes.opened else None)
        told = (
            reported(job.tree, thread, event.ending) if report and isinstance(event, ev.ThreadEnded) else ()
        )
        job.tree.commit(event, *told)

    async def _add(self, addition: Addition) -> None:
        """The added step stands outside the transitions, yet its marker can supply a missing approval."""
        job, thread = self.job, self._thread
        await self._steps.run_addition(addition)
        step, result = thread.round.finished[-1]
        if isinstance(thread.round.control, ev.Abort):
            await self._close(_aborted(thread, thread.round.control))
        elif thread.round.wait:
            job.tree.commit(ev.ThreadWaiting(thread.id, thread.round.wait))
        else:
            await self._close(await self._judge_addition(step, result, addition.earlier))

    async def _judge_addition(
        self, step: Step, result: ev.StepFinished, earlier: ev.Ending | None
    ) -> ev.Ending:
        job, at = self.job, step.started.endpoint
        said = contribution_of(step, result, job.versions)
        while True:
            found = transitions.after_addition(job.template, at, said, self._thread.round.checks, earlier)
            if isinstance(found, ev.Ending):
                return found
            await gates.run_check(job, found)

    async def _reorient(self) -> None:
        """Tell a manager how to find its bearings, when it inherits an artifact or was cut off in a step."""
        job, thread = self.job, self._thread
        if not thread.is_manager or thread.round.control:
            return
        sessions = [thread.session] if thread.created.artifact and not thread.steps else []
        records = [job.tree.state(Delegations).latest[step.started.session] for step in thread.unfinished]
        sessions += [record.created.session for record in records if record.status == "interrupted"]
        if events := [event for session in sessions for event in await self._rehydration(session)]:
            job.tree.commit(*events)

    async def _rehydration(self, session: str) -> list[Event]:
        job, thread = self.job, self._thread
        if not (job.backlog and thread.task):
            return []
        notice = rehydration(thread, thread.task, job.artifact, await job.backlog.unjudged(thread))
        return queued(job.tree, session, notice)

    def _progress(self) -> transitions.Progress:
        return progress_of(self._thread, self.job.spend().capped)

    def _limit(self) -> ev.Ending | None:
        """The limit, if any, that rules out another round at the present position."""
        thread = self._thread
        return transitions.limit_reached(self.job.template, self._progress(), len(thread.at), thread.approved)


def outcome_of(thread: Thread) -> Outcome:
    if ending := thread.ending:
        return Outcome(ending.status, ending.reason, ending.exit_code, thread.output, ending.note or None)
    wait = thread.round.wait or ev.Wait()
    if wait.question is None:
        note = f"It waits for {', '.join((*wait.tasks, *wait.threads))}."
        return Outcome("waiting", "waiting_for_children", Exit.NEEDS_PERSON, thread.output, note)
    note = (
        f"{wait.question}\nAnswer with `cortexfs thread reply {thread.id} approve`, or with what must change."
    )
    return Outcome("waiting", "needs_approval", Exit.NEEDS_PERSON, thread.output, note)


def _aborted(thread: Thread, abort: ev.Abort) -> ev.Ending:
    return ev.Ending("aborted", "aborted", f"{abort.kind}: {abort.diagnosis}", thread.approved)
