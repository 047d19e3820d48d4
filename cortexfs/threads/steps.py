"""Runs the steps of a round. All of it goes on from the record, so a resumed step takes the same path."""

import asyncio
from collections.abc import Sequence
from decimal import Decimal
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from cortexfs.config.definitions import Agent, Endpoint, Template
from cortexfs.config.variables import dated, now, variables_in
from cortexfs.delegation.events import DelegationEnded, HandedOff
from cortexfs.delegation.launch import Surroundings
from cortexfs.delegation.state import Delegations
from cortexfs.record.conversation import Conversations
from cortexfs.record.events import Event
from cortexfs.record.kept import recall
from cortexfs.sessions.events import MailRemoved
from cortexfs.sessions.state import Sessions
from cortexfs.threads import events as ev
from cortexfs.threads.artifact import branch_artifact, joined, read_artifact, write_artifact
from cortexfs.threads.contribution import Contribution
from cortexfs.threads.controls import Children, Controls
from cortexfs.threads.evidence import contribution_of
from cortexfs.threads.job import Job, cost_of
from cortexfs.threads.prompts import (
    Scene,
    chat_prompt,
    clarification,
    own_prompt,
    step_prompt,
)
from cortexfs.threads.sources import user_message
from cortexfs.threads.state import Addition, Step, Threads
from cortexfs.threads.transitions import enter, settles_round, unclear_marker


