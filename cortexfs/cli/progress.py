"""A run's events as lines for a person. No I/O."""

from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from cortexfs.cli.output import duration, local_time, one_line
from cortexfs.cli.prompt import how_to_answer
from cortexfs.errors import Exit
from cortexfs.reports.narration import Told
from cortexfs.reports.phrases import cost, spend, usd, verdict
from cortexfs.reports.results import RunResult
from cortexfs.sessions.events import RunOptions
from cortexfs.sessions.recovery import WAITING_FOR_PERSON


class Line(NamedTuple):
    text: str
    color: str | None = None


QUIET = "bright_black"
_SILENT = ("message", "delegation_started")
_ASKED = (WAITING_FOR_PERSON, "approval")


class Progress:
    def __init__(self, *, prompts: bool) -> None:
        self._prompts = prompts
        """Whether questions are put to this terminal, so that their events need no line."""
        self._conversation = False
        """A plain `send` has one step and no artifact worth a mention."""
        self._unattended = False
        self._resumed = False
        self._steps: dict[tuple[str, int], str] = {}
        self._activity: dict[str, str] = {}
        """What each session at work is doing, the latest last."""
        self._cost = usd(0)
        self._artifact: str | None = None

    def status(self, seconds: float) -> str:
        steps = ", ".join(self._steps.values())
        doing = next(reversed(self._activity.values()), "")
        return " · ".join(filter(None, (steps, duration(seconds), self._cost, doing)))

    def hear(self, event: Told) -> Line | None:
        if event["type"] in _SILENT:
            return None
        if event["type"] == "tool_started" and self._artifact:
            event = event | {"summary": event["summary"].replace(self._artifact, "the artifact")}
        if event["type"] == "step_finished" and (event["threadId"], event["step"]) not in self._steps:
            return Line(f"Step {event['step']}: {_who(event)}, continued\n{_outcome(event)}")
        self._track(event)
        if event["type"].startswith(("thread_", "step_")):
            return None if self._conversation else _thread_line(event)
        if event["type"] == "waiting" and self._unattended and "questionId" in event:
            return Line(f"  Refused, since nobody can be asked: {one_line(event['text'])}", "yellow")
        if event["type"] == "waiting":
            return None if self._prompts and event["reason"] in _ASKED else _waiting_line(event)
        return _activity_line(event)

    def _track(self, event: Told) -> None:
        session = event["sessionId"]
        match event["type"]:
            case "run_started":
                options = msgspec.convert(event["options"], RunOptions)
                self._unattended = options.attendance in ("none", "dispatched")
            case "thread_started":
                self._resumed |= event["resumed"] and not event["parentId"]
                self._conversation = event["kind"] == "default" and not event["resumed"]
                self._artifact = event["artifactPath"]
            case "step_started":
                label = _who(event) if self._conversation else f"step {event['step']} {_who(event)}"
                self._steps[event["threadId"], event["step"]] = label
            case "step_finished":
                self._steps.pop((event["threadId"], event["step"]), None)
            case "tool_started":
                self._activity[session] = _tool(event)
            case "waiting":
                self._activity[session] = "waiting"
            case "attempt_finished":
                self._cost = cost(event["runCostUsd"], event["runKnownCostUsd"])
                self._activity.pop(session, None)
            case "tool_finished" | "answered" | "delegation_finished":
                self._activity.pop(session, None)

    def ending(self, result: RunResult) -> Iterator[Line]:
        color = {Exit.COMPLETED: "green", Exit.FAILED: "red", Exit.RECORDING: "red"}.get(
            result.exit_code, "yellow"
        )
        spent = spend(result.accounting) + " in this run, beside the thread's earlier ones" * self._resumed
        yield Line(f"{verdict(result.status, result.stop_reason, result.approved)} · {spent}", color)
        for detail in dict.fromkeys(filter(None, (result.note, result.error))):
            yield Line(detail, color)
        if self._conversation or not result.thread_id:
            yield Line(f"Session:  {result.session_id}", QUIET)
        else:
            yield Line(f"Thread:   {result.thread_id}", QUIET)
            if result.artifact_path:
                yield Line(f"Artifact: {result.artifact_path}", QUIET)
        if result.thread_id and result.status == "failed":
            yield Line(f"To go on: cortexfs thread resume {result.thread_id}", QUIET)


def _thread_line(event: Told) -> Line | None:
    match event["type"]:
        case "thread_started":
            name = event["template"] or "one agent"
            return Line(f"Thread {event['threadId']} ({name}) {'goes on' if event['resumed'] else 'started'}")
        case "step_started":
            return Line(f"Step {event['step']}: {_who(event)}", "cyan")
        case "step_finished":
            return Line(_outcome(event))
    return None


def _outcome(step: Told) -> str:
    said = "dropped" if step["dropped"] else one_line(step["output"], 140)
    return f"  = {said} ({duration(step['durationMs'] / 1000)}, {usd(step['costUsd'])})"


def _activity_line(event: Told) -> Line | None:
    match event["type"]:
        case "notice":
            return Line(event["text"], "yellow" if event["level"] == "warning" else QUIET)
        case "tool_started":
            return Line(f"  {_tool(event)}", QUIET)
        case "tool_finished" if event["isError"]:
            name = one_line(event["name"] or "A tool")
            return Line(f"  {name} failed: {one_line(event['text'], 140)}", "yellow")
        case "attempt_finished" if event["error"]:
            return Line(f"  A model call failed: {one_line(event['error'])}", "yellow")
        case "transition" if event["approved"] is False:
            return Line("  Not approved.", "yellow")
        case "check":
            return Line(
                f"  Check `{event['command']}` {event['text']}.", None if event["exitCode"] == 0 else "yellow"
            )
        case "delegation_finished" if event["error"]:
            return Line(f"  {event['agent']} ended: {one_line(event['error'])}", "yellow")
    return None


def _waiting_line(event: Told) -> Line:
    if event["reason"] == "approval":
        how = how_to_answer(event["gate"], "approval")
    elif "questionId" in event:
        how = how_to_answer(event["questionId"], event["kind"])
    else:
        until = f" until {local_time(event['until'])}" if "until" in event else ""
        return Line(f"  Waiting{until}: {event['text']}", "yellow")
    return Line(f"  Waiting for you: {event['text']}\n  Answer with: {how}", "yellow")


def _who(event: Told) -> str:
    return f"{event['agent']}:{event['stage']}" if event["stage"] else str(event["agent"])


def _tool(event: Told) -> str:
    return one_line(f"{event['name']} {event['summary']}", 140)
