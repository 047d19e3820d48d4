"""Turns journal events into the events that users' scripts read. No I/O."""

from collections import Counter
from collections.abc import Callable
from datetime import datetime
from decimal import Decimal
from typing import Any, ClassVar

from cortexfs.config.definitions import Endpoint
from cortexfs.delegation.events import DelegationCreated, DelegationEnded, DelegationRevived
from cortexfs.record.accounting import Ledger
from cortexfs.record.attempts import AttemptFinished, AttemptStarted
from cortexfs.record.conversation import MessageAdded, ToolStarted
from cortexfs.record.events import Event, Stamp
from cortexfs.record.messages import AssistantMessage, ToolMessage
from cortexfs.reports.summaries import known_cost
from cortexfs.reports.threads import milliseconds
from cortexfs.reports.transcript import PREVIEW
from cortexfs.sessions import events as sessions
from cortexfs.sessions.recovery import WAITING_FOR_LIMIT, WAITING_FOR_PERSON
from cortexfs.text import shorten
from cortexfs.threads import events as threads
from cortexfs.threads.state import gate_id

VERSION = 1

Told = dict[str, Any]
"""An event for users. Its `sessionId` and `threadId` are those of the run unless it names others."""


class Narrator:
    """Fed a tree's events from its first line on, it tells those of one run."""

    def __init__(self, run: str) -> None:
        self._run = run
        self._envelope: Told = {}
        self._seq = 0
        self._ledger = Ledger()
        self._agents: dict[str, str] = {}
        self._threads: dict[str, threads.ThreadCreated] = {}
        self._thread_runs: dict[str, str] = {}
        self._thread_of: dict[str, str] = {}
        self._steps: dict[tuple[str, int], tuple[Endpoint, str, datetime]] = {}
        self._delegations: dict[str, tuple[str, str]] = {}
        """The session and run of each."""
        self._tools: dict[tuple[str, str], ToolStarted] = {}
        self._gates: Counter[str] = Counter()
        self._questions: dict[str, str] = {}

    def tell(self, event: Event, stamp: Stamp) -> Told | None:
        teller = self.TELLERS.get(type(event))
        told = teller(self, event, stamp) if teller else None
        if told is None or not self._envelope:
            return None
        if isinstance(event, threads.ThreadEvent):
            if self._thread_runs[event.thread] != self._run:
                return None
            told["threadId"] = event.thread
        elif getattr(event, "run", self._run) != self._run:
            return None
        elif thread := self._thread_of.get(told.get("sessionId", "")):
            told["threadId"] = thread
        return self.wrap(told, stamp.at)

    def wrap(self, told: Told, at: datetime) -> Told:
        self._seq += 1
        return {"version": VERSION, "seq": self._seq, "type": None, **self._envelope, "at": at, **told}

    def _run_started(self, event: sessions.RunStarted, stamp: Stamp) -> Told | None:
        if event.id != self._run:
            return None
        self._envelope = {"sessionId": event.session, "runId": event.id}
        if event.thread:
            self._envelope["threadId"] = event.thread
        return {
            "type": "run_started",
            "message": event.message,
            "options": event.options,
            "context": event.context,
        }

    def _session_created(self, event: sessions.SessionCreated, stamp: Stamp) -> None:
        self._agents[event.id] = event.agent
        if thread := self._thread_of.get(event.parent or ""):
            self._thread_of[event.id] = thread

    def _message(self, event: MessageAdded, stamp: Stamp) -> Told | None:
        message = event.message
        if isinstance(message, ToolMessage):
            tool = self._tools.pop((event.session, message.call), None)
            return self._about(event.session, "tool_finished") | {
                "callId": message.call,
                "name": tool.name if tool else None,
                "summary": tool.summary if tool else "",
                "isError": message.is_error,
                "text": shorten(message.text, PREVIEW),
            }
        if isinstance(message, AssistantMessage) and (text := message.text):
            return self._about(event.session, "message") | {"role": "assistant", "text": text}
        return None

    def _tool_started(self, event: ToolStarted, stamp: Stamp) -> Told:
        self._tools[event.session, event.call] = event
        told = self._about(event.session, "tool_started")
        return told | {"callId": event.call, "name": event.name, "summary": event.summary}

    def _attempt_started(self, event: AttemptStarted, stamp: Stamp) -> None:
        if event.run == self._run:
            self._ledger.apply(event, stamp)

    def _attempt_finished(self, event: AttemptFinished, stamp: Stamp) -> Told | None:
        if event.id not in self._ledger.open:
            return None
        started, (totals,) = self._ledger.open[event.id]
        self._ledger.apply(event, stamp)
        return self._about(started.session, "attempt_finished") | {
            "attemptId": event.id,
            "model": started.model,
            "status": event.status,
            "error": event.error,
            "tokens": event.tokens,
            "costUsd": attempt_cost(event),
            "runCostUsd": known_cost(totals),
            "runKnownCostUsd": totals.known,
        }

    def _delegation_started(self, event: DelegationCreated | DelegationRevived, stamp: Stamp) -> Told:
        created = event if isinstance(event, DelegationCreated) else None
        session = created.session if created else self._delegations[event.id][0]
        self._delegations[event.id] = (session, event.run)
        told = self._about(session, "delegation_started") | {"delegationId": event.id}
        return told | {"parentId": created.parent, "description": created.description} if created else told

    def _delegation_ended(self, event: DelegationEnded, stamp: Stamp) -> Told | None:
        session, run = self._delegations[event.id]
        if run != self._run:
            return None
        return self._about(session, "delegation_finished") | {
            "delegationId": event.id,
            "status": event.status,
            "error": event.error,
            "costUsd": None if event.cost_unknown else event.cost_usd,
        }

    def _thread_started(
        self, event: threads.ThreadCreated | threads.ThreadResumed | threads.AgentAdded, stamp: Stamp
    ) -> Told:
        if isinstance(event, threads.ThreadCreated):
            self._threads[event.thread] = event
            if event.parent:
                self._thread_of[event.session] = event.thread
        created, self._thread_runs[event.thread] = self._threads[event.thread], event.run
        return {
            "type": "thread_started",
            "template": created.template,
            "kind": created.kind,
            "parentId": created.parent,
            "resumed": event is not created,
            "artifactPath": getattr(event, "artifact_path", created.artifact_path),
        }

    def _step_started(self, event: threads.StepStarted, stamp: Stamp) -> Told:
        self._steps[event.thread, event.step] = (event.endpoint, event.session, stamp.at)
        return _step("step_started", event.step, event.endpoint, event.session)

    def _step_finished(self, event: threads.StepFinished, stamp: Stamp) -> Told:
        endpoint, session, began = self._steps.pop((event.thread, event.step))
        return _step("step_finished", event.step, endpoint, session) | {
            "output": event.text,
            "costUsd": event.cost_usd,
            "durationMs": milliseconds(began, stamp.at),
            "modifiedFiles": event.modified,
            "dropped": event.dropped,
        }

    def _moved(self, event: threads.ThreadMoved, stamp: Stamp) -> Told:
        return {
            "type": "transition",
            "to": [str(each) for each in event.move.at],
            "approved": event.move.approved,
        }

    def _checked(self, event: threads.CheckRun, stamp: Stamp) -> Told:
        check = event.check
        return {"type": "check", "command": check.command, "exitCode": check.exit_code, "text": check.summary}

    def _hook_failed(
        self, event: threads.HookReturned | threads.HookAgentFinished, stamp: Stamp
    ) -> Told | None:
        return _notice("warning", f"A hook at {event.phase} failed: {event.error}") if event.error else None

    def _thread_waiting(self, event: threads.ThreadWaiting, stamp: Stamp) -> Told:
        wait = event.wait
        self._gates[event.thread] += wait.question is not None
        return {
            "type": "waiting",
            "gate": gate_id(event.thread, self._gates[event.thread]) if wait.question else None,
            "reason": "approval" if wait.question else "children",
            "text": wait.question or f"Waiting for {', '.join(wait.tasks + wait.threads) or 'its children'}",
            "tasks": wait.tasks,
            "threads": wait.threads,
        }

    def _thread_ended(self, event: threads.ThreadEnded, stamp: Stamp) -> Told:
        end = event.ending
        told = {"type": "thread_finished", "status": end.status, "stopReason": end.reason}
        return told | {"note": end.note, "approved": end.approved}

    def _asked(self, event: sessions.QuestionAsked, stamp: Stamp) -> Told:
        question = event.question
        if event.run == self._run:
            self._questions[event.id] = event.session
        return self._about(event.session, "waiting") | {
            "reason": WAITING_FOR_PERSON,
            "questionId": event.id,
            "kind": question.kind,
            "text": question.text,
            "options": question.options,
            "rule": question.rule,
        }

    def _answered(self, event: sessions.QuestionAnswered, stamp: Stamp) -> Told | None:
        if event.id not in self._questions:
            return None
        told = self._about(self._questions[event.id], "answered")
        return told | {
            "questionId": event.id,
            "by": event.by,
            "allow": event.answer.allow,
            "text": event.answer.text,
        }

    def _limited(self, event: sessions.LimitWaitStarted, stamp: Stamp) -> Told:
        told = self._about(event.session, "waiting")
        return told | {"reason": WAITING_FOR_LIMIT, "text": event.cause, "until": event.until}

    def _about(self, session: str, type: str) -> Told:
        return {"type": type, "sessionId": session, "agent": self._agents.get(session)}

    TELLERS: ClassVar[dict[type[Event], Callable[["Narrator", Any, Stamp], Told | None]]] = {
        sessions.RunStarted: _run_started,
        sessions.SessionCreated: _session_created,
        sessions.RunNoticed: lambda _, event, __: _notice(event.level, event.text),
        sessions.ProfileFellBack: lambda _, event, __: _notice(
            "warning", f"Going on with profile {event.profile}: {event.cause}"
        ),
        sessions.QuestionAsked: _asked,
        sessions.QuestionAnswered: _answered,
        sessions.LimitWaitStarted: _limited,
        MessageAdded: _message,
        ToolStarted: _tool_started,
        AttemptStarted: _attempt_started,
        AttemptFinished: _attempt_finished,
        DelegationCreated: _delegation_started,
        DelegationRevived: _delegation_started,
        DelegationEnded: _delegation_ended,
        threads.ThreadCreated: _thread_started,
        threads.ThreadResumed: _thread_started,
        threads.AgentAdded: _thread_started,
        threads.StepStarted: _step_started,
        threads.StepFinished: _step_finished,
        threads.ThreadMoved: _moved,
        threads.CheckRun: _checked,
        threads.HookReturned: _hook_failed,
        threads.HookAgentFinished: _hook_failed,
        threads.ThreadWarned: lambda _, event, __: _notice("warning", event.text),
        threads.ThreadWaiting: _thread_waiting,
        threads.ThreadEnded: _thread_ended,
    }


def attempt_cost(finished: AttemptFinished) -> Decimal | None:
    cost = finished.cost
    amounts = (cost.reported, cost.estimated, cost.subscription_equivalent, cost.historical)
    return next((amount for amount in amounts if amount is not None), None)


def _step(type: str, number: int, endpoint: Endpoint, session: str) -> Told:
    return {
        "type": type,
        "sessionId": session,
        "step": number,
        "agent": endpoint.agent,
        "stage": endpoint.stage,
    }


def _notice(level: str, text: str) -> Told:
    return {"type": "notice", "level": level, "text": text}
