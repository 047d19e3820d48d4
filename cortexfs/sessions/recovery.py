"""Closing what a run left open, whether it was stopped or its owner died. Nothing is run again."""

from cortexfs.errors import Exit
from cortexfs.record import open_calls
from cortexfs.record.accounting import Ledger
from cortexfs.record.attempts import AttemptFinished, Cost
from cortexfs.record.conversation import Conversations, MessageAdded, ToolStarted, ToolSuspended
from cortexfs.record.events import Event
from cortexfs.record.messages import ToolMessage
from cortexfs.record.tree import Tree
from cortexfs.sessions.events import INTERRUPTED, LimitWaitEnded, Outcome, QuestionClosed
from cortexfs.sessions.state import Sessions, Waits

WAITING_FOR_LIMIT = "rate_limit"
WAITING_FOR_PERSON = "needs_person"


def interruption(tree: Tree, run: str) -> Outcome:
    """How a run ends when its owner goes. One that was waiting anyway is still waiting."""
    if tree.state(Sessions).runs[run].started.thread is None:
        return INTERRUPTED  # Only a thread can be taken up again.
    waits = tree.state(Waits)
    if asked := next((asked for asked in waits.unanswered() if asked.run == run), None):
        return Outcome("waiting", WAITING_FOR_PERSON, Exit.NEEDS_PERSON, error=asked.question.text)
    if limit := next((limit for limit in waits.limits.values() if limit.run == run), None):
        return Outcome("waiting", WAITING_FOR_LIMIT, Exit.FAILED, error=limit.cause)
    return INTERRUPTED


def close_attempts(tree: Tree, run: str | None = None) -> list[Event]:
    return [
        AttemptFinished(
            started.id,
            "interrupted",
            Cost(guess=started.guess, unknown="The call was interrupted before it reported its usage."),
        )
        for started, _ in tree.state(Ledger).open.values()
        if run in (None, started.run)
    ]


def loose_ends(tree: Tree, run: str, outcome: Outcome) -> list[Event]:
    """Events that close the run's open attempts, tools and waits."""
    waits = tree.state(Waits)
    return [
        *close_attempts(tree, run),
        *(
            _close_tool(tool, outcome)
            for tool in tree.state(Conversations).open_tools.values()
            if tool.run == run
        ),
        *(LimitWaitEnded(limit.session) for limit in waits.limits.values() if limit.run == run),
        *(
            QuestionClosed(asked.id)
            for asked in waits.unanswered()
            if asked.run == run and outcome.status != "waiting"
        ),
    ]


def _close_tool(tool: ToolStarted, outcome: Outcome) -> Event:
    if tool.name == "AskUserQuestion" and outcome.status == "waiting":
        return ToolSuspended(tool.session, tool.call)
    return MessageAdded(tool.session, tool.run, ToolMessage(tool.call, open_calls.INTERRUPTED, is_error=True))
