"""The Agent Trajectory Interchange Format, for evaluation tools. Children are embedded trajectories."""

from collections.abc import Iterable
from decimal import Decimal
from typing import Any

import msgspec

from cortexfs.archive.rollout.conversations import Call, Conversation, Said, conversations
from cortexfs.archive.rollout.selection import Selection
from cortexfs.archive.rollout.transcript import reasoning_of
from cortexfs.delegation.events import DelegationCreated
from cortexfs.delegation.state import Delegations
from cortexfs.home.model import to_json
from cortexfs.record.messages import AssistantMessage, Attachment, ToolCall, ToolMessage
from cortexfs.reports.narration import attempt_cost
from cortexfs.sessions.state import Sessions
from cortexfs.version import VERSION

SCHEMA = "ATIF-v1.7"

Json = dict[str, Any]


class AtifExport:
    def __init__(self, selection: Selection) -> None:
        tree = selection.tree
        self._run = selection.run
        self._all = conversations(selection)
        self._children: dict[str | None, list[Conversation]] = {}
        for each in self._all.values():
            self._children.setdefault(each.session.parent, []).append(each)
        self._launched: dict[tuple[str, str | None], list[DelegationCreated]] = {}
        for record in tree.state(Delegations).all.values():
            created = record.created
            self._launched.setdefault((created.parent, created.parent_call), []).append(created)
        runs = tree.state(Sessions).runs
        self._request = next((run.started.message for id, run in runs.items() if self._counts(id)), "")
        self.gaps = selection.gaps
        extra = {"run_id": self._run, "recording": "partial" if self.gaps else "complete", "gaps": self.gaps}
        self.data = to_json(self._trajectory(self._all[tree.root]) | {"extra": extra}, indent=2)

    def _counts(self, run: str | None) -> bool:
        """Whether work of this run is the export's subject. The rest is copied context."""
        return run is not None and self._run in (None, run)

    def _trajectory(self, conversation: Conversation) -> Json:
        session, children = conversation.session, self._children.get(conversation.session.id, [])
        steps = self._steps(conversation)
        if not steps:
            # A template's root only hands its request to the steps, and ATIF has no empty trajectory.
            steps.append({"source": "user", "message": self._request if session.parent is None else ""})
        steps += map(_handoff, self._launched.get((session.id, None), []))
        model = next((call.started.model for call in conversation.calls.values()), None)
        totals = _metrics(self._calls_below(conversation))
        return _present(
            schema_version=SCHEMA,
            session_id=session.id,
            trajectory_id=session.id,
            agent=_present(name=session.agent, version=VERSION, model_name=model),
            steps=[{"step_id": number} | step for number, step in enumerate(steps, 1)],
            final_metrics={f"total_{name}": value for name, value in totals.items()}
            | {"total_steps": len(steps)},
            subagent_trajectories=list(map(self._trajectory, children)) or None,
        )

    def _calls_below(self, conversation: Conversation) -> list[Call]:
        own = [call for call in conversation.calls.values() if self._counts(call.started.run)]
        children = self._children.get(conversation.session.id, [])
        return own + [call for child in children for call in self._calls_below(child)]

    def _steps(self, conversation: Conversation) -> list[Json]:
        steps: list[Json] = []
        callers: dict[str, Json] = {}
        for said in conversation.said:
            message = said.message
            if isinstance(message, ToolMessage) and message.call in callers:
                results = callers[message.call].setdefault("observation", {"results": []})["results"]
                results.append(self._result(conversation.session.id, message))
                continue
            steps.append(self._step(said, conversation))
            if isinstance(message, AssistantMessage):
                callers |= {call.id: steps[-1] for call in message.calls}
        return steps

    def _step(self, said: Said, conversation: Conversation) -> Json:
        message, copied = said.message, not self._counts(said.run)
        common = _present(timestamp=said.at, message=message.text, is_copied_context=copied or None)
        if not isinstance(message, AssistantMessage):
            typed = not isinstance(message, ToolMessage) and not (
                message.origin and message.origin.kind == "task"
            )
            return common | _present(source="user" if typed else "system", extra=_files(message.attachments))
        call = conversation.calls.get(message.attempt or "")
        return common | _present(
            source="agent",
            model_name=call.started.model if call else None,
            reasoning_content=reasoning_of(message) or None,
            tool_calls=list(map(_tool_call, message.calls)) or None,
            metrics=_metrics([call]) or None if call and not copied else None,
        )

    def _result(self, session: str, result: ToolMessage) -> Json:
        return _present(
            source_call_id=result.call,
            content=result.text,
            subagent_trajectory_ref=list(map(_ref, self._launched.get((session, result.call), []))) or None,
            extra={"is_error": result.is_error} | (_files(result.attachments) or {}),
        )


def _present(**fields: object) -> Json:
    return {name: value for name, value in fields.items() if value is not None}


def _files(attachments: tuple[Attachment, ...]) -> Json | None:
    listed = [{"name": each.name, "media_type": each.media_type} for each in attachments]
    return {"attachments": listed} if listed else None


def _ref(created: DelegationCreated) -> Json:
    return {"trajectory_id": created.session, "session_id": created.session}


def _handoff(created: DelegationCreated) -> Json:
    """A child that no tool call launched, such as a thread's step."""
    result = {"subagent_trajectory_ref": [_ref(created)]}
    return {"source": "system", "message": created.description, "observation": {"results": [result]}}


def _tool_call(call: ToolCall) -> Json:
    named = {"tool_call_id": call.id, "function_name": call.name}
    try:
        return named | {"arguments": msgspec.json.decode(call.arguments or "{}", type=Json)}
    except (msgspec.DecodeError, RecursionError):
        return named | {"arguments": {}, "extra": {"raw_arguments": call.arguments}}


def _metrics(calls: Iterable[Call]) -> Json:
    """A sum with an unknown part is left out: it would read as the whole."""
    ended = [call.finished for call in calls]
    tokens = [each.tokens for each in ended if each and each.tokens]
    costs = [usd for each in ended if each and (usd := attempt_cost(each)) is not None]
    metrics: Json = {"cost_usd": sum(costs, Decimal(0))} if len(costs) == len(ended) else {}
    # A request that was turned away has a cost of zero, and no usage to report.
    if len(tokens) == sum(1 for each in ended if not each or each.tokens or attempt_cost(each) != 0):
        metrics["prompt_tokens"] = sum(
            each.input + each.audio_input + each.cache_read + each.cache_write + each.cache_write_1h
            for each in tokens
        )
        metrics["completion_tokens"] = sum(each.output + each.audio_output for each in tokens)
        metrics["cached_tokens"] = sum(each.cache_read for each in tokens)
    return metrics