class Steps:
    def __init__(self, job: Job, children: Children) -> None:
        self._job = job
        self._thread = job.thread
        self.controls = Controls(job.thread, job.backlog, children, self._checkpointed)

    async def run_round(self) -> None:
        """Finish a step at each endpoint of the thread's position."""
        round_ = self._thread.round
        if len(round_.move.at) > 1:
            await self._run_branches()
        elif not round_.results:
            await self._run(0, await self._diff(round_.handover))

    async def run_addition(self, addition: Addition) -> None:
        if addition.step is None:
            job, handover = self._job, self._thread.round.hand_over()
            template = recall(job.tree, addition.request.definition, Template)
            move = ev.Move((template.entry,))
            notes = [addition.request.message] if addition.request.message else []
            await self._begin(template, 0, move, handover, await self._diff(handover, template), notes)
        elif not addition.step.finished:
            await self._take_up(addition.step)

    async def _run(self, branch: int, diff: str) -> None:
        round_ = self._thread.round
        if step := round_.steps.get(branch):
            await self._take_up(step)
        elif self._thread.created.kind == "default":
            await self._chat(None)
        else:
            await self._begin(self._job.template, branch, round_.move, round_.handover, diff)

    async def _begin(
        self,
        template: Template,
        branch: int,
        move: ev.Move,
        handover: ev.Handover,
        diff: str,
        notes: Sequence[str] = (),
    ) -> None:
        job, thread = self._job, self._thread
        number, endpoint, time = thread.step_count + 1, enter(template, move.at[branch]), now()
        agent = dated(template.agents[endpoint.agent], time)
        session = job.session_of(agent.name) if agent.persist_session else None
        version = job.record_artifact(job.artifact, thread.artifact)
        path = self._artifact_of(number, agent.name)
        if path and path != job.artifact:
            write_artifact(path, job.versions.text(version))
        mail = job.mail
        texts = [*(item.text for item in mail), *notes]
        scene = Scene(
            user_message(job.tree, thread.created),
            time,
            move,
            handover,
            str(path or ""),
            diff,
            texts,
            bool(session),
        )
        ids = tuple(item.id for item in mail)

        def started(delegation: str, child: str) -> list[Event]:
            persists, resumed = agent.persist_session, bool(session)
            return [
                ev.StepStarted(
                    thread.id, number, endpoint, child, delegation, branch, version, ids, persists, resumed
                )
            ]

        surroundings = self._surroundings(number, path)
        ended = await job.launch(
            agent,
            step_prompt(template, endpoint, scene),
            session,
            surroundings,
            started,
            job.files if number == 1 else (),
        )
        await self._close(thread.step(number), agent, surroundings, ended)

    async def _take_up(self, step: Step) -> None:
        if step.started.delegation is None:
            await self._chat(step)
            return
        job = self._job
        agent = job.tree.state(Delegations).get(step.started.delegation).agent(job.tree)
        path = self._artifact_of(step.number, agent.name)
        if path and not path.exists():
            write_artifact(path, job.versions.text(step.started.artifact))
        surroundings = self._surroundings(step.number, path)
        await self._close(
            step, agent, surroundings, await job.revive(step.started.delegation, agent, surroundings)
        )

    async def _chat(self, step: Step | None) -> None:
        """The default thread's one step, which runs in the root session."""
        job, thread, time = self._job, self._thread, now()
        agent = dated(job.template.agents[thread.at[0].agent], time)
        prompt, events = None, []
        if step is None:
            resumed = self._has_spoken(agent.name)
            round_ = thread.round
            scene = Scene(
                user_message(job.tree, thread.created),
                time,
                round_.move,
                round_.handover,
                str(job.artifact),
                resumed=resumed,
            )
            prompt = chat_prompt(agent, scene)
            events = [
                ev.StepStarted(thread.id, 1, thread.at[0], thread.session, persists=True, resumed=resumed)
            ]
        reply = await job.services.launcher.drive_root(
            job.run, agent, job.run.profile_for(agent), self._surroundings(1), prompt, events, job.files
        )
        spend = job.spend()
        version = job.record_artifact(job.artifact, None)
        cost = None if spend.unknown_calls else spend.known
        await self._finish(thread.step(1), ev.StepFinished(thread.id, 1, reply, None, cost, version))

    def _has_spoken(self, agent: str) -> bool:
        """Whether the conversation has had this agent's directive."""
        tree, session = self._job.tree, self._thread.session
        return tree.state(Conversations).count(session) > 0 and (
            tree.state(Sessions).sessions[session].agent == agent
            or any(each.sessions.get(agent) == session for each in tree.state(Threads))
        )

    async def _close(
        self, step: Step, agent: Agent, surroundings: Surroundings, ended: DelegationEnded
    ) -> None:
        """Record the step's result, after asking once if it only mentioned a marker."""
        job, thread = self._job, self._thread
        path = self._artifact_of(step.number, agent.name)
        version = job.record_artifact(path, step.started.artifact)
        result = ev.StepFinished(
            thread.id, step.number, str(ended.output or ""), None, cost_of(ended), version
        )
        if step.question:
            answer = await job.revive(step.question.delegation, agent, surroundings)
        elif marker := self._unclear(step, result):
            asked = partial(_questioned, thread.id, step.number, marker)
            answer = await job.launch(agent, clarification(marker), step.started.session, surroundings, asked)
        else:
            await self._finish(step, result)
            return
        version = job.record_artifact(path, version)
        await self._finish(
            step,
            replace(
                result, answer=str(answer.output or ""), cost_usd=cost_of(ended, answer), artifact=version
            ),
        )

    def _unclear(self, step: Step, result: ev.StepFinished) -> str | None:
        job = self._job
        if self._is_over():
            return None
        at = (step.started.endpoint,) if step.added else self._thread.at
        return unclear_marker(job.template, at, contribution_of(step, result, job.versions))

    async def _finish(self, step: Step, result: ev.StepFinished) -> None:
        job, thread = self._job, self._thread
        if step.before and (after := await job.snapshot()):
            changed = await job.snapshots.changed(step.before, after)
            result = replace(result, snapshot=after, modified=tuple(changed))
        events: list[Event] = [result, *map(HandedOff, _delegations(step))]
        # Messages stay pending until every branch that is to see them has started.
        if (
            step.started.mail
            and not result.dropped
            and (step.added or len(thread.round.steps) == len(thread.at))
        ):
            events.append(MailRemoved(thread.session, step.started.mail))
        job.tree.commit(*events)

    async def _run_branches(self) -> None:
        """A failed branch lets the others finish. One that decides the round, or aborts, stops them."""
        round_ = self._thread.round
        if round_.joined:
            return
        diff = await self._diff(round_.handover)
        done = {branch for branch, step in round_.steps.items() if step.finished}
        left = [] if self._settled() else [b for b in range(len(round_.move.at)) if b not in done]
        tasks = [asyncio.create_task(self._run(branch, diff)) for branch in left]
        pending = set(tasks)
        try:
            while pending and not self._settled():
                _, pending = await asyncio.wait(pending, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in pending:
                task.cancel()
            outcomes = await asyncio.gather(*tasks, return_exceptions=True)
        if not self._settled() and (failure := next(filter(None, outcomes), None)):
            raise failure
        for step in self._thread.unfinished:
            await self._drop(step)
        self._join()

    def _settled(self) -> bool:
        job, round_ = self._job, self._thread.round
        if isinstance(round_.control, ev.Abort) and round_.results:
            return True
        return any(settles_round(job.template, round_.move.at, each) for each in self._contributions())

    async def _drop(self, step: Step) -> None:
        records = self._job.tree.state(Delegations)
        costs = [records.get(delegation).cost_usd for delegation in _delegations(step)]
        cost = None if None in costs else sum(filter(None, costs), Decimal(0))
        await self._finish(
            step, ev.StepFinished(self._thread.id, step.number, "", cost_usd=cost, dropped=True)
        )

    def _join(self) -> None:
        job = self._job
        if job.artifact:
            text = read_artifact(job.artifact)
            if (whole := joined(text, [each.added for each in self._contributions()])) != text:
                write_artifact(job.artifact, whole)
        job.tree.commit(
            ev.BranchesJoined(self._thread.id, job.record_artifact(job.artifact, self._thread.artifact))
        )

    def _contributions(self) -> list[Contribution]:
        return [
            contribution_of(step, result, self._job.versions) for step, result in self._thread.round.results
        ]

    def _artifact_of(self, number: int, agent: str) -> Path | None:
        """A parallel step writes to a copy of its own, so that none overwrites another."""
        if self._thread.addition or len(self._thread.at) == 1:
            return self._job.artifact
        return branch_artifact(self._job.services.home, self._thread.id, number, agent)

    def _surroundings(self, number: int, artifact: Path | None = None) -> Surroundings:
        """Only a step that runs alone on the template's path can suspend or split its thread."""
        thread = self._thread
        leads = len(thread.at) == 1 and not thread.addition and thread.created.kind != "default"
        return self._job.surroundings(
            number, self.controls.all if leads else self.controls.abort_only, self._is_over, artifact
        )

    def _is_over(self) -> bool:
        control = self._thread.round.control
        if self._thread.addition or isinstance(control, ev.Abort):
            return isinstance(control, ev.Abort)
        if isinstance(control, ev.Wait):
            return bool(control.tasks or control.threads)
        return control is not None and not self._thread.is_manager

    def _checkpointed(self) -> bool:
        """Emptying or deleting the artifact changes it, yet leaves no checkpoint."""
        job, mask = self._job, self._job.tree.secrets.mask
        if job.artifact is None:
            return True
        text = read_artifact(job.artifact)
        baseline = job.versions.text(self._thread.round.steps[0].started.artifact)
        return bool(text.strip()) and mask(text) != mask(baseline)

    async def _diff(self, handover: ev.Handover, template: Template | None = None) -> str:
        """The previous round's changes, if a prompt of this one shows them."""
        job = self._job
        if not handover.modified:
            return ""
        at: Sequence[Endpoint] = (template.entry,) if template else self._thread.at
        prompts = (own_prompt((template or job.template).agents[each.agent], each.stage) for each in at)
        if not any("modifiedFilesWithDiff" in variables_in(prompt) for prompt in prompts):
            return ""
        patch = await job.snapshots.diff(handover.spans)
        return "".join(f"{gap}\n" for gap in patch.gaps) + patch.text


def _questioned(thread: str, step: int, marker: str, delegation: str, session: str) -> list[Event]:
    return [ev.StepQuestioned(thread, step, marker, delegation)]


def _delegations(step: Step) -> list[str]:
    return [id for id in (step.started.delegation, step.question and step.question.delegation) if id]
