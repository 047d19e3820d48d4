"""A delegation's state and result, in the words that its parent reads."""

from cortexfs.delegation.events import DelegationEnded, WorktreeSettled
from cortexfs.delegation.outputs import progress
from cortexfs.delegation.state import Delegation
from cortexfs.home.model import to_json
from cortexfs.record.messages import AssistantMessage, Message, ToolMessage
from cortexfs.record.tree import Tree
from cortexfs.text import shorten

_TAIL_MESSAGES = 6
_TAIL_CHARACTERS = 1500


def output_text(ended: DelegationEnded, *, as_json: bool = False) -> str:
    if ended.status != "completed":
        return ""
    if isinstance(ended.output, str) and not as_json:
        return ended.output
    return to_json(ended.output, indent=2).decode()


def heading(record: Delegation) -> str:
    return (
        f"Task {record.id} (session {record.created.session}): {record.status}. {record.created.description}"
    )


def worktree_fate(worktree: WorktreeSettled) -> str:
    fate = f"is kept: {worktree.kept}" if worktree.kept else "held no changes and was removed."
    return f"Its worktree, on the branch {worktree.branch}, {fate}"


def standing(record: Delegation) -> str:
    return f"{heading(record)}\n{worktree_fate(record.worktree)}" if record.worktree else heading(record)


def full(record: Delegation, ended: DelegationEnded) -> str:
    return f"{standing(record)}\n\n{ended.error or output_text(ended) or '(It gave no text.)'}"


def snapshot(tree: Tree, record: Delegation, mode: str) -> str:
    """A diagnostic look, which leaves the notice of the result in place."""
    if mode == "tail":
        body = "\n\n".join(map(_shown, progress.messages_of(tree, record, _TAIL_MESSAGES)))
    else:
        now = progress.progress_of(tree, record)
        body = f"Elapsed: {now.elapsed_seconds:g} s. Last update: {now.updated_at:%H:%M:%S} UTC."
        if mode == "progress":
            body = "\n".join([body, *map(progress.describe, now.tools), now.activity])
        elif now.activity:
            body += f"\n{shorten(now.activity, 300)}"
    return f"{heading(record)}\n{record.error or ''}\n{body}".rstrip()


def _shown(message: Message) -> str:
    role = "tool" if isinstance(message, ToolMessage) else "user"
    text = message.text
    if isinstance(message, AssistantMessage):
        role, text = (
            "assistant",
            " ".join([text, *(f"{call.name}({call.arguments})" for call in message.calls)]),
        )
    return f"[{role}] {shorten(text.strip(), _TAIL_CHARACTERS)}"
